"""The folder that a command writes to: who may use it, and whether the work in it is finished.

The markers start with an underscore, so Parquet readers pass over them.
"""

import json
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from forte_ray.errors import DeadEnd, InputError
from forte_ray.storage.parts import PART
from forte_ray.storage.paths import File, LocalPath, Location, accessing, drafted

STARTED = "_run.json"
FINISHED = "_SUCCESS"
VOLUMES = "_volumes.parquet"
WORK = "_work"  # what a run needs only until it finishes

# Raise this when rows, chunks or anything in WORK would come out differently. Unfinished runs then start over.
WORK_VERSION = 1

# Only files named as a run names them are ever deleted.
_RESULT = re.compile(
    rf"(scores/)?({PART.pattern}|{re.escape(VOLUMES)})|(shards/\d+|detector)/[\w-]+\.(faiss|npy|json)"
    r"|calibration\.npy|failed\.json|audit\.json|report\.html"
)
_IN_WORK = re.compile(rf"{WORK}/[a-z]+/({PART.pattern}|{FINISHED}|\d+\.json|arrays\.npz)")


def visible_files(location: Location) -> Iterator[tuple[str, File]]:
    """What a folder holds, with relative paths, less the likes of ``.DS_Store``."""
    if location.file():
        raise InputError(f"{location} is a file. Give a new or empty folder to write to.")
    files = (file for file in location.files() if not file.location.name.startswith("."))
    return ((file.location.relative_to(location), file) for file in files)


def holds_other_work(location: Location, what: str = "other files") -> InputError:
    return InputError(f"{location} already holds {what}. Write to a new or empty folder, or delete this one.")


def _ours(name: str) -> bool:
    return bool(_RESULT.fullmatch(name) or _IN_WORK.fullmatch(name))


@dataclass(frozen=True)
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
            if changed := [key for key, value in self.run.items() if earlier.get(key) != value]:
                raise holds_other_work(self.location, f"a run that differs in its {changed[0]}")
            return (self.location / marker).file() is not None

    def _earlier(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.location / STARTED).read()))
        except (FileNotFoundError, ValueError, TypeError):
            return {}

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Claim the folder, with what an interrupted try left. Bad input gives it back, unless it holds work."""
        was_there = os.path.isdir(self.location.address)
        with accessing(self.location):
            resumable = self._earlier().get("work version") == WORK_VERSION
            self._remove(lambda name: not resumable and _ours(name))
            content = self.run | {"work version": WORK_VERSION}
            (self.location / STARTED).write(json.dumps(content, indent=1).encode())
        try:
            yield
        except InputError as error:
            with suppress(OSError):
                names = (file.location.name for _, file in visible_files(self.location))
                if isinstance(error, DeadEnd) or not any(map(PART.fullmatch, names)):
                    self._remove(_ours)
                    (self.location / STARTED).remove()
                    if not was_there:
                        _remove_empty(self.location)
            raise

    def clear_work(self) -> None:
        self._remove(lambda name: bool(_IN_WORK.fullmatch(name)))

    def _remove(self, doomed: Callable[[str], bool]) -> None:
        """Also the drafts that killed writers left. Markers go first, so none outlives what it vouches for."""
        files = []
        for file in self.location.files():
            name = file.location.relative_to(self.location)
            if doomed(name) or (
                (meant := drafted(name)) and (_ours(meant) or meant.startswith(("_", "manifest")))
            ):
                files.append(file.location)
        with ThreadPoolExecutor(16) as pool:
            for markers in (True, False):
                list(
                    pool.map(
                        lambda file: file.remove(), [f for f in files if (f.name == FINISHED) == markers]
                    )
                )
        for folder in {file.parent for file in files} - {self.location}:
            _remove_empty(folder)
            if folder.parent != self.location:
                _remove_empty(folder.parent)

    def _result_bytes(self) -> int:
        return sum(file.size for name, file in visible_files(self.location) if _RESULT.fullmatch(name))

    def finish(self, counts: dict[str, Any]) -> None:
        content = {"counts": counts, "bytes": self._result_bytes()}
        (self.location / FINISHED).write(json.dumps(content, indent=1).encode())
        self.clear_work()

    def counts(self) -> dict[str, Any]:
        """What ``finish`` recorded."""
        content = json.loads((self.location / FINISHED).read())
        if content["bytes"] != self._result_bytes():
            raise holds_other_work(self.location, "an output that has changed since it was written")
        return content["counts"]


def _remove_empty(folder: Location) -> None:
    if isinstance(folder, LocalPath):
        with suppress(OSError):
            os.rmdir(folder.address)
