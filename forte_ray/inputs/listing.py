"""Which files a file, folder or pattern stands for."""

import glob
import itertools
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow.compute as pc
from braceexpand import UnbalancedBracesError, braceexpand

from forte_ray.errors import EmptySource, InputError
from forte_ray.inputs.files import Files
from forte_ray.storage.model_folder import MANIFEST
from forte_ray.storage.paths import File, Listed, Location
from forte_ray.storage.run_folder import FINISHED, LEDGER, STARTED, VOLUMES, WORK

_NAMES = "|".join(map(re.escape, (STARTED, FINISHED, LEDGER, VOLUMES, "__MACOSX")))
_HIDDEN = re.compile(rf"(?:^|/)(?:\.(?!\.(?:/|$))|(?:{_NAMES})(?:/|$))")


@dataclass(frozen=True)
class Listing:
    location: Location
    files: Files
    named: set[Location]  # those that the user named one by one

    def only(self, wanted: Callable[[File], bool]) -> Self:
        return replace(self, files=self.files.where(np.fromiter(map(wanted, self.files), bool)))


def list_files(source: Location) -> Listing:
    """Hidden files, and the outputs of other runs further down, are left out."""
    walk = _Walk()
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

    asked = walk.outputs | {folder for folder in walk.with_parts if (folder / STARTED).file()}
    for folder in asked:
        if not (folder / FINISHED).file() and not (folder / MANIFEST).file():
            raise InputError(
                f"{folder} is the output of a run that has not finished. Run that command again."
            )
    for folder in [*(walk.other_outputs - walk.outputs), *(folder / WORK for folder in asked)]:
        start, stop = (files.place_of(folder.address + mark) for mark in "/0")  # 0 follows /
        if start < stop:
            files = files.where(np.repeat([True, False, True], [start, stop - start, len(files) - stop]))
    return Listing(source, files, walk.named)


@dataclass
class _Walk:
    """Passes files on one by one, and keeps only what must be known of them afterwards."""

    seen: int = 0
    named: set[Location] = field(default_factory=set)
    outputs: set[Location] = field(default_factory=set)  # folders of runs, which the user's address matches
    other_outputs: set[Location] = field(default_factory=set)  # further down
    with_parts: set[Location] = field(default_factory=set)

    def at(self, location: Location) -> Files:
        return Files.of(location.parent, self._at(location))

    def _at(self, location: Location) -> Iterator[Listed]:
        if file := location.file():
            self.named.add(location)
        listing = [(location.address, file.size, file.stamp)] if file else location.listing()
        return (listed for listed in listing if self._shows(location, listed[0]))

    def matching(self, pattern: Location) -> Iterator[Listed]:
        before = self.seen
        yield from self._at(pattern)
        if self.seen > before:
            return
        if not glob.has_magic(pattern.address):
            raise _nothing_at(pattern)
        for match, file in pattern.matches():
            if self._shows(match, file.location.address):
                yield file.location.address, file.size, file.stamp

    def _shows(self, match: Location, address: str) -> bool:
        self.seen += 1
        if address.endswith("/" + STARTED):
            folder = match.at(address).parent
            (self.outputs if folder == match else self.other_outputs).add(folder)
        if match.name.startswith("part-"):
            self.with_parts.add(match.parent)
        return not is_hidden(address[len(match.address) :])


def _expanded(source: Location) -> Iterator[Location]:
    try:
        return map(source.at, braceexpand(source.address, escape=False))
    except UnbalancedBracesError:
        return iter([source])


def _nothing_at(location: Location) -> EmptySource:
    return EmptySource(f"There are no files at {location}. Give a file, a folder or a pattern that has some.")


def is_hidden(relative: str) -> bool:
    return bool(_HIDDEN.search(relative))
