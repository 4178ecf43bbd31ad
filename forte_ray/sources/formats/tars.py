"""WebDataset shards, and other tars of images."""

import gzip
import posixpath
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from forte_ray.errors import Unreadable, first_line
from forte_ray.sources.access import parsing, unzipped
from forte_ray.sources.formats.archives import ArchiveReader, Gap, Member
from forte_ray.sources.formats.marks import Span, spans_for

CUT_SHORT = "the tar is cut short or damaged"


class _Header(tarfile.TarInfo):
    """Tells a damaged or missing header from the archive's end, which ``tarfile`` doesn't."""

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

    def within(self, spans: Sequence[Span]) -> Iterator[tarfile.TarInfo]:
        """Yield the headers that start in some spans of bytes."""
        self.next()  # the first header is read when the archive is opened
        for start, stop in spans:
            self.offset = start
            self.fileobj.seek(start)
            while self.offset < stop and (header := self.next()):
                yield header


@dataclass(frozen=True)
class Tar(ArchiveReader):
    suffixes = (".tar", ".tar.gz", ".tgz")
    has_samples = True

    spans: Sequence[Span] = ()  # the only parts that are read, if not all is

    def select(self, offsets: np.ndarray, schema: pa.Schema) -> Iterator[pa.Table]:
        if not self.marks or 2 * len(offsets) > (
            self.counted or 0
        ):  # one stream is then faster than many seeks
            return super().select(offsets, schema)
        spans, offsets = spans_for(self.marks, offsets)
        return replace(self, marks="", spans=spans).select(offsets, schema)

    def in_full(self) -> Self:
        return replace(self, spans=())

    def members(self, whole: bool) -> Iterator[Member | Gap]:
        try:
            with parsing(self.file, CUT_SHORT, whole=whole and not self.spans) as raw:
                archive = Archive(fileobj=unzipped(raw))
                for header in archive.within(self.spans) if self.spans else iter(archive.next, None):
                    archive.members.clear()  # type: ignore[attr-defined]
                    if archive.damaged:
                        yield Gap(f"#byte={header.offset}", "the tar is damaged before this point")
                        archive.damaged = False
                    if not header.isdir():
                        content = _Content(archive, header)
                        start = header.offset if archive.fileobj is raw else None
                        yield Member(
                            posixpath.normpath(header.name), header.size, content.read, content.image, start
                        )
                        if content.ends_here:
                            return
                if not self.spans and (archive.damaged or not archive.closed_properly):
                    yield Gap("", f"{CUT_SHORT}: it has no proper end")
        except Unreadable as error:
            yield Gap("", str(error))


class _Content:
    ends_here = False  # an image's own row says that the tar ends in it

    def __init__(self, archive: Archive, header: tarfile.TarInfo) -> None:
        self._archive, self._header = archive, header

    def read(self, size: int, start: int = 0) -> bytes:
        if not self._header.isfile():
            raise Unreadable("the member is a link, not a file")
        try:
            stream: Any = self._archive.extractfile(self._header)
            stream.seek(start)
            return stream.read(size)
        except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise Unreadable(f"{CUT_SHORT}: {first_line(error)}") from None

    def image(self, wanted: bool) -> bytes | None:
        """Read the member, or only its last byte if it isn't wanted. That shows whether the tar ends inside it."""
        self.ends_here = self._header.isfile()
        data = self.read(-1, 0 if wanted else max(self._header.size - 1, 0))
        self.ends_here = False
        return data if wanted else None
