"""Files that hold one image each."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from forte_ray.columns import ERROR, FOLDER, ID, IMAGE
from forte_ray.errors import Unreadable
from forte_ray.sources.access import read_file
from forte_ray.sources.files import Files
from forte_ray.sources.formats.base import BYTES_AT_ONCE, Row, RowReader, key_of, tables_of, version_of
from forte_ray.sources.formats.sidecars import MAX_SIDECAR_BYTES, sidecar_values
from forte_ray.storage.paths import File

_FETCHERS = 16  # threads, which hide a store's latency


class ListRow(NamedTuple):
    """What a list of paths says of a file."""

    name: str | None
    patient: str | None
    values: Row
    types: Mapping[str, pa.DataType]


class InputFile(NamedTuple):
    file: File
    promised: bool = True  # it is named as data, so it gets a row even if it holds none
    sidecars: Sequence[File] = ()
    listed: ListRow | None = None

    @property
    def name(self) -> str:
        return (self.listed and self.listed.name) or str(self.file.location)

    @property
    def values(self) -> Row:
        return {FOLDER: str(self.file.location.parent), **(self.listed.values if self.listed else {})}

    @property
    def types(self) -> Mapping[str, pa.DataType]:
        return {FOLDER: pa.string(), **(self.listed.types if self.listed else {})}

    @property
    def key(self) -> int:
        described = [*map(version_of, self.sidecars), *(self.listed[:3] if self.listed else ())]
        return key_of(version_of(self.file), *described)

    def named_as(self, *suffixes: str) -> bool:
        return self.file.location.name.lower().endswith(suffixes)

    def read_sidecars(self, wanted: Collection[str]) -> Row:
        contents = {}
        for file in self.sidecars:
            with suppress(Unreadable):
                suffix = file.location.name.rpartition(".")[2].lower()
                contents[suffix] = read_file(file, [self.file], MAX_SIDECAR_BYTES)
        return sidecar_values(contents, wanted)


def access_probes(entries: Sequence[InputFile]) -> list[File]:
    """Return a few files by which ``read_file`` can tell whether their storage still works."""
    return [entry.file for entry in entries[:: len(entries) // 3 + 1]]


@dataclass(frozen=True)
class ImageFiles(RowReader):
    files: Files | Sequence[InputFile]
    types: Mapping[str, pa.DataType] = field(default_factory=lambda: {FOLDER: pa.string()})

    @property
    def count(self) -> int:
        return len(self.files)

    def units(self) -> Iterable[tuple[int, int]]:
        if isinstance(self.files, Files):
            return ((key_of(version), 1) for version in self.files.listing())
        return ((entry.key, 1) for entry in self.files)

    def version(self) -> int:
        return self.files.version() if isinstance(self.files, Files) else super().version()

    @property
    def columns(self) -> Mapping[str, pa.DataType]:
        return self.types

    def split(self, rows: int) -> Iterator[RowReader]:
        return (replace(self, files=self.files[start : start + rows]) for start in range(0, self.count, rows))

    def entries(self) -> Sequence[InputFile]:
        return list(map(InputFile, self.files)) if isinstance(self.files, Files) else self.files

    def only(self, offsets: np.ndarray) -> Self:
        if isinstance(self.files, Files):
            return replace(self, files=replace(self.files, table=self.files.table.take(offsets)))
        return replace(self, files=[self.files[offset] for offset in offsets])

    def read(self, schema: pa.Schema) -> Iterator[pa.Table]:
        return self.select(np.arange(self.count), schema)

    def select(self, offsets: np.ndarray, schema: pa.Schema) -> Iterator[pa.Table]:
        entries = self.entries()
        others = access_probes(entries)
        wanted = [name for name in self.types if name in schema.names]

        def row(entry: InputFile) -> Row:
            row = entry.values | entry.read_sidecars(wanted) | {ID: entry.name, ERROR: None}
            try:
                return row | {IMAGE: read_file(entry.file, others)} if IMAGE in schema.names else row
            except Unreadable as error:
                return row | {ERROR: str(error)}

        chosen = (entries[offset] for offset in offsets)
        is_worth_threads = IMAGE in schema.names and len(offsets) > 1
        return tables_of(_ahead(row, chosen) if is_worth_threads else map(row, chosen), schema)


def _ahead(fetch: Callable[[InputFile], Row], entries: Iterable[InputFile]) -> Iterator[Row]:
    """Fetch the entries in order, with the next few files always on their way."""
    coming = deque[tuple[Future[Row], int]]()
    held = 0
    with ThreadPoolExecutor(_FETCHERS) as pool:
        for entry in entries:
            while coming and (len(coming) >= 2 * _FETCHERS or held + entry.file.size > BYTES_AT_ONCE):
                row, size = coming.popleft()
                held -= size
                yield row.result()
            coming.append((pool.submit(fetch, entry), entry.file.size))
            held += entry.file.size
        while coming:
            yield coming.popleft()[0].result()
