"""Write a tar again, with some of its members."""

import copy
import functools
import gzip
import io
import itertools
import posixpath
import re
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import PurePosixPath
from typing import IO, Any

from forte_ray.errors import Unreadable
from forte_ray.exporting.formats.chosen_rows import IN_MEMORY
from forte_ray.images.formats import GZIP
from forte_ray.sources.access import parsing, read_file, unzipped
from forte_ray.sources.formats.tars import CUT_SHORT, Archive
from forte_ray.storage.paths import File

_OF_CONTENT = re.compile(r"size|linkpath|GNU\.sparse")  # extended headers that say how the content was stored


def write_tar(
    file: File, contents: Mapping[int, bytes | None], renamed: Mapping[int, str], draft: IO[bytes]
) -> set[int]:
    written = set()
    with ExitStack() as stack:
        target: Any = draft
        if read_file(file, part=range(len(GZIP))) == GZIP:
            target = stack.enter_context(gzip.GzipFile("", "wb", 6, draft, mtime=0))
        archive = stack.enter_context(tarfile.open(fileobj=target, mode="w"))
        for place, header, content in _whole_members(file, contents):
            if place in renamed:
                header.name = renamed[place]
                header.pax_headers = {
                    key: value for key, value in header.pax_headers.items() if key != "path"
                }
            archive.addfile(header, content)
            written.add(place)
    return written


def _whole_members(
    file: File, contents: Mapping[int, bytes | None]
) -> Iterator[tuple[int, tarfile.TarInfo, IO[bytes] | None]]:
    """Yield the wanted members that are whole, each after the entries of its folders, whose place is -1."""
    folders: dict[str, tarfile.TarInfo] = {}
    for place, header, stream in _stored(file):
        if header.isdir():
            folders[posixpath.normpath(header.name)] = header
        if place not in contents:
            continue
        with tempfile.SpooledTemporaryFile(IN_MEMORY) as content:
            try:
                source = stream() if contents[place] is None else io.BytesIO(contents[place] or b"")
                if source:
                    shutil.copyfileobj(source, content, 8 << 20)
            except (tarfile.TarError, KeyError, EOFError, zlib.error, gzip.BadGzipFile):
                continue
            header = copy.copy(header)
            if source:  # a hard link becomes a file, since its target may be dropped
                header.type = tarfile.REGTYPE
                header.linkname = ""
                header.size = content.tell()
                header.pax_headers = {
                    key: value for key, value in header.pax_headers.items() if not _OF_CONTENT.match(key)
                }
            above = map(str, reversed(PurePosixPath(header.name).parents))
            yield from ((-1, folders.pop(folder), None) for folder in above if folder in folders)
            content.seek(0)
            yield place, header, content


def _stored(file: File) -> Iterator[tuple[int, tarfile.TarInfo, Callable[[], IO[bytes] | None]]]:
    """Yield each header with its place among ``members``, and a function that opens its content."""
    places = itertools.count()
    with suppress(Unreadable), parsing(file, CUT_SHORT, whole=True) as raw:
        archive = Archive(fileobj=unzipped(raw))
        for header in archive:
            stream = (lambda: None) if header.issym() else functools.partial(archive.extractfile, header)
            yield -1 if header.isdir() else next(places), header, stream
