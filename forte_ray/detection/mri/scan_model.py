"""A p-value for each scan, from as few as 19 trusted patients.

A new scan joins one scan of each trusted patient, and each of these is scored against the others by one rule. No
scan is treated unlike another, so an ordinary one is as likely to take any rank: full conformal prediction.
"""

import itertools
import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import CONTRAST, ERROR, ID, PATIENT, ROW, VOLUME, ruled_out, usable, with_columns
from forte_ray.detection.fitting import oddest
from forte_ray.detection.mri.scan_quality import CONTRAST_MEASURE, MEASURES, quality_scores
from forte_ray.detection.mri.scan_summaries import (
    GROUP_VALUE,
    SLABS,
    VALUE,
    Summariser,
    first_of_each_volume,
    scan_means,
)
from forte_ray.detection.space import unit_length
from forte_ray.errors import DeadEnd
from forte_ray.keeping import keep_and_reason
from forte_ray.notes import note

NEAREST = "nearest_volume"
VERDICT = pa.schema(
    {"p_value": pa.float64(), "is_outlier": pa.bool_(), "keep": pa.bool_(), "reason": pa.string()}
)
STRIP = 12  # slices that a report shows of a scan

_ANY = ""  # the pool for a scan whose contrast is unknown, or is no trusted one
MOST_PATIENTS = 100  # in a pool: the cost is cubic in them
_FEWEST_TO_RANK = 3
_RIDGE = 0.3
_STEP = 0.3  # in the logarithm of a squared distance, that counts as one standard deviation
_LEAST_CHANGE = 0.05  # in the logarithm of a length, that counts as one standard deviation
_COSINE_STEP = 0.12  # in the cosine to a rejected scan, that counts as one standard deviation
_SIZES = ["extent", "spacing"]
# Each view's reason and weight.
_VIEWS = {
    "content": ("content", 1.4),
    "order": ("order", 1.3),
    "token": ("appearance", 1),
    "mean": ("appearance", 0.7),
    "extent": ("extent", 1),
    "spacing": ("spacing", 1),
    "rejected": ("rejected", 1),
    **{name: (measure.reason, measure.weight) for name, measure in MEASURES.items()},
}


def _anomaly_scores(rows: np.ndarray, scans: np.ndarray) -> np.ndarray:
    """Return for each scan the Mahalanobis distance of its rows' mean from all other scans' rows, against the
    median's.

    Slabs of one scan differ in anatomy, so they show which directions say little.
    """
    z = rows - rows.mean(axis=0)
    z /= np.maximum(z.std(axis=0), 1e-9)
    ridge = _RIDGE * max(z.shape)
    # One less the leverages, from the small matrix. Leaving rows out also moves the mean.
    rest = ridge * np.linalg.inv(z @ z.T + ridge * np.eye(len(z))) - 1 / len(z)
    distances = []
    for scan_rows in np.split(np.arange(len(z)), np.flatnonzero(np.diff(scans)) + 1):
        left_out = (
            np.linalg.inv(rest[np.ix_(scan_rows, scan_rows)]).mean()
            - 1 / len(scan_rows)
            - 1 / (len(z) - len(scan_rows))
        )
        distances.append(np.log(max(left_out, 1e-9)))
    return (distances - np.median(distances)) / _STEP


def _gaps(rows: np.ndarray) -> np.ndarray:
    """Return the gap from each row to its nearest other, since sizes come as a few protocols."""
    between = np.abs(rows[:, None] - rows).max(axis=2) + np.diag(np.full(len(rows), np.inf))
    return between.min(axis=1) / _LEAST_CHANGE


def _scores(summaries: np.ndarray, columns: dict[str, slice]) -> dict[str, np.ndarray]:
    """Return the scans' scores in each view that they all have. Unless all have a geometry, each is one slab."""
    means = scan_means(summaries)
    numbers = np.arange(len(summaries))
    views = {
        name: span for name, span in columns.items() if name in _VIEWS and np.isfinite(means[:, span]).all()
    }
    scores = {name: _gaps(means[:, views[name]]) for name in _SIZES if name in views}
    rows, scan_of_row = means, numbers
    if "extent" in views:
        filled = summaries[..., 0] > 0
        rows = summaries[filled].astype(np.float64)
        scan_of_row = np.nonzero(filled)[0]
        # Weighted by half a cosine along the stack, content changes sign when the slices' order is reversed.
        weights = summaries[..., :1] * np.cos(np.pi * (np.arange(SLABS)[:, None] + 0.5) / SLABS)
        trend = (weights * summaries[..., columns["content"]]).sum(1) / summaries[..., :1].sum(1)
        scores["order"] = _anomaly_scores(trend, numbers)
    for name, span in views.items():
        if name not in scores:
            scores[name] = _anomaly_scores(rows[:, span], scan_of_row)
    scores |= quality_scores(means[:, columns["quality"]], means[:, columns["measured"]])
    return {name: _VIEWS[name][1] * values for name, values in scores.items()}


def _likeness(summaries: np.ndarray, rejected: np.ndarray, columns: dict[str, slice]) -> np.ndarray:
    """Return how far each scan differs from the others in the way that some rejected scan does."""
    values = np.r_[tuple(columns[name] for name in ("content", "token", "mean") if name in columns)]
    means, examples = (scan_means(scans)[:, values] for scans in (summaries, rejected))
    known = np.isfinite(means).all(axis=0) & np.isfinite(examples).all(axis=0)
    centre = np.median(means[:, known], axis=0)
    spread = np.maximum(means[:, known].std(axis=0), 1e-9)
    offsets, directions = (unit_length((rows[:, known] - centre) / spread) for rows in (means, examples))
    cosines = (offsets @ directions.T).max(axis=1)
    return (cosines - np.median(cosines)) / _COSINE_STEP


def _draw_pools(scans: pa.Table, seed: int) -> dict[str, list[str]]:
    """Return for each contrast, and for any, one random volume of each of up to MOST_PATIENTS patients."""
    shuffled = scans.take(np.random.default_rng(seed).permutation(len(scans)))
    patients = shuffled[PATIENT].unique().to_pylist()
    # Patients take turns, so that one with many scans is no likelier to be in a full pool.
    turns = dict(zip(patients, np.random.default_rng(seed).permutation(len(patients)), strict=True))
    pools: dict[str, dict[Any, str]] = {}
    for scan in sorted(shuffled.to_pylist(), key=lambda scan: turns[scan[PATIENT]]):
        for contrast in (_ANY, scan[CONTRAST] or _ANY):
            pool = pools.setdefault(contrast, {})
            if len(pool) < MOST_PATIENTS:
                pool.setdefault(scan[PATIENT], scan[VOLUME])
    return {contrast: list(pool.values()) for contrast, pool in sorted(pools.items())}


class Judgement(NamedTuple):
    p_value: float
    reason: str
    nearest: int


@dataclass(frozen=True)
class TrustedScans:
    """The summaries of the trusted scans that a new one is ranked among."""

    summariser: Summariser
    summaries: np.ndarray  # (m, SLABS, width)
    scans: list[dict[str, Any]]  # each one's volume, and the ids of a strip of its slices
    pools: dict[str, list[int]]  # for each contrast, a scan of each patient who has one
    added: dict[str, list[int]] = field(default_factory=dict)  # accepted: learned from, but not ranked among
    rejected: np.ndarray | None = None  # summaries of the scans that the user has rejected

    @classmethod
    def fit(
        cls,
        summariser: Summariser,
        slices: pa.Table,
        read: Callable[[np.ndarray], Iterable[pa.Table]],
        seed: int,
    ) -> Self | None:
        """Summarise a sample of the scans that were read whole, or return None if there are none.

        ``slices`` has ROW, ERROR, VOLUME, CONTRAST, and the independent unit as PATIENT, for all trusted rows.
        ``read`` yields the embeddings of the rows that it is given.
        """
        slices = slices.filter(slices[VOLUME].is_valid())
        damaged = slices[VOLUME].filter(~usable(slices))
        slices = slices.filter(pc.invert(pc.is_in(slices[VOLUME], damaged)))
        scans = first_of_each_volume(slices.select([VOLUME, PATIENT, CONTRAST]))
        if not len(scans):
            return None
        pools = _draw_pools(scans, seed)
        if len(pools) == 1 and len(scans) >= 2 * len(scans[PATIENT].unique()):
            note(
                "mixed_contrasts",
                "Patients have several scans, and no name gives a contrast. If contrasts are mixed, fit a model for "
                "each: it will miss fewer bad scans.",
            )
        chosen = pa.array({volume for pool in pools.values() for volume in pool})
        slice_ids: dict[str, list[str]] = {}

        def record_ids(table: pa.Table) -> pa.Table:
            for volume, name in zip(table[VOLUME].to_pylist(), table[ID].to_pylist(), strict=True):
                slice_ids.setdefault(str(volume), []).append(name)
            return table

        rows = slices[ROW].filter(pc.is_in(slices[VOLUME], chosen)).to_numpy()
        about, summaries = summariser.of(map(record_ids, read(rows)))
        places = {volume: place for place, volume in enumerate(about[VOLUME].to_pylist())}
        strips = [{VOLUME: volume, "slices": evenly(slice_ids[volume])} for volume in places]
        numbered = {contrast: [places[volume] for volume in pool] for contrast, pool in pools.items()}
        return cls(summariser, summaries, strips, numbered)

    def extended(self, new: Self, fair: bool) -> Self:
        """Return these scans together with ``new`` ones. Where a pool gets too large, the latest stay."""
        pools, added = dict(self.pools), dict(self.added)
        for name, pool in new.pools.items():
            target = pools if fair else added
            target[name] = [*target.get(name, []), *(len(self.scans) + place for place in pool)][
                -MOST_PATIENTS:
            ]
        summaries = np.vstack([self.summaries, new.summaries])
        return replace(self, summaries=summaries, scans=self.scans + new.scans, pools=pools, added=added)

    def without(self, volumes: Collection[str]) -> Self:
        """Return these scans less some. Raises ``DeadEnd`` if none is left to rank among."""
        names = set(volumes)
        stays = np.array([scan[VOLUME].strip() not in names for scan in self.scans])
        places = np.cumsum(stays) - 1

        def renumbered(pools: dict[str, list[int]]) -> dict[str, list[int]]:
            left = {name: [int(places[scan]) for scan in pool if stays[scan]] for name, pool in pools.items()}
            return {name: pool for name, pool in left.items() if pool}

        if _ANY not in renumbered(self.pools):
            raise DeadEnd(
                "No trusted scan would be left to compare with. Fit afresh, on the scans that are sound."
            )
        return replace(
            self,
            summaries=self.summaries[stays],
            scans=list(itertools.compress(self.scans, stays)),
            pools=renumbered(self.pools),
            added=renumbered(self.added),
        )

    def rejecting(self, summaries: np.ndarray) -> Self:
        """Return these scans with further rejected ones. If there are too many, the latest stay."""
        earlier = summaries[:0] if self.rejected is None else self.rejected
        return replace(self, rejected=np.vstack([earlier, summaries])[-MOST_PATIENTS:])

    def oddest(self) -> pa.Table:
        """Return the scans that are least like the others of their contrast, as ``oddest_rows`` returns images."""
        judged = {}
        for (
            pool
        ) in self.pools.values():  # the pool of all contrasts is first, so a scan's own has the last word
            if len(pool) < _FEWEST_TO_RANK:
                continue
            by_view = _scores(self.summaries[pool], self.summariser.columns)
            scores = np.array(list(by_view.values()))
            for scan, highest, view in zip(pool, scores.max(axis=0), scores.argmax(axis=0), strict=True):
                judged[scan] = {
                    ID: self.scans[scan][VOLUME],
                    "p_value": float(np.mean(scores.max(axis=0) >= highest)),
                    "reason": _VIEWS[list(by_view)[view]][0],
                }
        rows = sorted(judged.values(), key=lambda row: (row["p_value"], row[ID]))
        return pa.Table.from_pylist(rows[: math.ceil(oddest.SHARE * len(rows))], oddest.SCHEMA)

    @property
    def patients(self) -> int:
        return len(self.pools[_ANY])

    @property
    def depth(self) -> float:
        """The median depth of the scans, or NaN if they have no geometry."""
        return float(
            np.exp(np.median(scan_means(self.summaries)[:, self.summariser.columns["extent"].start]))
        )

    def _pool_for(self, contrast: str | None) -> str:
        return contrast if contrast and contrast in self.pools else _ANY

    def patients_for(self, contrast: str | None) -> int:
        """Return how many trusted patients a scan of this contrast is ranked among."""
        return len(self.pools[self._pool_for(contrast)])

    def _judge(self, summary: np.ndarray, contrast: str | None) -> Judgement:
        kind = self._pool_for(contrast)
        ranked = self.pools[kind]
        added = self.added.get(kind, [])
        pool = [*added, *ranked]
        rows = np.vstack([self.summaries[pool], [summary]])
        columns = self.summariser.columns
        by_view = _scores(rows, columns)
        if self.rejected is not None:
            by_view["rejected"] = _likeness(rows, self.rejected, columns)
        scores = np.max(list(by_view.values()), axis=0).astype(np.float32)  # rounding must not part equals
        scores = scores[len(added) :]
        # A size or a measure of quality that would flag the scan by itself is the plainer cause.
        plain = [
            name for name in (*_SIZES, *MEASURES) if name in by_view and by_view[name][-1] > scores[:-1].max()
        ]
        # Other faults move the contrast too, so that is named only if it stands alone.
        plain = [name for name in plain if name != CONTRAST_MEASURE] or plain
        view = max(plain or by_view, key=lambda name: by_view[name][-1])
        content = scan_means(rows)[:, columns["content"]]
        nearest = np.square(content[:-1] - content[-1]).sum(axis=1).argmin()
        return Judgement(float(np.mean(scores >= scores[-1])), _VIEWS[view][0], pool[nearest])

    def judge(self, about: pa.Table, summaries: np.ndarray, alpha: float) -> pa.Table:
        """Return the rows of ``Summariser.summaries`` with their verdicts. A scan with a failed slice is never kept."""
        rows = about.to_pylist()
        for row, summary in zip(rows, summaries, strict=True):
            if summary[:, 0].any():
                p_value, reason, nearest = self._judge(summary, row[CONTRAST])
                row |= {"p_value": p_value, "is_outlier": p_value <= alpha, "reason": reason}
                row[NEAREST] = self.scans[nearest][VOLUME]
        judged = pa.Table.from_pylist(rows, _JUDGED)
        failed = ~usable(judged) | judged["p_value"].is_null().to_numpy()
        flagged = judged["is_outlier"].fill_null(False).to_numpy()
        return with_columns(
            judged,
            keep_and_reason(failed=failed, rule=ruled_out(judged), odd=flagged, how_odd=judged["reason"]),
        )


_JUDGED = pa.schema(
    [
        (VOLUME, pa.string()),
        *VERDICT,
        *((name, pa.string()) for name in (NEAREST, CONTRAST, ERROR, PATIENT, VALUE, GROUP_VALUE)),
    ]
)


def unjudged(about: pa.Table) -> pa.Table:
    """Return what a model with no trusted scans can say: only which scans have failed."""
    failed = {"keep": False, "reason": "failed"}
    return pa.Table.from_pylist(
        [scan | (failed if scan[ERROR] else {}) for scan in about.to_pylist()], _JUDGED
    )


def with_verdicts(scores: pa.Table, volumes: pa.ChunkedArray, judged: pa.Table) -> pa.Table:
    """Add to each slice's scores its scan's verdict, as ``scan_p_value`` and so on."""
    verdicts = judged.take(pc.index_in(volumes, judged[VOLUME].combine_chunks()))
    for name in VERDICT.names:
        scores = scores.append_column(f"scan_{name}", verdicts[name])
    return scores


def evenly(items: list[Any]) -> list[Any]:
    """Return up to STRIP of the items, evenly spaced."""
    count = min(STRIP, len(items))
    return [items[(2 * i + 1) * len(items) // (2 * count)] for i in range(count)]
