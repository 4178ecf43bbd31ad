"""Approximate search: FAISS sorts the points into cells, and a query looks only in those nearest to it."""

import math
from typing import Any, Self

import faiss
import numpy as np

from forte_ray.index.hits import Hits, Points, Queries

_FEWEST_POINTS = 1024  # fewer are searched exactly
_PROBED = 16  # cells
_TRAINING_POINTS = 40  # for each cell
_BLOCK_ROWS = 4096


class Cells:
    def __init__(self, index: Any) -> None:
        self.index = index

    @classmethod
    def fit(cls, vectors: np.ndarray) -> Self | None:
        """The cells hold a byte for each value."""
        if len(vectors) < _FEWEST_POINTS:
            return None
        count = min(round(2 * math.sqrt(len(vectors))), len(vectors) // _TRAINING_POINTS)
        index = faiss.index_factory(vectors.shape[1], f"IVF{count},SQ8")
        index.cp.max_points_per_centroid, index.nprobe = _TRAINING_POINTS, _PROBED
        # With residuals, every probed cell would cost a pass over the query.
        index.by_residual = False
        index.train(vectors)
        index.add(vectors)
        return cls(index)

    def search(self, points: Points, queries: Queries, k: int) -> Hits:
        """Exact among the candidates, so counts stop at their number."""
        hits, places = Hits.none(len(queries.vectors), k), np.arange(len(queries.vectors))
        for block in np.split(places, range(_BLOCK_ROWS, len(places), _BLOCK_ROWS)):
            own = queries.select(block)
            candidates = self.index.search(own.vectors, 4 * k + 12)[1]
            query, place = np.nonzero((candidates >= 0) & (points.rows[candidates] != own.own_rows[:, None]))
            point = candidates[query, place]
            hits.put(block, points.hits(own, k, query, point, points.distances(own.vectors, query, point)))
        return hits
