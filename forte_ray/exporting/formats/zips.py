"""Write a zip again, with some of its members."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import IO

from forte_ray.errors import Unreadable
from forte_ray.images.formats import require_size
from forte_ray.sources.access import parsing
from forte_ray.sources.formats.zips import UTF8_FLAG, content_of, stored_in
from forte_ray.storage.paths import File


class _SameName(zipfile.ZipInfo):
    """A header with another's name, byte for byte."""

    def __init__(self, original: zipfile.ZipInfo) -> None:
        super().__init__(original.filename, original.date_time)
        self._flag = original.flag_bits & UTF8_FLAG
        self._name = original.orig_filename.encode("utf-8" if self._flag else "cp437")
        self.external_attr = original.external_attr
        self.create_system = original.create_system
        self.comment = original.comment

    def _encodeFilenameFlags(self) -> tuple[bytes, int]:
        return self._name, self.flag_bits | self._flag


def write_zip(
    file: File, contents: Mapping[int, bytes | None], renamed: Mapping[int, str], draft: IO[bytes]
) -> set[int]:
    written = set()
    with zipfile.ZipFile(draft, "w") as archive:
        for place, header, content in _whole_members(file, contents):
            named = (
                zipfile.ZipInfo(renamed[place], header.date_time) if place in renamed else _SameName(header)
            )
            archive.writestr(named, content, header.compress_type)
            written.add(place)
    return written


def _whole_members(
    file: File, contents: Mapping[int, bytes | None]
) -> Iterator[tuple[int, zipfile.ZipInfo, bytes]]:
    with suppress(Unreadable), parsing(file, "the zip is damaged", whole=True) as raw:
        archive = zipfile.ZipFile(raw)
        headers = (header for path, header in stored_in(archive) if not path.endswith("/"))
        for place, header in enumerate(headers):
            if place in contents:
                with suppress(Unreadable):
                    require_size(header.file_size)
                    content = contents[place]
                    yield place, header, content_of(archive, header) if content is None else content
