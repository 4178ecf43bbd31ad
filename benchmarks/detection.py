"""The tables and the picture in docs/detection.md. Name some to make only those."""

import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from helpers.tasks import (
    GENERATED_FOR_TUNING,
    MRI_PROTOCOLS,
    Views,
    auroc,
    drawn,
    joined,
    load_flowers,
    load_mri,
    load_task,
    rows_of,
)
from matplotlib.figure import Figure

from forte_ray import Model, Note
from forte_ray.evaluation.protocols import Experiment
from forte_ray.evaluation.results import tabulate
from forte_ray.evaluation.samples import SetSample

DATA, SEEDS = Path(os.environ["FORTE_RAY_DATA"]), range(10)
TASKS = ("cifar", "cifake", "flowers", "mri")


def cases(task: str) -> Iterator[list[Views]]:
    """What to fit on, ordinary rows and novel rows."""
    if task == "flowers":
        yield from load_flowers(DATA)
    elif task == "mri":
        yield from ([views for views, _ in load_mri(DATA, protocol)] for protocol in MRI_PROTOCOLS)
    else:
        trusted, ordinary, novel = load_task(DATA, task)
        yield [trusted, ordinary, rows_of(novel, slice(GENERATED_FOR_TUNING)) if task == "cifake" else novel]


def sample(name: str, views: Views) -> SetSample:
    vectors = {encoder: view.astype(np.float32) for encoder, view in views.items()}
    return SetSample(name, vectors, np.arange(len(next(iter(views.values())))))


def table(heading: list[str], rows: dict[str, list[str]]) -> None:
    lines = [heading, ["---"] * len(heading), *([name, *cells] for name, cells in rows.items())]
    print("", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def methods() -> None:
    found: dict[str, dict[str, list[list[float]]]] = {}
    for task in TASKS:
        for trusted, ordinary, novel in cases(task):
            sets = sample("ordinary", ordinary), [sample("novel", novel)], sample("trusted", trusted)
            experiment = Experiment(*sets, [tuple(trusted)])
            for row in tabulate([experiment.per_image(seed) for seed in SEEDS]):
                found.setdefault(row["method"], {}).setdefault(task, []).append(row["auroc_by_seed"])
    rows = {}
    for method, tasks in found.items():
        by_seed = [np.mean(tasks[task], axis=0) for task in TASKS]
        rows[f"`{method}`"] = [
            f"{x.mean():.1f} ± {x.std(ddof=1):.1f}" for x in (*by_seed, np.mean(by_seed, axis=0))
        ]
    table(["Method", *(f"`{task}`" for task in TASKS), "Mean"], rows)


def calibration() -> None:
    rows = {}
    for task in TASKS[:3]:
        flagged = [
            [Model.fit(trusted, seed=seed).score(ordinary)["is_outlier"].to_numpy().mean() for seed in SEEDS]
            for trusted, ordinary, _ in cases(task)
        ]
        shares = 100 * np.mean(flagged, axis=0)
        rows[f"`{task}`"] = [f"{shares.mean():.1f}% ({shares.min():.1f} to {shares.max():.1f})"]
    table(["Task", "Ordinary rows flagged at alpha 0.05"], rows)


def paper() -> None:
    trusted, ordinary, novel = next(cases("cifar"))
    sets = sample("ordinary", joined(trusted, ordinary)), [sample("novel", novel)], None, [tuple(trusted)]
    rows: dict[str, list[str]] = {}
    for label, share in (("All 1,500 novel rows", None), ("A tenth novel", 0.1)):
        experiment = Experiment(*sets, novel_share=share, baselines=())
        for row in tabulate([experiment.paper(seed) for seed in SEEDS]):
            if row["novel"] == "novel" or not share:
                cell = f"{row['auroc']:.1f} ± {row['auroc_spread']:.1f} / {row['fpr95']:.1f}"
                rows.setdefault(label if row["novel"] == "novel" else "Control", []).append(cell)
    table(["AUROC / FPR95", "`gmm`", "`kde`", "`ocsvm`"], rows)


def sizes() -> None:
    trusted, ordinary, novel = next(cases("cifar"))
    counts, means = [125, 250, 500, 1000, 2000, 4000], []
    for count in counts:
        models = (
            Model.fit(drawn(trusted, count, np.random.default_rng(seed)), seed=seed) for seed in range(3)
        )
        means.append(
            np.mean([auroc(*(m.score(x)["score"].to_numpy() for x in (ordinary, novel))) for m in models])
        )
    figure = Figure((6, 3.4), layout="constrained")
    axes = figure.add_subplot(
        xscale="log", xlabel="Trusted images", ylabel="AUROC", title="CIFAR-10 against CIFAR-100"
    )
    axes.plot(counts, means, "o-", label="margin, one image at a time")
    axes.axhline(
        97.63, linestyle="--", color="grey", label="The paper: whole batches, a far larger reference"
    )
    axes.set_xticks(counts, map(str, counts))
    axes.minorticks_off()
    axes.legend(loc="lower right")
    figure.savefig(Path(__file__).parents[1] / "docs/reference-size.png", dpi=110)
    table(["Trusted images", *map(str, counts)], {"AUROC": [f"{mean:.1f}" for mean in means]})


if __name__ == "__main__":
    warnings.simplefilter("ignore", Note)
    tables = {make.__name__: make for make in (methods, calibration, paper, sizes)}
    for name in sys.argv[1:] or tables:
        tables[name]()
