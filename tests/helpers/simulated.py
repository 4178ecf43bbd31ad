"""Scores and embeddings whose truth is known. The tests of audits use these too, at smaller sizes."""

import json
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from forte_ray import Model, novel_fraction_bound
from forte_ray.auditing.evidence.bounds import Exceedances, ranks
from forte_ray.auditing.evidence.series import Evidence, in_series
from forte_ray.auditing.verdict import Verdict
from forte_ray.sources.mri.volumes import TYPES
from helpers.in_process import audit
from helpers.tasks import Views, drawn, joined, rows_of

Random = np.random.Generator
Draw = Callable[[Random, int, float], np.ndarray]  # this many scores, each novel with this chance


def gaussian(shift: float, tied: bool = False) -> Draw:
    def draw(random: Random, size: int, fraction: float) -> np.ndarray:
        scores = random.normal(size=size) + shift * (random.random(size) < fraction)
        return np.round(scores) if tied else scores

    return draw


def resampled(ordinary: np.ndarray, novel: np.ndarray) -> Draw:
    def draw(random: Random, size: int, fraction: float) -> np.ndarray:
        chosen = random.random(size) < fraction
        return np.where(chosen, random.choice(novel, size), random.choice(ordinary, size))

    return draw


def bounds(draw: Draw, calibration: int, batch: int, fraction: float, runs: int) -> np.ndarray:
    random = np.random.default_rng([calibration, batch, int(1000 * fraction)])
    samples = ((draw(random, calibration, 0), draw(random, batch, fraction)) for _ in range(runs))
    return np.array([novel_fraction_bound(*sample) for sample in samples])


def exceedances(calibration: np.ndarray, scores: np.ndarray) -> Exceedances:
    return Exceedances.of(np.bincount(ranks(np.sort(calibration), scores), minlength=len(calibration) + 1))


def first_alarm(
    draw: Draw, calibration: int, batch: int, fractions: Iterable[float], seed: int
) -> int | None:
    """The number of a series' first audit with drift. The learned ranking here is noise that spends its risk."""
    random, noise, earlier = np.random.default_rng(seed), gaussian(0), list[Evidence]()
    held_out = draw(random, calibration, 0)
    for number, fraction in enumerate(fractions, 1):
        this = Evidence(
            {
                "distance": exceedances(held_out, draw(random, batch, fraction)),
                "learned": exceedances(noise(random, calibration, 0), noise(random, batch, 0)),
            },
            frozenset(),
        )
        found = in_series(earlier, this, number, 0.05)
        if found.pooled or any(found.batch.values()):
            return number
        earlier.append(this)
    return None


def patients(random: Random, count: int, fraction: float = 0) -> tuple[Views, np.ndarray]:
    """Each has 1 to 12 slices that are nearly alike, and is novel as a whole with this chance."""
    centres = random.normal(size=(count, 12))
    centres[np.arange(count), (random.random(count) < fraction).astype(int)] += 8
    groups = np.repeat(np.arange(count), random.integers(1, 13, count))
    return {"a": centres[groups] + 0.2 * random.normal(size=(len(groups), 12))}, groups


def grouped_audits(
    seed: int, size: int, fractions: Iterable[float], group_by: str | None = "patient", **options: float
) -> list[Verdict]:
    """One model with ``size`` calibration patients, and a batch of as many for each fraction."""
    random = np.random.default_rng(seed)
    views, groups = patients(random, 3 * size)
    model = Model.fit(views, groups=groups if group_by else None, seed=seed)
    batches = (patients(random, size, fraction) for fraction in fractions)
    return [
        audit(model, batch, {"patient": labels}, group_by=group_by, **options).verdict
        for batch, labels in batches
    ]


def real_audits(
    seed: int, ordinary: Views, novel: Views, size: int, fractions: Iterable[float]
) -> list[Verdict]:
    """The same of real embeddings. Trusted and new rows are dealt from one pool, so they are truly alike."""
    random = np.random.default_rng(seed)
    pool = drawn(ordinary, 4 * size, random)
    model, verdicts = Model.fit(rows_of(pool, slice(size, None)), seed=seed), []
    for fraction in fractions:
        count = random.binomial(size, fraction)
        verdicts.append(
            audit(model, joined(rows_of(pool, slice(size - count)), drawn(novel, count, random))).verdict
        )
    return verdicts


def near_hashes(pictures: np.ndarray, random: np.random.Generator, changed: int = 2) -> list[str]:
    """A random hash for each picture's number. Each row has its own size, and about so many of 256 bits changed."""
    bits = random.integers(0, 256, (pictures.max() + 1, 64), np.uint8)[pictures]
    for _ in range(2 * changed):
        places = random.integers(0, 512, len(bits))
        bits[np.arange(len(bits)), places // 8] ^= (1 << places % 8).astype(np.uint8)
    sizes = random.integers(10_000, 100_000, len(bits)).astype(">u4").view(np.uint8).reshape(-1, 4)
    return [row.tobytes().hex() for row in np.hstack([bits, sizes])]


def scan_slices(random: Random, count: int, damaged: int = 0, prefix: str = "", visits: int = 1) -> pa.Table:
    """Embeddings of the scans of some patients, each with 1 to ``visits``. The first patients' are plainly damaged."""
    rows = []
    for patient in range(count):
        anatomy, name = random.normal(size=6) + 4, f"{prefix}{patient}"
        anatomy[0] -= 30 * (patient < damaged)
        for visit in range(random.integers(1, visits + 1)):
            for number, vector in enumerate(anatomy + random.normal(0, 0.5, (3, 6))):
                about = {"patient": name, "volume": f"{name}/{visit}", "slice": number}
                rows.append(
                    about | {"embedding_a": vector, "scan_geometry": [(number + 0.5) / 3, 9, 9, 9, 3, 1]}
                )
    return pa.Table.from_pylist(rows, pa.schema({**TYPES, "embedding_a": pa.list_(pa.float32())}))


KINDS = 6
_KIND_CENTRES = 8 * np.eye(KINDS + 1, 10)


def of_kinds(random: Random, kinds: np.ndarray, **properties: Any) -> pa.Table:
    """Embeddings in a cluster for each kind, with random properties unless those are given. Kind KINDS is novel.

    Later kinds are more spread out, so a batch of those alone lies further from the trusted rows.
    """
    count = len(kinds)
    vectors = _KIND_CENTRES[kinds] + (0.7 + 0.1 * kinds[:, None]) * random.normal(size=(count, 10))
    columns = {
        "width": random.choice([200, 300, 640], count),
        "height": random.integers(100, 500, count),
        "brightness": random.beta(2, 2, count).round(3),
        "format": random.choice(["JPEG", "JPEG", "JPEG", "PNG"], count),
        **{name: np.broadcast_to(values, count) for name, values in properties.items()},
    }
    texts = list(map(json.dumps, pa.table(columns).to_pylist()))
    return pa.table({"embedding_a": list(vectors.astype(np.float32)), "image_properties": texts})
