"""One encoder's vectors on one side of a shard, searched in whichever way is fastest."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

import faiss
import numpy as np

from forte_ray.index.cells import Cells
from forte_ray.index.flat import Balls, Neighbours
from forte_ray.index.hits import Hits, Points, Queries

Method = TypeVar("Method")

# Tiles pay once a search has this many queries and multiplications: torch takes seconds to import.
_TILED_QUERIES, _TILED_WORK = 64, 1 << 32
_SELECTION_WORK = 64  # what FAISS spends on a pair beside its product, in multiplications
_INT8_WIDTHS = range(32, 1 << 15)  # fewer are rounded too coarsely, and more could overflow a sum
_FAISS_GPU = threading.Lock()  # its GPU indexes aren't thread-safe


def _tiles_for(gpu: bool, width: int) -> Callable[[Points, bool], Any]:
    from forte_ray.index.tiles import Tiles
    from forte_ray.int8_products import native_int8

    if gpu or width not in _INT8_WIDTHS or not native_int8():
        return Tiles
    from forte_ray.index.int8_tiles import Int8Tiles

    return Int8Tiles


class VectorIndex:
    def __init__(self, vectors: np.ndarray, rows: np.ndarray, ids: np.ndarray, gpu: bool = False) -> None:
        self._gpu, self._faiss_gpu = gpu, gpu and faiss.get_num_gpus() > 0
        self.flat = Neighbours(Points(vectors, rows, ids), self._faiss_gpu)
        self.points = self.flat.points
        self.cells: Cells | None = None
        self._built: dict[object, Any] = {}
        self._building = threading.Lock()

    def set_radii(self, radii: np.ndarray) -> None:
        self.points, self._built = self.points._replace(radii=radii), {}

    def search(
        self, vectors: np.ndarray, k: int, radii: np.ndarray | None = None, own_rows: np.ndarray | None = None
    ) -> Hits:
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
        n, (size, width) = len(queries.vectors), self.points.vectors.shape
        if not n or not size:
            return Hits.none(n, k)
        large = n >= _TILED_QUERIES and n * size * (width + _SELECTION_WORK) >= _TILED_WORK
        if large or (self._gpu and not self._faiss_gpu):  # on a GPU, a search of any size stays there
            return self._method(_tiles_for(self._gpu, width), self._gpu).search(queries, k)
        with _FAISS_GPU if self._faiss_gpu else nullcontext():
            hits = self.flat.search(queries, k)
            if self.points.radii is None:
                return hits
            return hits._replace(holding=self._method(Balls, self._faiss_gpu).holding(queries))

    def _method(self, make: Callable[[Points, bool], Method], gpu: bool) -> Method:
        """Each has a copy of the vectors, so it is made only when a search needs it."""
        with self._building:
            if make not in self._built:
                self._built[make] = make(self.points, gpu)
            return self._built[make]
