"""WebDataset shards, and other tars of images. A sample is a run of members with one name up to its first dot."""

import itertools
import posixpath
import tarfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import IO, Any, Self

import pyarrow as pa

from forte_ray.columns import ERROR, FOLDER, ID, IMAGE
from forte_ray.errors import Unreadable
from forte_ray.images.formats import HEAD_BYTES, IMAGE_SUFFIXES, VOLUME_SUFFIXES, kind_of, require_size
from forte_ray.inputs.access import parsing, unzipped
from forte_ray.inputs.listing import is_hidden
from forte_ray.inputs.readers.base import Row, RowReader, tables_of
from forte_ray.inputs.readers.sidecars import (
    MAX_SIDECAR_BYTES,
    SIDECAR_SUFFIXES,
    as_types,
    sidecar_types,
    sidecar_values,
)
from forte_ray.storage.paths import File, printable

_FAULT = "the tar is cut short or damaged"
_STRETCH_ROWS = 32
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


class _Archive(tarfile.TarFile):
    tarinfo = _Header
    ignore_zeros = True  # so it reads on, past damage and through tars that were joined
    closed_properly = False
    damaged = False


@dataclass
class _Sample:
    start: int  # its offset in the tar
    key: str
    members: int = 0
    rows: list[Row] = field(default_factory=list)
    sidecars: dict[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class Tar(RowReader):
    file: File
    suffix: str | None  # of the members to read, if the user chose
    types: Mapping[str, pa.DataType] = field(default_factory=dict)
    stretches: Sequence[Sequence[int]] = ()  # where reading can start: an offset, and the rows up to the next

    def survey(self, wanted: Collection[str]) -> dict[str, Any]:
        """Go through the headers once. The result is JSON, for ``surveyed``."""
        stretches, values = [[0, 0]], []
        for start, rows in self._samples(0, wanted, with_images=False):
            if start is not None and start > stretches[-1][0] and stretches[-1][1] >= _STRETCH_ROWS:
                stretches.append([start, 0])
            stretches[-1][1] += len(rows)
            values += [{name: row[name] for name in wanted if name in row} for row in rows]
        return {"stretches": stretches, "types": sidecar_types(values)}

    def surveyed(self, survey: Mapping[str, Any]) -> Self:
        return replace(self, stretches=survey["stretches"], types=as_types(survey["types"]))

    def __len__(self) -> int:
        return sum(rows for _, rows in self.stretches)

    @property
    def columns(self) -> Mapping[str, pa.DataType]:
        return self.types

    def split(self, rows: int) -> Iterator[RowReader]:
        step = max(1, rows // _STRETCH_ROWS)
        return (
            replace(self, stretches=self.stretches[i : i + step]) for i in range(0, len(self.stretches), step)
        )

    def read(self, schema: pa.Schema) -> Iterator[pa.Table]:
        wanted = [name for name in self.types if name in schema.names]
        samples = self._samples(self.stretches[0][0], wanted, IMAGE in schema.names)
        return tables_of(itertools.islice((row for _, rows in samples for row in rows), len(self)), schema)

    def _samples(
        self, start: int, wanted: Collection[str], with_images: bool
    ) -> Iterator[tuple[int | None, list[Row]]]:
        """Each sample's rows, with the offset from which reading would give them again, if there is one."""
        sample, reading, lost = _Sample(start, ""), None, False
        try:
            with parsing(self.file, _FAULT) as raw:
                stream = unzipped(raw)
                stream.seek(start)
                archive = _Archive(fileobj=stream)
                for member in iter(archive.next, None):
                    archive.members.clear()  # type: ignore[attr-defined]
                    path = posixpath.normpath(member.name)
                    if archive.damaged or not (member.isdir() or is_hidden(path)):
                        folder, _, name = path.rpartition("/")
                        key, _, suffix = name.partition(".")
                        key = posixpath.join(folder, key)
                        if archive.damaged or key != sample.key or sample.members == _SAMPLE_MEMBERS:
                            yield sample.start if stream is raw else None, self._rows(sample, wanted)
                            sample = _Sample(member.offset, key)
                    if archive.damaged:
                        yield (
                            None,
                            [self._row(f"#byte={member.offset}", "the tar is damaged before this point")],
                        )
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
        yield None, self._rows(sample, wanted) + ending

    def _add(
        self,
        sample: _Sample,
        archive: _Archive,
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
        if self.suffix:
            is_image = suffix == self.suffix.lower()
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
