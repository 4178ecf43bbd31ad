"""Files that arrive as bytes. Their names are only labels: nothing here can reach a disk or a network."""

import errno
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, NoReturn, Self

import pyarrow as pa

from forte_ray.columns import ERROR, ID, IMAGE
from forte_ray.errors import InputError
from forte_ray.images.formats import require_rows
from forte_ray.inputs.mri.volumes import TYPES
from forte_ray.inputs.readers.image_files import InputFile, Listed
from forte_ray.inputs.rows import Rows
from forte_ray.inputs.scanning import readers_of
from forte_ray.inputs.source import Source
from forte_ray.storage.paths import File, Location

_SCHEMA = pa.schema({ID: pa.string(), ERROR: pa.string(), **TYPES, IMAGE: pa.large_binary()})


class Upload(NamedTuple):
    name: str
    data: bytes


@dataclass(frozen=True, slots=True)
class _InMemory(Location):
    data: bytes = field(repr=False, compare=False)

    def at(self, address: str) -> Self:
        return replace(self, address=address, data=b"")

    def read(self, part: range | None = None) -> bytes:
        return self.data[part.start : part.stop] if part else self.data

    def file(self) -> File:
        return File(self, len(self.data), "sent")

    def listing(self) -> Iterator[NoReturn]:
        return iter(())

    def matches(self) -> Iterator[tuple[Location, File]]:
        return iter(())

    def _refuse(self, data: object = None) -> NoReturn:
        raise OSError(errno.EROFS, "An upload can't be changed")

    write = create = remove = _refuse


def uploaded_rows(uploads: Sequence[Upload], secret: str, slices: int | None = None) -> Rows:
    """DICOM files that come together are sorted into series, as in a folder."""
    # Each stands in a folder of its name, so that its content alone says what it is.
    entries = [
        InputFile(_InMemory(f"{name}/{place}", data).file(), listed=Listed(name, None, {}, {}))
        for place, (name, data) in enumerate(uploads)
    ]
    source = Source(locations=[], files=[], items=entries, secret=secret, slices=slices, uploaded=True)
    readers, skipped = readers_of(source, count=True)
    if not (count := sum(reader.count or 0 for reader in readers)):
        raise InputError("None of the DICOM objects holds an image.")
    require_rows(count)
    return Rows(source, readers, _SCHEMA, of_slices=True, skipped=skipped)
