"""The learned evidence of an audit: fit the ranking on a pool of rows, and score the calibration rows by it."""

import functools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from forte_ray.auditing.changes.mix import Kinds
from forte_ray.auditing.evidence.ranking import AcceptedRegion, Ranking
from forte_ray.auditing.unit_samples import Samples, TrustedUnits
from forte_ray.cleaning.units import SAMPLE_ROWS
from forte_ray.columns import in_blocks
from forte_ray.detection.scorer import Scorer
from forte_ray.detection.space import features
from forte_ray.executor import Executor
from forte_ray.index.shard import Shard, Vectors
from forte_ray.index.sharded import ShardedIndex

_FEWEST_TO_LEARN = 50  # units on each side. With fewer, its half of the risk is better spent on distance.
_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class _Ranker:
    ranking: Ranking
    region: AcceptedRegion  # in which no row is ranked
    kinds: Kinds | None  # if the mix has changed, so that rows are ranked within their kinds

    def scores(self, vectors: Vectors, units: np.ndarray) -> np.ndarray:
        """Return a score for each row. In the accepted region it is minus infinity, which is below every threshold."""
        rows = features(vectors)
        return np.where(
            self.region.holds(rows), -np.inf, self.ranking.score(_within(self.kinds, rows), units)
        )


@dataclass(frozen=True)
class Learned:
    ranker: _Ranker
    calibration: np.ndarray  # (n,) ascending scores of the calibration units

    def scores(self, vectors: Vectors, units: np.ndarray, unranked: np.ndarray) -> pa.Array:
        """Return a score for each row, or null where the mask ``unranked`` or the accepted region rules it out."""
        scores = self.ranker.scores(vectors, units)
        return pa.array(scores, mask=unranked | np.isneginf(scores))


def learn(
    executor: Executor,
    samples: Samples,
    trusted: TrustedUnits,
    kinds: Kinds | None,
    scorer: Scorer,
    index: ShardedIndex,
) -> Learned | None:
    """Return the learned ranking, or None if the scorer doesn't allow one or there are too few rows.

    ``trusted`` has the calibration units that are in use, which may be fewer than the sample has.
    """
    if not scorer.learns_ranking or min(len(samples.batch), len(trusted.rows)) < _FEWEST_TO_LEARN:
        return None
    fit = functools.partial(_fit_ranking, samples, trusted, kinds)
    ranker = _Ranker(Ranking(**executor.once(lambda: vars(fit()), "Learning")), samples.accepted, kinds)
    parts = index.call(_learned_scores, ranker, trusted.rows, trusted.keys)
    return Learned(ranker, np.sort(np.concatenate(parts)))


def _within(kinds: Kinds | None, rows: np.ndarray) -> np.ndarray:
    return kinds.residuals(rows) if kinds else rows


def _fit_ranking(samples: Samples, trusted: TrustedUnits, kinds: Kinds | None) -> Ranking:
    """Fit on a pool of the units with the lowest keys, so calibration and batch have the same chance to be in it."""
    highest = np.sort(np.append(samples.batch.keys, samples.held_out.keys))[:SAMPLE_ROWS][-1]
    sides = samples.held_out.select(np.isin(samples.held_out.rows, trusted.rows)), samples.batch
    pool = np.vstack([side.features[side.keys <= highest] for side in sides])
    keys = np.concatenate([side.keys[side.keys <= highest] for side in sides])
    outside = ~samples.accepted.holds(pool)
    if outside.sum() >= _FEWEST_TO_LEARN:
        pool, keys = pool[outside], keys[outside]
    return Ranking.fit(_within(kinds, samples.fitted), _within(kinds, pool), keys)


def _learned_scores(shard: Shard, ranker: _Ranker, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return those of this shard's calibration rows."""
    blocks = in_blocks(np.flatnonzero(np.isin(rows, shard.members.rows)), _BLOCK_ROWS)
    return np.concatenate([ranker.scores(shard.vectors(rows[block])[1], keys[block]) for block in blocks])
