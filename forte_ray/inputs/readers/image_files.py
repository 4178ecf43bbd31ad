"""Files that hold one image each."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from forte_ray.columns import ERROR, FOLDER, ID, IMAGE
from forte_ray.errors import Unreadable
from forte_ray.inputs.access import read_file
from forte_ray.inputs.readers.base import BYTES_AT_ONCE, IMAGES_AT_ONCE, Row, RowReader, tables_of
from forte_ray.inputs.readers.sidecars import MAX_SIDECAR_BYTES, sidecar_values
from forte_ray.storage.paths import File


class Listed(NamedTuple):
    """What a list of paths says of a file."""

    name: str | None
    patient: str | None
    values: Row
    types: Mapping[str, pa.DataType]


class InputFile(NamedTuple):
    file: File
    promised: bool = True  # it is named as data, so it gets a row even if it holds none
    sidecars: Sequence[File] = ()
    listed: Listed | None = None

    @property
    def name(self) -> str:
        return (self.listed and self.listed.name) or str(self.file.location)

    @property
    def values(self) -> Row:
        return {FOLDER: str(self.file.location.parent), **(self.listed.values if self.listed else {})}

    @property
    def types(self) -> Mapping[str, pa.DataType]:
        return {FOLDER: pa.string(), **(self.listed.types if self.listed else {})}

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
    """A few files by which ``read_file`` can tell whether their storage still works."""
    return [entry.file for entry in entries[:: len(entries) // 3 + 1]]


@dataclass(frozen=True)
class ImageFiles(RowReader):
    entries: Sequence[InputFile]
    types: Mapping[str, pa.DataType]

    def __len__(self) -> int:
        return len(self.entries)

    @property
    def columns(self) -> Mapping[str, pa.DataType]:
        return self.types

    def split(self, rows: int) -> Iterator[RowReader]:
        return (
            replace(self, entries=self.entries[start : start + rows]) for start in range(0, len(self), rows)
        )

    def read(self, schema: pa.Schema) -> Iterator[pa.Table]:
        return self.select(np.arange(len(self)), schema)

    def select(self, offsets: np.ndarray, schema: pa.Schema) -> Iterator[pa.Table]:
        others, wanted = access_probes(self.entries), [name for name in self.types if name in schema.names]

        def row(entry: InputFile) -> Row:
            row = entry.values | entry.read_sidecars(wanted) | {ID: entry.name, ERROR: None}
            try:
                return row | {IMAGE: read_file(entry.file, others)} if IMAGE in schema.names else row
            except Unreadable as error:
                return row | {ERROR: str(error)}

        with ThreadPoolExecutor(IMAGES_AT_ONCE) as pool:  # hides S3's latency
            for start in range(0, len(offsets), IMAGES_AT_ONCE):
                entries = [self.entries[offset] for offset in offsets[start : start + IMAGES_AT_ONCE]]
                small = sum(entry.file.size for entry in entries) <= BYTES_AT_ONCE
                yield from tables_of((pool.map if small else map)(row, entries), schema)
