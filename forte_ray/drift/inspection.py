"""One set and nothing trusted: its failures, its copies, and the rows that are least like the rest.

Every row is compared with one random sample of the distinct images, so the time is linear. There is no error rate.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import ERROR, ID, ROW, SUSPECT_GROUP, VIEW, beside, spread, usable
from forte_ray.drift.families import COPY_OF, Copies, families
from forte_ray.drift.lookalikes import unit
from forte_ray.drift.shortlist import KIND, Lowest, Shortlist, label_names
from forte_ray.drift.tables import Batch, Both
from forte_ray.drift.tally import Totals
from forte_ray.drift.units import DISTINCT, UNIT, Census, with_keys
from forte_ray.errors import note
from forte_ray.index.shard import Vectors
from forte_ray.typicality.appearance import TRAINING_ROWS, Appearance, Early, appearances
from forte_ray.typicality.space import Space
from forte_ray.typicality.splits import find_copies

COLUMNS = (
    "score",
    "content_score",
    "appearance_score",
    "nearest_id",
)  # names that a kept column may not have
SAMPLED = 10_000
FEWEST = 10  # distinct images, for any to be called odd

_NEIGHBOUR, _NEIGHBOURS = 0.025, (2, 50)  # as a share of the sample: odd images come in small families
_TRIMS = (
    0.75,
    0.85,
)  # of the sample is left for each fit of the appearance, so that common damage can't hide itself
_AT_ONCE = 1024
_BINS = 40


def _joined(vectors: Vectors) -> np.ndarray:
    return unit(np.hstack(list(vectors.values()))).astype(np.float32)


@dataclass(frozen=True)
class Sample:
    space: Space
    vectors: np.ndarray  # (m, d)
    ids: pa.Array
    units: np.ndarray  # (m,) a row is not compared with its own family or group
    appearance: Appearance | None = None
    fitted: np.ndarray | None = None  # the units that the appearance was fitted on

    @classmethod
    def of(cls, table: pa.Table, units: np.ndarray, space: Space, early: Early | None) -> Self:
        plain = cls(space, _joined(space.vectors(table)[1]), table[ID].combine_chunks(), units)
        if not early or len(table) < FEWEST:
            return plain
        own = np.argsort(units, kind="stable")[:TRAINING_ROWS]
        table, (encoder, parts) = table.take(own), early
        rows = appearances(table, encoder, sum(parts))[1]
        first = rows[:, : next(filter(None, parts))]
        oddness = np.square((first - first.mean(axis=0)) / np.maximum(first.std(axis=0), 1e-12)).sum(axis=1)
        for share in _TRIMS:
            fitted = oddness <= np.quantile(oddness, share)
            looks = Appearance.fit(encoder, parts, rows[fitted]).among(rows, fitted)
            oddness = looks.surprises(table, fitted)
        looks = looks.with_content(plain._distances(plain.vectors[own], units[own])[0])
        return cls(space, plain.vectors, plain.ids, units, looks, units[own][fitted])

    def _distances(self, queries: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The cosine distance to the k-th nearest; and the place of the nearest, with its distance."""
        k = min(int(np.clip(_NEIGHBOUR * len(self.units), *_NEIGHBOURS)), len(self.units))
        far, nearest, near = np.zeros(len(queries)), np.zeros(len(queries), np.int64), np.zeros(len(queries))
        for own in (slice(start, start + _AT_ONCE) for start in range(0, len(queries), _AT_ONCE)):
            cosines = queries[own] @ self.vectors.T
            cosines[units[own, None] == self.units] = -1
            nearest[own], near[own] = cosines.argmax(axis=1), 1 - cosines.max(axis=1)
            cosines.partition(-k, axis=1)
            far[own] = 1 - cosines[:, -k]
        return far, nearest, np.maximum(near, 0)

    def scores(self, table: pa.Table, units: np.ndarray) -> dict[str, pa.Array]:
        """For rows that have not failed."""
        content, nearest, distances = self._distances(_joined(self.space.vectors(table)[1]), units)
        scores, surprises, odder = content, np.full(len(table), np.nan), np.zeros(len(table), bool)
        if self.appearance and self.fitted is not None:
            surprises = self.appearance.surprises(table, np.isin(units, self.fitted))
            scores, odder = self.appearance.join(content, surprises, handicap=2.8, blend=0.2)
        alone = self.units[nearest] == units
        return {
            "score": pa.array(scores),
            "content_score": pa.array(content),
            "appearance_score": pa.array(surprises, from_pandas=True),
            "nearest_id": self.ids.take(pa.array(nearest, mask=alone)),
            "nearest_distance": pa.array(distances, mask=alone),
            VIEW: pa.array(np.where(odder, "appearance", "content"), pa.string()),
        }


@dataclass(frozen=True)
class Inspection:
    totals: Totals  # its counts are by reason
    edges: np.ndarray  # of its histogram
    cutoff: float  # the score that the oddest are above
    shortlist: Shortlist
    labels: list[str]
    views: list[str]
    near_copies: bool


def inspect_rows(
    batch: Batch,
    space: Space,
    early: Early | None,
    oddest: float,
    copies: str,
    group_by: str | None,
    write: Callable[[pa.Table], None],
    kept: Sequence[str] = (),
) -> Inspection:
    """Every row goes to ``write`` once. About the share ``oddest`` of the distinct images are not kept."""
    keys = batch.store(functools.partial(with_keys, space=space, group_by=group_by, early=early), "Checking")
    some = keys.total(lambda table: Lowest.drawn(table.filter(usable(table)), SAMPLED)).table.sort_by(ROW)
    near = bool(len(some)) and find_copies(some, copies, k=0)[1] == "near"
    related = families(keys, near)
    census, drawn = related.total(
        lambda table: Both(
            Census.of(table), Lowest.drawn(table.filter(table[DISTINCT]).select([ROW, UNIT]), SAMPLED)
        )
    )
    repeats = Copies.shelve(related, batch.shelf("Copies"))
    del related
    if early and census.unseen:
        note(f"{census.unseen:,} row(s) have no appearance, so only content is judged.")
        early = None

    sample, cutoff, edges = None, np.inf, np.linspace(0, 1, _BINS + 1)
    if census.distinct:
        rows, units = (drawn.table.sort_by(ROW)[name].to_numpy() for name in (ROW, UNIT))
        table = batch.take(rows, "Sampling")
        sample = Sample.of(table, units, space, early)
        own = sample.scores(table, units)["score"].to_numpy()
        low, high = np.quantile(own, [0.002, 0.998])
        edges = np.linspace(low, max(high, low + 1e-3), _BINS + 1)
        if census.distinct < FEWEST:
            note(f"With under {FEWEST} distinct images, none is called odd.")
        elif oddest:
            cutoff = float(np.quantile(own, 1 - oddest))
        del table

    def score(table: pa.Table) -> pa.Table:
        keys = with_keys(table, space, group_by, None)
        family, good = repeats.columns(keys), usable(keys)
        found = sample.scores(table.filter(good), family[UNIT].to_numpy()[good]) if sample else _NO_SCORES
        columns = {name: spread(column, good) for name, column in found.items()}
        own = {f"__{name}": column for name, column in columns.items()} | {COPY_OF: family[COPY_OF]}
        return pa.table(
            {ID: table[ID], **own, ERROR: keys[ERROR], **{name: table[name] for name in (*kept, ROW)}}
        )

    def finish(table: pa.Table) -> Both[Totals, Shortlist]:
        results = {name: table[f"__{name}"] for name in _NO_SCORES}
        odd = results["score"].fill_null(-np.inf).to_numpy() > cutoff
        kinds = np.select(
            [~usable(table), table[COPY_OF].is_valid().to_numpy(), odd], ["failed", "copy", "oddest"], "kept"
        )
        reasons = pc.if_else(
            kinds == "oddest", results.pop(VIEW), pa.array(kinds, pa.string(), mask=kinds == "kept")
        )
        results |= {"keep": pa.array(kinds == "kept"), "reason": reasons, "copy_of": table[COPY_OF]}
        carried = {name: table[name] for name in (ERROR, *kept, ROW)}
        write(
            output := pa.table(
                {ID: table[ID], **{beside(kept, name): own for name, own in results.items()}, **carried}
            )
        )
        flags = {
            name: pc.equal(reasons, name).fill_null(False).to_numpy()
            for name in ("copy", "content", "appearance")
        }
        results |= {KIND: pa.array(kinds, pa.string()), SUSPECT_GROUP: pa.nulls(len(table), pa.int64())}
        listed = Shortlist.of(table, results, {name: name for name in kept}, also=np.zeros(len(table), bool))
        return Both(Totals.of(output, flags, edges), listed)

    totals, shortlist = batch.store(score, "Scoring").total(finish)
    views = ["content", "appearance"] if sample and sample.appearance else ["content"]
    return Inspection(totals, edges, cutoff, shortlist, label_names(kept), views, near)


_NO_SCORES = {
    **{name: pa.nulls(0, pa.float64()) for name in COLUMNS[:3]},
    "nearest_id": pa.nulls(0, pa.string()),
    "nearest_distance": pa.nulls(0, pa.float64()),
    VIEW: pa.nulls(0, pa.string()),
}
