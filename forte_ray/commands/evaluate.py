"""``forte-ray evaluate``."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Unpack

from tabulate import tabulate as as_text

from forte_ray.cluster.faults import retry_storage
from forte_ray.cluster.options import Options, RunOptions
from forte_ray.commands.sets import Sets
from forte_ray.errors import InputError, require_choice, require_count
from forte_ray.evaluation.plots import prdc_plot, roc_plot
from forte_ray.evaluation.protocols import Experiment, subsets_of
from forte_ray.evaluation.results import tabulate
from forte_ray.inputs.opening import Sources
from forte_ray.pipeline.progress import progress_bar
from forte_ray.storage.addresses import locate
from forte_ray.storage.paths import PathLike

PROTOCOLS = {"per-image": Experiment.per_image, "paper": Experiment.paper}
_JSON, _ROC, _PRDC = "evaluation.json", "roc.png", "prdc.png"


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The keys of ``evaluation.json``."""

    out: str
    protocol: str
    seeds: int
    k: int
    novel_share: float | None
    sets: list[dict[str, Any]]
    results: list[dict[str, Any]]
    format_version: int = 1

    def __str__(self) -> str:
        sizes = {about["name"]: f" ({about['used']:,} images)" for about in self.sets}
        tables = []
        for novel in dict.fromkeys(row["novel"] for row in self.results):
            cells = [
                [
                    row["method"],
                    " + ".join(row["encoders"]),
                    *(_figure(row, name) for name in ("auroc", "fpr95")),
                ]
                for row in self.results
                if row["novel"] == novel
            ]
            table = as_text(
                cells, ["Method", "Encoders", "AUROC", "FPR95"], colalign=["left", "left", "right", "right"]
            )
            tables.append(f"{novel}{sizes.get(novel, '')}\n{table}\n\n")
        failed = sum(about["failed"] for about in self.sets)
        return (
            f"{''.join(tables)}In percent: the mean and standard deviation of {self.seeds} seed(s), by the "
            f"{self.protocol} protocol.{f' {failed:,} row(s) failed, and were left out.' if failed else ''}\n"
            f"{_JSON}, {_ROC} and {_PRDC} are in {self.out}"
        )


def _figure(row: dict[str, Any], name: str) -> str:
    return f"{row[name]:.1f} ± {row[f'{name}_spread']:4.1f}"


@retry_storage
def evaluate(
    ordinary: PathLike,
    novel: Sources,
    out: PathLike = "forte-ray-evaluation",
    *,
    reference: PathLike | None = None,
    protocol: str = "per-image",
    novel_share: float | None = None,
    seeds: int = 10,
    k: int = 5,
    encoders: str | Sequence[str] | None = None,
    group_by: str | None = None,
    max_rows: int = 10_000,
    image_column: str | None = None,
    image_root: PathLike | None = None,
    **run_options: Unpack[RunOptions],
) -> Evaluation:
    """Measure how well each detector and baseline tells each ``novel`` set from ``ordinary`` images."""
    require_choice("protocol", protocol, PROTOCOLS)
    require_count("seeds", seeds)
    require_count("k", k)
    if novel_share is not None and (protocol != "paper" or not 0 < novel_share < 1):
        raise InputError("The novel share must be between 0 and 1, and matters only with --protocol paper.")
    others = [novel] if isinstance(novel, str | os.PathLike) else list(novel)
    if not others:
        raise InputError("No novel set is given. Give at least one.")
    sets = Sets(locate(out), encoders, image_column, image_root, max_rows, run_options)
    sets.require_own([_JSON, _ROC, _PRDC])
    paths = [*([] if reference is None else [reference]), ordinary, *others]
    samples = sets.samples(paths, [group_by, *[None] * (len(paths) - 1)])  # only the first is ever split

    names, trusted = list(samples[0].vectors), None if reference is None else samples[0]
    experiment = Experiment(
        samples[-len(others) - 1], samples[-len(others) :], trusted, subsets_of(names), k, novel_share
    )
    trials = []
    with progress_bar("Evaluating", seeds, "seeds", Options(**run_options)) as bar:
        for seed in range(seeds):
            trials.append(PROTOCOLS[protocol](experiment, seed))
            bar.update()
    evaluation = Evaluation(
        out=str(sets.out),
        protocol=protocol,
        seeds=seeds,
        k=k,
        novel_share=novel_share,
        sets=[sample.about() for sample in samples],
        results=tabulate(trials),
    )
    (sets.out / _ROC).write(roc_plot(trials[0], names))
    (sets.out / _PRDC).write(prdc_plot(trials[0], names))
    (sets.out / _JSON).write(json.dumps(asdict(evaluation), indent=1).encode())
    return evaluation
