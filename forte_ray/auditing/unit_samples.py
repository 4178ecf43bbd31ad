"""Random samples of the batch's units and of the calibration units, which are small enough for the driver.

If nothing has changed, the two are exchangeable. Every test of a change rests on that.
"""

import functools
from dataclasses import dataclass
from typing import Self, TypedDict

import numpy as np
import pyarrow as pa

from forte_ray.auditing.evidence.ranking import AcceptedRegion
from forte_ray.cleaning.units import SAMPLE_ROWS, UNIT, DuplicateStats, firsts
from forte_ray.columns import ID, PROPERTIES, ROW, list_array, spread, to_matrix, usable
from forte_ray.detection.calibration import Calibration
from forte_ray.detection.scorer import Scorer
from forte_ray.detection.space import Space, features
from forte_ray.executor import Blocks, Declared, Executor
from forte_ray.index.shard import Shard, Side
from forte_ray.index.sharded import ShardedIndex
from forte_ray.options.shared import USUAL_ALPHA
from forte_ray.pages import in_order_of
from forte_ray.schema.properties import property_texts

SHOWN = 4  # examples on each side of a change

SAMPLE_COLUMNS = "__features", "__properties"

_FEATURES, _PROPERTIES = SAMPLE_COLUMNS
_SPARE = 1.5  # times as many rows as a sample needs, since some are copies


@dataclass(frozen=True)
class TrustedUnits:
    """The model's side of an audit. Rows are positions in the source that it was fitted on."""

    rows: np.ndarray  # (n,) ascending: one drawn from each calibration group
    keys: np.ndarray  # (n,) random, as a batch's units have
    scores: np.ndarray  # (n,) theirs
    others: np.ndarray  # (≤ SAMPLE_ROWS,) reference rows and anchors, in a random order

    @classmethod
    def draw(cls, index: ShardedIndex, calibration: Calibration) -> Self:
        members = index.members()
        random = np.random.default_rng(0)
        held_out = members.select(members.sides == Side.CALIBRATION)
        keys = random.integers(-(2**63), 2**63, len(held_out.rows))
        drawn = firsts(calibration.in_use, random.random(len(keys)), held_out.groups)
        others = random.permutation(members.rows[members.sides != Side.CALIBRATION])[:SAMPLE_ROWS]
        return cls(held_out.rows[drawn], keys[drawn], calibration.by_row[drawn], others)

    def select(self, which: np.ndarray) -> Self:
        """Return it with only some of the calibration units."""
        return type(self)(self.rows[which], self.keys[which], self.scores[which], self.others)


class Example(TypedDict):
    row: int | None  # its position in its source, if that is known
    id: str


@dataclass(frozen=True)
class UnitSample:
    """The counted rows of the units with the lowest keys, in ascending order of those random keys."""

    keys: np.ndarray  # (n,)
    rows: np.ndarray  # (n,)
    ids: np.ndarray  # (n,)
    scores: np.ndarray  # (n,) by distance
    features: np.ndarray  # (n, d)
    properties: np.ndarray  # (n,) values of PROPERTIES

    def __len__(self) -> int:
        return len(self.keys)

    def select(self, which: np.ndarray) -> Self:
        return type(self)(*(column[which] for column in vars(self).values()))

    def examples(self, places: np.ndarray) -> list[Example]:
        """Name the first few of these places."""
        return [Example(row=int(self.rows[place]), id=self.ids[place]) for place in places[:SHOWN]]


@dataclass(frozen=True)
class Samples:
    batch: UnitSample
    held_out: UnitSample  # of the calibration units
    fitted: np.ndarray  # (m, d) features of other trusted rows, in a random order
    accepted: AcceptedRegion  # no calibration row stands for the images that a user has accepted

    @classmethod
    def draw(
        cls,
        executor: Executor,
        scored: Blocks,
        duplicates: DuplicateStats,
        trusted: TrustedUnits,
        scorer: Scorer,
        index: ShardedIndex,
    ) -> Self:
        held_out = _held_out(trusted, index)
        batch = held_out.select(np.arange(0))
        if duplicates.new:
            batch = _of_batch(executor, scored, duplicates, scorer.space, held_out.features.shape[1])
        fitted = features(index.vectors(np.sort(trusted.others)))
        return cls(
            batch, held_out, fitted[np.argsort(np.argsort(trusted.others))], _accepted_region(index, trusted)
        )

    @functools.cached_property
    def familiar(self) -> tuple[UnitSample, UnitSample]:
        """The two samples without their oddest rows, so that novel images aren't taken for a change among the rest.

        Rows like accepted ones are left out too. Both rules treat the two sides alike, so they stay exchangeable.
        """
        highest = np.quantile(self.held_out.scores, 1 - USUAL_ALPHA, method="higher")
        batch, held_out = (
            sample.select((sample.scores < highest) & ~self.accepted.holds(sample.features))
            for sample in (self.batch, self.held_out)
        )
        return batch, held_out


def for_sample(table: pa.Table, keys: pa.Table, space: Space, batch_rows: int) -> dict[str, pa.Array]:
    """Return SAMPLE_COLUMNS for those of these rows whose units are likely to be drawn, and null for the others.

    Storing them with the scores saves reading the embeddings again, in which a sample touches nearly every row group.
    """
    share = _SPARE * SAMPLE_ROWS / batch_rows
    is_likely = usable(keys) & (keys[UNIT].to_numpy() / 2**64 + 0.5 < share)
    described = _described(table.filter(is_likely), space)
    return {name: spread(described[name].combine_chunks(), is_likely) for name in SAMPLE_COLUMNS}


def _described(table: pa.Table, space: Space) -> pa.Table:
    columns = list_array(features(space.vectors(table)[1])), property_texts(table)
    return pa.table([table[ROW], *columns], [ROW, *SAMPLE_COLUMNS])


def _of_batch(
    executor: Executor, scored: Blocks, duplicates: DuplicateStats, space: Space, width: int
) -> UnitSample:
    keys, _, rows = duplicates.lowest.T

    def drawn(table: pa.Table) -> list[pa.Table]:
        return [
            table.select([ROW, ID, "score", *SAMPLE_COLUMNS]).filter(np.isin(table[ROW].to_numpy(), rows))
        ]

    table = pa.concat_tables(scored.map_reduce(drawn)).take(np.argsort(np.argsort(rows)))
    described = table.select([ROW, *SAMPLE_COLUMNS])
    lacking = np.sort(rows[table[_FEATURES].is_null().to_numpy()])
    if len(lacking):  # the batch has few distinct images
        step = Declared(
            functools.partial(_described, space=space), [*space.columns, PROPERTIES], SAMPLE_COLUMNS
        )
        gathered = executor.gather(step, "Sampling", lacking)
        described = in_order_of(table, pa.concat_tables([gathered.cast(described.schema), described]))
    ids, scores = (table[name].to_numpy() for name in (ID, "score"))
    return UnitSample(
        keys, rows, ids, scores, to_matrix(described[_FEATURES], width), described[_PROPERTIES].to_numpy()
    )


def _held_out(trusted: TrustedUnits, index: ShardedIndex) -> UnitSample:
    places = np.sort(np.argsort(trusted.keys)[:SAMPLE_ROWS])
    rows = trusted.rows[places]
    about = pa.concat_tables(index.call(_about, rows)).sort_by(ROW)
    sample = UnitSample(
        trusted.keys[places],
        rows,
        about[ID].to_numpy(),
        trusted.scores[places],
        features(index.vectors(rows)),
        about[PROPERTIES].to_numpy(),
    )
    return sample.select(np.argsort(sample.keys))


def _about(shard: Shard, rows: np.ndarray) -> pa.Table:
    wanted = np.isin(shard.members.rows, rows)
    ids = pa.array(shard.ids[wanted], pa.string())
    return pa.table({ROW: shard.members.rows[wanted], ID: ids, PROPERTIES: shard.texts("properties", wanted)})


def _accepted_region(index: ShardedIndex, trusted: TrustedUnits) -> AcceptedRegion:
    picked = np.concatenate(index.call(Shard.picked_rows))
    if not len(picked):
        return AcceptedRegion(np.empty((0, 0)), np.empty((0, 0)))
    accepted = np.sort(np.random.default_rng(0).permutation(np.sort(picked))[:SAMPLE_ROWS])
    others = np.setdiff1d(trusted.others, picked)
    return AcceptedRegion(features(index.vectors(accepted)), features(index.vectors(others)))
