"""Exact search on a CPU by tiles of an int8 product. Each thread takes whole tiles.

The product rules out nearly every pair. The rest get a float32 distance, and those that are still in doubt a
float64 one.
"""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from forte_ray.index.hits import UNDERFLOW, Hits, Points, Queries, rounding
from forte_ray.index.int8_sieve import Side, sift
from forte_ray.int8_products import Int8Matrix, to_steps

_TILE = 1024
_MAX_PAIRS = 1 << 18  # that wait to be decided, in each tile of queries
_FAR = 1e18  # beyond any distance, and its square is finite
_OPENMP = ThreadpoolController().select(user_api="openmp")


class _Rounded(NamedTuple):
    """Vectors less the centre, as ``counts * steps``."""

    counts: torch.Tensor
    steps: torch.Tensor
    squares: np.ndarray
    errors: np.ndarray


class _Tile(NamedTuple):
    start: int
    matrix: Int8Matrix
    shifts: np.ndarray  # what the queries' offset of 128 adds to each sum
    side: Side


class Int8Tiles:
    def __init__(self, points: Points, gpu: bool = False) -> None:
        self.points, self._epsilon = points, 2 * rounding(points.vectors.shape[1])
        self._centre = points.vectors.mean(axis=0, dtype=np.float64).astype(points.vectors.dtype)
        with _workers() as pool:
            self._tiles = list(pool.map(self._tile, range(0, len(points.rows), _TILE)))

    def _rounded(self, vectors: np.ndarray) -> _Rounded:
        whole = torch.from_numpy((vectors - self._centre).astype(np.float32, copy=False))
        counts, steps = to_steps(whole)
        rounded = counts * steps[:, None]
        lengths = rounded.norm(dim=1)
        moved = rounded.sub_(whole).norm(dim=1) * (1 + self._epsilon) + 2**-21 * lengths + 2 * UNDERFLOW**0.5
        return _Rounded(counts, steps, lengths.square().numpy(), moved.numpy())

    def side(self, queries: Queries, own: _Rounded, k: int) -> Side:
        """With ``k`` 0, only their radii make a pair matter."""
        radii = np.minimum(queries.radii, _FAR).astype(np.float64)
        reach = np.full(len(radii), _FAR) if k else radii * (1 + self._epsilon)
        vectors, rows = np.ascontiguousarray(queries.vectors), queries.own_rows.astype(np.int64)
        nearest = np.full((len(radii), k), _FAR)
        return Side(vectors, rows, own.squares, own.errors, radii, reach.astype(np.float32), nearest)

    def _tile(self, start: int) -> _Tile:
        points, block = self.points, slice(start, start + _TILE)
        radii = np.zeros(len(points.rows[block])) if points.radii is None else points.radii[block]
        balls = Queries(points.vectors[block], radii, points.rows[block])
        own = self._rounded(balls.vectors)
        shifts = 128 * own.counts.sum(dim=1, dtype=torch.int32) * own.steps
        return _Tile(start, Int8Matrix(own.counts, own.steps), shifts.numpy(), self.side(balls, own, 0))

    def search(self, queries: Queries, k: int) -> Hits:
        points, hits = self.points, Hits.none(len(queries.vectors), k)
        mirrored = (
            points.radii is None
            and np.array_equal(queries.own_rows, points.rows)
            and np.array_equal(queries.vectors, points.vectors)
        )
        step = _TILE if mirrored else min(_TILE, -(-len(queries.vectors) // torch.get_num_threads()))
        blocks = [slice(start, start + step) for start in range(0, len(queries.vectors), step)]

        def start(block: slice) -> _Sieve:
            return _Sieve(self, own := queries.select(block), self._rounded(own.vectors), k)

        def through_all(block: slice) -> Hits:
            sieve = start(block)
            for tile in self._tiles:
                sieve.take(tile)
            return sieve.decide()

        with _workers() as pool:
            if mirrored:  # a tile of products also serves as its mirror image
                sieves = list(pool.map(start, blocks))
                list(pool.map(_Sieve.take, sieves, self._tiles))
                for gap in range(1, len(sieves)):
                    list(pool.map(_Sieve.take, sieves, self._tiles[gap:], sieves[gap:], self._tiles))
            found = pool.map(_Sieve.decide, sieves) if mirrored else pool.map(through_all, blocks)
            places = np.arange(len(queries.vectors))
            for block, own in zip(blocks, found, strict=True):
                hits.put(places[block], own)
        return hits


@contextmanager
def _workers() -> Iterator[ThreadPoolExecutor]:
    def keep_to_one_core() -> None:
        torch.get_num_threads()  # or its first product would take the process's setting
        _OPENMP.limit(limits=1)

    pool = ThreadPoolExecutor(torch.get_num_threads(), initializer=keep_to_one_core)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


class _Sieve:
    """For one tile of queries: keeps the pairs that may matter, as tiles of points go by."""

    def __init__(self, tiles: Int8Tiles, queries: Queries, own: _Rounded, k: int) -> None:
        self._points, self._epsilon, self._queries, self._k = tiles.points, tiles._epsilon, queries, k
        self._levels, self._steps = own.counts.view(torch.uint8) ^ 128, own.steps.numpy()
        self._side, self._turn = tiles.side(queries, own, k), threading.Lock()
        self._pairs: list[tuple[np.ndarray, ...]] = []
        self._hits = Hits.none(len(queries.vectors), k)

    def take(self, tile: _Tile, other: "_Sieve | None" = None, own_tile: _Tile | None = None) -> None:
        """``other`` has this tile's points as its queries, and ``own_tile`` has these queries as its points."""
        sums = tile.matrix(self._levels).numpy()
        pairs, limits = np.empty((sums.size, 2), np.int32), np.empty((sums.size, 2))
        with self._turn, other._turn if other else nullcontext():  # the earlier tile's is always taken first
            sides = self._side, other._side if other else tile.side
            count = sift(sums, self._steps, tile.shifts, *sides, bool(other), self._epsilon, pairs, limits)
            if count < 0:
                raise RuntimeError("Matrix products on cpu are less precise than their format allows.")
            (query, point), (low, high) = pairs[:count].T.astype(np.int64), limits[:count].T.copy()
            self._add(query, tile.start + point, low, high)
            if other and own_tile:
                other._add(point, own_tile.start + query, low, high)

    def _add(self, *pairs: np.ndarray) -> None:
        self._pairs.append(pairs)
        if sum(len(own[0]) for own in self._pairs) > _MAX_PAIRS:
            self.decide()

    def decide(self) -> Hits:
        if not self._pairs:
            return self._hits
        points, queries = self._points, self._queries
        (query, point, low, high), self._pairs = map(np.concatenate, zip(*self._pairs, strict=True)), []
        doubtful, inside = low <= self._side.nearest[query, -1], np.zeros(len(query), bool)
        for radii in (queries.radii[query], *([] if points.radii is None else [points.radii[point]])):
            doubtful |= (low < radii) & (high >= radii)
            inside |= high < radii
        high[doubtful] = points.distances(queries.vectors, query[doubtful], point[doubtful])
        # A limit that was left as it is falls on the same side of each radius as the distance would.
        kept = doubtful | inside
        self._hits = Hits.merge(
            [self._hits, points.hits(queries, self._k, query[kept], point[kept], high[kept])]
        )
        return self._hits
