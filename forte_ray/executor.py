"""The one interface that ``fit``, ``score``, ``audit`` and ``inspect`` are written against, and its local form.

An executor holds a set of rows, which can be read many times, and runs steps over them. No call brings all the
rows' vectors to one process. ``StageExecutor`` is the other form.
"""

import functools
import itertools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import pyarrow as pa

from forte_ray.columns import ERROR, ID, ROW
from forte_ray.index.sharded import LocalIndex, ShardedIndex, ShardSet
from forte_ray.pages import Pages, span_of
from forte_ray.storage.parts import WriteStats

Step = Callable[[pa.Table], pa.Table]  # gives a row for each row, in order
TableReader = Callable[[], Iterable[pa.Table]]
Arrays = dict[str, np.ndarray]

_BATCH_ROWS = 4096


@dataclass(frozen=True)
class Declared:
    """A step that states its columns, besides ID, ERROR and ROW. It is given no others, and passes on no others.

    So a stage makes of its images, or fetches of its embeddings, only what the step reads.
    """

    run: Callable[..., pa.Table]
    reads: Collection[str]  # as far as the rows have them
    adds: Collection[str]

    def given(self, **arguments: Any) -> Self:
        return replace(self, run=functools.partial(self.run, **arguments))

    def needs(self, column: str) -> bool:
        return column in (ID, ERROR, ROW) or column in self.reads

    def __call__(self, table: pa.Table) -> pa.Table:
        result = self.run(table.select(list(filter(self.needs, table.column_names))))
        return result.select([name for name in result.column_names if self.needs(name) or name in self.adds])


def selecting(columns: Collection[str] | None) -> Step:
    """Return a step that leaves some columns, or all."""
    return _unchanged if columns is None else Declared(_unchanged, columns, ())


def _unchanged(table: pa.Table) -> pa.Table:
    return table


class Summable(Protocol):
    def __add__(self, other: Self) -> Self: ...


Sum = TypeVar("Sum", bound=Summable)
OtherSum = TypeVar("OtherSum", bound=Summable)


class Both(NamedTuple, Generic[Sum, OtherSum]):
    """Two sums from one pass."""

    first: Sum
    second: OtherSum

    def __add__(self, other: Any) -> Self:
        return type(self)(self.first + other.first, self.second + other.second)


class Blocks(Protocol):
    """Rows in one or more tables, any of which may be empty."""

    def __add__(self, other: Any) -> "Blocks":
        """Return the tables of both, which must have one schema."""

    def mapped(self, step: Step) -> "Blocks":
        """Return what ``step`` makes of each table, which may have other rows. It may be made again for each use."""

    def shuffle(self, key: str, label: str, size: int = 0) -> "Blocks":
        """Bring together the rows that are equal in the int64 column ``key``. Wide rows need their ``size`` in all."""

    def map_reduce(self, step: Callable[[pa.Table], Sum]) -> Sum:
        """Apply ``step`` to each table, and add up the results."""


class Stored(NamedTuple):
    """A row of results for each row, to go through or to look up."""

    blocks: Blocks  # in the order of the rows
    pages: Pages


class BlobStore(Protocol):
    """Small tables by number, which any process can store or fetch."""

    def __setitem__(self, number: int, table: pa.Table) -> None: ...

    def __getitem__(self, number: int) -> pa.Table: ...


class Executor(ABC):
    """A ``label`` names a stage, for progress and for resuming. ``rows`` are ascending row numbers."""

    @property
    @abstractmethod
    def count(self) -> int:
        """The number of rows."""

    @abstractmethod
    def blocks(self, columns: Collection[str] | None = None) -> Blocks:
        """Return the rows as they are, in order. With ``columns``, only those are read, besides ID, ERROR and ROW."""

    @property
    def workers(self) -> int:
        """How many tasks can run at once."""
        return 1

    @abstractmethod
    def made_by(self, jobs: Sequence[Callable[[], pa.Table]]) -> Blocks:
        """Return the tables that some jobs give. Each use of those runs the jobs."""

    @abstractmethod
    def store(self, step: Step, label: str) -> Stored:
        """Apply ``step`` to all rows, and keep the results where they were made. It must keep ROW, ID and ERROR."""

    @abstractmethod
    def gather(self, step: Step, label: str, rows: np.ndarray | None = None) -> pa.Table:
        """Apply ``step`` to some rows, or to all, and return the results here, in row order."""

    def take(self, rows: np.ndarray, label: str, columns: Collection[str] | None = None) -> pa.Table:
        """Return a few rows, with all their columns or some."""
        return self.gather(selecting(columns), label, rows)

    @abstractmethod
    def reader(self, rows: np.ndarray) -> TableReader:
        """Return a function that yields these rows in order, in whichever process calls it."""

    @abstractmethod
    def hold(self, shards: ShardSet, gpu_share: float = 1) -> ShardedIndex:
        """Make the shards where they will live. They last as long as the executor."""

    @abstractmethod
    def blob_store(self, label: str) -> BlobStore:
        """Return a store that lasts as long as the executor."""

    @abstractmethod
    def once(self, make: Callable[[], Arrays], label: str) -> Arrays:
        """Return what ``make`` gave the first time. So another machine's rounding can't change it half way."""

    @abstractmethod
    def writer(self) -> Callable[[pa.Table], None]:
        """Return a function that adds rows to the output, in whichever process calls it."""

    @abstractmethod
    def write(self, step: Step, label: str) -> WriteStats:
        """Apply ``step`` to all rows, and add the results to the output."""

    def search_and_write(self, step: Declared, shards: ShardSet, label: str) -> WriteStats:
        """Do as ``write`` does, for a step that is to be given these shards as its ``index``."""
        return self.write(step.given(index=self.hold(shards)), label)


@dataclass(frozen=True)
class LocalBlocks:
    tables: Sequence[pa.Table]

    def __add__(self, other: Self) -> "LocalBlocks":
        return LocalBlocks([*self.tables, *other.tables])

    def mapped(self, step: Step) -> "LocalBlocks":
        return LocalBlocks(list(map(step, self.tables)))

    def shuffle(self, key: str, label: str, size: int = 0) -> "LocalBlocks":
        return LocalBlocks(cut_by_key(pa.concat_tables(self.tables), key, len(self.tables)))

    def map_reduce(self, step: Callable[[pa.Table], Sum]) -> Sum:
        return functools.reduce(operator.add, map(step, self.tables))


def cut_by_key(table: pa.Table, key: str, count: int) -> list[pa.Table]:
    """Return so many tables, with the rows that are equal in the int64 column ``key`` in the same one."""
    if count == 1:
        return [table.combine_chunks()]
    places = table[key].to_numpy() % count
    order = np.argsort(places, kind="stable")
    table = table.take(order)
    return [
        table[start:stop]
        for start, stop in itertools.pairwise(np.searchsorted(places[order], range(count + 1)))
    ]


@dataclass(frozen=True)
class LocalExecutor(Executor):
    """The rows are one Arrow table, and the shards live in this process."""

    table: pa.Table
    gpu: bool = False
    parts: int = 1  # how many blocks `store` makes. Tests use several, as a cluster has.
    written: list[pa.Table] = field(default_factory=list)

    @property
    def count(self) -> int:
        return len(self.table)

    def output(self) -> pa.Table:
        """Return all that was written, without the rows' numbers."""
        return pa.concat_tables(self.written).drop_columns(ROW)

    def _batches(self, rows: np.ndarray | None = None) -> Iterator[pa.Table]:
        """Yield at least one batch if no rows are named, so that an empty input has a schema."""
        for start in range(0, max(1, self.count), _BATCH_ROWS):
            batch = self.table.slice(start, _BATCH_ROWS)
            if rows is None:
                yield batch
                continue
            first, last = np.searchsorted(rows, [start, start + _BATCH_ROWS])
            if first < last:
                yield batch.take(rows[first:last] - start)

    def blocks(self, columns: Collection[str] | None = None) -> Blocks:
        return LocalBlocks(list(self._batches())).mapped(selecting(columns))

    def made_by(self, jobs: Sequence[Callable[[], pa.Table]]) -> Blocks:
        return LocalBlocks([job() for job in jobs])

    def store(self, step: Step, label: str) -> Stored:
        table = self.gather(step, label)
        cuts = [len(table) * part // self.parts for part in range(self.parts + 1)]
        blocks = LocalBlocks([table[start:stop] for start, stop in itertools.pairwise(cuts)])
        span = span_of(table)
        return Stored(blocks, Pages({span[0]: table}, np.array([span])))

    def gather(self, step: Step, label: str, rows: np.ndarray | None = None) -> pa.Table:
        return pa.concat_tables(map(step, self._batches(rows)))

    def reader(self, rows: np.ndarray) -> TableReader:
        return functools.partial(self._batches, rows)

    def hold(self, shards: ShardSet, gpu_share: float = 1) -> ShardedIndex:
        return LocalIndex(make(gpu=self.gpu) for make in shards.makers)

    def blob_store(self, label: str) -> BlobStore:
        return dict[int, pa.Table]()

    def once(self, make: Callable[[], Arrays], label: str) -> Arrays:
        return make()

    def writer(self) -> Callable[[pa.Table], None]:
        return self.written.append

    def write(self, step: Step, label: str) -> WriteStats:
        self.written.append(self.gather(step, label))
        return WriteStats.of(self.written[-1])
