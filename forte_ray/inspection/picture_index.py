"""A sharded index of pictures, which proposes for each query those that it might be a copy of.

Embeddings find the candidates, wherever the shards live. Their grids narrow those down, where the queries are.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from forte_ray.columns import ID, PIXEL_GRID, ROW, usable
from forte_ray.dedup.alignment import Placement
from forte_ray.dedup.clusters import COPY, PERCEPTUAL_HASH
from forte_ray.dedup.confirmation import described_by, signatures_in
from forte_ray.detection.row_keys import row_keys
from forte_ray.detection.space import Space
from forte_ray.executor import Executor, TableReader
from forte_ray.index.shard import Shard, Side, TrustedRows
from forte_ray.index.sharded import ShardedIndex, ShardSet, default_shards

_FURTHEST = 0.4  # in cosine distance, that a candidate may be
_MOST_SEARCHED_EXACTLY = 200_000  # rows
_BYTES_BESIDE_VECTOR = 7000  # for each row
_QUERIES_AT_ONCE = 512
_PICTURES = "pictures"  # the shard's one extra


class IndexedPicture(NamedTuple):
    """What is compared of a row."""

    row: int
    id: str
    key: int  # equal for exact copies
    quality: int
    signature: str | None
    grid: (
        str | None
    )  # None also if the file holds more than its picture shows, such as opacity or further frames


def look_alike(picture: IndexedPicture, placement: Placement | None) -> dict[str, Any]:
    """Return an item of LOOK_ALIKES. In the placement, that picture comes first."""
    numbers = placement and [*placement.box, placement.mirrored, placement.of_first]
    return {"row": picture.row, ID: picture.id, "placement": numbers and list(map(float, numbers))}


def pictures_in(table: pa.Table, space: Space) -> list[IndexedPicture]:
    """Describe rows that have not failed."""
    keys = row_keys(table, space, None)
    signatures = signatures_in(table)
    qualities, unseen = described_by(signatures, keys[PERCEPTUAL_HASH].combine_chunks())
    grids = table[PIXEL_GRID].to_pylist() if PIXEL_GRID in table.column_names else [None] * len(table)
    columns = [
        *(column.to_pylist() for column in (table[ROW], table[ID], keys[COPY])),
        qualities.tolist(),
        signatures.to_pylist(),
        [None if has_more else grid for grid, has_more in zip(grids, unseen, strict=True)],
    ]
    return [IndexedPicture(*values) for values in zip(*columns, strict=True)]


@dataclass(frozen=True)
class PictureIndex:
    space: Space  # of one encoder
    index: ShardedIndex

    @staticmethod
    def bytes_for(rows: int, space: Space) -> int:
        return space.bytes_of(rows) + _BYTES_BESIDE_VECTOR * rows

    @classmethod
    def of(
        cls,
        executor: Executor,
        space: Space,
        wanted: Callable[[pa.Table], np.ndarray] = usable,
    ) -> Self:
        """Index those of the executor's rows that have not failed, and that ``wanted`` gives a mask of."""
        size = cls.bytes_for(executor.count, space)
        approximate = executor.count > _MOST_SEARCHED_EXACTLY
        makers = [
            functools.partial(_build, number, executor.reader(rows), space, wanted, approximate)
            for number, rows in enumerate(np.array_split(np.arange(executor.count), default_shards(size)))
        ]
        return cls(space, executor.hold(ShardSet(makers, size), gpu_share=0))

    def has_grids(self) -> bool:
        return any(self.index.call(_has_grids))

    def candidates(
        self, table: pa.Table, count: int
    ) -> Iterator[tuple[IndexedPicture, list[IndexedPicture]]]:
        """Yield each row, none of which may have failed, with up to ``count`` nearest pictures, the nearest first."""
        for start in range(0, len(table), _QUERIES_AT_ONCE):
            block = table.slice(start, _QUERIES_AT_ONCE)
            (queries,) = self.space.vectors(block)[1].values()
            distances, rows = (
                np.hstack(parts) for parts in zip(*self.index.call(_nearest, queries, count), strict=True)
            )
            order = np.lexsort((rows, distances))[:, :count]
            nearest = np.take_along_axis(np.where(distances <= _FURTHEST, rows, -1), order, axis=1)
            found = {
                picture.row: picture
                for part in self.index.call(_fetch, np.unique(nearest))
                for picture in part
            }
            for picture, numbers in zip(pictures_in(block, self.space), nearest.tolist(), strict=True):
                yield picture, [found[row] for row in numbers if row >= 0]


def _build(
    number: int,
    read: TableReader,
    space: Space,
    wanted: Callable[[pa.Table], np.ndarray],
    approximate: bool,
    gpu: bool = False,
) -> Shard:
    ((encoder, width),) = space.widths.items()
    pictures: list[IndexedPicture] = []
    matrices = [np.empty((0, width), np.float32)]
    for table in read():
        table = space.vectors(table)[0]
        table = table.filter(usable(table) & wanted(table))
        pictures += pictures_in(table, space)
        matrices.append(space.vectors(table)[1][encoder])
    rows = np.array([picture.row for picture in pictures], np.int64)
    shard = Shard(number, TrustedRows(rows, np.full(len(rows), Side.REFERENCE), rows), rows)
    shard.add(Side.REFERENCE, encoder, np.vstack(matrices))
    shard.extras[_PICTURES] = np.fromiter(pictures, object, len(pictures))
    if approximate:
        shard.approximate()
    return shard


def _has_grids(shard: Shard) -> bool:
    return any(picture.grid for picture in shard.extras[_PICTURES])


def _nearest(shard: Shard, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the cosine distances to each query's nearest rows in this shard, and those rows, or -1."""
    (part,) = shard.parts.values()
    squares, places = (part.cells or part.flat).index.search(queries, count)
    return squares / 2, np.append(part.points.rows, -1)[places]


def _fetch(shard: Shard, rows: np.ndarray) -> list[IndexedPicture]:
    return shard.extras[_PICTURES][np.isin(shard.members.rows, rows)].tolist()
