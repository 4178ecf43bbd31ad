"""Approximate search: FAISS sorts the points into cells, and a query looks only in those nearest to it."""

import math
from typing import Any, Self

import faiss
import numpy as np

from forte_ray.columns import in_blocks
from forte_ray.index.hits import Candidates, Hits, Points, Queries, refine

_FEWEST_POINTS = 1024  # fewer are searched exactly
_PROBED = 16  # cells
_TRAINING_POINTS = 40  # for each cell
_BLOCK_ROWS = 4096


class IVFIndex:
    """An inverted file index, whose cells hold a byte for each value."""

    def __init__(self, index: Any) -> None:
        self.index = index

    @classmethod
    def fit(cls, vectors: np.ndarray) -> Self | None:
        """Train the index, or return None if there are too few vectors for it to pay."""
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
        """Search exactly among the candidates of the nearest cells. Counts stop at the number of candidates."""
        hits = Hits.none(len(queries.vectors), k)
        places = np.arange(len(queries.vectors))
        for block in in_blocks(places, _BLOCK_ROWS):
            block_queries = queries.select(block)
            proposed = self.index.search(block_queries.vectors, 4 * k + 12)[1]
            query, place = np.nonzero(proposed >= 0)
            hits.put(
                block,
                refine(
                    points, block_queries, k, Candidates(query, proposed[query, place], np.zeros(len(query)))
                ),
            )
        return hits
