"""Zip archives of images."""

import functools
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress

from forte_ray.errors import Unreadable, first_line
from forte_ray.sources.access import parsing
from forte_ray.sources.formats.archives import ArchiveReader, Gap, Member

UTF8_FLAG = 0x800  # the flag of a name in UTF-8
_BOUNDED = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # ``zipfile`` unpacks the other kinds with no limit


def stored_in(archive: zipfile.ZipFile) -> Iterator[tuple[str, zipfile.ZipInfo]]:
    """Yield each member with its path, in the order of their bytes."""
    for header in sorted(archive.infolist(), key=lambda header: header.header_offset):
        yield _name_of(header).replace("\\", "/"), header


def _name_of(header: zipfile.ZipInfo) -> str:
    """Return a member's name. A Mac writes UTF-8 without the flag for it, which ``zipfile`` reads as code page 437."""
    if not header.flag_bits & UTF8_FLAG:
        with suppress(UnicodeError):
            return header.filename.encode("cp437").decode()
    return header.filename


def content_of(archive: zipfile.ZipFile, header: zipfile.ZipInfo, size: int = -1) -> bytes:
    if header.flag_bits & 1:
        raise Unreadable("the zip has a password: unpack it")
    if header.compress_type not in _BOUNDED:
        raise Unreadable("the zip is compressed in another way than deflate: unpack it")
    try:
        if header.header_offset < 0:
            raise ValueError("a member lies before its start")
        with archive.open(header) as stream:
            return stream.read(header.file_size + 1 if size < 0 else size)
    except (
        zipfile.BadZipFile,
        EOFError,
        zlib.error,
        NotImplementedError,
        ValueError,
        OverflowError,
    ) as error:
        raise Unreadable(f"the zip is damaged: {first_line(error)}") from None


class Zip(ArchiveReader):
    suffixes = (".zip",)
    has_samples = False

    def members(self, whole: bool) -> Iterator[Member | Gap]:
        try:
            with parsing(self.file, "the zip is cut short or damaged", whole=whole) as raw:
                archive = zipfile.ZipFile(raw)
                for path, header in stored_in(archive):
                    if not path.endswith("/"):
                        read = functools.partial(content_of, archive, header)
                        yield Member(path, header.file_size, read, functools.partial(_image, read))
        except Unreadable as error:
            yield Gap("", str(error))


def _image(read: functools.partial[bytes], wanted: bool) -> bytes | None:
    return read() if wanted else None
