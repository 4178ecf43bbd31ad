"""Exact search on top of FAISS's flat indexes.

FAISS's float32 distances change with the batch that a query comes in, so they only ever propose.
Each is turned into a proven lower bound on the true value, and the list of candidates is widened
until the bound shows that nothing beyond it matters. Distances recomputed pair by pair in float64
then decide. The answer is that of a float64 brute force, whatever the batch, shard or device.
"""

import functools
from collections.abc import Iterator
from typing import Any

import faiss
import numpy as np

from forte_ray.index.hits import MIN_DISTANCE, UNDERFLOW, Candidates, Hits, Points, Queries, refine, rounding

GPU_MAX_K = 2048

_MAX_PAIRS = 1 << 20  # candidates held at once
_FIRST_BALLS = 16
_OLDEST_FOR_FAISS = (7, 0)  # Volta. On an older card, faiss-gpu aborts the process.


def faiss_card(gpu: bool) -> int | None:
    """Return the GPU that FAISS is to search on: torch's own, if ``faiss-gpu`` is installed and can run there."""
    if not (gpu and faiss.get_num_gpus()):
        return None
    import torch

    card = torch.cuda.current_device()
    return card if torch.cuda.get_device_capability(card) >= _OLDEST_FOR_FAISS else None


@functools.cache
def _gpu_resources() -> Any:
    resources = faiss.StandardGpuResources()
    resources.setTempMemory(256 << 20)  # the default takes over a gigabyte of a card that encoders share
    return resources


def copy_to_gpu(index: Any, card: int) -> Any:
    return faiss.index_cpu_to_gpu(_gpu_resources(), card, index)


def _squared_norms(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64)


class _Flat:
    def __init__(self, index: Any, card: int | None) -> None:
        self.index, self._card = index, card

    @functools.cached_property
    def _on_gpu(self) -> Any:
        assert self._card is not None
        return copy_to_gpu(self.index, self._card)

    def _top(self, queries: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Return FAISS's ``width`` best values and points for each query."""
        index = self._on_gpu if self._card is not None and width <= GPU_MAX_K else self.index
        values, points = index.search(np.ascontiguousarray(queries, np.float32), width)
        return values.astype(np.float64), points

    def _widening(self, settled: np.ndarray, width: int) -> Iterator[tuple[np.ndarray, int]]:
        """Yield chunks of the queries that the caller has not yet marked as settled, with ever more candidates."""
        size = self.index.ntotal
        while size and len(pending := np.flatnonzero(~settled)):
            width = min(width, size)
            step = max(1, _MAX_PAIRS // width)
            for start in range(0, len(pending), step):
                yield pending[start : start + step], width
            width *= 8


class NeighbourSearch(_Flat):
    """Finds the nearest points and counts those within a query's radius: all of ``Hits`` but ``holding``."""

    def __init__(self, points: Points, card: int | None = None) -> None:
        vectors = points.vectors
        super().__init__(faiss.IndexFlatL2(vectors.shape[1]), card)
        self.index.add(np.ascontiguousarray(vectors, np.float32))
        if vectors.dtype == np.float32 and vectors.size:
            # FAISS's copy is exact, so it is the only one kept.
            vectors = faiss.rev_swig_ptr(self.index.get_xb(), vectors.size).reshape(vectors.shape)
        self.points = points._replace(vectors=vectors, radii=None)

    def search(self, queries: Queries, k: int) -> Hits:
        hits = Hits.none(len(queries.vectors), k)
        settled = np.zeros(len(queries.vectors), bool)
        for chunk, width in self._widening(settled, 4 * k + 12):
            settled[chunk], chunk_hits = self._attempt(queries.select(chunk), k, width)
            hits.put(chunk, chunk_hits)
        return hits

    def _attempt(self, queries: Queries, k: int, width: int) -> tuple[np.ndarray, Hits]:
        """Search among ``width`` candidates. Return for which queries those were enough, and the hits."""
        squared, candidates = self._top(queries.vectors, width)
        # ‖x‖² ≤ 2‖q‖² + 2d², so FAISS's figure is at most d² + ε(3‖q‖² + 2d²).
        epsilon = rounding(self.index.d)
        squared = (squared - 3 * epsilon * _squared_norms(queries.vectors)[:, None]) / (1 + 2 * epsilon)
        bounds = np.sqrt(np.maximum(squared - UNDERFLOW, 0))
        query = np.repeat(np.arange(len(bounds)), width)
        hits = refine(self.points, queries, k, Candidates(query, candidates.ravel(), bounds.ravel()))
        reach = np.maximum(hits.values[:, -1], queries.radii)
        return (bounds[:, -1] > reach) | (width == self.index.ntotal), hits


class Balls(_Flat):
    """Points with a radius each, searched by distance over radius.

    d²/r² is the inner product of (q, ‖q‖², 1) with (−2x, 1, ‖x‖²)/r². Shrinking the two norms
    by the rounding error makes what FAISS computes a lower bound, however small r is.
    """

    def __init__(self, points: Points, card: int | None = None) -> None:
        assert points.radii is not None
        self._points = points
        self._radii = points.radii
        width = points.vectors.shape[1]
        super().__init__(faiss.IndexFlatIP(width + 2), card)
        shrink = 1 - rounding(width)
        step = max(1, _MAX_PAIRS // width)
        for start in range(0, len(self._radii), step):
            x, radii = points.vectors[start : start + step], self._radii[start : start + step, None]
            lifted = np.column_stack([-2 * x, np.full(len(x), shrink), shrink * _squared_norms(x)])
            # Negated, because FAISS looks for the largest products.
            self.index.add((-lifted / np.maximum(radii, MIN_DISTANCE) ** 2).astype(np.float32))

    def holding(self, queries: Queries) -> np.ndarray:
        """Return the (n,) counts of the balls that hold each query."""
        n = len(queries.vectors)
        counts, settled = np.zeros(n, np.int64), np.zeros(n, bool)
        for chunk, width in self._widening(settled, _FIRST_BALLS):
            vectors = queries.vectors[chunk]
            lifted = np.column_stack([vectors, _squared_norms(vectors), np.ones(len(chunk))])
            products, candidates = self._top(lifted, width)
            possible = -products <= 1
            settled[chunk] = ~possible[:, -1] | (width == self.index.ntotal)
            query, place = np.nonzero(possible & settled[chunk, None])
            point = candidates[query, place]
            least_ratios = np.maximum(-products[query, place] - 2**-20, 0) / (1 + 2**-20)
            least = np.sqrt(least_ratios) * np.maximum(self._radii[point], MIN_DISTANCE)
            counts[chunk] = refine(
                self._points, queries.select(chunk), 1, Candidates(query, point, least)
            ).holding
        return counts
