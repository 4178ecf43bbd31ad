"""Rows of embeddings on their way into index actors."""

import functools
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from forte_ray.index.sharded import ShardedIndex, ShardMaker
from forte_ray.inputs.rows import Partition, Rows
from forte_ray.pipeline.runs import Run
from forte_ray.pipeline.searching import Step
from forte_ray.pipeline.stages import Stage
from forte_ray.typicality.fitting import Tables

_PARTITION_ROWS = 8192


@dataclass(frozen=True)
class RowsOnRay:
    run: Run
    rows: Rows
    actors: ExitStack  # ends the indexes
    share: float = 1  # of a GPU, for each actor of an index

    def gather(self, step: Step, rows: np.ndarray | None, label: str) -> pa.Table:
        return Stage(self.run, label, self.rows, step, only=rows).gather()

    def reader(self, rows: np.ndarray) -> Tables:
        return functools.partial(_one_after_another, self.rows.partitions(_PARTITION_ROWS, rows))

    def hold(self, makers: list[ShardMaker], size: int) -> ShardedIndex:
        return self.actors.enter_context(self.run.session.index(makers, size, self.rows.count, self.share))


def _one_after_another(partitions: Iterable[Partition]) -> Iterator[pa.Table]:
    for partition in partitions:
        yield from partition.read()
