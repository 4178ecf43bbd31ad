"""WebDataset shards, and other tars of images. A sample is a run of members with one name up to its first dot."""

import posixpath
import tarfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import IO, Any, Self

from forte_ray.columns import ERROR, FOLDER, ID, IMAGE
from forte_ray.errors import Unreadable
from forte_ray.images.formats import (
    HEAD_BYTES,
    IMAGE_SUFFIXES,
    TAR_SUFFIXES,
    VOLUME_SUFFIXES,
    kind_of,
    require_size,
)
from forte_ray.inputs.access import parsing, unzipped
from forte_ray.inputs.listing import is_hidden
from forte_ray.inputs.readers.base import Reader, Row
from forte_ray.inputs.readers.sidecars import (
    MAX_SIDECAR_BYTES,
    SIDECAR_SUFFIXES,
    sidecar_values,
)
from forte_ray.storage.paths import printable

_FAULT = "the tar is cut short or damaged"
_SAMPLE_MEMBERS = 256  # more than this with one key are plain files with dots in their names


class _Header(tarfile.TarInfo):
    """``tarfile`` takes a damaged or missing header for the archive's end. This tells the two apart."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Self:
        try:
            header = super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                archive.closed_properly = True
            elif not isinstance(error, tarfile.EmptyHeaderError):  # type: ignore[attr-defined]
                archive.damaged = True
            raise
        archive.closed_properly = False
        return header


class Archive(tarfile.TarFile):
    tarinfo = _Header
    ignore_zeros = True  # so it reads on, past damage and through tars that were joined
    closed_properly = False
    damaged = False


def sample_key(path: str) -> str:
    folder, _, name = path.rpartition("/")
    return posixpath.join(folder, name.partition(".")[0])


@dataclass
class _Sample:
    key: str
    members: int = 0
    rows: list[Row] = field(default_factory=list)
    sidecars: dict[str, bytes] = field(default_factory=dict)


class Tar(Reader):
    """The image column, if one is chosen, is the suffix of the members to read."""

    suffixes = TAR_SUFFIXES

    def rows(self, wanted: Collection[str], with_images: bool) -> Iterator[Row]:
        sample, reading, lost = _Sample(""), None, False
        try:
            with parsing(self.file, _FAULT, whole=with_images) as raw:
                stream = unzipped(raw)
                archive = Archive(fileobj=stream)
                for member in iter(archive.next, None):
                    archive.members.clear()  # type: ignore[attr-defined]
                    path = posixpath.normpath(member.name)
                    if archive.damaged or not (member.isdir() or is_hidden(path)):
                        key = sample_key(path)
                        suffix = path[len(key) + 1 :]
                        if archive.damaged or key != sample.key or sample.members == _SAMPLE_MEMBERS:
                            yield from self._rows(sample, wanted)
                            sample = _Sample(key)
                    if archive.damaged:
                        yield self._row(f"#byte={member.offset}", "the tar is damaged before this point")
                        archive.damaged = False
                    if not (member.isdir() or is_hidden(path)):
                        reading = path
                        self._add(sample, archive, member, suffix.lower(), wanted, with_images)
                        reading = None
                lost = archive.damaged or not archive.closed_properly
            ending = [self._row("", f"{_FAULT}: it has no proper end")] if lost else []
        except Unreadable as error:
            ending = [self._row(f"#{printable(reading)}" if reading else "", str(error))]
            if not sample.rows:
                sample.sidecars.clear()  # its image was lost with the rest
        yield from self._rows(sample, wanted) + ending

    def _add(
        self,
        sample: _Sample,
        archive: Archive,
        member: tarfile.TarInfo,
        suffix: str,
        wanted: Collection[str],
        with_images: bool,
    ) -> None:
        def content(size: int = -1) -> bytes:
            return archive.extractfile(member).read(size)  # type: ignore[union-attr]

        sample.members += 1
        if suffix in SIDECAR_SUFFIXES:
            readable = wanted and member.isfile() and member.size <= MAX_SIDECAR_BYTES
            sample.sidecars[suffix] = content() if readable else b""
            return
        if self.image_column:
            is_image = suffix == self.image_column.lower()
        else:
            named = f".{suffix}".endswith(IMAGE_SUFFIXES + VOLUME_SUFFIXES)
            is_image = named or (member.isfile() and kind_of(content(HEAD_BYTES)) is not None)
        if not is_image:
            return
        row = self._row(f"#{printable(posixpath.normpath(member.name))}", None)
        try:
            require_size(member.size)
            if not member.isfile():
                raise Unreadable("the member is a link, not a file")
        except Unreadable as error:
            row[ERROR] = str(error)
        else:
            if with_images:
                row[IMAGE] = content()
            elif member.size:
                _last_byte(archive.extractfile(member))  # type: ignore[arg-type]
        sample.rows.append(row)

    def _rows(self, sample: _Sample, wanted: Collection[str]) -> list[Row]:
        rows = sample.rows
        if not rows and sample.sidecars:
            rows = [self._row(f"#{printable(sample.key)}", "the sample has no image")]
        folder = printable(posixpath.dirname(sample.key))
        values = {FOLDER: f"{self.file.location}#{folder}".removesuffix("#")}
        return [values | sidecar_values(sample.sidecars, wanted) | row for row in rows]

    def _row(self, place: str, error: str | None) -> Row:
        return {ID: f"{self.file.location}{place}", ERROR: error}


def _last_byte(member: IO[bytes]) -> None:
    """Fails as reading it whole would, if the tar ends inside it."""
    member.seek(-1, 2)
    member.read()
