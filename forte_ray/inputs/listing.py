"""Which files a file, folder or pattern stands for."""

import glob
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

from braceexpand import UnbalancedBracesError, braceexpand

from forte_ray.errors import EmptySource, InputError
from forte_ray.storage.model_folder import MANIFEST
from forte_ray.storage.paths import File, Location
from forte_ray.storage.run_folder import FINISHED, STARTED, VOLUMES


@dataclass(frozen=True)
class Listing:
    location: Location
    files: list[File]  # in order of address
    named: set[Location]  # those that the user named one by one

    def only(self, wanted: Callable[[File], bool]) -> Self:
        return replace(self, files=list(filter(wanted, self.files)))


def list_files(source: Location) -> Listing:
    """Hidden files, and the outputs of other runs further down, are left out."""
    found = _at(source)  # a real name wins, brackets, braces and all
    named = {match for match, file in found if match == file.location}
    if not found:
        for pattern in _expanded(source):
            if own := _at(pattern) if pattern != source else []:
                named |= {match for match, file in own if match == file.location}
            elif glob.has_magic(pattern.address):
                own = list(pattern.matches())
            else:
                raise _nothing_at(pattern)
            found += own
    if not found:
        raise _nothing_at(source)

    outputs = {file.location.parent for _, file in found if file.location.name == STARTED}
    matches = {match for match, _ in found}
    parts = {match.parent for match in matches if match.name.startswith("part-")}
    for folder in (outputs & matches) | {folder for folder in parts if (folder / STARTED).file()}:
        if not (folder / FINISHED).file() and not (folder / MANIFEST).file():
            raise InputError(
                f"{folder} is the output of a run that has not finished. Run that command again."
            )
    skipped = tuple(folder.address + "/" for folder in outputs - matches)
    files = {
        file.location.address: file
        for match, file in found
        if not is_hidden(file.location.relative_to(match)) and not file.location.address.startswith(skipped)
    }
    return Listing(source, [files[address] for address in sorted(files)], named)


def _at(location: Location) -> list[tuple[Location, File]]:
    file = location.file()
    return [(location, file) for file in ([file] if file else location.files())]


def _expanded(source: Location) -> Iterator[Location]:
    try:
        return map(source.at, braceexpand(source.address, escape=False))
    except UnbalancedBracesError:
        return iter([source])


def _nothing_at(location: Location) -> EmptySource:
    return EmptySource(f"There are no files at {location}. Give a file, a folder or a pattern that has some.")


def is_hidden(relative: str) -> bool:
    return any(
        (part.startswith(".") and part != "..") or part in (STARTED, FINISHED, VOLUMES, "__MACOSX")
        for part in relative.split("/")
    )
