"""One encoder's vectors on one side of a shard, searched in whichever way is fastest."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

import numpy as np

from forte_ray.index.flat import Balls, NeighbourSearch, faiss_card
from forte_ray.index.hits import Hits, Points, Queries
from forte_ray.index.ivf import IVFIndex

Method = TypeVar("Method")

# Tiles pay once a search has this many queries and multiplications: torch takes seconds to import.
_TILED_QUERIES = 64
_TILED_WORK = 1 << 32
_GPU_WORK = 1 << 28  # a core does less in the time that a search spends waiting for a GPU
_SELECTION_WORK = 64  # what FAISS spends on a pair beside its product, in multiplications
_FAISS_GPU = threading.Lock()  # its GPU indexes aren't thread-safe


class VectorIndex:
    def __init__(self, vectors: np.ndarray, rows: np.ndarray, ids: np.ndarray, gpu: bool = False) -> None:
        self._gpu = gpu
        self._card = faiss_card(gpu)
        self.flat = NeighbourSearch(Points(vectors, rows, ids), self._card)
        self.points = self.flat.points
        self.cells: IVFIndex | None = None
        self._built: dict[object, Any] = {}
        self._building = threading.Lock()

    def set_radii(self, radii: np.ndarray) -> None:
        self.points = self.points._replace(radii=radii)
        self._built = {}

    def search(
        self, vectors: np.ndarray, k: int, radii: np.ndarray | None = None, own_rows: np.ndarray | None = None
    ) -> Hits:
        """Return the ``k`` nearest points of each of the (n, width) ``vectors``, and the counts of ``Hits``.

        ``radii`` are the queries' own radii. ``own_rows`` names for each query a row to leave out, or -1.
        """
        n = len(vectors)
        queries = Queries(
            vectors, np.zeros(n) if radii is None else radii, np.full(n, -1) if own_rows is None else own_rows
        )
        if not self.cells:
            return self._exact(queries, k)
        hits = self.cells.search(self.points, queries, k)
        short = np.flatnonzero(np.isinf(hits.values[:, -1]))  # their cells were nearly empty
        hits.put(short, self._exact(queries.select(short), k))
        return hits

    def _exact(self, queries: Queries, k: int) -> Hits:
        n = len(queries.vectors)
        (size, width) = self.points.vectors.shape
        if not n or not size:
            return Hits.none(n, k)
        work = n * size * (width + _SELECTION_WORK)
        is_large = n >= _TILED_QUERIES and work >= _TILED_WORK
        if is_large or (self._gpu and self._card is None and work >= _GPU_WORK):
            from forte_ray.index.tiles import Tiles

            return self._backend(Tiles, self._gpu).search(queries, k)
        with nullcontext() if self._card is None else _FAISS_GPU:
            hits = self.flat.search(queries, k)
            if self.points.radii is None:
                return hits
            return hits._replace(holding=self._backend(Balls, self._card).holding(queries))

    def _backend(self, make: Callable[[Points, Any], Method], device: object) -> Method:
        """Return a search backend. Each holds a copy of the vectors, so it is made only when a search needs it."""
        with self._building:
            if make not in self._built:
                self._built[make] = make(self.points, device)
            return self._built[make]
