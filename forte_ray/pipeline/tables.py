"""An audit's batch on Ray. What it stores lies in the run's work folder, and tasks shuffle it."""

import functools
import io
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import ray

from forte_ray.columns import deserialize, serialize
from forte_ray.drift.tables import Arrays, Shelf, Step, Sum
from forte_ray.inputs.rows import Partition, Rows
from forte_ray.pipeline.runs import Run
from forte_ray.pipeline.stages import Stage
from forte_ray.storage.parts import parts_in, read_part
from forte_ray.storage.paths import Location

_TASK_ROWS = 1_000_000  # a task holds about 200 bytes for each


def _tables(inputs: Sequence[Any]) -> Iterator[pa.Table]:
    """Files are read one at a time. The slices from a shuffle belong together."""
    if isinstance(inputs[0], Location):
        return map(read_part, inputs)
    if isinstance(inputs[0], Partition):
        return (table for partition in inputs for table in partition.read())
    return iter([pa.concat_tables(inputs)])


def _cut(step: Step, key: str, count: int, *inputs: Any) -> Any:
    table = pa.concat_tables(map(step, _tables(inputs))).combine_chunks()
    places = table[key].to_numpy() % count
    return table if count == 1 else [table.filter(places == place) for place in range(count)]


def _total(step: Callable[[pa.Table], Sum], *inputs: Any) -> Sum:
    return functools.reduce(operator.add, map(step, _tables(inputs)))


@dataclass(frozen=True)
class TablesOnRay:
    """Plain tasks, not Ray Data's shuffle: its actors would need CPUs that a small cluster lacks."""

    inputs: Sequence[Sequence[Any]]  # of each task: files, partitions, or references to tables

    def regroup(self, step: Step, key: str) -> "TablesOnRay":
        count, shared = len(self.inputs), ray.put(step)
        cut = ray.remote(_cut).options(num_returns=count)
        slices: list[Any] = [cut.remote(shared, key, count, *inputs) for inputs in self.inputs]
        return TablesOnRay([slices] if count == 1 else list(zip(*slices, strict=True)))

    def total(self, step: Callable[[pa.Table], Sum]) -> Sum:
        task, shared = ray.remote(_total), ray.put(step)
        sums = [task.remote(shared, *inputs) for inputs in self.inputs]
        return functools.reduce(operator.add, (ray.get(sums.pop()) for _ in self.inputs))


@dataclass(frozen=True)
class _Shelf:
    folder: Location

    def __setitem__(self, number: int, table: pa.Table) -> None:
        (self.folder / f"{number}.chunk").write(serialize(table, "zstd").to_pybytes())

    def __getitem__(self, number: int) -> pa.Table:
        return deserialize((self.folder / f"{number}.chunk").read())


@dataclass(frozen=True)
class BatchOnRay:
    run: Run
    rows: Rows

    def store(self, step: Step, label: str) -> TablesOnRay:
        files = [file.location for file in parts_in(Stage(self.run, label, self.rows, step).store()).values()]
        tasks = min(math.ceil(self.rows.count / _TASK_ROWS), len(files))
        cuts = (len(files) * task // tasks for task in range(tasks + 1))
        return TablesOnRay([files[start:stop] for start, stop in itertools.pairwise(cuts)])

    def take(self, rows: np.ndarray, label: str) -> pa.Table:
        return Stage(self.run, label, self.rows, lambda table: table, only=rows).gather()

    def shelf(self, label: str) -> Shelf:
        return _Shelf(self.run.folder.work / label.lower())

    def once(self, make: Callable[[], Arrays], label: str) -> Arrays:
        file = self.run.folder.work / label.lower() / "arrays.npz"
        if not file.file():
            np.savez(buffer := io.BytesIO(), allow_pickle=False, **make())
            file.write(buffer.getvalue())
        return dict(np.load(io.BytesIO(file.read()), allow_pickle=False))
