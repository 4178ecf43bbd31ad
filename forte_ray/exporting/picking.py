"""Pick rows of finished runs by their embeddings: those most like some others, or a few that cover them all."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import ROW, embedding_column, to_matrix
from forte_ray.errors import InputError
from forte_ray.index.cells import Projection
from forte_ray.sources.rows import Partition, Rows
from forte_ray.sources.runs.embedded_rows import embedded_rows
from forte_ray.sources.runs.scored_runs import ScoredRun, Selection
from forte_ray.storage.paths import thread_map

_PARTITION_ROWS = 16_384
_SAMPLED, _SAMPLED_FOR_EACH = 50_000, 10  # rows at least, and for each one that is picked
_FOR_PROJECTION = 10_000


def embeddings_of_run(scores: ScoredRun) -> Rows:
    """Return a run's rows with only their embeddings. Raises ``InputError`` if it has none."""
    if scores.command == "score":
        raise InputError(
            f"{scores.run} is the output of `score`, which keeps no embeddings to compare. Run `audit` or `inspect`."
        )
    if not (rows := embedded_rows(scores)):
        raise InputError(
            f"{scores.run} has no embeddings: it ran with --no-embeddings, or they have changed or gone. Run it again."
        )
    return rows.with_only(list(map(embedding_column, rows.source.widths)))


def directions_in(table: pa.Table, widths: dict[str, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers of the rows that have embeddings, and those side by side, together of unit length."""
    columns = {encoder: table[embedding_column(encoder)] for encoder in widths}
    lengths = (
        pc.list_value_length(columns[encoder]).fill_null(0).to_numpy() == widths[encoder]
        for encoder in widths
    )
    is_whole = functools.reduce(np.logical_and, lengths)
    parts = []
    for encoder, column in columns.items():
        matrix = to_matrix(column if is_whole.all() else column.filter(is_whole), widths[encoder])
        with np.errstate(all="ignore"):
            parts.append(matrix / np.sqrt(len(widths) * np.einsum("ij,ij->i", matrix, matrix))[:, None])
    directions = np.hstack(parts) if len(parts) > 1 else parts[0]
    is_sound = np.isfinite(directions.sum(axis=1))
    return table[ROW].to_numpy()[is_whole][is_sound], directions if is_sound.all() else directions[is_sound]


def directions_of(rows: Rows, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Do as ``directions_in`` does, for some ascending rows of a run, of which there is at least one."""

    def of_partition(partition: Partition) -> list[tuple[np.ndarray, np.ndarray]]:
        return [directions_in(table, rows.source.widths) for table in partition.read()]

    pairs = [
        pair
        for pairs in thread_map(of_partition, rows.partitions(_PARTITION_ROWS, numbers))
        for pair in pairs
    ]
    found, directions = zip(*pairs, strict=True)
    return np.concatenate(found), np.concatenate(directions)


def nearest_rows(
    partitions: Sequence[Partition], widths: dict[str, int], queries: np.ndarray, count: int
) -> list[list[float]]:
    """Return the rows that are nearest to any query, each as its cosine distance, its number and that query's."""

    def of_partition(partition: Partition) -> Iterator[np.ndarray]:
        for table in partition.read():
            numbers, directions = directions_in(table, widths)
            distances = np.maximum(1 - directions @ queries.T, 0)
            yield np.column_stack([distances.min(axis=1), numbers, distances.argmin(axis=1)])

    def nearest(tables: Sequence[np.ndarray]) -> np.ndarray:
        found = np.vstack([np.empty((0, 3)), *tables])
        return found[np.argsort(found[:, 0], kind="stable")[:count]]

    return nearest(thread_map(lambda partition: nearest(list(of_partition(partition))), partitions)).tolist()


def diverse(selections: Sequence[Selection], count: int) -> list[Selection]:
    """Return selections of up to so many rows in all, which cover those that are given."""
    if any(selection.scores.volumes for selection in selections):
        raise InputError("--diverse picks images, and not scans. Leave it out.")
    numbers = [np.flatnonzero(selection.mask()) for selection in selections]
    share = max(_SAMPLED, _SAMPLED_FOR_EACH * count) / max(sum(map(len, numbers)), 1)
    random = np.random.default_rng(0)
    runs, rows, directions = [], [], []
    for place, (selection, own) in enumerate(zip(selections, numbers, strict=True)):
        if len(drawn := own[random.random(len(own)) < share]):
            found, of_run = directions_of(embeddings_of_run(selection.scores), drawn)
            runs.append(np.full(len(found), place))
            rows.append(found)
            directions.append(of_run)
    if not rows:
        return list(selections)
    if len({matrix.shape[1] for matrix in directions}) > 1:
        raise InputError("These runs have different encoders, so --diverse can't compare their images.")
    picked = covering(np.concatenate(directions), count)
    of_runs, of_rows = np.concatenate(runs)[picked], np.concatenate(rows)[picked]
    return [
        Selection(
            selection.scores, with_kept=False, listed=np.sort(of_rows[of_runs == place]), is_picked=True
        )
        for place, selection in enumerate(selections)
    ]


def covering(directions: np.ndarray, count: int) -> np.ndarray:
    """Return the places of up to so many rows.

    Each centre is the row that is farthest from those before it, so a rare kind gets one. Such rows are odd ones, so
    each then gives way to the most typical of the rows that it is nearest to.
    """
    if len(directions) <= count:
        return np.arange(len(directions))
    points = Projection.fit(directions[:: len(directions) // _FOR_PROJECTION + 1])(directions)
    cosines, cells, centre = np.full(len(points), -np.inf, np.float32), np.zeros(len(points), np.int64), 0
    for cell in range(count):
        to_centre = points @ points[centre]
        to_centre[centre] = np.inf  # so that it has a cell even among its exact copies
        cells[to_centre > cosines] = cell
        cosines = np.maximum(cosines, to_centre)
        centre = int(cosines.argmin())
    sums = np.zeros((count, points.shape[1]))
    np.add.at(sums, cells, points)
    order = np.lexsort((-(points * sums[cells]).sum(axis=1), cells))
    return order[np.unique(cells[order], return_index=True)[1]]
