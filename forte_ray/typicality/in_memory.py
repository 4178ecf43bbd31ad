"""Rows of embeddings in one Arrow table, and shards in this process."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from forte_ray.index.sharded import LocalIndex, ShardMaker
from forte_ray.typicality.fitting import Tables

_BATCH_ROWS = 4096


@dataclass(frozen=True)
class RowsInMemory:
    table: pa.Table
    gpu: bool = False

    def gather(self, step: Callable[[pa.Table], pa.Table], rows: np.ndarray | None, label: str) -> pa.Table:
        return pa.concat_tables(map(step, batches(self.table, rows)))

    def reader(self, rows: np.ndarray) -> Tables:
        return functools.partial(batches, self.table, rows)

    def hold(self, makers: list[ShardMaker], size: int) -> LocalIndex:
        return LocalIndex(make(gpu=self.gpu) for make in makers)


def batches(table: pa.Table, rows: np.ndarray | None = None) -> Iterator[pa.Table]:
    """At least one batch, so that an empty input has a schema."""
    for start in range(0, max(1, len(table)), _BATCH_ROWS):
        batch = table.slice(start, _BATCH_ROWS)
        if rows is None:
            yield batch
        elif len(wanted := rows[slice(*np.searchsorted(rows, [start, start + _BATCH_ROWS]))]):
            yield batch.take(wanted - start)
