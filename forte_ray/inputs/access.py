"""Reading a file so that its own faults, which become a row's error, stay apart from the storage's.

Trouble with the storage is always raised: it would otherwise turn millions of good images into errors.
"""

import errno
import gzip
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import IO, Any, cast

from forte_ray.errors import SourceChanged, Unreadable, first_line
from forte_ray.images.formats import GZIP, MAX_IMAGE_BYTES, require_size
from forte_ray.storage.paths import Denied, File, LocalPath, Location

_NOT_THERE = f"the file can't be read: {os.strerror(errno.ENOENT)}"


def look_up(locations: Sequence[Location]) -> list[File]:
    """Those that are not there have no stamp."""

    def one(location: Location) -> File:
        try:
            return location.file() or File(location, 0, "")
        except OSError as error:
            if error.errno in (errno.EACCES, errno.ENAMETOOLONG, errno.ELOOP):
                return File(location, 0, "")
            raise

    def some(start: int) -> list[File]:
        return list(map(one, locations[start : start + step]))

    step = len(locations) // 1024 + 1
    if len(locations) <= 1:
        return some(0)
    with ThreadPoolExecutor(32) as pool:  # hides S3's latency
        return [file for files in pool.map(some, range(0, len(locations), step)) for file in files]


def read_file(
    file: File, others: Iterable[File] = (), limit: int = MAX_IMAGE_BYTES, part: range | None = None
) -> bytes:
    """S3's refusal counts against this file alone only while one of ``others`` can be read."""
    require_size(len(part) if part else file.size, limit)
    if not file.stamp:
        raise Unreadable(_NOT_THERE)
    try:
        try:
            return file.location.read(part) if file.size else b""
        except Denied:
            if not any(_opens(other) for other in others if other.size and other != file):
                raise
            with suppress(Denied):
                return file.location.read(part)
            raise Unreadable("the file can't be read: access to it is denied") from None
    except Denied:
        raise
    except FileNotFoundError:
        raise Unreadable(_NOT_THERE) from None
    except (PermissionError, IsADirectoryError) as error:
        raise Unreadable(f"the file can't be read: {error.strerror}") from None


def _opens(file: File) -> bool:
    with suppress(Denied, FileNotFoundError):
        return bool(file.location.read(range(1)))
    return False


class _Stream(io.RawIOBase):
    def __init__(self, file: File) -> None:
        self._file, self._position = file, 0
        self.trouble: OSError | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._file.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        part = range(self._position, min(self._position + len(buffer), self._file.size))
        try:
            data = self._file.location.read(part) if part else b""
        except OSError as error:
            self.trouble = error
            raise
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


@contextmanager
def parsing(file: File, fault: str) -> Iterator[IO[bytes]]:
    """A seekable stream. What a parser raises becomes ``Unreadable``, unless the storage was to blame."""
    if not file.stamp:
        raise Unreadable(_NOT_THERE)
    if file.location.file() != file:
        raise SourceChanged(file.location)
    raw = _Stream(file)
    try:
        yield io.BufferedReader(raw, 1 << (16 if isinstance(file.location, LocalPath) else 20))
    except Exception as error:  # parsers raise many kinds, and wrap the storage's in their own
        if isinstance(raw.trouble, PermissionError) and not isinstance(raw.trouble, Denied):
            raise Unreadable(f"the file can't be read: {raw.trouble.strerror}") from None
        if raw.trouble or isinstance(error, Unreadable | MemoryError):
            raise raw.trouble or error from None
        raise Unreadable(f"{fault}: {first_line(error)}") from None


def unzipped(stream: IO[bytes]) -> IO[bytes]:
    zipped = stream.read(len(GZIP)) == GZIP
    stream.seek(0)
    return cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if zipped else stream
