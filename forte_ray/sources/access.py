"""Read a file so that its own faults, which become a row's error, stay apart from the storage's.

Trouble with the storage is always raised: it would otherwise turn millions of good images into errors.
"""

import errno
import gzip
import io
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import IO, Any, cast

from forte_ray.errors import InputError, SourceChanged, TooLarge, Unreadable, first_line
from forte_ray.images.formats import GZIP, MAX_IMAGE_BYTES, NOT_FETCHED, require_content, require_size
from forte_ray.sources.unsupported import advice
from forte_ray.storage.paths import Archived, Denied, File, Frozen, LocalPath, Location, thread_map

_NOT_THERE = f"the file can't be read: {os.strerror(errno.ENOENT)}"
_FROZEN = "the object is in an archive, such as Glacier: restore it"
_LONGEST_POINTER = 256  # bytes, of what Git LFS or git-annex leaves in place of a file
_ASKED = 100  # of the files that seem to be archived
_LISTED_FROM = 8  # files in one folder, which are then listed together


def look_up(locations: Sequence[Location]) -> list[File]:
    """Return the file at each location. One that isn't there has an empty etag."""

    def look_up_one(location: Location) -> File:
        try:
            return location.file() or File(location, 0, "")
        except OSError as error:
            if error.errno in (errno.EACCES, errno.ENAMETOOLONG, errno.ELOOP):
                return File(location, 0, "")
            raise

    def look_up_group(group: list[Location]) -> list[File]:
        existing = None
        if len(group) >= _LISTED_FROM:
            existing = group[0].parent.among(sorted(location.address for location in group))
        if existing is None:
            return list(map(look_up_one, group))
        return [existing.get(location.address) or File(location, 0, "") for location in group]

    if len(locations) <= 1:
        return list(map(look_up_one, locations))
    ordered = sorted(set(locations), key=lambda location: location.address)
    groups = []
    for _, run in itertools.groupby(ordered, lambda location: location.address.rpartition("/")[0]):
        while group := list(itertools.islice(run, 1000)):
            groups.append(group)
    with ThreadPoolExecutor(32) as pool:  # hides a store's latency
        files = {
            file.location: file for group_files in pool.map(look_up_group, groups) for file in group_files
        }
    return [files[location] for location in locations]


def changed_among(files: Sequence[File]) -> list[File]:
    """Return the files that have changed or gone."""
    return [
        file
        for file, now in zip(files, look_up([file.location for file in files]), strict=True)
        if now != file
    ]


def require_restored(files: Iterable[File]) -> None:
    """Refuse a source with objects in an archive. ``files`` seem to be, but a listing doesn't show which are
    restored.
    """
    data = [
        file
        for file in files
        if not advice(file) and not file.location.name.endswith((".json", ".txt", ".log"))
    ]
    for current in thread_map(lambda file: file.location.file(), data[:: len(data) // _ASKED + 1]):
        if current and isinstance(current.etag, Archived):
            raise InputError(
                f"Up to {len(data):,} file(s) are in an archive, such as Glacier. One is {current.location}. Restore "
                "them with `aws s3api restore-object`, or leave them out with a pattern."
            )


def _require_there(file: File) -> None:
    if file.etag:
        return
    address = file.location.address
    is_annexed = os.path.islink(address) and "annex/objects/" in os.readlink(address)
    raise Unreadable(NOT_FETCHED if is_annexed else _NOT_THERE)


def read_file(
    file: File, others: Iterable[File] = (), limit: int = MAX_IMAGE_BYTES, part: range | None = None
) -> bytes:
    """Return a file's bytes, or a ``part`` of them. Raises ``Unreadable`` if the fault is this file's alone.

    A store's refusal counts as that only while one of ``others`` can still be read.
    """
    require_size(len(part) if part else file.size, limit)
    _require_there(file)
    try:
        try:
            return file.location.read_version(file.etag, part) if file.size else b""
        except Denied:
            if not any(_opens(other) for other in others if other.size and other != file):
                raise
            with suppress(Denied):
                return file.location.read_version(file.etag, part)
            raise Unreadable("the file can't be read: access to it is denied") from None
    except Denied:
        raise
    except Frozen:
        raise Unreadable(_FROZEN) from None
    except FileNotFoundError:
        raise Unreadable(_NOT_THERE) from None
    except (PermissionError, IsADirectoryError) as error:
        raise Unreadable(f"the file can't be read: {error.strerror}") from None


def _opens(file: File) -> bool:
    with suppress(Denied, Frozen, FileNotFoundError):
        return bool(file.location.read(range(1)))
    return False


class _Stream(io.RawIOBase):
    def __init__(self, file: File) -> None:
        self._file = file
        self._position = 0
        self.trouble: OSError | SourceChanged | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._file.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def read(self, size: int = -1) -> bytes:
        stop = self._file.size if size < 0 else min(self._position + size, self._file.size)
        part = range(self._position, stop)
        try:
            data = self._file.location.read_version(self._file.etag, part) if part else b""
        except (OSError, SourceChanged) as error:
            self.trouble = error
            raise
        self._position += len(data)
        return data


@contextmanager
def parsing(file: File, fault: str, whole: bool = False, buffered: bool = True) -> Iterator[IO[bytes]]:
    """Yield a seekable stream. What a parser raises becomes ``Unreadable``, unless the storage was to blame.

    A file that will be read ``whole`` comes from a store in larger steps.
    """
    _require_there(file)
    if file.location.file() != file:
        raise SourceChanged(file.location)
    if file.size < _LONGEST_POINTER:
        require_content(read_file(file))
    raw = _Stream(file)
    try:
        step = 8 << 20 if whole and not isinstance(file.location, LocalPath) else 1 << 16
        yield io.BufferedReader(raw, step) if buffered else cast(IO[bytes], raw)
    except Exception as error:  # parsers raise many kinds, and wrap the storage's in their own
        if isinstance(raw.trouble, Frozen):
            raise Unreadable(_FROZEN) from None
        if isinstance(raw.trouble, PermissionError) and not isinstance(raw.trouble, Denied):
            raise Unreadable(f"the file can't be read: {raw.trouble.strerror}") from None
        if isinstance(error, MemoryError):
            raise Unreadable("there is too little memory to read the file") from None
        if raw.trouble or isinstance(error, Unreadable | TooLarge):
            raise raw.trouble or error from None
        raise Unreadable(f"{fault}: {first_line(error)}") from None


def unzipped(stream: IO[bytes]) -> IO[bytes]:
    """Return the stream's content, which is unpacked if it is gzip data."""
    zipped = stream.read(len(GZIP)) == GZIP
    stream.seek(0)
    return cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if zipped else stream
