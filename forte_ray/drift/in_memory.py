"""An audit's batch in one process."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from forte_ray.drift.tables import Arrays, Shelf, Step, Sum
from forte_ray.typicality.in_memory import batches


@dataclass(frozen=True)
class TablesInMemory:
    tables: Sequence[pa.Table]

    def regroup(self, step: Step, key: str) -> "TablesInMemory":
        table, count = pa.concat_tables(map(step, self.tables)).combine_chunks(), len(self.tables)
        if count == 1:
            return TablesInMemory([table])
        return TablesInMemory(
            [table.filter(table[key].to_numpy() % count == place) for place in range(count)]
        )

    def total(self, step: Callable[[pa.Table], Sum]) -> Sum:
        return functools.reduce(operator.add, map(step, self.tables))


@dataclass(frozen=True)
class BatchInMemory:
    table: pa.Table
    parts: int = 1  # as a cluster's tasks would hold it

    def store(self, step: Step, label: str) -> TablesInMemory:
        table = pa.concat_tables(map(step, batches(self.table)))
        cuts = [len(table) * part // self.parts for part in range(self.parts + 1)]
        return TablesInMemory([table[start:stop] for start, stop in itertools.pairwise(cuts)])

    def take(self, rows: np.ndarray, label: str) -> pa.Table:
        return self.table.take(rows)

    def shelf(self, label: str) -> Shelf:
        return dict[int, pa.Table]()

    def once(self, make: Callable[[], Arrays], label: str) -> Arrays:
        return make()
