"""Zip archives of images."""

import functools
import zipfile
import zlib
from collections.abc import Iterator

from forte_ray.errors import Unreadable, first_line
from forte_ray.inputs.access import parsing
from forte_ray.inputs.readers.samples import Gap, Member, Samples

_BOUNDED = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # ``zipfile`` unpacks the other kinds with no limit


def stored_in(archive: zipfile.ZipFile) -> Iterator[tuple[str, zipfile.ZipInfo]]:
    """Each member with its path, in the order of their bytes."""
    for header in sorted(archive.infolist(), key=lambda header: header.header_offset):
        yield header.filename.replace("\\", "/"), header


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


class Zip(Samples):
    suffixes = (".zip",)
    every_sample_has_an_image = False  # it may have a README.txt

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
