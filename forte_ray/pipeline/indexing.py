"""Rows of embeddings on their way into shard actors."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from forte_ray.index.sharded import ShardedIndex, ShardMaker
from forte_ray.inputs.rows import Rows
from forte_ray.pipeline.reading import Read, reads_of
from forte_ray.pipeline.runs import Run
from forte_ray.pipeline.stages import Stage, Step
from forte_ray.typicality.fitting import Reader


@dataclass(frozen=True)
class RowsOnRay:
    run: Run
    rows: Rows
    start_actors: Callable[[list[ShardMaker]], ShardedIndex]

    def gather(self, step: Step, rows: np.ndarray | None, label: str) -> pa.Table:
        return Stage(self.run, label, self.rows, step, only=rows).gather()

    def reader(self, rows: np.ndarray) -> Reader:
        return functools.partial(_one_after_another, reads_of(self.rows, only=rows))

    def hold(self, makers: list[ShardMaker]) -> ShardedIndex:
        return self.start_actors(makers)


def _one_after_another(reads: Iterable[Read]) -> Iterator[pa.Table]:
    for read in reads:
        yield from read.tables()
