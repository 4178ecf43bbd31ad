"""The overall shape of the trusted embeddings, for Mahalanobis distances.

Products are taken between whole numbers small enough for float64 to be exact. So BLAS can do the work, and
still no result depends on the batch, the shards or the order of a sum.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from forte_ray.columns import in_blocks
from forte_ray.detection.centres import MOST_CLUSTERED, centres_of, to_nearest
from forte_ray.index.hits import MIN_DISTANCE
from forte_ray.index.shard import Shard, Side
from forte_ray.index.sharded import ShardedIndex

_MAX_WIDTH = 4096  # the cost is cubic in it
_MOMENT_GRID = 2.0**15
_QUERY_GRID = 2.0**18
_WHITENER_GRID = 2.0**20
_BLOCK_ROWS = 4096
_PICKED_SHARE = 0.2  # the least weight of the picked rows together, beside that of all rows


def _narrowed(vectors: np.ndarray) -> np.ndarray:
    return vectors[:, :: math.ceil(vectors.shape[1] / _MAX_WIDTH)].astype(np.float64)


def _moments(shard: Shard, encoder: str, only: np.ndarray | None = None) -> np.ndarray:
    """Return the sum of (x, 1)ᵀ(x, 1) over the reference and anchors, or ``only`` some of them, in whole numbers."""
    total = np.zeros((), np.int64)
    for side in (Side.REFERENCE, Side.ANCHORS):
        points = shard.parts[side, encoder].points
        vectors = points.vectors if only is None else points.vectors[np.isin(points.rows, only)]
        for block in in_blocks(vectors, _BLOCK_ROWS):
            rows = np.column_stack([np.rint(_narrowed(block) * _MOMENT_GRID), np.ones(len(block))])
            total = total + (rows.T @ rows).astype(np.int64)
    return total


@dataclass(frozen=True)
class ShrunkCovariance:
    """The mean and the shrunk covariance of vectors of unit length."""

    centre: np.ndarray  # (d,)
    whitener: np.ndarray  # (d, d) whole numbers
    unit: np.ndarray  # () what one of those stands for
    accepted: np.ndarray | None = None  # (m, d) whole numbers: from the centre to those of picked rows

    @classmethod
    def fit(cls, index: ShardedIndex, encoder: str, picked: np.ndarray | None = None) -> Self:
        """Fit on the reference and anchors. Every variance is raised by their mean, so rare directions count for
        less.

        The rows that a user has ``picked`` are weighted up, or a large set would drown them.
        """
        moments = np.asarray(sum(index.call(_moments, encoder)), np.float64)
        others = None
        if picked is not None and len(picked):
            picked_vectors = _narrowed(
                index.vectors(picked[:: math.ceil(len(picked) / MOST_CLUSTERED)])[encoder]
            )
            others = centres_of(picked_vectors, picked_vectors)
            picked_moments = np.asarray(sum(index.call(_moments, encoder, picked)), np.float64)
            moments += picked_moments * max(0, _PICKED_SHARE * moments[-1, -1] / picked_moments[-1, -1] - 1)
        sums = moments[-1, :-1] / _MOMENT_GRID
        rows = moments[-1, -1]
        scatter = moments[:-1, :-1] / _MOMENT_GRID**2 - np.outer(sums, sums) / rows
        ridge = max(np.trace(scatter) / len(scatter), rows * MIN_DISTANCE**2)
        whitener = np.linalg.inv(np.linalg.cholesky(scatter + ridge * np.eye(len(scatter)))).T
        unit = np.abs(whitener).max() / _WHITENER_GRID
        accepted = None if others is None else np.rint((others - sums / rows) * _QUERY_GRID)
        return cls(sums / rows, np.rint(whitener / unit).astype(np.float32), np.array(unit), accepted)

    def distances(self, queries: np.ndarray, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each query's Mahalanobis and Euclidean distance from the centre.

        The rows that are marked in ``fitted`` are measured as if they had been left out.
        """
        offsets = np.rint((_narrowed(queries) - self.centre) * _QUERY_GRID)
        whitener = self.whitener.astype(np.float64)
        others = offsets[:0] if self.accepted is None else self.accepted
        leverage = to_nearest(offsets @ whitener, others @ whitener) * (self.unit / _QUERY_GRID) ** 2
        leverage /= np.where(fitted, np.maximum(1 - leverage, 1e-3), 1)
        return np.sqrt(leverage), np.sqrt(np.square(offsets).sum(axis=1)) / _QUERY_GRID
