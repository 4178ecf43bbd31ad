"""WebDataset shards, and other tars of images."""

import gzip
import posixpath
import tarfile
import zlib
from collections.abc import Iterator
from typing import Any, Self

from forte_ray.errors import Unreadable, first_line
from forte_ray.images.formats import TAR_SUFFIXES
from forte_ray.inputs.access import parsing, unzipped
from forte_ray.inputs.readers.samples import Gap, Member, Samples

_FAULT = "the tar is cut short or damaged"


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


class Tar(Samples):
    suffixes = TAR_SUFFIXES
    every_sample_has_an_image = True

    def members(self, whole: bool) -> Iterator[Member | Gap]:
        try:
            with parsing(self.file, _FAULT, whole=whole) as raw:
                archive = Archive(fileobj=unzipped(raw))
                for header in iter(archive.next, None):
                    archive.members.clear()  # type: ignore[attr-defined]
                    if archive.damaged:
                        yield Gap(f"#byte={header.offset}", "the tar is damaged before this point")
                        archive.damaged = False
                    if not header.isdir():
                        content = _Content(archive, header)
                        yield Member(
                            posixpath.normpath(header.name), header.size, content.read, content.image
                        )
                        if content.told:
                            return
                if archive.damaged or not archive.closed_properly:
                    yield Gap("", f"{_FAULT}: it has no proper end")
        except Unreadable as error:
            yield Gap("", str(error))


class _Content:
    told = False  # an image's own row says that the tar ends in it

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
            raise Unreadable(f"{_FAULT}: {first_line(error)}") from None

    def image(self, wanted: bool) -> bytes | None:
        """Its last byte shows whether the tar ends inside it."""
        self.told = self._header.isfile()
        data = self.read(-1, 0 if wanted else max(self._header.size - 1, 0))
        self.told = False
        return data if wanted else None
