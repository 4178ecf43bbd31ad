"""Cells of about equal size, such that vectors which are close together share at least one.

Their centres come from k-means on a sample. A vector finds its nearest through a graph, in few dimensions.
"""

from dataclasses import dataclass
from typing import Any, Self

import faiss
import numpy as np

PROBED = 4  # cells that each vector is in
SAMPLED_PER_CELL = 32

_DIMENSIONS = 128
_LINKS, _BEAM = 16, 96  # of the graph: from each centre, and how many centres a search keeps in view
_ITERATIONS = 8


@dataclass(frozen=True)
class Projection:
    """Gives the direction from the mean of some vectors, along their principal components.

    Otherwise a centre near the mean would be close to everything, and its cell would be huge.
    """

    mean: np.ndarray
    components: np.ndarray  # (width, ≤ _DIMENSIONS)

    @classmethod
    def fit(cls, vectors: np.ndarray) -> Self:
        centred = vectors - (mean := vectors.mean(axis=0))
        return cls(mean, np.linalg.eigh(centred.T @ centred)[1][:, -_DIMENSIONS:].astype(np.float32))

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        projected = (vectors.astype(np.float32) - self.mean) @ self.components
        faiss.normalize_L2(projected)
        return projected


@dataclass(frozen=True)
class Cells:
    graph: Any  # of the centres

    @classmethod
    def fit(cls, sample: np.ndarray) -> Self:
        """Make a cell for every SAMPLED_PER_CELL of some projected vectors."""
        graph = faiss.IndexHNSWFlat(sample.shape[1], _LINKS)
        graph.hnsw.efSearch = _BEAM
        clustering = faiss.Clustering(sample.shape[1], max(1, len(sample) // SAMPLED_PER_CELL))
        clustering.niter, clustering.min_points_per_centroid = _ITERATIONS, 1
        clustering.spherical = True
        clustering.train(sample, graph)
        return cls(graph)

    def __len__(self) -> int:
        return self.graph.ntotal

    def of(self, projected: np.ndarray) -> np.ndarray:
        """Return the (n, PROBED) nearest cells. Where fewer are found, the rest are -1."""
        return self.graph.search(projected, PROBED)[1]
