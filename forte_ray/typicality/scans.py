"""A p-value for each scan, from as few as 19 trusted patients.

A new scan joins one scan of each trusted patient, and each of these is scored against the others by one rule. No
scan is treated unlike another, so an ordinary one is as likely to take any rank: full conformal prediction.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import CONTRAST, ERROR, ID, PATIENT, ROW, VOLUME, usable
from forte_ray.errors import listed, note
from forte_ray.typicality.scan_summaries import SLABS, VALUE, Summariser, whole

NEAREST = "nearest_volume"
VERDICT = pa.schema(
    {"p_value": pa.float64(), "is_outlier": pa.bool_(), "keep": pa.bool_(), "reason": pa.string()}
)
STRIP = 6  # slices that a report shows of a scan

_ANY = ""  # the pool for a scan whose contrast is unknown, or is no trusted one
_MOST_PATIENTS = 100  # in a pool: the cost is cubic in them
_RIDGE = 0.3
_STEP = 0.3  # in the logarithm of a squared distance, that counts as one standard deviation
_LEAST_CHANGE = 0.05  # in the logarithm of a length, that counts as one standard deviation
_SIZES = ["extent", "spacing"]
# Each view's reason and weight.
_VIEWS = {
    "content": ("content", 1.4),
    "order": ("order", 1.3),
    "token": ("appearance", 1),
    "mean": ("appearance", 0.7),
    "extent": ("extent", 1),
    "spacing": ("spacing", 1),
}


def _oddness(rows: np.ndarray, scans: np.ndarray) -> np.ndarray:
    """For each scan, the Mahalanobis distance of its rows' mean from all other scans' rows, against the median's.

    Slabs of one scan differ in anatomy, so they show which directions say little.
    """
    z = rows - rows.mean(axis=0)
    z /= np.maximum(z.std(axis=0), 1e-9)
    ridge = _RIDGE * max(z.shape)
    # One less the leverages, from the small matrix. Leaving rows out also moves the mean.
    rest = ridge * np.linalg.inv(z @ z.T + ridge * np.eye(len(z))) - 1 / len(z)
    distances = []
    for own in np.split(np.arange(len(z)), np.flatnonzero(np.diff(scans)) + 1):
        left_out = np.linalg.inv(rest[np.ix_(own, own)]).mean() - 1 / len(own) - 1 / (len(z) - len(own))
        distances.append(np.log(max(left_out, 1e-9)))
    return (distances - np.median(distances)) / _STEP


def _gaps(rows: np.ndarray) -> np.ndarray:
    """From each row to its nearest other, since sizes come as a few protocols."""
    between = np.abs(rows[:, None] - rows).max(axis=2) + np.diag(np.full(len(rows), np.inf))
    return between.min(axis=1) / _LEAST_CHANGE


def _scores(summaries: np.ndarray, columns: dict[str, slice]) -> dict[str, np.ndarray]:
    """By each view that all these scans have. Unless all have their geometry, each is a single slab."""
    means, each = whole(summaries), np.arange(len(summaries))
    present = {
        name: own for name, own in columns.items() if name in _VIEWS and np.isfinite(means[:, own]).all()
    }
    found = {name: _gaps(means[:, present[name]]) for name in _SIZES if name in present}
    rows, scans = means, each
    if "extent" in present:
        filled = summaries[..., 0] > 0
        rows, scans = summaries[filled].astype(np.float64), np.nonzero(filled)[0]
        # Weighted by half a cosine along the stack, content changes sign when the slices' order is reversed.
        weights = summaries[..., :1] * np.cos(np.pi * (np.arange(SLABS)[:, None] + 0.5) / SLABS)
        found["order"] = _oddness(
            (weights * summaries[..., columns["content"]]).sum(1) / summaries[..., :1].sum(1), each
        )
    found |= {name: _oddness(rows[:, own], scans) for name, own in present.items() if name not in found}
    return {name: _VIEWS[name][1] * scores for name, scores in found.items()}


class Judgement(NamedTuple):
    p_value: float
    reason: str
    nearest: int


@dataclass(frozen=True)
class TrustedScans:
    summariser: Summariser
    summaries: np.ndarray  # (m, SLABS, width)
    scans: list[dict[str, Any]]  # each one's volume, and the ids of a strip of its slices
    pools: dict[str, list[int]]  # for each contrast, a scan of each patient who has one
    added: dict[str, list[int]] = field(
        default_factory=dict
    )  # picked scans: learned from, but not ranked among

    @classmethod
    def fit(
        cls,
        summariser: Summariser,
        slices: pa.Table,
        read: Callable[[np.ndarray], Iterable[pa.Table]],
        seed: int,
    ) -> Self | None:
        """``slices`` has ROW, ERROR, VOLUME, CONTRAST and the independent unit as PATIENT, for all trusted rows."""
        slices = slices.filter(slices[VOLUME].is_valid())
        slices = slices.filter(pc.invert(pc.is_in(slices[VOLUME], slices[VOLUME].filter(~usable(slices)))))
        scans = slices.group_by(VOLUME, use_threads=False).aggregate(
            [(PATIENT, "first"), (CONTRAST, "first")]
        )
        scans = scans.sort_by(VOLUME)
        if not len(scans):
            return None
        drawn, pools = (
            scans.take(np.random.default_rng(seed).permutation(len(scans))),
            dict[str, dict[Any, str]](),
        )
        patients = drawn[f"{PATIENT}_first"].unique().to_pylist()
        turns = dict(zip(patients, np.random.default_rng(seed).permutation(len(patients)), strict=True))
        for volume, patient, contrast in sorted(
            zip(
                *(drawn[name].to_pylist() for name in (VOLUME, f"{PATIENT}_first", f"{CONTRAST}_first")),
                strict=True,
            ),
            key=lambda scan: turns[
                scan[1]
            ],  # so that a patient with many scans is no likelier to be in a full pool
        ):
            for pool in (pools.setdefault(name, {}) for name in (_ANY, contrast or _ANY)):
                if len(pool) < _MOST_PATIENTS:
                    pool.setdefault(patient, volume)
        chosen = pa.array({volume for pool in pools.values() for volume in pool.values()})
        ids: dict[str, list[str]] = {}

        def noted(table: pa.Table) -> pa.Table:
            for volume, name in zip(table[VOLUME].to_pylist(), table[ID].to_pylist(), strict=True):
                ids.setdefault(str(volume), []).append(name)
            return table

        about, summaries = summariser.of(
            map(noted, read(slices[ROW].filter(pc.is_in(slices[VOLUME], chosen)).to_numpy()))
        )
        places = {volume: place for place, volume in enumerate(about[VOLUME].to_pylist())}
        strips = [{VOLUME: volume, "slices": evenly(ids[volume])} for volume in places]
        numbered = {
            name: [places[volume] for volume in pool.values()] for name, pool in sorted(pools.items())
        }
        if len(pools) == 1 and len(scans) >= 2 * len(patients):
            note(
                "Patients have several scans, and no name gives a contrast. If contrasts are mixed, fit a model for "
                "each: it will miss fewer bad scans."
            )
        return cls(summariser, summaries, strips, numbered)

    def extended(self, new: Self, fair: bool) -> Self:
        """Where there are too many, the latest stay."""
        pools, added = dict(self.pools), dict(self.added)
        for name, pool in new.pools.items():
            own = pools if fair else added
            own[name] = [*own.get(name, []), *(len(self.scans) + place for place in pool)][-_MOST_PATIENTS:]
        summaries = np.vstack([self.summaries, new.summaries])
        return replace(self, summaries=summaries, scans=self.scans + new.scans, pools=pools, added=added)

    @property
    def patients(self) -> int:
        return len(self.pools[_ANY])

    def out_of_reach(self, alpha: float) -> str | None:
        needed = math.ceil(1 / alpha - 1e-9) - 1
        short = [
            f"{len(pool)} with {name}" for name, pool in self.pools.items() if name and len(pool) < needed
        ]
        if self.patients < needed:
            most = f", and a model keeps at most {_MOST_PATIENTS}" if needed > _MOST_PATIENTS else ""
            return (
                f"No scan can be flagged at alpha {alpha:g}: that needs {needed:,} trusted patients{most}. "
                f"This model has {self.patients}."
            )
        if short:
            return (
                f"Scans of one contrast can be flagged at alpha {alpha:g} only with {needed} trusted patients who "
                f"have it. This model has {listed(short)}."
            )
        return None

    def _judge(self, summary: np.ndarray, contrast: str | None) -> Judgement:
        kind = contrast if contrast and contrast in self.pools else _ANY
        ranked, added = self.pools[kind], self.added.get(kind, [])
        pool = [*added, *ranked]
        rows, columns = np.vstack([self.summaries[pool], [summary]]), self.summariser.columns
        by_view = _scores(rows, columns)
        scores = np.max(list(by_view.values()), axis=0).astype(np.float32)  # rounding must not part equals
        scores = scores[len(added) :]
        # A size that would flag the scan by itself is the plainer cause.
        plain = [name for name in _SIZES if name in by_view and by_view[name][-1] > scores[:-1].max()]
        view = max(plain or by_view, key=lambda name: by_view[name][-1])
        content = whole(rows)[:, columns["content"]]
        nearest = np.square(content[:-1] - content[-1]).sum(axis=1).argmin()
        return Judgement(float(np.mean(scores >= scores[-1])), _VIEWS[view][0], pool[nearest])

    def judge(self, about: pa.Table, summaries: np.ndarray, alpha: float) -> pa.Table:
        """For ``Summariser.summaries``: its rows, with the verdict. A scan with a failed slice is never kept."""
        rows = []
        for scan, summary in zip(about.to_pylist(), summaries, strict=True):
            row: dict[str, Any] = {"keep": False, "reason": "failed"}
            if summary[:, 0].any():
                p_value, reason, nearest = self._judge(summary, scan[CONTRAST])
                row |= {
                    "p_value": p_value,
                    "is_outlier": p_value <= alpha,
                    NEAREST: self.scans[nearest][VOLUME],
                }
                if scan[ERROR] is None:
                    row |= {"keep": p_value > alpha, "reason": reason if p_value <= alpha else None}
            rows.append(scan | row)
        return pa.Table.from_pylist(rows, _JUDGED)


_JUDGED = pa.schema(
    [(VOLUME, pa.string()), *VERDICT, *((name, pa.string()) for name in (NEAREST, CONTRAST, VALUE, ERROR))]
)


def unjudged(about: pa.Table) -> pa.Table:
    """What a model with no trusted scans can say: only which have failed."""
    failed = {"keep": False, "reason": "failed"}
    return pa.Table.from_pylist(
        [scan | (failed if scan[ERROR] else {}) for scan in about.to_pylist()], _JUDGED
    )


def evenly(things: list[Any]) -> list[Any]:
    count = min(STRIP, len(things))
    return [things[(2 * i + 1) * len(things) // (2 * count)] for i in range(count)]
