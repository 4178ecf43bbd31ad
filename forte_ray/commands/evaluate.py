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
from forte_ray.evaluation.labelled import LABELLED
from forte_ray.evaluation.plots import prdc_plot, roc_plot
from forte_ray.evaluation.protocols import Experiment, subsets_of
from forte_ray.evaluation.results import tabulate
from forte_ray.forms import typed
from forte_ray.inputs.opening import Sources
from forte_ray.pipeline.progress import progress_bar
from forte_ray.storage.addresses import locate
from forte_ray.storage.paths import PathLike

PROTOCOLS = {"per-image": Experiment.per_image, "paper": Experiment.paper}
_JSON, _ROC, _PRDC = "evaluation.json", "roc.png", "prdc.png"
_PROBES = (
    "mls, vim and nnguide use a linear probe of the embeddings. "
    "In the paper, they and rmds use a trained classifier.\n"
)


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
            f"{_PROBES if any(row['method'] in LABELLED for row in self.results) else ''}"
            f"{_JSON}, {_ROC} and {_PRDC} are in {self.out}"
        )


def _figure(row: dict[str, Any], name: str) -> str:
    return f"{row[name]:.1f} ± {row[f'{name}_spread']:4.1f}"


@typed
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
    label_column: str | None = None,
    max_rows: int = 10_000,
    image_column: str | None = None,
    image_root: PathLike | None = None,
    **run_options: Unpack[RunOptions],
) -> Evaluation:
    """Measure how well each detector and baseline tells each ``novel`` set from ``ordinary`` images.

    Parameters
    ----------
    ordinary : str or path
        Images or embeddings that should not be flagged.
    novel : str, path or list of them
        Each is a set that should be flagged.
    out : str or path, optional
        The folder for the results and the embeddings.
    reference : str or path, optional
        The trusted set. By default it is split from ``ordinary``.
    protocol : {"per-image", "paper"}, default="per-image"
        How rows are scored.
    novel_share : float, optional
        Of each batch, in the paper's protocol.
    seeds : int, default=10
        How many times the trial is repeated.
    k : int, default=5
        The neighbour whose distance is a radius.
    encoders : str or list of str, optional
        Names, presets or checkpoints. By default, all embeddings, or the default encoders.
    group_by : str, optional
        The column whose rows depend on each other, such as a patient.
    label_column : str, optional
        The trusted rows' classes. With them, MLS, ViM, NNGuide and RMDS join the baselines.
    max_rows : int, default=10000
        The most rows that are drawn from each set.
    image_column : str, optional
        The column, or the suffix in a tar, that holds the images or their paths.
    image_root : str or path, optional
        Where a list's relative paths start. By default, at the list.
    **run_options
        ``address``, ``batch_size``, ``precision``, ``encoder_plan``, ``gpus_per_actor``, ``progress`` and
        ``verbose``. docs/commands.md describes them.

    Returns
    -------
    Evaluation
        The keys of ``evaluation.json``.

    Raises
    ------
    InputError
        If the input or an option can't be used, or another command is writing to the output.
    OSError
        If storage or the cluster keeps failing. The same call goes on from the finished work.
    """
    require_choice("protocol", protocol, PROTOCOLS)
    require_count("seeds", seeds)
    require_count("k", k)
    if novel_share is not None and (protocol != "paper" or not 0 < novel_share < 1):
        raise InputError("The novel share must be between 0 and 1, and matters only with --protocol paper.")
    others = [novel] if isinstance(novel, str | os.PathLike) else list(novel)
    if not others:
        raise InputError("No novel set is given. Give at least one.")
    sets = Sets(locate(out), encoders, image_column, image_root, max_rows, run_options)
    with sets.claiming([_JSON, _ROC, _PRDC]) as folder:
        paths = [*([] if reference is None else [reference]), ordinary, *others]
        samples = sets.samples(paths, group_by, label_column)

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
        (folder / _ROC).write(roc_plot(trials[0], names))
        (folder / _PRDC).write(prdc_plot(trials[0], names))
        (folder / _JSON).write(json.dumps(asdict(evaluation), indent=1).encode())
    return evaluation
