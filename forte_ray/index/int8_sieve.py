"""The pass over a tile of int8 products that finds the pairs that may matter. docs/search.md has the proof."""

from typing import NamedTuple

import numpy as np
from numba import float32

from forte_ray.index.hits import UNDERFLOW
from forte_ray.kernels import kernel


class Side(NamedTuple):
    """A tile of queries, or of points. The last two change as tiles go by."""

    vectors: np.ndarray
    rows: np.ndarray  # a query leaves out the point with its own
    squares: np.ndarray  # of the rounded vectors' lengths
    errors: np.ndarray  # how far each was moved by rounding, at most
    radii: np.ndarray
    reach: np.ndarray  # beyond this no pair matters to it
    nearest: np.ndarray  # (n, k) ascending limits on its k smallest distances


@kernel
def _squared_distance(queries: np.ndarray, q: int, points: np.ndarray, p: int) -> np.float32:
    total = float32(0)
    for i in range(queries.shape[1]):
        gap = float32(queries[q, i] - points[p, i])
        total += gap * gap
    return total


@kernel
def _enter(nearest: np.ndarray, row: int, distance: float) -> None:
    place = nearest.shape[1] - 1
    while place and nearest[row, place - 1] > distance:
        nearest[row, place] = nearest[row, place - 1]
        place -= 1
    nearest[row, place] = distance


@kernel
def sift(
    sums: np.ndarray,
    steps: np.ndarray,
    shifts: np.ndarray,
    queries: Side,
    points: Side,
    mirrored: bool,
    epsilon: float,
    pairs: np.ndarray,
    limits: np.ndarray,
) -> int:
    """Fills ``pairs``, and the least and most of their distances. Gives their count, or -1 if a product was wrong.

    A query's product with a point is ``step * (sum - shift)``. If ``mirrored``, the points are queries too.
    """
    own_vectors, own_rows, own_squares, own_errors, own_radii, own_reach, own_nearest = queries
    vectors, rows, squares, errors, radii, reach, nearest = points
    count, shrink, size = 0, float32(1 - epsilon), sums.shape[1]
    least, near, places = (
        np.empty(size, np.float32),
        np.zeros(size + 8, np.uint8),
        np.empty(size + 8, np.int64),
    )
    eights = near[: len(near) // 8 * 8].view(np.uint64)
    for q in range(len(sums)):
        scale, own, error, first_reach = float32(-2) * steps[q], own_squares[q], own_errors[q], own_reach[q]
        for p in range(size):
            least[p] = product = scale * (sums[q, p] - shifts[p]) + shrink * (own + squares[p])
            bar = max(first_reach, reach[p]) + error + errors[p]
            near[p] = product <= bar * bar
        found = 0
        for eight in range(len(eights)):
            if eights[eight]:
                for p in range(8 * eight, 8 * eight + 8):
                    places[found] = p
                    found += near[p]
        for place in range(found):
            p = places[place]
            farthest, moved = max(own_reach[q], reach[p]), error + errors[p]
            if least[p] > (farthest + moved) ** 2 or own_rows[q] == rows[p]:
                continue
            square = _squared_distance(own_vectors, q, vectors, p)
            low = np.sqrt(max(square * (1 - epsilon) - UNDERFLOW, 0.0))
            high = np.sqrt(square * (1 + epsilon) + UNDERFLOW)
            most = max(least[p] + 2 * epsilon * (own + squares[p]), 0.0)
            if np.sqrt(most) + moved < low or least[p] > (high + moved) ** 2:
                return -1
            if low <= farthest:
                pairs[count, 0], pairs[count, 1], limits[count, 0], limits[count, 1] = q, p, low, high
                count += 1
            if high < own_nearest[q, -1]:
                _enter(own_nearest, q, high)
                own_reach[q] = max(own_nearest[q, -1], own_radii[q]) * (1 + epsilon)
            if mirrored and high < nearest[p, -1]:
                _enter(nearest, p, high)
                reach[p] = max(nearest[p, -1], radii[p]) * (1 + epsilon)
    return count
