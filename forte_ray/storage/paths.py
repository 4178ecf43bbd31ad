"""One interface over local disk and S3. Either kind reports trouble as ``OSError``."""

import glob
import io
import os
import re
import shutil
import stat
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple, Self

from forte_ray.errors import FolderInUse, InputError, first_line

PathLike = str | os.PathLike[str]


class Outage(OSError):
    """The storage didn't answer properly. That may pass."""


class Unreachable(Outage):
    """No connection could be made."""


class Denied(PermissionError):
    """S3 refused, which may be about one object, or about the bucket or the credentials."""


class File(NamedTuple):
    location: "Location"
    size: int
    # Changes when the content does. Empty if there is no content: a link or a list points at nothing.
    stamp: str


Listed = tuple[str, int, str]  # a file's address, size and stamp


def each(function: Callable[..., Any], things: Iterable[Any]) -> list[Any]:
    """``map`` in threads, which hide S3's latency."""
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(function, things))


def stream_of(data: bytes | IO[bytes]) -> IO[bytes]:
    stream = io.BytesIO(data) if isinstance(data, bytes) else data
    stream.seek(0)
    return stream


def printable(name: str) -> str:
    """A file's name as valid text: on disk it may hold any bytes."""
    return os.fsencode(name).decode("utf-8", "backslashreplace")


@dataclass(frozen=True, slots=True)
class Location(ABC):
    """A file or a folder, by an absolute address that means the same in every process."""

    address: str
    # The address and content of a claim. Once that is gone, nothing is changed through this location.
    guard: tuple[str, bytes] | None = field(default=None, compare=False, repr=False, kw_only=True)

    def __str__(self) -> str:
        return printable(self.address)

    def __truediv__(self, name: str) -> Self:
        return self.at(f"{self.address.rstrip('/')}/{name}")

    @property
    def name(self) -> str:
        return self.address.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return self.at(self.address.rpartition("/")[0] or "/")

    def relative_to(self, folder: "Location") -> str:
        return self.address[len(folder.address) :].lstrip("/")

    def at(self, address: str) -> Self:
        """Another address in the same storage."""
        return type(self)(address, guard=self.guard)

    def require_claim(self) -> None:
        if not self.guard:
            return
        with suppress(FileNotFoundError):
            if self.at(self.guard[0]).read() == self.guard[1]:
                return
        raise FolderInUse(
            f"This command has lost its claim on the output folder, so it left {self} as it is. Another "
            "command has taken the folder over, or it was deleted."
        )

    @abstractmethod
    def read(self, part: range | None = None) -> bytes:
        """The whole file, or the bytes in a range that starts within it."""

    @abstractmethod
    def write(self, data: bytes | IO[bytes]) -> None:
        """Write the whole file or none of it."""

    @abstractmethod
    def create(self, data: bytes) -> None:
        """``write``, unless there is a file already. Of two that try at once, one gets ``FileExistsError``."""

    @abstractmethod
    def remove(self) -> None: ...

    def move(self, target: Self) -> None:
        target.write(self.read())
        self.remove()

    @abstractmethod
    def file(self) -> File | None:
        """The file at this address, if there is one."""

    @abstractmethod
    def listing(self) -> Iterator[Listed]:
        """Every file below this folder; none if there is no such folder."""

    def files(self) -> Iterator[File]:
        return (File(self.at(address), size, stamp) for address, size, stamp in self.listing())

    def among(self, addresses: Sequence[str]) -> dict[str, File] | None:
        """The files at those of these ascending addresses in this folder that have one.

        None if the storage has no faster way than to ask for each.
        """
        return None

    @abstractmethod
    def matches(self) -> Iterator[tuple["Location", File]]:
        """Read the address as a pattern. Yields each file with the match that brought it in."""


@dataclass(frozen=True, slots=True)
class LocalPath(Location):
    def read(self, part: range | None = None) -> bytes:
        with open(self.address, "rb") as stream:
            stream.seek(part.start if part else 0)
            return stream.read(len(part) if part else -1)

    def write(self, data: bytes | IO[bytes]) -> None:
        self._publish(data, os.replace)

    def create(self, data: bytes) -> None:
        self._publish(data, os.link)

    def _publish(self, data: bytes | IO[bytes], place: Callable[[str, str], None]) -> None:
        self.require_claim()
        os.makedirs(self.parent.address, exist_ok=True)
        draft = (self.parent / f".{self.name}.{uuid.uuid4().hex}").address
        try:
            with open(draft, "wb") as stream:
                shutil.copyfileobj(stream_of(data), stream, 8 << 20)
                stream.flush()
                os.fsync(stream.fileno())
            place(draft, self.address)
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.address) from None
        finally:
            with suppress(FileNotFoundError):
                os.remove(draft)

    def remove(self) -> None:
        self.require_claim()
        os.remove(self.address)

    def move(self, target: Self) -> None:
        self.require_claim()
        os.makedirs(target.parent.address, exist_ok=True)
        os.replace(self.address, target.address)

    def file(self) -> File | None:
        found = _status(self.address)
        return found and File(self, *found)

    def listing(self) -> Iterator[Listed]:
        return _walk(self.address, frozenset())

    def matches(self) -> Iterator[tuple[Location, File]]:
        for address in glob.iglob(self.address, recursive=True):
            match = self.at(address.rstrip("/"))
            found = match.file()
            yield from ((match, file) for file in ([found] if found else match.files()))


def _status(path: str) -> tuple[int, str] | None:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        # A link to nothing is listed, so that it gets a row and a reason.
        return (0, "") if os.path.islink(path) else None
    return (status.st_size, str(status.st_mtime_ns)) if stat.S_ISREG(status.st_mode) else None


def _walk(folder: str, above: frozenset[str]) -> Iterator[Listed]:
    real = os.path.realpath(folder)
    if real in above:  # links may lead in a circle
        return
    try:
        children = os.scandir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return
    with children:
        for child in children:
            if found := _status(child.path):
                yield child.path, *found
            elif not child.name.startswith("."):
                yield from _walk(child.path, above | {real})


def drafted(path: str) -> str | None:
    """If this is what a killed ``LocalPath.write`` left, the path that it was writing."""
    match = re.fullmatch(r"(.*/)?\.([^/]+)\.[0-9a-f]{32}", path)
    return match and (match[1] or "") + match[2]


@contextmanager
def accessing(location: Location) -> Iterator[None]:
    """Blame the user's input for storage that can't be used before any work has started."""
    try:
        yield
    except Outage:
        raise
    except OSError as error:
        raise InputError(
            f"Can't use {location}: {first_line(error)}. Check the address and your access to it."
        ) from error
