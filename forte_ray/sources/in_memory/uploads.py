"""Files that arrive as bytes. Their names are only labels: nothing here can reach a disk or a network."""

import errno
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, NoReturn, Self

import pyarrow as pa

from forte_ray.columns import ERROR, ID, IMAGE, PROPERTIES
from forte_ray.errors import InputError, TooLarge
from forte_ray.images.formats import DECODER_VERSION, LIMITS, require_rows
from forte_ray.sources.formats.image_files import InputFile, ListRow
from forte_ray.sources.mri.volumes import TYPES, Volumes
from forte_ray.sources.plan_reads import readers_of
from forte_ray.sources.rows import Rows
from forte_ray.sources.source import Source
from forte_ray.storage.paths import File, Location

_SCHEMA = pa.schema(
    {PROPERTIES: pa.string(), ID: pa.string(), ERROR: pa.string(), **TYPES, IMAGE: pa.large_binary()}
)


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

    def _refuse(self, data: object = None, mode: int = 0) -> NoReturn:
        raise OSError(errno.EROFS, "An upload can't be changed")

    write = _create_atomically = remove = _refuse


def uploaded_rows(
    uploads: Sequence[Upload], secret: str, slices: int | None = None, decoder: int = DECODER_VERSION
) -> Rows:
    """Return the rows of uploaded scans. DICOM files that come together are sorted into series, as in a folder."""
    # Each stands in a folder of its name, so that its content alone says what it is.
    entries = [
        InputFile(_InMemory(f"{name}/{place}", data).file(), listed=ListRow(name, None, {}, {}))
        for place, (name, data) in enumerate(uploads)
    ]
    source = Source(
        locations=[], files=[], items=entries, secret=secret, slices=slices, uploaded=True, decoder=decoder
    )
    readers, skipped, _ = readers_of(source)
    _require_small(scan for scan in readers if isinstance(scan, Volumes))
    count = 0
    seconds = LIMITS.get().seconds
    started = time.monotonic()
    for place, reader in enumerate(readers):
        readers[place] = reader.knowing(reader.count_rows()) if isinstance(reader, Volumes) else reader
        require_rows(count := count + (readers[place].count or 0))
        if time.monotonic() > started + seconds:
            raise TooLarge(f"The scans take longer to unpack than the limit of {seconds} seconds.")
    if not count:
        raise InputError("None of the DICOM objects holds an image.")
    return Rows(source, readers, _SCHEMA, of_slices=True, skipped=skipped)


def _require_small(scans: Iterable[Volumes]) -> None:
    """Refuse scans that are too large together. One that is too large by itself only gets an error."""
    limits = LIMITS.get()
    total = 0
    for scan in scans:
        voxels = scan.stated_voxels()
        if voxels <= limits.voxels or len(scan.entries) > 1:
            total += voxels
        if total > limits.upload_voxels:
            raise TooLarge(
                f"The scans unpack to more than the limit of {limits.upload_voxels:,} voxels in a request."
            )
