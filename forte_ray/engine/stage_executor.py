"""The executor of the commands. Each stage is stored in the run's work folder, so a run that is resumed skips it."""

import functools
import io
import itertools
import math
import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from forte_ray.columns import deserialize, serialize
from forte_ray.engine.runs import Run
from forte_ray.engine.searching import Search
from forte_ray.engine.shuffling import TaskBlocks
from forte_ray.engine.stages import Stage
from forte_ray.executor import (
    Arrays,
    BlobStore,
    Blocks,
    Declared,
    Executor,
    Step,
    Stored,
    TableReader,
)
from forte_ray.index.sharded import ShardedIndex, ShardSet
from forte_ray.pages import Pages
from forte_ray.sources.formats.footers import open_parquet
from forte_ray.sources.rows import Partition, Rows
from forte_ray.storage.parts import WriteStats, parts_in, read_part, write_part
from forte_ray.storage.paths import File, Location, thread_map

# The most and the fewest rows that a task gets. Between those, a job is cut into _MOST_SMALL_TASKS tasks.
_NARROW_TASK_ROWS, _LEAST_NARROW_ROWS = 1_000_000, 50_000  # of a stored stage, at about 200 bytes each
_WIDE_TASK_ROWS, _LEAST_WIDE_ROWS = 50_000, 2048  # of embeddings
_MOST_SMALL_TASKS = 128  # since a shuffle has a piece for each pair of tasks
_TASK_BYTES = 512 << 20  # of a stored stage's files
_READER_ROWS = 8192


@dataclass(frozen=True)
class StageExecutor(Executor):
    """Runs each step as a stage over a source's rows. Use it in a ``with`` block, which ends the actors of its
    indexes.

    Its rows may be images only for ``search_and_write``, which embeds and scores them in one pass.
    """

    run: Run
    rows: Rows
    out: Location  # the folder that the output's Parquet files go to
    _actors: ExitStack = field(default_factory=ExitStack)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._actors.__exit__(*exception)

    @property
    def count(self) -> int:
        return self.rows.count

    @property
    def _narrow_tasks(self) -> int:
        small_tasks = min(self.count / _LEAST_NARROW_ROWS, _MOST_SMALL_TASKS)
        return math.ceil(max(self.count / _NARROW_TASK_ROWS, small_tasks))

    def _blocks(self, readers: Sequence[TableReader]) -> TaskBlocks:
        run = self.run
        return TaskBlocks(readers, run.session.workers, run.folder.work, self._narrow_tasks, run.options)

    def blocks(self, columns: Collection[str] | None = None) -> Blocks:
        rows = self.rows if columns is None else self.rows.with_only(columns)
        size = min(max(self.count // _MOST_SMALL_TASKS, _LEAST_WIDE_ROWS), _WIDE_TASK_ROWS)
        return self._blocks([partition.read for partition in rows.partitions(size)])

    @property
    def workers(self) -> int:
        return min(self.run.session.workers.cpus, _MOST_SMALL_TASKS)

    def made_by(self, jobs: Sequence[Callable[[], pa.Table]]) -> Blocks:
        blocks = self._blocks([functools.partial(map, operator.call, [job]) for job in jobs])
        return replace(blocks, tasks=len(jobs))

    def store(self, step: Step, label: str) -> Stored:
        parts = list(parts_in(Stage(self.run, label, self.rows, step).store()).values())
        files = [part.location for part in parts]
        tasks = max(self._narrow_tasks, math.ceil(sum(part.size for part in parts) / _TASK_BYTES))
        cuts = dict.fromkeys(len(files) * task // tasks for task in range(tasks + 1))
        readers = [
            functools.partial(map, read_part, files[start:stop]) for start, stop in itertools.pairwise(cuts)
        ]
        lengths = np.array(thread_map(_length_of, parts))
        firsts = np.cumsum(lengths) - lengths
        spans = np.column_stack([firsts, firsts + lengths - 1, lengths])
        return Stored(
            self._blocks(readers), Pages(_Parts(dict(zip(firsts.tolist(), files, strict=True))), spans)
        )

    def gather(self, step: Step, label: str, rows: np.ndarray | None = None) -> pa.Table:
        return Stage(self.run, label, self.rows, step, only=rows).gather()

    def reader(self, rows: np.ndarray) -> TableReader:
        return functools.partial(_tables_in, self.rows.partitions(_READER_ROWS, rows))

    def hold(self, shards: ShardSet, gpu_share: float = 1) -> ShardedIndex:
        return self._actors.enter_context(self.run.session.index(shards, self.count, gpu_share))

    def blob_store(self, label: str) -> BlobStore:
        return _FolderStore(self.run.folder.work / label.lower())

    def once(self, make: Callable[[], Arrays], label: str) -> Arrays:
        file = self.run.folder.work / label.lower() / "arrays.npz"
        if not file.file():
            buffer = io.BytesIO()
            np.savez(buffer, allow_pickle=False, **make())
            file.write(buffer.getvalue())
            self.run.finished.add(hash(label))
        return dict(np.load(io.BytesIO(file.read()), allow_pickle=False))

    def writer(self) -> Callable[[pa.Table], None]:
        return functools.partial(write_part, folder=self.out)

    def write(self, step: Step, label: str) -> WriteStats:
        return Stage(self.run, label, self.rows, step, numbered=False).write(self.out)

    def search_and_write(self, step: Declared, shards: ShardSet, label: str) -> WriteStats:
        """Encoder actors search a copy of the index themselves, unless it is so large that it needs actors."""
        plan = self.run.plan(shards.size, len(shards.makers)) if self.rows.source.holds_images else None
        search: Declared | Search
        if not plan:
            search = step.given(index=self.hold(shards))
        elif plan.index:
            index = self._actors.enter_context(self.run.session.workers.index(shards.makers, plan.index))
            search = step.given(index=index)
        else:
            search = Search(step, shards.makers)
        from_source = self.rows is self.run.rows
        return Stage(self.run, label, self.rows, search, plan=plan, numbered=False, alone=from_source).write(
            self.out
        )


def _tables_in(partitions: Sequence[Partition]) -> Iterator[pa.Table]:
    return (table for partition in partitions for table in partition.read())


def _length_of(part: File) -> int:
    with open_parquet(part) as parquet:
        return parquet.metadata.num_rows


@dataclass(frozen=True)
class _Parts:
    files: Mapping[int, Location]

    def __getitem__(self, number: int) -> pa.Table:
        return read_part(self.files[number])


@dataclass(frozen=True)
class _FolderStore:
    folder: Location

    def __setitem__(self, number: int, table: pa.Table) -> None:
        (self.folder / f"{number}.chunk").write(serialize(table, "zstd").to_pybytes())

    def __getitem__(self, number: int) -> pa.Table:
        return deserialize((self.folder / f"{number}.chunk").read())
