"""The folder that a command writes to: who may use it, and whether the work in it is finished.

The markers start with an underscore, so Parquet readers pass over them.
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from forte_ray.columns import ROW
from forte_ray.errors import InputError
from forte_ray.storage.paths import File, LocalPath, Location, accessing

STARTED = "_run.json"
FINISHED = "_SUCCESS"
WORK = "_work"  # what a run needs only until it finishes

# Only files named as a run names them are ever deleted.
_WRITTEN_BY_A_RUN = re.compile(
    rf"({WORK}/([a-z]+/)?|scores/)?part-\d+\.parquet|(shards/\d+|detector)/[\w-]+\.(faiss|npy|json)"
    r"|calibration\.npy|failed\.json|audit\.json|report\.html"
)


def visible_files(location: Location) -> Iterator[tuple[str, File]]:
    """What a folder holds, with relative paths, less the likes of ``.DS_Store``."""
    if location.file():
        raise InputError(f"{location} is a file. Give a new or empty folder to write to.")
    files = (file for file in location.files() if not file.location.name.startswith("."))
    return ((file.location.relative_to(location), file) for file in files)


def holds_other_work(location: Location, what: str = "other files") -> InputError:
    return InputError(f"{location} already holds {what}. Write to a new or empty folder, or delete this one.")


def write_parts(table: pa.Table, folder: Location, metadata: dict[bytes, bytes]) -> None:
    """Write each stretch of consecutive rows to a file named after its first row.

    So a retried task overwrites its own files, and the folder reads back in the source's order.
    """
    rows = table[ROW].to_numpy()
    table = table.drop_columns(ROW).replace_schema_metadata(metadata)
    starts = [0, *(np.flatnonzero(np.diff(rows) != 1) + 1)]
    for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True):
        buffer = pa.BufferOutputStream()
        pq.write_table(table[start:stop], buffer, compression="zstd")
        (folder / f"part-{rows[start]:012d}.parquet").write(buffer.getvalue().to_pybytes())


def read_part(part: Location) -> pa.Table:
    """What ``write_parts`` was given."""
    table = pq.ParquetFile(pa.BufferReader(part.read())).read(use_threads=False)
    first = int(part.name.removeprefix("part-").removesuffix(".parquet"))
    return table.append_column(ROW, [first + np.arange(len(table))])


@dataclass(frozen=True)
class RunFolder:
    """``run`` holds everything that decides the result. Equal ones are the same work."""

    location: Location
    run: dict[str, Any]

    def finished(self, marker: str = FINISHED) -> bool:
        """Whether this very run has already finished here. Refuses a folder with other work in it."""
        with accessing(self.location):
            if all(name == STARTED for name, _ in visible_files(self.location)):
                return False
            try:
                earlier = dict(json.loads((self.location / STARTED).read()))
            except (FileNotFoundError, ValueError, TypeError):
                raise holds_other_work(self.location) from None
        if changed := [key for key, value in self.run.items() if earlier.get(key) != value]:
            raise holds_other_work(self.location, f"a run that differs in its {changed[0]}")
        return (self.location / marker).file() is not None

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Claim the folder, less what an interrupted try left. Bad input gives it back empty."""
        was_there = os.path.isdir(self.location.address)
        with accessing(self.location):
            self.clear()
            (self.location / STARTED).write(json.dumps(self.run, indent=1).encode())
        try:
            yield
        except InputError:
            self.clear()
            (self.location / STARTED).remove()
            if not was_there:
                self._remove_empty(self.location)
            raise

    def clear(self, below: str = "") -> None:
        folders = set()
        for name, file in list(visible_files(self.location)):
            if name.startswith(below) and _WRITTEN_BY_A_RUN.fullmatch(name):
                file.location.remove()
                folders.add(file.location.parent)
        for folder in folders - {self.location}:
            self._remove_empty(folder)
            if folder.parent != self.location:
                self._remove_empty(folder.parent)

    @staticmethod
    def _remove_empty(folder: Location) -> None:
        if isinstance(folder, LocalPath):
            with suppress(OSError):
                os.rmdir(folder.address)

    def _part_bytes(self) -> int:
        files = visible_files(self.location)
        return sum(file.size for name, file in files if _WRITTEN_BY_A_RUN.fullmatch(name))

    def finish(self, counts: dict[str, Any]) -> None:
        content = {"counts": counts, "bytes": self._part_bytes()}
        (self.location / FINISHED).write(json.dumps(content, indent=1).encode())

    def counts(self) -> dict[str, Any]:
        """What ``finish`` recorded."""
        content = json.loads((self.location / FINISHED).read())
        if content["bytes"] != self._part_bytes():
            raise holds_other_work(self.location, "an output that has changed since it was written")
        return content["counts"]
