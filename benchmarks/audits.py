"""The tables on audits in docs/detection.md. Name some to run only those."""

import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from helpers import simulated
from helpers.in_process import Audited, audit
from helpers.tasks import (
    GENERATED_FOR_TUNING,
    MRI_PROTOCOLS,
    TASKS,
    drawn,
    joined,
    load_mri,
    load_task,
    rows_of,
)

from forte_ray import Model, Note
from forte_ray.auditing.evidence.bounds import ranks, uniform_slack_bound

FRACTIONS = (0, 0.01, 0.05, 0.2, 1)


def data() -> Path:
    return Path(os.environ["FORTE_RAY_DATA"])


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells: object) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def validity() -> None:
    def exceeded(label: str, size: int, bounds: np.ndarray) -> None:
        shares = np.mean(bounds > np.array(FRACTIONS), axis=0)
        row(label, f"{size:,}", f"{len(bounds):,}", *(f"{share:.1%}" for share in shares))

    heading("Rows", "n = N", "Runs", *(f"π = {fraction}" for fraction in FRACTIONS))
    for label, tied in (("Gaussian scores", False), ("Rounded to whole numbers", True)):
        for size, runs in ((50, 2000), (1000, 2000), (100_000, 400)):
            draw = simulated.gaussian(8, tied)
            exceeded(
                label, size, np.array([simulated.bounds(draw, size, size, f, runs) for f in FRACTIONS]).T
            )
    for label, group_by in (("Patients, grouped", "patient"), ("Patients, groups ignored", None)):
        audits = [
            simulated.grouped_audits(seed, 100, FRACTIONS, group_by)
            for seed in range(400 if group_by else 50)
        ]
        exceeded(label, 100, np.array([[one.novel_fraction_lower_bound for one in run] for run in audits]))
    reference, fresh, novel = load_task(data(), "cifar")
    audits = [
        simulated.real_audits(seed, joined(reference, fresh), novel, 300, FRACTIONS) for seed in range(200)
    ]
    exceeded(
        "`cifar`, headline",
        300,
        np.array([[one.novel_fraction_lower_bound for one in run] for run in audits]),
    )
    exceeded("`cifar`, learned", 300, np.array([[one.bounds["learned"] for one in run] for run in audits]))


def tightness() -> None:
    heading("n = N", "Shift", "π", "Uniform slack", "Exact")
    for size, shift, fraction in (
        (200, 8, 0.2),
        (1000, 8, 0.05),
        (1000, 2.3, 0.05),
        (10_000, 8, 0.01),
        (10_000, 2.3, 0.05),
    ):
        draw, random, slack = simulated.gaussian(shift), np.random.default_rng(0), []
        for _ in range(2000):
            calibration = np.sort(draw(random, size, 0))
            histogram = np.bincount(ranks(calibration, draw(random, size, fraction)), minlength=size + 1)
            slack.append(uniform_slack_bound(calibration, histogram, 0.05))
        exact = simulated.bounds(draw, size, size, fraction, 2000)
        row(f"{size:,}", shift, fraction, f"{np.median(slack):.4f}", f"{np.median(exact):.4f}")


def mixed_batches(task: str, count: int, seeds: int = 30) -> Iterator[Audited]:
    """Batches of 1,000 whose first ``count`` rows are novel, each against a model with a split of its own."""
    reference, fresh, novel = load_task(data(), task)
    novel = rows_of(novel, slice(GENERATED_FOR_TUNING)) if task == "cifake" else novel
    for seed in range(seeds):
        random = np.random.default_rng(seed)
        batch = joined(drawn(novel, count, random), drawn(fresh, 1000 - count, random))
        yield audit(Model.fit(reference, seed=seed), batch)


def headline() -> None:
    heading("Task", "Headline", "Distance", "Learned", "Uniform slack")
    for task in TASKS:
        verdicts = [found.verdict for found in mixed_batches(task, 200)]
        best = [verdict.novel_fraction_lower_bound for verdict in verdicts]
        medians = np.median([list(verdict.bounds.values()) for verdict in verdicts], axis=0)
        spread = f"{np.median(best):.3f} ({min(best):.3f} to {max(best):.3f})"
        row(f"`{task}`", spread, *(f"{median:.3f}" for median in medians))


def discoveries() -> None:
    heading("Column", "False discovery rate", "Novel images named")
    tables = [found.scores for found in mixed_batches("cifar", 100, seeds=60)]
    for column in ("is_discovery", "is_learned_discovery"):
        named = np.array([table[column].to_numpy() for table in tables])
        false = named[:, 100:].sum(axis=1) / np.maximum(named.sum(axis=1), 1)
        rate = f"{false.mean():.1%} ± {false.std() / np.sqrt(len(false)):.1%}"
        row(f"`{column}`", rate, f"{named[:, :100].mean():.0%}")


def series() -> None:
    years = [simulated.first_alarm(simulated.gaussian(0), 1333, 1000, [0] * 365, seed) for seed in range(400)]
    print(f"\n{np.count_nonzero(years)} of {len(years)} years of 365 ordinary audits had an alarm.")
    reference, fresh, novel = load_task(data(), "cifar")
    model = Model.fit(reference)
    cifar = simulated.resampled(*(model.score(views)["score"].to_numpy() for views in (fresh, novel)))
    heading(
        "Novel images", "Share", "Ordinary audits before", "Median audits to an alarm", "Caught within 365"
    )
    for label, draw in (("Plainly novel", simulated.gaussian(8)), ("`cifar` scores", cifar)):
        for fraction in (0.02, 0.05):
            for before in (0, 180):
                fractions = [0] * before + [fraction] * 365
                alarms = [simulated.first_alarm(draw, 1333, 1000, fractions, seed) for seed in range(100)]
                delays = np.array([(alarm or np.inf) - before for alarm in alarms])
                delays = delays[delays > 0]
                median = np.quantile(delays, 0.5, method="higher")
                row(label, f"{fraction:.0%}", before, f"{median:.0f}", f"{np.isfinite(delays).mean():.0%}")


def mri() -> None:
    heading("Fitted on", "Batch", "Patients", "Slices flagged", "Bound", "Bound, groups ignored")
    powers, sentences = [], set()
    for protocol in MRI_PROTOCOLS:
        (trusted, groups), *batches = load_mri(data(), protocol)
        model, careless, scores = Model.fit(trusted, groups=groups), Model.fit(trusted), []
        for label, (views, patients) in zip(("Same protocol", "Other protocols"), batches, strict=True):
            verdict, table, *_ = audit(model, views, {"patient": patients}, group_by="patient")
            bounds = (found.novel_fraction_lower_bound for found in (verdict, audit(careless, views).verdict))
            row(
                protocol,
                label,
                verdict.units,
                f"{verdict.flagged / verdict.scored:.0%}",
                *(f"{b:.2f}" for b in bounds),
            )
            scores.append(table["score"].to_numpy())
            sentences.add(verdict.verdict)
        draw = simulated.resampled(*scores)
        powers.append(
            next(n for n in range(2, 200) if np.mean(simulated.bounds(draw, n, n, 1, 400) > 0) >= 0.9)
        )
    print("", *sorted(sentences), sep="\n")
    print(
        "Patients on each side that show another protocol 9 times in 10:",
        dict(zip(MRI_PROTOCOLS, powers, strict=True)),
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", Note)
    tables = {table.__name__: table for table in (validity, tightness, headline, discoveries, series, mri)}
    for name in sys.argv[1:] or tables:
        tables[name]()
