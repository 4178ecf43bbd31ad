"""``forte-ray evaluate``."""

import json
import os
from dataclasses import asdict, dataclass
from typing import Any

from tabulate import tabulate as as_text

from forte_ray.commands.common.sets import Sets
from forte_ray.engine.cluster.faults import retry_storage
from forte_ray.engine.progress import progress_bar
from forte_ray.evaluation.labelled import LABELLED
from forte_ray.evaluation.plots import prdc_plot, roc_plot
from forte_ray.evaluation.protocols import Experiment, subsets_of
from forte_ray.evaluation.results import tabulate
from forte_ray.notes import Warned, warnings_to_store, with_warnings
from forte_ray.options.commands import EvaluateOptions
from forte_ray.options.signatures import takes
from forte_ray.storage.addresses import locate

PROTOCOLS = {"per-image": Experiment.per_image, "paper": Experiment.paper}
_JSON, _ROC, _PRDC = "evaluation.json", "roc.png", "prdc.png"
_PROBES = (
    "mls, vim and nnguide use a linear probe of the embeddings. "
    "In the paper, they and rmds use a trained classifier.\n"
)


@dataclass(frozen=True, kw_only=True)
class Evaluation(Warned):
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


@takes(EvaluateOptions)
@with_warnings
@retry_storage
def evaluate(options: EvaluateOptions) -> Evaluation:
    """Measure how well each detector and baseline tells each ``novel`` set from ``ordinary`` images.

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
    novel = [options.novel] if isinstance(options.novel, str | os.PathLike) else list(options.novel)
    reference = [] if options.reference is None else [options.reference]
    sets = Sets(locate(options.out), options)
    with sets.leasing([_JSON, _ROC, _PRDC]) as folder:
        samples = sets.samples([*reference, options.ordinary, *novel], options.group_by, options.label_column)
        names = list(samples[0].vectors)
        trusted = samples[0] if reference else None
        ordinary, *novel_samples = samples[len(reference) :]
        experiment = Experiment(
            ordinary, novel_samples, trusted, subsets_of(names), options.k, options.novel_share
        )
        trials = []
        with progress_bar("Evaluating", options.seeds, "seeds", options) as bar:
            for seed in range(options.seeds):
                trials.append(PROTOCOLS[options.protocol](experiment, seed))
                bar.update()
        evaluation = Evaluation(
            out=str(sets.out),
            protocol=options.protocol,
            seeds=options.seeds,
            k=options.k,
            novel_share=options.novel_share,
            sets=[sample.about() for sample in samples],
            results=tabulate(trials),
            warnings=warnings_to_store(),
        )
        (folder / _ROC).write(roc_plot(trials[0], names))
        (folder / _PRDC).write(prdc_plot(trials[0], names))
        (folder / _JSON).write(json.dumps(asdict(evaluation), indent=1).encode())
    return evaluation
