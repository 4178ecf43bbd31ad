"""Blocks whose steps run as tasks, and whose shuffles go through files in the run's work folder.

A task sorts its rows by the task that is to get them, and writes them to one file. Each of the next tasks reads its
piece of every file. So the driver holds nothing for a piece, and a machine that is lost takes no finished work along.
"""

import functools
import math
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from forte_ray.columns import deserialize, serialize
from forte_ray.engine.progress import progress_bar
from forte_ray.engine.workers import Result, Workers
from forte_ray.executor import Step, Sum, TableReader, cut_by_key
from forte_ray.options.shared import RunOptions
from forte_ray.storage.paths import Location, thread_map

_FILE_BYTES = 256 << 20  # that a task holds before it writes a file, and about what a task is to get
_TASKS_PER_CPU = 4  # whose results may wait to be added up
_QUIET_SECONDS = 5  # a quicker pass shows no progress
_OFFSET = np.dtype("<i8")


@dataclass(frozen=True)
class TaskBlocks:
    readers: Sequence[TableReader]  # one for each task
    workers: Workers
    work: Location
    tasks: int  # that a shuffle deals the rows to, at the least
    options: RunOptions

    def __add__(self, other: Self) -> Self:
        return replace(self, readers=[*self.readers, *other.readers], tasks=max(self.tasks, other.tasks))

    def mapped(self, step: Step) -> Self:
        shared = self.workers.share(step)
        return replace(self, readers=[functools.partial(_mapped, shared, read) for read in self.readers])

    def shuffle(self, key: str, label: str, size: int = 0) -> Self:
        shuffle = _Shuffle(
            self.work / label.lower().replace(" ", ""), key, max(self.tasks, math.ceil(size / _FILE_BYTES))
        )
        files = list(self._results(label, shuffle.write, enumerate(self.readers)))
        return replace(
            self, readers=[functools.partial(shuffle.read, files, n) for n in range(shuffle.tasks)]
        )

    def map_reduce(self, step: Callable[[pa.Table], Sum]) -> Sum:
        shared = self.workers.share(step)
        return functools.reduce(
            operator.add, self._results("Adding up", _sum_of, ((shared, read) for read in self.readers))
        )

    def _results(
        self, label: str, function: Callable[..., Result], arguments: Iterable[tuple]
    ) -> Iterator[Result]:
        """Yield the result of a task for each tuple of arguments, in order."""
        running = deque[Future[Result]]()
        with progress_bar(label, len(self.readers), "tasks", self.options, delay=_QUIET_SECONDS) as bar:
            for number, of_task in enumerate(arguments, 1):
                running.append(self.workers.submit(_call, function, *of_task))
                most = _TASKS_PER_CPU * self.workers.cpus if number < len(self.readers) else 0
                while len(running) > most:
                    yield running.popleft().result()
                    bar.update()


def _call(function: Callable[..., Result], *arguments: object) -> Result:
    return function(*arguments)


def _mapped(step: Callable[[], Step], read: TableReader) -> Iterator[pa.Table]:
    return map(step(), read())


def _sum_of(step: Callable[[], Callable[[pa.Table], Sum]], read: TableReader) -> Sum:
    return functools.reduce(operator.add, map(step(), read()))


@dataclass(frozen=True)
class _Shuffle:
    """A file has the offsets of its pieces, and then a piece for each task. A last, empty piece gives the schema."""

    folder: Location
    key: str
    tasks: int

    def _file(self, writer: int, number: int) -> Location:
        return self.folder / f"shuffle-{self.tasks}-{writer}-{number}.chunk"

    def write(self, writer: int, read: TableReader) -> int:
        """Write a task's rows, and return how many files they took."""
        files = 0
        for table in _fillings(read()):
            pieces = cut_by_key(table, self.key, self.tasks)
            contents = [serialize(piece, "zstd") if len(piece) else b"" for piece in pieces]
            contents.append(serialize(table.schema.empty_table()))
            offsets = np.cumsum([_OFFSET.itemsize * (len(contents) + 1), *map(len, contents)], dtype=_OFFSET)
            self._file(writer, files).write(b"".join([offsets.tobytes(), *contents]))
            files += 1
        return files

    def read(self, files: Sequence[int], task: int) -> Iterator[pa.Table]:
        """Yield a task's rows as one table. ``files`` has what each ``write`` returned."""
        written = [
            self._file(writer, number) for writer, count in enumerate(files) for number in range(count)
        ]
        pieces = thread_map(functools.partial(_piece, task), written)
        yield pa.concat_tables(map(deserialize, filter(None, [*pieces, _piece(self.tasks, written[0])])))


def _fillings(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Join tables into those that fill a file."""
    held: list[pa.Table] = []
    size = 0
    for table in tables:
        held.append(table)
        if (size := size + table.nbytes) > _FILE_BYTES:
            yield pa.concat_tables(held)
            held = []
            size = 0
    if held:
        yield pa.concat_tables(held)


def _piece(place: int, file: Location) -> bytes:
    offsets = file.read(range(_OFFSET.itemsize * place, _OFFSET.itemsize * (place + 2)))
    start, stop = np.frombuffer(offsets, _OFFSET).tolist()
    return file.read(range(start, stop)) if start < stop else b""
