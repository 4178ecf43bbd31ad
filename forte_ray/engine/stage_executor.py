"""The executor of the commands. Each stage is stored in the run's work folder, so a run that is resumed skips it."""

import functools
import io
import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa

from forte_ray.columns import deserialize, serialize
from forte_ray.engine.cluster.plan import index_room
from forte_ray.engine.runs import Run
from forte_ray.engine.searching import Search
from forte_ray.engine.stages import Stage
from forte_ray.engine.workers import tables_in
from forte_ray.executor import (
    Arrays,
    BlobStore,
    Blocks,
    Declared,
    Executor,
    Step,
    TableReader,
)
from forte_ray.index.sharded import ShardedIndex, ShardSet
from forte_ray.sources.rows import Rows
from forte_ray.storage.parts import WriteStats, parts_in, write_part
from forte_ray.storage.paths import Location

_NARROW_TASK_ROWS = 1_000_000  # of a stored stage, for which a task holds about 200 bytes each
_TASK_BYTES = 512 << 20  # of a stored stage's files
_WIDE_TASK_ROWS = 50_000  # of embeddings
_READER_ROWS = 8192
_MOST_SMALL_TASKS = 128  # since a shuffle has a piece for each pair of tasks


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

    def blocks(self) -> Blocks:
        return self.run.session.workers.blocks(
            [[partition] for partition in self.rows.partitions(_WIDE_TASK_ROWS)]
        )

    @property
    def workers(self) -> int:
        return min(self.run.session.workers.cpus, _MOST_SMALL_TASKS)

    def made_by(self, jobs: Sequence[Callable[[], pa.Table]]) -> Blocks:
        return self.run.session.workers.blocks([[job] for job in jobs])

    def store(self, step: Step, label: str) -> Blocks:
        folder = Stage(self.run, label, self.rows, step).store()
        parts = parts_in(folder).values()
        files = [file.location for file in parts]
        load = max(self.count / _NARROW_TASK_ROWS, sum(file.size for file in parts) / _TASK_BYTES)
        tasks = min(math.ceil(load), len(files))
        cuts = (len(files) * task // tasks for task in range(tasks + 1))
        return self.run.session.workers.blocks(
            [files[start:stop] for start, stop in itertools.pairwise(cuts)]
        )

    def gather(self, step: Step, label: str, rows: np.ndarray | None = None) -> pa.Table:
        return Stage(self.run, label, self.rows, step, only=rows).gather()

    def reader(self, rows: np.ndarray) -> TableReader:
        return functools.partial(tables_in, self.rows.partitions(_READER_ROWS, rows))

    def hold(self, shards: ShardSet, gpu_share: float = 1) -> ShardedIndex:
        return self._actors.enter_context(self.run.session.index(shards, self.count, gpu_share))

    def has_room(self, size: int) -> bool:
        return size <= index_room(self.run.session.workers.hardware)

    def blob_store(self, label: str) -> BlobStore:
        return _FolderStore(self.run.folder.work / label.lower())

    def once(self, make: Callable[[], Arrays], label: str) -> Arrays:
        file = self.run.folder.work / label.lower() / "arrays.npz"
        if not file.file():
            buffer = io.BytesIO()
            np.savez(buffer, allow_pickle=False, **make())
            file.write(buffer.getvalue())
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


@dataclass(frozen=True)
class _FolderStore:
    folder: Location

    def __setitem__(self, number: int, table: pa.Table) -> None:
        (self.folder / f"{number}.chunk").write(serialize(table, "zstd").to_pybytes())

    def __getitem__(self, number: int) -> pa.Table:
        return deserialize((self.folder / f"{number}.chunk").read())
