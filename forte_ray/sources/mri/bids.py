"""The rules of the Brain Imaging Data Structure: names, inheritance, and what belongs to a scan."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from forte_ray.sources.files import Files
from forte_ray.storage.paths import File, Location, thread_map

LABEL = "[a-zA-Z0-9+]+"
PARTICIPANTS = "participants.tsv"
_DESCRIPTION = "dataset_description.json"
_ENTITY = re.compile(rf"(?:^|(?<=[/_]))([a-z]+)-({LABEL})(?=[/_.]|$)")
_SUBJECT = re.compile(rf"(?:^|(?<=/))sub-{LABEL}(?=[/_.])")
_ABOUT = r"(\.(json|tsv|tsv\.gz|bval|bvec|md|rst|txt|cff)|/(README|CHANGES|LICENSE))$"


def entity(key: str, path: str) -> str | None:
    """Return the last label with this key in a path, such as ``sub-01``."""
    return next(reversed(re.findall(rf"(?<![a-z0-9]){key}-{LABEL}", path, re.IGNORECASE)), None)


class BidsName(NamedTuple):
    """What a path below a subject's folder, or a name that starts with a subject, says."""

    root: str  # the folder that holds the subjects, with its last slash
    entities: Mapping[str, str]
    suffix: str

    @classmethod
    def of(cls, path: str) -> Self | None:
        if not (subject := _SUBJECT.search(path)):
            return None
        return cls(path[: subject.start()], dict(_ENTITY.findall(path[subject.start() :])), _suffix(path))


def _suffix(path: str) -> str:
    return re.split("[/_]", path)[-1].partition(".")[0]


def served_by(file: BidsName, scans: Sequence[tuple[BidsName, bool]]) -> list[bool]:
    """Return the flags of those of a subject's scans that a file is about.

    They are the scans with all its entities that any of them has, and with its suffix if any has that. A file that
    fits none, such as a field map, is about its session, or else about its subject.
    """
    scans = [(scan, flag) for scan, flag in scans if file.root.startswith(scan.root)]
    used = {key for scan, _ in scans for key in scan.entities}
    for keys in (used, {"ses"}, set()):
        wanted = {(key, label) for key, label in file.entities.items() if key in keys}
        if fitting := [(scan, flag) for scan, flag in scans if wanted <= scan.entities.items()]:
            alike = [flag for scan, flag in fitting if scan.suffix == file.suffix]
            return alike or [flag for _, flag in fitting]
    return []


def _folders_above(scan: Location) -> Iterator[Location]:
    """Yield the folders from the top of a scan's set down to its own."""
    root, subject, rest = scan.address.rpartition(f"/{entity('sub', scan.address)}/")
    if subject:
        parts = (subject + rest).split("/")[:-1]
        yield from (scan.at(root + "/".join(parts[:depth]) or "/") for depth in range(1, len(parts) + 1))


def about_sets(scans: Iterable[Location]) -> list[File]:
    """Return the texts and tables in and above the folders of some scans, as far as those are in a described set."""
    above = {tuple(_folders_above(scan)) for scan in scans} - {()}
    tops = {top for top in {folders[0] for folders in above} if (top / _DESCRIPTION).file()}
    folders = sorted({folder for folders in above if folders[0] in tops for folder in folders}, key=str)
    children = thread_map(lambda folder: list(folder.children()), folders)
    return [file for files in children for file in files if re.search(_ABOUT, file.location.address)]


def descriptions_of(scans: Iterable[Location]) -> dict[Location, list[File]]:
    """Return for each scan of a BIDS set its table of participants and the JSON files that it inherits, top first."""
    above = {scan: folders for scan in scans if (folders := list(_folders_above(scan)))}
    folders = list({folder for folders in above.values() for folder in folders})
    shared = dict(zip(folders, thread_map(_shared_files, folders), strict=True))
    return {
        scan: [file for folder in folders for file in shared[folder] if _applies(file.location.name, scan)]
        for scan, folders in above.items()
    }


def _shared_files(folder: Location) -> list[File]:
    files = (file for file in folder.children() if file.location.name.endswith((".json", PARTICIPANTS)))
    return sorted(files, key=lambda file: (file.location.name.count("_"), file.location.name))


def _applies(name: str, scan: Location) -> bool:
    if name == PARTICIPANTS:
        return True
    if name.partition(".")[0] == scan.name.partition(".")[0]:
        return False  # the scan's own side file
    return _suffix(name) == _suffix(scan.name) and set(_ENTITY.findall(name)) <= set(
        _ENTITY.findall(scan.name)
    )


class BidsParts(NamedTuple):
    """Masks of a listing's files."""

    outside: np.ndarray  # in a set, and not in a subject's folder: derivatives, stimuli, source data and code
    about: np.ndarray  # the set's tables, side files and texts


def parts_of_sets(files: Files) -> BidsParts:
    """Find the folders that hold subjects, and a description or a table of them, and sort their files."""
    parts = BidsParts(np.zeros(len(files), bool), np.zeros(len(files), bool))
    markers = files.where(files.matching(f"(^|/)({_DESCRIPTION}|{PARTICIPANTS})$"))
    for root in {marker.location.parent.address for marker in markers}:
        whole = files.below(root)
        in_subject = np.array(
            [
                bool(re.match(f"/sub-{LABEL}/", address[len(root) :]))
                for address, _, _ in files[whole].listing()
            ]
        )
        if in_subject.any():
            is_about = files[whole].matching(_ABOUT)
            parts.about[whole] |= is_about
            parts.outside[whole] |= ~in_subject & ~is_about
    return parts
