"""List the files that a file, a folder or a pattern stands for."""

import functools
import glob
import itertools
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow.compute as pc
from braceexpand import braceexpand

from forte_ray.errors import EmptySource, InputError
from forte_ray.sources.access import look_up
from forte_ray.sources.files import Files
from forte_ray.storage.model_folder import MANIFEST
from forte_ray.storage.paths import SYSTEM_FOLDERS, Archived, File, Listed, Location, accessing, thread_map
from forte_ray.storage.run_folder import (
    EXPORT_STARTED,
    FINISHED,
    SOURCE_MANIFEST,
    STARTED,
    VOLUMES,
    WORK,
    WRITABLE,
    is_result,
    run_record,
)

MOST_NAMES = 1_000_000  # that braces may stand for

_SYSTEM_FILES = (
    "Thumbs.db",
    "ehthumbs.db",
    "desktop.ini",
    ".DS_Store",
    ".gitkeep",
    ".gitattributes",
    ".directory",
)
_OWN_FILES = (STARTED, EXPORT_STARTED, FINISHED, SOURCE_MANIFEST, VOLUMES, WRITABLE)
_NAMES = "|".join(map(re.escape, (*_OWN_FILES, *SYSTEM_FOLDERS, *_SYSTEM_FILES)))
# The patterns are a Mac's resource forks, Lightroom's previews, a Linux bin, and the drafts of our own writes.
_SYSTEM = re.compile(
    rf"(?:^|/)(?:{_NAMES}|\._[^/]*|[^/]*\.lrdata|\.Trash-\d+|\.[^/]+\.[0-9a-f]{{32}})(?:/|$)"
)
_HIDDEN = re.compile(r"(?:^|/)\.(?!\.(?:/|$))")
_HIDDEN_OR_SYSTEM = re.compile(f"{_HIDDEN.pattern}|{_SYSTEM.pattern}")


@dataclass(frozen=True)
class Listing:
    location: Location
    files: Files
    named: set[Location]  # those that the user named one by one
    archived: Sequence[str] = ()  # addresses
    order: Sequence[str] = ()  # addresses, if the user gave the files in an order
    hidden: Sequence[
        File
    ] = ()  # the user's files that are passed over, since a name in their path starts with a dot
    exports: Sequence[Location] = ()  # the folders further down that hold one

    def only(self, wanted: Callable[[File], bool]) -> Self:
        return replace(self, files=self.files.where(np.fromiter(map(wanted, self.files), bool)), hidden=())


def list_files(source: Location) -> Listing:
    """List one address. Hidden files, and the results of other runs further down, are left out."""
    walk = _Walk(len(re.split(r"[*?[]", source.address)[0]))
    files = walk.at(source)  # a real name wins, brackets, braces and all
    if not walk.seen:
        patterns = list(_expanded(source))
        shared = os.path.commonprefix([pattern.address for pattern in patterns])  # noqa: RUF071
        root = source.at("".join(itertools.takewhile(lambda letter: letter not in "*?[", shared))).parent
        files = Files.of(root, (file for pattern in patterns for file in walk.matching(pattern)))
        names = files.table["name"]
        files = files.where(np.append(True, pc.not_equal(names[1:], names[:-1]))[: len(files)])
    if not walk.seen:
        raise _nothing_at(source)

    asked = walk.outputs | {folder for folder in walk.with_parts if run_record(folder)}
    for folder in asked:
        if not (folder / FINISHED).file() and not (folder / MANIFEST).file():
            raise InputError(
                f"{folder} is the output of a run that has not finished. Run that command again."
            )
    runs = sorted(walk.other_outputs - walk.outputs, key=str)
    records = thread_map(run_record, runs)
    exports = [run for run, record in zip(runs, records, strict=True) if record.get("command") == "export"]
    files = _without_results(files, {*asked, *runs}, set(runs) - set(exports))
    hidden = sorted(set(walk.hidden), key=lambda file: file.location.address)
    return Listing(source, files, walk.named, walk.archived, hidden=hidden, exports=exports)


def _without_results(files: Files, runs: set[Location], with_results: set[Location]) -> Files:
    """Leave out the work of some runs, and the results of some of those. Any other file there is the user's."""
    wanted = np.ones(len(files), bool)
    for folder in runs:
        inside = files.below(folder.address)
        for place, (address, _, _) in enumerate(files[inside].listing(), inside.start):
            name = address[len(folder.address) + 1 :]
            wanted[place] = wanted[place] and not (
                name.startswith(f"{WORK}/") or (folder in with_results and is_result(name))
            )
    return files.where(wanted)


def list_all(locations: Sequence[Location]) -> Iterator[Listing]:
    """List several addresses. Files that are named one after another, as by a shell's ``*``, make one listing.

    A folder that several links lead to is listed once.
    """
    with accessing(locations[0]) if len(locations) > 1 else nullcontext():
        files = (
            look_up(locations) if len(locations) > 1 else [File(location, 0, "") for location in locations]
        )
    real = {
        os.path.realpath(location.address) for location in locations if not os.path.islink(location.address)
    }

    def joins(file: File) -> object:
        """Return what neighbours in one listing share. Each part of another run's output is listed by itself."""
        return file.etag and not file.location.name.startswith("part-") and type(file.location)

    for together, run in itertools.groupby(files, joins):
        group = list(run)
        if together and len(group) > 1:
            addresses = [file.location.address for file in group]
            root = group[0].location.at(os.path.commonprefix(addresses).rpartition("/")[0] + "/")  # noqa: RUF071
            listed = Files.of(root, ((file.location.address, *file[1:]) for file in group))
            archived = [file.location.address for file in group if isinstance(file.etag, Archived)]
            yield Listing(root.parent, listed, {file.location for file in group}, archived, addresses)
            continue
        for location, _, _ in group:
            if os.path.islink(location.address) and os.path.isdir(location.address):
                if os.path.realpath(location.address) in real:
                    continue
                real.add(os.path.realpath(location.address))
            with accessing(location):
                yield list_files(location)


@dataclass
class _Walk:
    """Passes files on one by one, and keeps only what must be known of them afterwards."""

    given: int  # the length of the address before any pattern
    seen: int = 0
    named: set[Location] = field(default_factory=set)
    outputs: set[Location] = field(default_factory=set)  # folders of runs, which the user's address matches
    other_outputs: set[Location] = field(default_factory=set)  # further down
    with_parts: set[Location] = field(default_factory=set)
    archived: list[str] = field(default_factory=list)
    hidden: list[File] = field(default_factory=list)

    def at(self, location: Location) -> Files:
        return Files.of(location.parent, self._at(location))

    def _at(self, location: Location) -> Iterator[Listed]:
        if file := location.file():
            self.named.add(location)
        listing = [(location.address, file.size, file.etag)] if file else location.listing()
        return (listed for listed in listing if self._shows(location, listed, len(location.address)))

    def matching(self, pattern: Location) -> Iterator[Listed]:
        before = self.seen
        yield from self._at(pattern)
        if self.seen > before:
            return
        if not glob.has_magic(pattern.address):
            raise _nothing_at(pattern)
        # A `**` matches hidden folders too, so all that it may stand for is checked.
        recursive = pattern.address.find("**")
        for match, file in pattern.matches():
            listed = file.location.address, file.size, file.etag
            is_shown = self._shows(match, listed, len(match.address) if recursive < 0 else self.given)
            if is_shown and not is_system(file.location.parent.address[self.given :]):
                yield listed

    def _shows(self, match: Location, listed: Listed, given: int) -> bool:
        """Note a file, and return whether it is listed. The user gave the first ``given`` letters of its address."""
        address, size, etag = listed
        self.seen += 1
        if isinstance(etag, Archived):
            self.archived.append(address)
        if match.name.startswith("part-"):
            self.with_parts.add(match.parent)
        relative = address[given:]
        if address.endswith((f"/{STARTED}", f"/{EXPORT_STARTED}")) and not _HIDDEN.search(relative):
            folder = match.at(address).parent
            (self.outputs if folder == match else self.other_outputs).add(folder)
        if not is_hidden(relative):
            return True
        if not is_system(relative):
            self.hidden.append(File(match.at(address), size, etag))
        return False


def _count(group: str) -> int:
    """Return at least the number of names that the inside of a pair of braces stands for."""
    if not (ends := re.fullmatch(r"(-?\d+|[A-Za-z])\.\.(-?\d+|[A-Za-z])(?:\.\.-?(\d+))?", group)):
        return group.count(",") + 1
    first, last = (ord(end) if end.isalpha() else int(end) for end in ends.group(1, 2))
    return abs(last - first) // (int(ends[3] or 1) or 1) + 1


def _expanded(source: Location) -> Iterator[Location]:
    names: list[str] | None = [source.address]
    with suppress(ValueError, RecursionError):  # those that don't pair up are part of a name
        if math.prod(map(_count, re.findall(r"\{([^{}]*)\}", source.address))) <= MOST_NAMES:
            names = list(itertools.islice(braceexpand(source.address, escape=False), MOST_NAMES + 1))
        else:
            names = None
    if names is None or len(names) > MOST_NAMES:
        raise InputError(
            f"The braces in {source} stand for more than the limit of {MOST_NAMES:,} names. Give the folder, or a "
            "pattern with *."
        )
    return map(source.at, names)


def _nothing_at(location: Location) -> EmptySource:
    return EmptySource(f"There are no files at {location}. Give a file, a folder or a pattern that has some.")


def is_system(relative: str) -> bool:
    """Return whether a path is that of a file which a system or a tool keeps for itself."""
    return bool(_SYSTEM.search(relative))


def is_hidden(relative: str) -> bool:
    """Return whether a path is a system's, or has a name that starts with a dot."""
    folder, _, name = relative.rpartition("/")
    return _is_hidden_folder(folder) or bool(_HIDDEN_OR_SYSTEM.match(name))


@functools.lru_cache(maxsize=64)  # a listing asks about one folder for each of its files
def _is_hidden_folder(relative: str) -> bool:
    return bool(_HIDDEN_OR_SYSTEM.search(relative))
