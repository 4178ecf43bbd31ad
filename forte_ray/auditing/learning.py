"""The learned evidence of an audit: fit the ranking on a pool of rows, and score the calibration rows by it."""

import functools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from forte_ray.auditing.ranking import AcceptedRegion, Ranking, features
from forte_ray.auditing.units import (
    SAMPLE_ROWS,
    DuplicateStats,
    TrustedUnits,
)
from forte_ray.columns import in_blocks
from forte_ray.detection.scorer import Scorer
from forte_ray.executor import Executor
from forte_ray.index.shard import Shard, Vectors
from forte_ray.index.sharded import ShardedIndex

_FEWEST_TO_LEARN = 50  # units on each side. With fewer, its half of the risk is better spent on distance.
_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class Learned:
    ranking: Ranking
    region: AcceptedRegion  # in which no row is ranked
    calibration: np.ndarray  # (n,) ascending scores of the calibration units

    def scores(self, vectors: Vectors, units: np.ndarray, unranked: np.ndarray) -> pa.Array:
        """Return a score for each row, or null where the mask ``unranked`` or the accepted region rules it out."""
        rows = features(vectors)
        return pa.array(self.ranking.score(rows, units), mask=unranked | self.region.holds(rows))


def learn(
    executor: Executor, duplicates: DuplicateStats, trusted: TrustedUnits, scorer: Scorer, index: ShardedIndex
) -> Learned | None:
    """Return the learned ranking, or None if the scorer doesn't allow one or there are too few rows."""
    if not scorer.learns_ranking or min(duplicates.units, len(trusted.rows)) < _FEWEST_TO_LEARN:
        return None
    region = _accepted_region(index, trusted)
    fit = functools.partial(_fit_ranking, executor, duplicates, trusted, region, scorer, index)
    ranking = Ranking(**executor.once(lambda: vars(fit()), "Ranking"))
    parts = index.call(_learned_scores, ranking, region, trusted.rows, trusted.keys)
    return Learned(ranking, region, np.sort(np.concatenate(parts)))


def _accepted_region(index: ShardedIndex, trusted: TrustedUnits) -> AcceptedRegion:
    picked = np.concatenate(index.call(Shard.picked_rows))
    if not len(picked):
        return AcceptedRegion(np.empty((0, 0)), np.empty((0, 0)))
    accepted = np.sort(np.random.default_rng(0).permutation(np.sort(picked))[:SAMPLE_ROWS])
    others = np.setdiff1d(trusted.others, picked)
    return AcceptedRegion(features(index.vectors(accepted)), features(index.vectors(others)))


def _fit_ranking(
    executor: Executor,
    duplicates: DuplicateStats,
    trusted: TrustedUnits,
    region: AcceptedRegion,
    scorer: Scorer,
    index: ShardedIndex,
) -> Ranking:
    """Fit on a pool of the units with the lowest keys, so calibration and batch have the same chance to be in it."""
    highest = np.sort(np.append(duplicates.lowest[:, 0], trusted.keys))[:SAMPLE_ROWS][-1]
    pairs = duplicates.lowest[duplicates.lowest[:, 0] <= highest]
    held_out = trusted.keys <= highest
    batch_keys, rows = pairs[np.argsort(pairs[:, 1])].T
    parts = [features(index.vectors(trusted.rows[held_out]))]
    if len(rows):
        parts.append(features(scorer.space.vectors(executor.take(rows, "Learning"))[1]))
    pool = np.vstack(parts)
    keys = np.append(trusted.keys[held_out], batch_keys)
    outside = ~region.holds(pool)
    if outside.sum() >= _FEWEST_TO_LEARN:
        pool, keys = pool[outside], keys[outside]
    return Ranking.fit(features(index.vectors(np.sort(trusted.others))), pool, keys)


def _learned_scores(
    shard: Shard, ranking: Ranking, region: AcceptedRegion, rows: np.ndarray, keys: np.ndarray
) -> np.ndarray:
    """Return those of this shard's calibration rows. In the accepted region, they are below every threshold."""
    places = np.flatnonzero(np.isin(rows, shard.members.rows))
    scores = []
    for block in in_blocks(places, _BLOCK_ROWS):
        vectors = features(shard.vectors(rows[block])[1])
        scores.append(np.where(region.holds(vectors), -np.inf, ranking.score(vectors, keys[block])))
    return np.concatenate(scores)
