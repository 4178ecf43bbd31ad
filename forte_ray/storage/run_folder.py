"""The folder that a command writes to: who may use it, and whether the work in it is finished.

The markers start with an underscore, so Parquet readers pass over them.
"""

import glob
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from forte_ray.errors import DeadEnd, FolderInUse, InputError
from forte_ray.notes import note_again, warnings_to_store
from forte_ray.storage.lease import LEASES, leased, remove_empty, require_free
from forte_ray.storage.migrations import upgrade_finish_marker
from forte_ray.storage.parts import PART
from forte_ray.storage.paths import File, LocalPath, Location, Outage, accessing, drafted, thread_map

STARTED = "_run.json"
EXPORT_STARTED = "_run"  # the same for an export, where a loader would take a JSON file for the data
FINISHED = "_SUCCESS"
VOLUMES = "_volumes.parquet"
SOURCE_MANIFEST = "_source.arrows"
WRITABLE = ".writable"  # what a server writes at its start, to try the folder of its log
EMBEDDINGS = "embeddings"  # of a run's images. The user may delete them.
WORK = "_work"  # what a run needs only until it finishes

# Raise this when rows, chunks or anything in WORK would come out differently. Unfinished runs then start over.
WORK_VERSION = 10

# Only files named as a run names them are ever deleted.
_RESULT = re.compile(
    rf"(scores/)?({PART.pattern}|{re.escape(VOLUMES)})|(shards/\d+|detector|scans)/[\w-]+\.(faiss|npy|json)"
    r"|calibration(-content|-whole)?\.npy|(failed|oddest|patient-secret)\.json|audit\.json|report\.html|_source\.arrows"
)
_KEPT_EMBEDDINGS = re.compile(rf"{EMBEDDINGS}/({PART.pattern}|{FINISHED})")
_IN_WORK = re.compile(rf"{WORK}/[a-z\d]+/({PART.pattern}|{FINISHED}|[\w-]+\.(json|chunk)|arrays\.npz)")
# These record which files they were made from, so they are of use after the source has changed.
_TRACEABLE = re.compile(
    rf"({WORK}/[a-z]+/|{EMBEDDINGS}/)?({PART.pattern}|[\w-]+\.chunk)|{WORK}/[a-z]+/[\w-]+\.json"
)


def visible_files(location: Location) -> Iterator[tuple[str, File]]:
    """Yield a folder's files with their relative paths, except for hidden ones such as ``.DS_Store``."""
    if location.file():
        raise InputError(f"{location} is a file. Give a new or empty folder to write to.")
    named = ((file.location.relative_to(location), file) for file in location.files())
    return (
        (name, file) for name, file in named if "/." not in f"/{name}" and not name.startswith(LEASES + "/")
    )


def _holds_links(location: Location) -> bool:
    """Return whether a folder holds a link to another, through which files would be written."""
    walk = os.walk(location.address) if isinstance(location, LocalPath) else ()
    return any(os.path.islink(os.path.join(folder, name)) for folder, names, _ in walk for name in names)


def refuse_if_leased(location: Location) -> None:
    """Raise ``FolderInUse`` early, before a large source is listed."""
    with accessing(location):
        require_free(location)


def holds_other_work(location: Location, what: str = "other files") -> InputError:
    return InputError(f"{location} already holds {what}. Write to a new or empty folder, or delete this one.")


def _is_ours(name: str) -> bool:
    return bool(_RESULT.fullmatch(name) or _KEPT_EMBEDDINGS.fullmatch(name) or _IN_WORK.fullmatch(name))


def is_result(name: str) -> bool:
    """Return whether a run other than an export writes a file with this path in its folder."""
    return bool(_RESULT.fullmatch(name) or _KEPT_EMBEDDINGS.fullmatch(name)) or name == "manifest.json"


def run_record(folder: Location) -> dict[str, Any]:
    """Return the record of the run in a folder, or nothing. The user may have no right to look into that folder."""
    for name in (STARTED, EXPORT_STARTED):
        try:
            return dict(json.loads((folder / name).read()))
        except Outage:
            raise
        except (OSError, ValueError, TypeError):
            continue
    return {}


def _is_our_draft(name: str) -> bool:
    target = drafted(name)
    return target is not None and (
        _is_ours(target) or target in (STARTED, EXPORT_STARTED, FINISHED, "manifest.json")
    )


@dataclass
class RunFolder:
    """An output folder. ``run`` holds everything that decides the result, so two equal ones are the same work."""

    location: Location
    run: dict[str, Any]

    @property
    def record(self) -> Location:
        return self.location / (EXPORT_STARTED if self.run.get("command") == "export" else STARTED)

    @property
    def work(self) -> Location:
        return self.location / WORK

    @property
    def embeddings(self) -> Location:
        """Where the embeddings of its images go. They outlast the run if its options say so."""
        return self.location / EMBEDDINGS if self.run.get(EMBEDDINGS) else self.work / "embedding"

    def finished(self, marker: str = FINISHED) -> bool:
        """Return whether this very run has finished here. Raises ``InputError`` if the folder holds other work."""
        with accessing(self.location):
            if all(name == self.record.name for name, _ in visible_files(self.location)):
                if _holds_links(self.location):
                    raise holds_other_work(self.location, "a link to another folder")
                return False
            if not (earlier := self._earlier()):
                raise holds_other_work(self.location)
            done = (self.location / marker).file() is not None
            changed = [key for key, value in self.run.items() if earlier.get(key) != value]
            if changed and (done or changed != ["source"]):
                raise holds_other_work(self.location, f"a run that differs in its {changed[0]}")
            return done

    def is_recorded(self) -> bool:
        """Return whether the folder's record is of this very run."""
        return self.run.items() <= self._earlier().items()

    def _earlier(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.record.read()))
        except (FileNotFoundError, ValueError, TypeError):
            return {}

    @contextmanager
    def leased(self) -> Iterator[None]:
        """Hold the folder's lease. Meanwhile no other command can write here, and ``location`` has the fencing
        token.
        """
        unfenced = self.location
        try:
            with leased(unfenced) as self.location:
                yield
        finally:
            self.location = unfenced

    def begin(self) -> None:
        """Record the run, and keep what is still of use from an interrupted try."""
        with accessing(self.location):
            earlier = self._earlier()
            if earlier.get("work version") != WORK_VERSION:
                self._remove(_is_ours)
            else:
                changed = earlier.get("source") != self.run.get("source")
                self._remove(lambda name: changed and _is_ours(name) and not _TRACEABLE.fullmatch(name))
            content = self.run | {"work version": WORK_VERSION}
            self.record.write(json.dumps(content, indent=1).encode())

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Begin the run. If its input turns out to be bad, empty the folder, unless that holds finished work."""
        self.begin()
        try:
            yield
        except InputError as error:
            with suppress(OSError, FolderInUse):
                names = (name for name, _ in visible_files(self.location))
                if isinstance(error, DeadEnd) or not any(n.endswith((".parquet", ".chunk")) for n in names):
                    self._remove(_is_ours)
                    self.record.remove()
            raise

    def holds_work(self) -> bool:
        return any(self.work.files())

    def clear_embeddings(self) -> None:
        self._remove(lambda name: bool(_KEPT_EMBEDDINGS.fullmatch(name)))

    def clear_work(self) -> None:
        self._remove(lambda name: bool(_IN_WORK.fullmatch(name)))
        for emptied in glob.glob("*chunks", root_dir=self.work.address):
            remove_empty(self.work / emptied)

    def _remove(self, is_doomed: Callable[[str], bool]) -> None:
        """Remove the files with some names, and the drafts that killed writers left."""
        files = []
        for file in self.location.files():
            name = file.location.relative_to(self.location)
            if is_doomed(name) or _is_our_draft(name):
                files.append(file.location)
        # Markers go first, so that none outlives what it vouches for.
        thread_map(lambda file: file.remove(), [file for file in files if file.name == FINISHED])
        thread_map(lambda file: file.remove(), [file for file in files if file.name != FINISHED])
        for folder in {file.parent for file in files} - {self.location}:
            remove_empty(folder)
            if folder.parent != self.location:
                remove_empty(folder.parent)

    def _result_bytes(self) -> int:
        return sum(file.size for name, file in visible_files(self.location) if _RESULT.fullmatch(name))

    def finish(self, counts: dict[str, Any], files: Mapping[str, int] | None = None) -> None:
        """Write the marker that vouches for the output, and remove the work folder. ``files`` are the source's."""
        content = {
            "counts": counts,
            "files": files,
            "bytes": self._result_bytes(),
            "warnings": warnings_to_store(),
        }
        (self.location / FINISHED).write(json.dumps(content, indent=1).encode())
        self.clear_work()

    def counts(self) -> dict[str, Any]:
        """Return the counts that ``finish`` recorded, and raise its warnings again."""
        marker = self.location / FINISHED
        try:
            content = upgrade_finish_marker(json.loads(marker.read()))
            size, counts = content["bytes"], content["counts"]
            note_again(content["warnings"])
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{marker} is empty or damaged, so it can't vouch for the output. Delete that file, and the "
                "same command checks the output and writes it again."
            ) from None
        if size != self._result_bytes():
            raise holds_other_work(self.location, "an output that has changed since it was written")
        return counts
