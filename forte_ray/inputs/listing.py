"""Which files a file, folder or pattern stands for."""

import glob
from collections.abc import Iterator

from forte_ray.errors import InputError
from forte_ray.storage.model_folder import MANIFEST
from forte_ray.storage.paths import File, Location
from forte_ray.storage.run_folder import FINISHED, STARTED


def list_files(source: Location) -> list[File]:
    """In order of address. Hidden files, and the outputs of other runs further down, are left out."""
    if file := source.file():
        return [file]
    found = [(source, file) for file in source.files()]
    if not found and glob.has_magic(source.address):  # a real name wins, brackets and all
        found = list(source.matches())
    if not found:
        raise InputError(f"There are no files at {source}. Give a file, a folder or a pattern that has some.")

    outputs = {file.location.parent for _, file in found if file.location.name == STARTED}
    matches = {match for match, _ in found}
    for folder in outputs & matches:
        if not (folder / FINISHED).file() and not (folder / MANIFEST).file():
            raise InputError(
                f"{folder} is the output of a run that has not finished. Run that command again."
            )
    skipped = tuple(folder.address + "/" for folder in outputs - matches)
    files = {
        file.location.address: file
        for match, file in found
        if not any(_hidden(file.location.relative_to(match)))
        and not file.location.address.startswith(skipped)
    }
    return [files[address] for address in sorted(files)]


def _hidden(relative: str) -> Iterator[bool]:
    return (part.startswith(".") or part in (STARTED, FINISHED, "__MACOSX") for part in relative.split("/"))
