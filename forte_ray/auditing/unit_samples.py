"""Random samples of the batch's units and of the calibration units, which are small enough for the driver.

If nothing has changed, the two are exchangeable. Every test of a change rests on that.
"""

import functools
from dataclasses import dataclass
from typing import Self, TypedDict

import numpy as np
import pyarrow as pa

from forte_ray.auditing.evidence.ranking import AcceptedRegion
from forte_ray.cleaning.units import SAMPLE_ROWS, DuplicateStats, firsts
from forte_ray.columns import ID, PROPERTIES, ROW, list_array, to_matrix
from forte_ray.detection.calibration import Calibration
from forte_ray.detection.scorer import Scorer
from forte_ray.detection.space import features
from forte_ray.executor import Executor
from forte_ray.index.shard import Shard, Side
from forte_ray.index.sharded import ShardedIndex
from forte_ray.options.shared import USUAL_ALPHA
from forte_ray.schema.properties import property_texts

SHOWN = 4  # examples on each side of a change

_FEATURES = "features"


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
        drawn = firsts(np.ones(len(keys), bool), random.random(len(keys)), held_out.groups)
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
        duplicates: DuplicateStats,
        trusted: TrustedUnits,
        scorer: Scorer,
        index: ShardedIndex,
    ) -> Self:
        held_out = _held_out(trusted, index)
        batch = held_out.select(np.arange(0))
        if duplicates.units:
            batch = _of_batch(executor, duplicates, scorer, index, held_out.features.shape[1])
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


def _of_batch(
    executor: Executor, duplicates: DuplicateStats, scorer: Scorer, index: ShardedIndex, width: int
) -> UnitSample:
    keys, rows = duplicates.lowest.T
    table = executor.gather(
        functools.partial(_described, scorer=scorer, index=index), "Sampling", np.sort(rows)
    )
    table = table.take(np.argsort(np.argsort(rows)))
    ids, scores, properties = (table[name].to_numpy() for name in (ID, "score", PROPERTIES))
    return UnitSample(keys, rows, ids, scores, to_matrix(table[_FEATURES], width), properties)


def _described(table: pa.Table, scorer: Scorer, index: ShardedIndex) -> pa.Table:
    return pa.table(
        {
            ROW: table[ROW],
            ID: table[ID],
            "score": scorer.score(table, index, USUAL_ALPHA, for_audit=True)["score"],
            _FEATURES: list_array(features(scorer.space.vectors(table)[1])),
            PROPERTIES: property_texts(table),
        }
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
