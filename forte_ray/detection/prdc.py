"""Per-point precision, recall, density and coverage, and the distances behind them.

docs/method.md defines each. x_j is a reference point, r_j its radius, s(q) a query's radius.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from forte_ray.errors import InputError, require_count
from forte_ray.index.hits import MAX_VALUE, Hits
from forte_ray.index.shard import Shard, Side, TrustedRows, Vectors
from forte_ray.index.sharded import LocalIndex, ShardedIndex

COUNTS = ("precision", "recall", "density", "coverage")


class Statistics(NamedTuple):
    counts: np.ndarray  # (n, 4 × encoders): COUNTS, in the order of the queries' encoders
    distances: dict[str, np.ndarray]  # (n,) the mean, to the k nearest of anchors and reference
    neighbours: list[Hits]  # the first encoder's, among anchors and among the reference side


def measure(
    index: ShardedIndex,
    queries: Vectors,
    k: int,
    reference_size: int,
    own_rows: np.ndarray | None = None,
    radii: Vectors | None = None,
) -> Statistics:
    """Return the statistics of each query. Unless it is given, its radius is the distance to its k-th nearest
    anchor.
    """
    anchors = index.search(Side.ANCHORS, queries, k, own_rows=own_rows)
    radii = radii or {encoder: hits.values[:, -1] for encoder, hits in anchors.items()}
    reference = index.search(Side.REFERENCE, queries, k, radii, own_rows)

    counts = []
    distances = {}
    for encoder in queries:
        near = reference[encoder]
        holding = reference[encoder].holding
        counts += [holding > 0, near.counts / reference_size, holding / k, near.counts > 0]
        distances[encoder] = sum(Hits.merge([anchors[encoder], near]).values.T, np.zeros(len(holding))) / k
    first = next(iter(queries))
    return Statistics(np.column_stack(counts), distances, [anchors[first], reference[first]])


def reference_radii(index: ShardedIndex, points: Vectors, k: int, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Return the distance from each of these reference points to its k-th nearest other one."""
    neighbours = index.search(Side.REFERENCE, points, k, own_rows=rows)
    return {encoder: hits.values[:, -1] for encoder, hits in neighbours.items()}


def prdc(reference: ArrayLike, queries: ArrayLike, k: int = 5, *, shards: int = 1) -> np.ndarray:
    """Return the paper's two-sample statistics, by raw Euclidean distance.

    A query's radius comes from its neighbours among ``queries``, so its recall and coverage depend
    on what came with it. ``Model`` scores each row by itself.

    Parameters
    ----------
    reference : array-like of shape (m, d)
        The trusted points.
    queries : array-like of shape (n, d)
        The points to describe.
    k : int, default=5
        Which neighbour sets a radius. Both m and n must exceed it.
    shards : int, default=1
        How many indexes to search. The result is the same for any number.

    Returns
    -------
    ndarray of shape (n, 4)
        Precision, recall, density and coverage. Higher is more typical.

    Raises
    ------
    InputError
        If an array is too short or not finite, or their widths differ.
    """
    require_count("k", k)
    require_count("shards", shards)
    x, q = _checked("reference", reference, k), _checked("queries", queries, k)
    if x.shape[1] != q.shape[1]:
        raise InputError(f"reference has {x.shape[1]} columns and queries has {q.shape[1]}. They must agree.")

    # The two-sample form is the anchored one with the queries as their own anchors.
    m = len(x)
    rows = np.arange(len(x) + len(q))
    members = TrustedRows(rows, np.where(rows < m, Side.REFERENCE, Side.ANCHORS), rows)
    index = LocalIndex(Shard(i, members.select(rows[i::shards]), rows[i::shards]) for i in range(shards))
    for shard in index.shards:
        shard_rows = shard.members.rows
        shard.add(Side.REFERENCE, "", x[shard_rows[shard_rows < m]])
        shard.add(Side.ANCHORS, "", q[shard_rows[shard_rows >= m] - m])
    index.call(Shard.set_radii, rows[:m], reference_radii(index, {"": x}, k, rows[:m]))
    return measure(index, {"": q}, k, m, own_rows=rows[m:]).counts


def _checked(name: str, values: ArrayLike, k: int) -> np.ndarray:
    array = np.asarray(values)
    if array.ndim != 2 or not array.shape[1] or array.dtype.kind not in "fiub":
        raise InputError(f"{name} must be a 2-D array of numbers, not {array.dtype} of shape {array.shape}.")
    if len(array) <= k:
        raise InputError(f"{name} has {len(array)} rows, and k={k} needs at least {k + 1}.")
    array = array.astype(np.result_type(array.dtype, np.float32), copy=False)
    if not (np.abs(array) <= MAX_VALUE).all():
        raise InputError(f"{name} holds NaN, infinity or a value beyond ±{MAX_VALUE:g}. Remove those rows.")
    return array
