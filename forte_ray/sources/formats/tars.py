"""WebDataset shards, and other tars of images."""

import gzip
import posixpath
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import IO, Any, Self

from forte_ray.errors import Unreadable, first_line
from forte_ray.sources.access import parsing, unzipped
from forte_ray.sources.formats.archives import ArchiveReader, Gap, Member, MemberSelection
from forte_ray.sources.formats.base import IN_MEMORY, FileSelection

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


class Tar(ArchiveReader):
    suffixes = (".tar", ".tar.gz", ".tgz")
    every_sample_has_an_image = True

    def members(self, whole: bool) -> Iterator[Member | Gap]:
        try:
            with parsing(self.file, CUT_SHORT, whole=whole) as raw:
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
                        if content.ends_here:
                            return
                if archive.damaged or not archive.closed_properly:
                    yield Gap("", f"{CUT_SHORT}: it has no proper end")
        except Unreadable as error:
            yield Gap("", str(error))

    def export(self, selection: FileSelection, draft: IO[bytes]) -> int:
        members = MemberSelection(self.file, selection)
        copied = 0
        with ExitStack() as stack:
            target: Any = draft
            if self.file.location.name.lower().endswith("gz"):
                target = stack.enter_context(gzip.GzipFile("", "wb", 6, draft, mtime=0))
            copy = stack.enter_context(tarfile.open(fileobj=target, mode="w"))
            for header, content in self._files():
                wanted, is_row = members.take(posixpath.normpath(header.name))
                if wanted:
                    with (
                        suppress(tarfile.ReadError, EOFError),
                        tempfile.SpooledTemporaryFile(IN_MEMORY) as whole,
                    ):
                        shutil.copyfileobj(content, whole, 8 << 20)
                        whole.seek(0)
                        copy.addfile(header, whole)
                        copied += is_row
        return copied

    def _files(self) -> Iterator[tuple[tarfile.TarInfo, Any]]:
        with suppress(Unreadable), parsing(self.file, CUT_SHORT, whole=True) as raw:
            archive = Archive(fileobj=unzipped(raw))
            for header in iter(archive.next, None):
                archive.members.clear()  # type: ignore[attr-defined]
                if header.isfile():
                    yield header, archive.extractfile(header)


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
