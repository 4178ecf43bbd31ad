"""One interface over local disk and object stores. Each kind reports trouble as ``OSError``."""

import errno
import functools
import glob
import io
import os
import re
import shutil
import stat
import threading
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

UNSIGNED_VARIABLE = "AWS_NO_SIGN_REQUEST"
PAYER_VARIABLE = "AWS_REQUEST_PAYER"

USUAL_MODE = 0o666  # of a new file, before the umask

_LONGEST_DRAFTED = 200  # bytes of a name, which leave room for what a draft adds

# What a NAS or a system keeps for itself among the user's files: previews, deleted files and older versions.
SYSTEM_FOLDERS = (
    *("__MACOSX", "@eaDir", "@__thumb", "@Recycle", "@Recently-Snapshot"),
    *("#recycle", "#snapshot", "~snapshot"),
    *("$RECYCLE.BIN", "$Recycle.Bin", "RECYCLER", "System Volume Information", "lost+found", "__pycache__"),
    *(".git", ".hg", ".svn", ".dvc", ".datalad", ".cache", ".venv", ".ipynb_checkpoints", ".thumbnails"),
    *(
        ".Trash",
        ".Trashes",
        ".snapshot",
        ".snapshots",
        ".zfs",
        ".AppleDouble",
        ".Spotlight-V100",
        ".fseventsd",
    ),
)


class Outage(OSError):
    """The storage didn't answer properly. That may pass."""


class Unreachable(Outage):
    """No connection could be made."""


class Denied(PermissionError):
    """A store refused, which may be about one object, or about the bucket or the credentials."""


class NoCredentials(OSError):
    def __init__(self, maker: str, cure: str) -> None:
        self.args = maker, cure

    def __str__(self) -> str:
        return (
            "there are no {} credentials. {}. ".format(*self.args)
            + f"For public data, give --no-sign-request or set {UNSIGNED_VARIABLE}=yes"
        )


class Frozen(OSError):
    """An object lies in an archive, and must be restored before it can be read."""


class Archived(str):
    """The etag of an object that seems to be ``Frozen``."""

    __slots__ = ()


class File(NamedTuple):
    location: "Location"
    size: int
    # Changes when the content does. Empty if there is no content: a link or a list points at nothing.
    etag: str


Listed = tuple[str, int, str]  # a file's address, size and etag


def is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("yes", "true", "1", "requester")


def is_unsigned() -> bool:
    return is_set(UNSIGNED_VARIABLE)


def is_transient(status: int) -> bool:
    """Return whether every store advises to try a request again that got this HTTP status."""
    return status in (408, 429) or (status >= 500 and status not in (501, 507))


def once_for_each_process(connect: Callable[..., Any]) -> Callable[..., Any]:
    """Keep each client that a function makes. Threads wait for the first, since credentials' servers throttle."""
    cached, lock = functools.cache(connect), threading.Lock()

    @functools.wraps(connect)
    def in_turn(*arguments: Any) -> Any:
        with lock:
            return cached(*arguments)

    return in_turn


def thread_map(function: Callable[..., Any], items: Iterable[Any]) -> list[Any]:
    """Do as ``map`` does, in threads, which hide a store's latency."""
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(function, items))


def stream_of(data: bytes | IO[bytes]) -> IO[bytes]:
    stream = io.BytesIO(data) if isinstance(data, bytes) else data
    stream.seek(0)
    return stream


def printable(name: str) -> str:
    """Return a file's name as valid text. On disk, a name may hold any bytes."""
    return os.fsencode(name).decode("utf-8", "backslashreplace")


@dataclass(frozen=True, slots=True)
class Location(ABC):
    """A file or a folder, by an absolute address that means the same in every process."""

    address: str
    # The address and content of a lease. Once that is gone, nothing is changed through this location.
    fencing_token: tuple[str, bytes] | None = field(default=None, compare=False, repr=False, kw_only=True)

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
        """Return another address in the same storage."""
        return type(self)(address, fencing_token=self.fencing_token)

    def require_lease(self) -> None:
        """Raise ``FolderInUse`` if this location's lease has been lost."""
        if not self.fencing_token:
            return
        address, content = self.fencing_token
        with suppress(FileNotFoundError):
            if self.at(address).read() == content:
                return
        raise FolderInUse(
            f"This command has lost its lease on the output folder, so it left {self} as it is. Another "
            "command has taken the folder over, or it was deleted."
        )

    @abstractmethod
    def read(self, part: range | None = None) -> bytes:
        """Return the whole file, or the bytes in a range that starts within it."""

    def read_version(self, etag: str, part: range | None = None) -> bytes:
        """Do as ``read`` does. Storage that can tell that the file has been replaced raises ``SourceChanged``."""
        return self.read(part)

    @abstractmethod
    def write(self, data: bytes | IO[bytes], mode: int = USUAL_MODE) -> None:
        """Write the whole file or none of it. On a disk, it gets no permission that ``mode`` lacks."""

    def mode_for_copies(self, root: str) -> int:
        """Return a mode that lets nobody read a copy who can't read this file through the folder ``root``."""
        return USUAL_MODE

    def create(self, data: bytes) -> None:
        """Write a new file. Of two processes that try at once, one gets ``FileExistsError``.

        Some mounts have no hard links, and some S3 servers refuse or ignore a condition. There the file is looked
        for first and read back afterwards, which leaves only a moment in which both could win.
        """
        taken = FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), self.address)
        if self.file():
            raise taken
        try:
            self._create_atomically(data)
        except (FileExistsError, Outage):
            raise
        except OSError:
            self.write(data)
        if self.read() != data:
            raise taken

    @abstractmethod
    def _create_atomically(self, data: bytes) -> None: ...

    @abstractmethod
    def remove(self) -> None: ...

    def move(self, target: Self) -> None:
        target.write(self.read())
        self.remove()

    @abstractmethod
    def file(self) -> File | None:
        """Return the file at this address, if there is one."""

    @abstractmethod
    def listing(self) -> Iterator[Listed]:
        """Yield every file below this folder, or nothing if there is no such folder."""

    def files(self) -> Iterator[File]:
        return (File(self.at(address), size, etag) for address, size, etag in self.listing())

    def _by_address(self, listing: Iterable[Listed]) -> dict[str, File]:
        return {address: File(self.at(address), size, etag) for address, size, etag in listing}

    def children(self) -> Iterator[File]:
        """Yield the files in this folder itself, or nothing if it can't be listed."""
        return iter(())

    def among(self, addresses: Sequence[str]) -> dict[str, File] | None:
        """Look up several files of this folder at once, by their addresses in ascending order.

        Return those that exist, or None if the storage has no faster way than to ask for each.
        """
        return None

    def as_pattern(self) -> re.Pattern[str]:
        """Read the address as a glob pattern. Stars that are only a part of a name count as one."""
        from fsspec.utils import glob_translate  # slow to import

        parts = (part if part == "**" else re.sub(r"\*+", "*", part) for part in self.address.split("/"))
        return re.compile(glob_translate("/".join(parts)))

    def matches(self) -> Iterator[tuple["Location", File]]:
        """Read the address as a glob pattern, and yield each file with the match that brought it in."""
        pattern = self.as_pattern()
        for address, size, etag in self._starting_with(re.split(r"[*?\[]", self.address)[0]):
            if match := matching_part(file := self.at(address), pattern):
                yield match, File(file, size, etag)

    def _starting_with(self, start: str) -> Iterator[Listed]:
        """Yield at least the files whose addresses start so."""
        return self.at(start).parent.listing()


@dataclass(frozen=True, slots=True)
class LocalPath(Location):
    def read(self, part: range | None = None) -> bytes:
        with open(self.address, "rb") as stream:
            stream.seek(part.start if part else 0)
            return stream.read(len(part) if part else -1)

    def write(self, data: bytes | IO[bytes], mode: int = USUAL_MODE) -> None:
        self._publish(data, os.replace, mode)

    def mode_for_copies(self, root: str) -> int:
        folders = (folder for folder in PurePath(self.address).parents if folder.is_relative_to(root))
        needs = [
            (os.stat(self.address), stat.S_IROTH),
            *((os.stat(folder), stat.S_IXOTH) for folder in folders),
        ]
        if all(status.st_mode & right for status, right in needs):
            return USUAL_MODE
        # A copy belongs to the writer's group, which need not be the original's.
        group_may_read = all(
            status.st_mode & right or (status.st_mode & right << 3 and status.st_gid == os.getegid())
            for status, right in needs
        )
        return 0o640 if group_may_read else 0o600

    def _create_atomically(self, data: bytes) -> None:
        self._publish(data, os.link)

    def _publish(
        self, data: bytes | IO[bytes], place: Callable[[str, str], None], mode: int = USUAL_MODE
    ) -> None:
        """Write a hidden draft, and give it its name with ``place``."""
        self.require_lease()
        os.makedirs(self.parent.address, exist_ok=True)
        name = (
            self.name
            if len(os.fsencode(self.name)) <= _LONGEST_DRAFTED
            else self.name[: _LONGEST_DRAFTED // 4]
        )
        draft = (self.parent / f".{name}.{uuid.uuid4().hex}").address
        try:
            with open(draft, "wb", opener=functools.partial(os.open, mode=mode)) as stream:
                shutil.copyfileobj(stream_of(data), stream, 8 << 20)
                stream.flush()
                os.fsync(stream.fileno())
            place(draft, self.address)
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.address) from None
        finally:
            with suppress(OSError):
                os.remove(draft)

    def remove(self) -> None:
        self.require_lease()
        os.remove(self.address)

    def move(self, target: Self) -> None:
        self.require_lease()
        os.makedirs(target.parent.address, exist_ok=True)
        os.replace(self.address, target.address)

    def file(self) -> File | None:
        size_and_etag = _status(self.address)
        return size_and_etag and File(self, *size_and_etag)

    def listing(self) -> Iterator[Listed]:
        return _walk(self.address)

    def children(self) -> Iterator[File]:
        try:
            names = os.listdir(self.address)
        except OSError:
            return
        yield from filter(None, ((self / name).file() for name in names))

    def matches(self) -> Iterator[tuple[Location, File]]:
        # `glob` would follow links in circles for a `**`, so the folders before that are walked.
        start, recursive, _ = self.address.partition("**")
        pattern = self.as_pattern() if recursive else None
        roots = (start.rpartition("/")[0] or "/") if recursive else self.address
        for address in glob.iglob(roots):
            root = self.at(address.rstrip("/"))
            root_file = root.file()
            for file in [root_file] if root_file else root.files():
                match = matching_part(file.location, pattern) if pattern else root
                if match:
                    yield match, file


def matching_part(file: Location, pattern: re.Pattern[str]) -> Location | None:
    """Return the file or the nearest of its folders that matches the pattern, if any does."""
    while not pattern.match(file.address):
        if file.address.count("/") <= 1 + ("://" in file.address):
            return None
        file = file.parent
    return file


def _status(path: str) -> tuple[int, str] | None:
    """Return the size and the etag of a regular file, or None for anything else."""
    try:
        status = os.stat(path)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            raise
        # A link to nothing is listed, so that it gets a row and a reason.
        return (0, "") if os.path.islink(path) else None
    return (status.st_size, str(status.st_mtime_ns)) if stat.S_ISREG(status.st_mode) else None


def _walk(root: str) -> Iterator[Listed]:
    """Yield the files below a folder. Each real folder is visited once, by its own name if that lies below the root.

    Hidden folders come last, so that one to which a visible link leads has the link's name.
    """
    real = os.path.realpath(root)
    seen = set(map(str, PurePath(real).parents))
    folders = [(root, real)]
    links: deque[str] = deque()
    hidden: deque[str] = deque()
    while folders or links or hidden:
        if folders:
            folder, real = folders.pop()
        else:
            folder = (links or hidden).popleft()
            real = os.path.realpath(folder)
        if real in seen or ("/." in folder[len(root) :] and not os.access(folder, os.R_OK | os.X_OK)):
            continue
        seen.add(real)
        linked = []
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as children:
            for child in children:
                if size_and_etag := _status(child.path):
                    yield child.path, *size_and_etag
                elif child.name in SYSTEM_FOLDERS:
                    continue
                elif child.name.startswith("."):
                    hidden.append(child.path)
                elif child.is_symlink():
                    linked.append(child.path)
                else:
                    folders.append((child.path, os.path.join(real, child.name)))
        links += sorted(linked)


def drafted(path: str) -> str | None:
    """If ``path`` is the draft that a killed write left, return the path that was being written."""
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
