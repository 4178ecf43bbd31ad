"""The folder that a command writes to: who may use it, and whether the work in it is finished.

The markers start with an underscore, so Parquet readers pass over them.
"""

import glob
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from forte_ray.errors import DeadEnd, FolderInUse, InputError
from forte_ray.storage.claim import CLAIMS, claimed, remove_empty, require_free
from forte_ray.storage.parts import PART
from forte_ray.storage.paths import File, Location, accessing, drafted, each

STARTED = "_run.json"
FINISHED = "_SUCCESS"
VOLUMES = "_volumes.parquet"
LEDGER = "_source.arrows"
WORK = "_work"  # what a run needs only until it finishes

# Raise this when rows, chunks or anything in WORK would come out differently. Unfinished runs then start over.
WORK_VERSION = 4

# Only files named as a run names them are ever deleted.
_RESULT = re.compile(
    rf"(scores/)?({PART.pattern}|{re.escape(VOLUMES)})|(shards/\d+|detector|scans)/[\w-]+\.(faiss|npy|json)"
    r"|calibration(-content)?\.npy|failed\.json|audit\.json|report\.html|_source\.arrows"
)
_IN_WORK = re.compile(rf"{WORK}/[a-z]+/({PART.pattern}|{FINISHED}|[\w-]+\.(json|chunk)|arrays\.npz)")
# These record which files they were made from, so they are of use after the source has changed.
_TRACEABLE = re.compile(rf"({WORK}/[a-z]+/)?({PART.pattern}|[\w-]+\.chunk)|{WORK}/[a-z]+/[\w-]+\.json")


def visible_files(location: Location) -> Iterator[tuple[str, File]]:
    """What a folder holds, with relative paths, less the likes of ``.DS_Store``."""
    if location.file():
        raise InputError(f"{location} is a file. Give a new or empty folder to write to.")
    files = (file for file in location.files() if not file.location.name.startswith("."))
    named = ((file.location.relative_to(location), file) for file in files)
    return ((name, file) for name, file in named if not name.startswith(CLAIMS + "/"))


def refuse_if_claimed(location: Location) -> None:
    """Before a large source is listed."""
    with accessing(location):
        require_free(location)


def holds_other_work(location: Location, what: str = "other files") -> InputError:
    return InputError(f"{location} already holds {what}. Write to a new or empty folder, or delete this one.")


def _ours(name: str) -> bool:
    return bool(_RESULT.fullmatch(name) or _IN_WORK.fullmatch(name))


@dataclass
class RunFolder:
    """``run`` holds everything that decides the result. Equal ones are the same work."""

    location: Location
    run: dict[str, Any]

    @property
    def work(self) -> Location:
        return self.location / WORK

    def finished(self, marker: str = FINISHED) -> bool:
        """Whether this very run has already finished here. Refuses a folder with other work in it."""
        with accessing(self.location):
            if all(name == STARTED for name, _ in visible_files(self.location)):
                return False
            if not (earlier := self._earlier()):
                raise holds_other_work(self.location)
            done = (self.location / marker).file() is not None
            changed = [key for key, value in self.run.items() if earlier.get(key) != value]
            if changed and (done or changed != ["source"]):
                raise holds_other_work(self.location, f"a run that differs in its {changed[0]}")
            return done

    def _earlier(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.location / STARTED).read()))
        except (FileNotFoundError, ValueError, TypeError):
            return {}

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Meanwhile no other command can write here, and ``location`` is guarded."""
        plain = self.location
        try:
            with claimed(plain) as self.location:
                yield
        finally:
            self.location = plain

    def begin(self) -> None:
        """Start from what an interrupted try left."""
        with accessing(self.location):
            earlier = self._earlier()
            if earlier.get("work version") != WORK_VERSION:
                self._remove(_ours)
            else:
                changed = earlier.get("source") != self.run.get("source")
                self._remove(lambda name: changed and _ours(name) and not _TRACEABLE.fullmatch(name))
            content = self.run | {"work version": WORK_VERSION}
            (self.location / STARTED).write(json.dumps(content, indent=1).encode())

    @contextmanager
    def writing(self) -> Iterator[None]:
        """``begin``. Bad input empties the folder, unless it holds work."""
        self.begin()
        try:
            yield
        except InputError as error:
            with suppress(OSError, FolderInUse):
                names = (name for name, _ in visible_files(self.location))
                if isinstance(error, DeadEnd) or not any(n.endswith((".parquet", ".chunk")) for n in names):
                    self._remove(_ours)
                    (self.location / STARTED).remove()
            raise

    def holds_work(self) -> bool:
        return any(self.work.files())

    def clear_work(self) -> None:
        self._remove(lambda name: bool(_IN_WORK.fullmatch(name)))
        for emptied in glob.glob("*chunks", root_dir=self.work.address):
            remove_empty(self.work / emptied)

    def _remove(self, doomed: Callable[[str], bool]) -> None:
        """Also the drafts that killed writers left. Markers go first, so none outlives what it vouches for."""
        files = []
        for file in self.location.files():
            name = file.location.relative_to(self.location)
            if doomed(name) or (
                (meant := drafted(name)) and (_ours(meant) or meant in (STARTED, FINISHED, "manifest.json"))
            ):
                files.append(file.location)
        for markers in (True, False):
            each(lambda file: file.remove(), [file for file in files if (file.name == FINISHED) == markers])
        for folder in {file.parent for file in files} - {self.location}:
            remove_empty(folder)
            if folder.parent != self.location:
                remove_empty(folder.parent)

    def _result_bytes(self) -> int:
        return sum(file.size for name, file in visible_files(self.location) if _RESULT.fullmatch(name))

    def finish(self, counts: dict[str, Any]) -> None:
        content = {"counts": counts, "bytes": self._result_bytes()}
        (self.location / FINISHED).write(json.dumps(content, indent=1).encode())
        self.clear_work()

    def counts(self) -> dict[str, Any]:
        """What ``finish`` recorded."""
        marker = self.location / FINISHED
        try:
            content = json.loads(marker.read())
            size, counts = content["bytes"], content["counts"]
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{marker} is empty or damaged, so it can't vouch for the output. Delete that file, and the "
                "same command checks the output and writes it again."
            ) from None
        if size != self._result_bytes():
            raise holds_other_work(self.location, "an output that has changed since it was written")
        return counts
