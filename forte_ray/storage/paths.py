"""One interface over local disk and S3. Either kind reports trouble as ``OSError``."""

import errno
import glob
import io
import os
import re
import shutil
import stat
import uuid
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import IO, Any, NamedTuple, Self

from forte_ray.errors import FolderInUse, InputError, first_line

PathLike = str | os.PathLike[str]

# What a NAS or a system keeps for itself among the user's files: previews, deleted files and older versions.
SYSTEM_FOLDERS = (
    *(
        "__MACOSX",
        "@eaDir",
        "@__thumb",
        "@Recycle",
        "@Recently-Snapshot",
        "#recycle",
        "#snapshot",
        "~snapshot",
    ),
    *("$RECYCLE.BIN", "$Recycle.Bin", "RECYCLER", "System Volume Information", "lost+found", "__pycache__"),
)


class Outage(OSError):
    """The storage didn't answer properly. That may pass."""


class Unreachable(Outage):
    """No connection could be made."""


class Denied(PermissionError):
    """S3 refused, which may be about one object, or about the bucket or the credentials."""


class Frozen(OSError):
    """An S3 object lies in an archive, and must be restored before it can be read."""


class Archived(str):
    """The stamp of an object that seems to be ``Frozen``."""

    __slots__ = ()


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

    def read_version(self, stamp: str, part: range | None = None) -> bytes:
        """``read``. Storage that can tell that the file has been replaced raises ``SourceChanged``."""
        return self.read(part)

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

    def as_pattern(self) -> re.Pattern[str]:
        """Stars that are only a part of a name count as one."""
        from fsspec.utils import glob_translate  # slow to import

        parts = (part if part == "**" else re.sub(r"\*+", "*", part) for part in self.address.split("/"))
        return re.compile(glob_translate("/".join(parts)))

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
        return _walk(self.address)

    def matches(self) -> Iterator[tuple[Location, File]]:
        """``glob`` would follow links in circles for a ``**``, so the folders before that are walked."""
        start, deep, _ = self.address.partition("**")
        pattern = self.as_pattern() if deep else None
        for address in glob.iglob(start.rpartition("/")[0] or "/" if deep else self.address):
            match = self.at(address.rstrip("/"))
            for file in [found] if (found := match.file()) else match.files():
                if own := matching_part(file.location, pattern) if pattern else match:
                    yield own, file


def matching_part(file: Location, pattern: re.Pattern[str]) -> Location | None:
    """The file or the nearest of its folders, if one matches."""
    while not pattern.match(file.address):
        if file.address.count("/") <= 1 + ("://" in file.address):
            return None
        file = file.parent
    return file


def _status(path: str) -> tuple[int, str] | None:
    try:
        status = os.stat(path)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            raise
        # A link to nothing is listed, so that it gets a row and a reason.
        return (0, "") if os.path.islink(path) else None
    return (status.st_size, str(status.st_mtime_ns)) if stat.S_ISREG(status.st_mode) else None


def _walk(root: str) -> Iterator[Listed]:
    """Each real folder is visited once, by its own name if that lies below the root."""
    real = os.path.realpath(root)
    seen, folders, links = set(map(str, PurePath(real).parents)), [(root, real)], deque[str]()
    while folders or links:
        folder, real = folders.pop() if folders else (link := links.popleft(), os.path.realpath(link))
        if real in seen:
            continue
        seen.add(real)
        linked = []
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as children:
            for child in children:
                if found := _status(child.path):
                    yield child.path, *found
                elif child.name.startswith(".") or child.name in SYSTEM_FOLDERS:
                    continue
                elif child.is_symlink():
                    linked.append(child.path)
                else:
                    folders.append((child.path, os.path.join(real, child.name)))
        links += sorted(linked)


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
