"""Exact search on top of FAISS.

FAISS's float32 distances change with the batch that a query comes in, so they only ever propose.
Each is turned into a proven lower bound on the true value, and the list of candidates is widened
until the bound shows that nothing beyond it matters. Distances recomputed pair by pair in float64
then decide. The answer is that of a float64 brute force, whatever the batch, shard or device.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import faiss
import numpy as np

MIN_DISTANCE = 1e-6  # stands in for 0 wherever a distance is divided by or its logarithm taken
MAX_VALUE = 1e9  # the largest coordinate whose products stay finite in float32
GPU_MAX_K = 2048

_MAX_PAIRS = 1 << 20  # candidates held at once
_RECHECK_NUMBERS = 1 << 16  # float64 differences held at once: they stay in cache
_UNDERFLOW = 1e-24  # covers squares too small for float32, even once divided by MIN_DISTANCE²
_NO_ROW = np.iinfo(np.int64).max


class Hits(NamedTuple):
    """What a set of points says about n queries."""

    values: np.ndarray  # (n, k) smallest values, ascending; inf where the set has fewer
    counts: np.ndarray  # (n,) points strictly inside the radius
    rows: np.ndarray  # (n,) row of the point with the smallest value; the first of them, on a tie
    ids: np.ndarray  # (n,) that point's id

    @classmethod
    def merge(cls, parts: Sequence["Hits"]) -> Self:
        """The answer of the union of disjoint sets."""
        k = parts[0].values.shape[1]
        rows = np.stack([part.rows for part in parts])
        best = np.lexsort((rows, np.stack([part.values[:, 0] for part in parts])), axis=0)[0]
        winners = best, np.arange(rows.shape[1])
        return cls(
            np.sort(np.hstack([part.values for part in parts]), axis=1)[:, :k],
            np.sum([part.counts for part in parts], axis=0),
            rows[winners],
            np.stack([part.ids for part in parts])[winners],
        )


@functools.cache
def _gpu_resources() -> Any:
    resources = faiss.StandardGpuResources()
    resources.setTempMemory(256 << 20)  # the default takes over a gigabyte of a card that encoders share
    return resources


def copy_to_gpu(index: Any) -> Any:
    return faiss.index_cpu_to_gpu(_gpu_resources(), 0, index)


def _squared_norms(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64)


def _rounding(width: int) -> float:
    """Bounds the error of a float32 squared distance, as a share of ‖q‖² + ‖x‖².

    A sum of n products errs by at most about n·2⁻²⁴ of the sum of their sizes, in any order of
    summation, and those sizes add up to at most 2(‖q‖² + ‖x‖²). The rest is for rounding the inputs.
    """
    return 2.5 * (width + 8) * 2.0**-24


class _ExactSearch(ABC):
    """Finds the k points of smallest value, and counts the points inside, for each query."""

    def __init__(self, index: Any, vectors: np.ndarray, rows: np.ndarray, ids: np.ndarray, gpu: bool) -> None:
        self.index, self.vectors, self.rows, self.ids = index, vectors, rows, ids
        self._on_gpu = copy_to_gpu(index) if gpu and len(rows) else None

    @abstractmethod
    def _candidates(self, queries: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        """(n, width) lower bounds on squared values, and points. The last bound holds for all others too."""

    @abstractmethod
    def _judge(
        self, distances: np.ndarray, points: np.ndarray, limits: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The value of each (query, point) pair, and whether it is inside."""

    def _top(self, queries: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        index = self.index if self._on_gpu is None or width > GPU_MAX_K else self._on_gpu
        values, points = index.search(np.ascontiguousarray(queries, np.float32), width)
        return values.astype(np.float64), points

    def _search(self, queries: np.ndarray, k: int, limits: np.ndarray, own_rows: np.ndarray) -> Hits:
        """``limits`` is, for each query, a value that no inside point exceeds."""
        n, size = len(queries), len(self.rows)
        hits = Hits(
            np.full((n, k), np.inf), np.zeros(n, np.int64), np.full(n, _NO_ROW), np.full(n, None, object)
        )
        pending, width = np.arange(n if size else 0), min(size, 4 * k + 12)
        while len(pending):
            unsettled = []
            step = max(1, _MAX_PAIRS // width)
            for start in range(0, len(pending), step):
                chunk = pending[start : start + step]
                settled, found = self._attempt(queries[chunk], k, limits[chunk], own_rows[chunk], width)
                for whole, part in zip(hits, found, strict=True):
                    whole[chunk[settled]] = part[settled]
                unsettled.append(chunk[~settled])
            pending, width = np.concatenate(unsettled), min(size, width * 8)
        return hits

    def _attempt(
        self, queries: np.ndarray, k: int, limits: np.ndarray, own_rows: np.ndarray, width: int
    ) -> tuple[np.ndarray, Hits]:
        """Search among ``width`` candidates. Also says for which queries those were enough."""
        squared, points = self._candidates(queries, width)
        bounds = np.sqrt(np.maximum(squared - _UNDERFLOW, 0))
        rows = self.rows[points]
        others = rows != own_rows[:, None]
        first = np.arange(width) <= max(k, width // 8)
        distances = np.full(points.shape, np.inf)

        self._recheck(queries, points, others & first, distances)
        values, _ = self._judge(distances, points, limits)
        cutoff = np.maximum(_smallest(values, k)[:, -1], limits)
        settled = (bounds[:, -1] > cutoff) | (width == len(self.rows))

        undecided = others & ~first & settled[:, None] & (bounds <= cutoff[:, None])
        self._recheck(queries, points, undecided, distances)
        values, inside = self._judge(distances, points, limits)
        smallest = _smallest(values, k)
        best = np.arange(len(queries)), np.where(values == smallest[:, :1], rows, _NO_ROW).argmin(axis=1)
        return settled, Hits(smallest, inside.sum(axis=1), rows[best], self.ids[points[best]])

    def _recheck(self, queries: np.ndarray, points: np.ndarray, which: np.ndarray, out: np.ndarray) -> None:
        """Fill ``out`` with exact distances. No BLAS here: its sums depend on the batch."""
        query, place = np.nonzero(which)
        step = max(1, _RECHECK_NUMBERS // queries.shape[1])
        for start in range(0, len(query), step):
            pairs = query[start : start + step], place[start : start + step]
            gaps = np.subtract(queries[pairs[0]], self.vectors[points[pairs]], dtype=np.float64, order="C")
            out[pairs] = np.sqrt(np.square(gaps, out=gaps).sum(axis=1))


def _smallest(values: np.ndarray, k: int) -> np.ndarray:
    smallest = np.sort(values, axis=1)[:, :k]
    return np.pad(smallest, ((0, 0), (0, k - smallest.shape[1])), constant_values=np.inf)


class Points(_ExactSearch):
    """Points searched by Euclidean distance. ``rows`` and ``ids`` name them across shards."""

    def __init__(self, vectors: np.ndarray, rows: np.ndarray, ids: np.ndarray, gpu: bool = False) -> None:
        index = faiss.IndexFlatL2(vectors.shape[1])
        index.add(np.ascontiguousarray(vectors, np.float32))
        if vectors.dtype == np.float32 and vectors.size:
            # FAISS's copy is exact, so it is the only one kept.
            vectors = faiss.rev_swig_ptr(index.get_xb(), vectors.size).reshape(vectors.shape)
        super().__init__(index, vectors, rows, ids, gpu)

    def search(
        self, queries: np.ndarray, k: int, radii: np.ndarray | None = None, own_rows: np.ndarray | None = None
    ) -> Hits:
        """Each query's k smallest distances, and the points strictly inside its radius.

        A query leaves out the point whose row is its own. Copies of that point stay in.
        """
        n = len(queries)
        limits = np.zeros(n) if radii is None else radii
        return self._search(queries, k, limits, np.full(n, -1) if own_rows is None else own_rows)

    def neighbours(self, query: np.ndarray, k: int) -> list[tuple[float, int, str]]:
        """The distance, row and id of the k points that FAISS finds nearest to one query, for display."""
        points = self.index.search(np.ascontiguousarray(query[None], np.float32), k)[1][0]
        points = points[points >= 0]
        distances = np.linalg.norm(self.vectors[points].astype(np.float64) - query, axis=1)
        return list(zip(distances.tolist(), self.rows[points].tolist(), self.ids[points], strict=True))

    def _candidates(self, queries: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        squared, points = self._top(queries, width)
        # ‖x‖² ≤ 2‖q‖² + 2d², so FAISS's figure is at most d² + ε(3‖q‖² + 2d²).
        epsilon = _rounding(self.index.d)
        return (squared - 3 * epsilon * _squared_norms(queries)[:, None]) / (1 + 2 * epsilon), points

    def _judge(
        self, distances: np.ndarray, points: np.ndarray, limits: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return distances, distances < limits[:, None]


class Balls(_ExactSearch):
    """Points with a radius each, searched by distance over radius.

    d²/r² is the inner product of (q, ‖q‖², 1) with (−2x, 1, ‖x‖²)/r². Shrinking the two norms
    by the rounding error makes what FAISS computes a lower bound, however small r is.
    """

    def __init__(self, centres: Points, radii: np.ndarray, gpu: bool = False) -> None:
        self.radii = radii
        self._scales = np.maximum(radii, MIN_DISTANCE)
        self._centres = centres  # owns the memory behind `vectors`
        width = centres.index.d
        shrink = 1 - _rounding(width)
        index = faiss.IndexFlatIP(width + 2)
        step = max(1, _MAX_PAIRS // width)
        for start in range(0, len(radii), step):
            x = centres.vectors[start : start + step]
            lifted = np.column_stack([-2 * x, np.full(len(x), shrink), shrink * _squared_norms(x)])
            # Negated, because FAISS looks for the largest products.
            index.add((-lifted / self._scales[start : start + step, None] ** 2).astype(np.float32))
        super().__init__(index, centres.vectors, centres.rows, centres.ids, gpu)

    def search(self, queries: np.ndarray, k: int) -> Hits:
        """Each query's k smallest d/r, and the balls that hold it strictly."""
        return self._search(queries, k, np.ones(len(queries)), np.full(len(queries), -1))

    def _candidates(self, queries: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        lifted = np.column_stack([queries, _squared_norms(queries), np.ones(len(queries))])
        products, points = self._top(lifted, width)
        return -products, points

    def _judge(
        self, distances: np.ndarray, points: np.ndarray, limits: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return distances / self._scales[points], distances < self.radii[points]
