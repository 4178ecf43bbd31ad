"""Exact search by tiles of one matrix product, in low precision, on a CPU or a GPU.

Each product approximates a squared distance. One pass over them proposes the neighbours, the points
inside a query's radius and the balls that hold it. ``_Margin`` bounds the error, so no pair that matters
is missed, and float64 distances decide the doubtful ones.

Let a and b be the query and the point, less the points' mean, after rounding. Let t = ‖a − b‖, let d be the true
distance, and let P be the product.

1. Rounding moved them by e_a and e_b, which are measured. By the triangle inequality, |d − t| ≤ e_a + e_b.
2. Products of bfloat16 numbers are exact in float32, and each squared length enters as three of them. A float32 sum
   over w columns, in any order, rounded or cut off, errs by at most ε(‖a‖² + ‖b‖²), with ε = 5(w + 8)·2⁻²⁴.
3. The sum is rounded once, by a share u, which is 2⁻⁸ for bfloat16. With ‖b‖ ≤ ‖a‖ + t, this gives
   |P − t²| ≤ (u + 2.1ε)t² + 3.1ε‖a‖².

So a limit on d gives a limit on P, beyond which a pair is dropped, and P gives bounds on d. Step 2 assumes that the
library adds up in float32, so ``refine`` stops the search if a distance breaks its bounds.
"""

from dataclasses import dataclass

import numpy as np
import torch

from forte_ray.hardware import device_for, fastest_dtype
from forte_ray.index.hits import UNDERFLOW, Candidates, Hits, Points, Queries, refine, rounding

_GROUP = 32  # points that one comparison rules out together
_TILE = {"cpu": 1024, "cuda": 8192}  # points, and queries
_MAX_PAIRS = 1 << 18  # that wait for their recheck, in each tile of queries
_FAR = 1e30  # the squared length of padding
# Floats that aren't negative have the order of their bits, and whole numbers are faster to compare.
_BITS = {torch.bfloat16: torch.int16, torch.float32: torch.int32}


def tile_precision(device: torch.device) -> torch.dtype:
    """Return the type that products are computed in.

    float16 has too small a range. If a program has let torch round float32 products, bfloat16 loses nothing.
    """
    library = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    is_ieee = library.matmul.fp32_precision in ("none", "ieee")
    return torch.float32 if is_ieee and fastest_dtype(device) != torch.bfloat16 else torch.bfloat16


@dataclass(frozen=True)
class _LowPrecision:
    """Vectors less the centre, in low precision, with columns that make a product their squared distance."""

    lifted: torch.Tensor  # padded to whole groups
    lengths: torch.Tensor
    errors: torch.Tensor  # how far rounding moved each, at most


@dataclass(frozen=True)
class _Margin:
    """Converts between products and bounds on true distances. The tensors have a value for each query."""

    lengths: torch.Tensor
    errors: torch.Tensor
    point_error: float  # the largest
    point_share: float  # the largest, as a share of the point's length
    relative: float  # of a product
    absolute: torch.Tensor

    def select(self, query: torch.Tensor) -> "_Margin":
        lengths = self.lengths[query]
        errors = self.errors[query]
        absolute = self.absolute[query]
        return _Margin(lengths, errors, self.point_error, self.point_share, self.relative, absolute)

    def _widened(self, distances: torch.Tensor) -> torch.Tensor:
        moved = (self.point_share * (self.lengths + distances)).clamp(max=self.point_error)
        return distances + self.errors + moved

    def ceiling(self, distances: torch.Tensor) -> torch.Tensor:
        """Return the largest product that a point within this distance can have."""
        return self._widened(distances).square() * (1 + self.relative) + self.absolute

    def nearest(self, products: torch.Tensor) -> torch.Tensor:
        """Return the least distance that a point with this product can have. This is the inverse of ``ceiling``."""
        rounded = ((products - self.absolute).clamp(min=0) / (1 + self.relative)).sqrt() * (
            1 - 2**-20
        ) - self.errors
        by_share = (rounded - self.point_share * self.lengths) / (1 + self.point_share)
        return torch.maximum(rounded - self.point_error, by_share)

    def farthest(self, products: torch.Tensor) -> torch.Tensor:
        """Return the greatest distance that a point with this product can have."""
        return self._widened(((products.clamp(min=0) + self.absolute) / (1 - self.relative)).sqrt())


class Tiles:
    """A set of points in low precision, cut into tiles."""

    def __init__(self, points: Points, gpu: bool = False) -> None:
        self.points = points
        self.device = device_for(gpu)
        self._dtype, self._tile = tile_precision(self.device), _TILE[self.device.type]
        self._centre = points.vectors.mean(axis=0, dtype=np.float64).astype(points.vectors.dtype)
        self._epsilon = 2 * rounding(points.vectors.shape[1])  # tensor cores may cut off where others round
        # By radius, so that a group's largest is close to all of its own.
        self.order = np.argsort(
            np.zeros(len(points.rows)) if points.radii is None else points.radii, kind="stable"
        )
        self.most_left_out = int(np.unique(points.rows, return_counts=True)[1].max())  # by one query
        self._blocks = [slice(start, start + self._tile) for start in range(0, len(self.order), self._tile)]
        self._tiles = [self._rounded(points.vectors[self.order[block]], True) for block in self._blocks]
        self._error = max(tile.errors.max().item() for tile in self._tiles)
        self._share = max((tile.errors / tile.lengths).max().item() for tile in self._tiles)
        self._stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        self._radii = None
        if points.radii is not None:
            padded = np.pad(points.radii[self.order], (0, -len(self.order) % _GROUP))
            self._radii = self.tensor(padded.reshape(-1, _GROUP).max(axis=1, keepdims=True))

    def tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(values, np.float32)).to(self.device)

    def _rounded(self, vectors: np.ndarray, as_points: bool) -> _LowPrecision:
        n, width = vectors.shape
        whole = self.tensor(vectors - self._centre)
        rounded = whole.to(self._dtype).float()
        squares = rounded.square().sum(dim=1)
        moved = (whole - rounded).norm(dim=1) * (1 + self._epsilon) + 2**-22 * squares.sqrt()

        lifted = whole.new_zeros((n + -n % _GROUP, width + 6 + -(width + 6) % 8), dtype=self._dtype)
        lifted[:n, :width] = -2 * rounded if as_points else rounded
        squares_at, ones_at = (width, width + 3) if as_points else (width + 3, width)
        lifted[:, ones_at : ones_at + 3] = 1
        lifted[n:, squares_at] = _FAR
        rest = squares.clone()
        for column in range(squares_at, squares_at + 3):  # three bfloat16 numbers add up to a float32
            lifted[:n, column] = rest
            rest -= lifted[:n, column]
        errors = moved + UNDERFLOW**0.5
        return _LowPrecision(lifted, squares.sqrt() * (1 + self._epsilon) + errors, errors)

    def _filter_for(self, queries: Queries, k: int) -> tuple[torch.Tensor, "_CandidateFilter"]:
        """Return the queries in low precision, and a filter for their candidates."""
        rounded = self._rounded(queries.vectors, False)
        # The sum is rounded once. 2⁻¹⁶ is for the float32 arithmetic of the margin itself.
        relative = torch.finfo(self._dtype).eps / 2 + 2.1 * self._epsilon + 2**-16
        absolute = 3.1 * self._epsilon * rounded.lengths.square() + UNDERFLOW
        margin = _Margin(rounded.lengths, rounded.errors, self._error, 1.02 * self._share, relative, absolute)
        return rounded.lifted, _CandidateFilter(self, queries, k, margin)

    def _products(self, tile: _LowPrecision, queries: torch.Tensor) -> torch.Tensor:
        """Return the (points, queries) products."""
        if self.device.type == "cuda" and self._dtype != torch.float32:
            # Otherwise cuBLAS may add up partial sums in bfloat16.
            return torch.mm(tile.lifted, queries.T, out_dtype=torch.float32)
        # With `out`, a caller's autocast doesn't apply.
        return torch.mm(tile.lifted, queries.T, out=queries.new_empty((len(tile.lifted), len(queries))))

    @torch.inference_mode()
    def search(self, queries: Queries, k: int) -> Hits:
        if self.device.type == "cpu":
            return self._search(queries, k)
        # On the default stream, each wait for a result would also wait for an encoder's queued passes.
        with torch.cuda.stream(self._stream):
            return self._search(queries, k)

    def _search(self, queries: Queries, k: int) -> Hits:
        if self._radii is None and np.array_equal(queries.vectors, self.points.vectors):
            return self._search_points_themselves(queries, k)
        hits = Hits.none(len(queries.vectors), k)
        places = np.arange(len(queries.vectors))
        for start in range(0, len(places), self._tile):
            query_block = slice(start, start + self._tile)
            lifted, candidates = self._filter_for(queries.select(query_block), k)
            for block, tile in zip(self._blocks, self._tiles, strict=True):
                groups = slice(block.start // _GROUP, block.stop // _GROUP)
                candidates.prune(
                    self._products(tile, lifted),
                    block.start,
                    None if self._radii is None else self._radii[groups],
                )
            hits.put(places[query_block], candidates.finish())
        return hits

    def _search_points_themselves(self, queries: Queries, k: int) -> Hits:
        """Search for the points themselves. Each tile of products then also serves as its mirror image."""
        lifted, filters = zip(
            *(self._filter_for(queries.select(block), k) for block in self._blocks), strict=True
        )
        hits = Hits.none(len(self.order), k)
        for j, block in enumerate(self._blocks):
            for i in range(j, len(self._blocks)):
                products = self._products(self._tiles[i], lifted[j])
                filters[j].prune(products, self._blocks[i].start, None)
                if i > j:
                    filters[i].prune(products.T, block.start, None)
            hits.put(self.order[block], filters[j].finish())
        return hits


class _CandidateFilter:
    """Keeps the pairs that may matter to one tile of queries, as the tiles of points go by."""

    def __init__(self, tiles: Tiles, queries: Queries, k: int, margin: _Margin) -> None:
        self._tiles = tiles
        self._queries = queries
        self._k = k
        self._margin = margin
        self._radii = tiles.tensor(queries.radii)
        # The products of some distinct points. The last is no smaller than the k-th product of other points.
        kept = k + tiles.most_left_out if (queries.own_rows != -1).any() else k
        self._best = tiles.tensor(np.full((len(queries.vectors), kept), np.inf))
        self._pairs: list[tuple[torch.Tensor, ...]] = []
        self._hits = Hits.none(len(queries.vectors), k)

    def prune(self, products: torch.Tensor, first: int, ball_radii: torch.Tensor | None) -> None:
        """Keep one tile's candidates. ``first`` is its first point's place, and ``ball_radii`` has each group's
        largest.
        """
        groups = products[:, : len(self._best)].unflatten(0, (-1, _GROUP))
        minima = groups.view(_BITS[groups.dtype]).amin(dim=1).view(groups.dtype).float()
        # Until a query has a limit, a tile's few minima would let most of its points through.
        is_unlimited = 2 * self._best.shape[1] > len(minima) and bool(self._best[:, -1].isinf().any())
        known = groups.flatten(0, 1).float() if is_unlimited else minima
        self._best = torch.hstack([self._best, known.T]).topk(self._best.shape[1], largest=False).values
        reach = torch.maximum(self._margin.farthest(self._best[:, -1]), self._radii)
        bars = self._margin.ceiling(reach if ball_radii is None else torch.maximum(reach, ball_radii))
        group, query = (minima <= bars).nonzero(as_tuple=True)
        members = groups[group, :, query].float()
        pair, place = (members <= bars.expand_as(minima)[group, query, None]).nonzero(as_tuple=True)
        self._pairs.append((query[pair], first + group[pair] * _GROUP + place, members[pair, place]))
        if sum(len(pairs[0]) for pairs in self._pairs) > _MAX_PAIRS:
            self.finish()

    def finish(self) -> Hits:
        """Decide the pairs so far, and return the answer for all that have been decided."""
        if not self._pairs:
            return self._hits
        tiles = self._tiles
        query, place, products = map(torch.cat, zip(*self._pairs, strict=True))
        self._pairs = []
        real = place < len(tiles.order)
        query = query[real]
        place = place[real]
        products = products[real]
        margin = self._margin.select(query)
        least, most = (bound(products).double().cpu().numpy() for bound in (margin.nearest, margin.farthest))
        candidates = Candidates(query.cpu().numpy(), tiles.order[place.cpu().numpy()], least, most)
        self._hits = Hits.merge([self._hits, refine(tiles.points, self._queries, self._k, candidates)])
        return self._hits
