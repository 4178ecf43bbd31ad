"""Decide which members of an archive an export takes."""

import posixpath
import re
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from forte_ray.errors import Unreadable
from forte_ray.images.formats import IMAGE_SUFFIXES, VOLUME_SUFFIXES
from forte_ray.sources.access import read_file
from forte_ray.sources.companions.label_maps import label_maps
from forte_ray.sources.companions.outcome import Outcome
from forte_ray.sources.companions.sorting import Contents, sort_companions
from forte_ray.sources.files import Files, addresses_of
from forte_ray.sources.formats.base import FileSelection
from forte_ray.sources.list_files import is_system
from forte_ray.storage.paths import File, printable


def sample_key(path: str) -> str:
    """Return a member's path up to the first dot in its name. WebDataset takes all with one key for a sample."""
    folder, _, name = path.rpartition("/")
    return posixpath.join(folder, name.partition(".")[0])


class MemberPlan(NamedTuple):
    contents: dict[
        int, bytes | None
    ]  # the members to write, by their places. None stands for their own content.
    places: np.ndarray  # of the member that each scored row is of, or -1
    tables: dict[File, bytes]  # as in ``Exported``


def plan_members(
    archive: File, paths: Sequence[str], selection: FileSelection, has_samples: bool, contents: Contents
) -> MemberPlan:
    """Plan the export of the members at ``paths``. An archive is treated as the folder that it unpacks to."""
    places, without_image = _places_of(selection.names, paths)
    chosen = dict(zip(places.tolist(), selection.chosen.tolist(), strict=True))
    members = [place for place, path in enumerate(paths) if not is_system(path)]
    images = images_among(archive, paths, members, set(places[~without_image].tolist()))
    exported = {place: chosen.get(place, False) for place in images}
    for sample in samples_in(paths, members, set(images)) if has_samples else ():
        exported |= dict.fromkeys(sample, any(exported[place] for place in sample))
    others = [place for place in members if place not in exported]

    def of_others(wanted: Sequence[int]) -> Iterator[tuple[int, bytes | Unreadable]]:
        numbers = {others[number]: number for number in wanted if number < len(others)}
        yield from ((numbers[place], content) for place, content in contents(list(numbers)))
        yield from (
            (number, read_file(selection.tables[number - len(others)]))
            for number in wanted
            if number >= len(others)
        )

    outcome = Outcome(
        addresses_of(paths[place] for place in images).chunk(0), np.array(list(exported.values()), bool)
    )
    names = [*(paths[place] for place in others), *(table.location.name for table in selection.tables)]
    result = sort_companions(outcome, addresses_of(names).chunk(0), of_others)
    planned: dict[int, bytes | None] = {
        place: None for place, flag in zip(images, result.outcome.exported, strict=True) if flag
    }
    # The members of a sample with no image go as its row does, unless they are about other images.
    lacking = {sample_key(paths[place]): chosen[place] for place in places[without_image].tolist()}
    for number, place in enumerate(others):
        is_free = not result.owned[number] and number not in result.rewritten
        in_sample = is_free and posixpath.dirname(paths[place]) in outcome.folders
        if (
            lacking.get(sample_key(paths[place]), result.copied[number])
            if in_sample
            else result.copied[number]
        ):
            planned[place] = result.rewritten.get(number)
    numbered = enumerate(selection.tables, len(others))
    return MemberPlan(
        planned, places, {table: result.rewritten[n] for n, table in numbered if n in result.rewritten}
    )


def _places_of(names: Sequence[str], paths: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the place of each row's member or -1, and a mask of the rows that stand for a sample with no image."""
    by_path = defaultdict[str, deque[int]](deque)  # a name may come again in an archive
    by_key = {}
    for place, path in enumerate(map(printable, paths)):
        by_path[path].append(place)
        by_key[sample_key(path)] = place
    is_member = [name in by_path for name in names]
    places = [by_path[name].popleft() if by_path.get(name) else by_key.get(name, -1) for name in names]
    return np.array(places, int), ~np.array(is_member, bool) & (np.array(places, int) >= 0)


def images_among(archive: File, paths: Sequence[str], members: Sequence[int], scored: set[int]) -> list[int]:
    """Return the members that are images, scored or not. Label maps are none, unless there is nothing else."""
    pictures = [
        p for p in members if p in scored or paths[p].lower().endswith(IMAGE_SUFFIXES + VOLUME_SUFFIXES)
    ]
    if not pictures:
        return []
    top = archive.location.at("/")
    files = Files.of(top, ((f"/{paths[place]}", 0, "") for place in pictures))
    labels = {address[1:] for address, _, _ in files.where(label_maps(files)).listing()}
    images = [place for place in pictures if paths[place] not in labels]
    return images if scored.intersection(images) else pictures


def samples_in(paths: Sequence[str], members: Sequence[int], images: Collection[int]) -> Iterator[list[int]]:
    """Yield the images of each sample. Files that only have dots in their names, such as `cat.1.jpg`, are none."""
    by_key = defaultdict[str, list[int]](list)
    for place in members:
        by_key[sample_key(paths[place])].append(place)
    for key, sample in by_key.items():
        stems = {place: paths[place].rpartition(".")[0] for place in sample}
        described = {stem for place, stem in stems.items() if place not in images}
        in_sample = [place for place in sample if place in images]
        are_numbered = all(re.search(r"\d", stem[len(key) :]) for stem in stems.values())
        have_own_side_files = key not in stems.values() and all(
            stems[place] in described for place in in_sample
        )
        has_repeats = len({paths[place] for place in sample}) < len(sample)
        if not (are_numbered or have_own_side_files or has_repeats):
            yield in_sample
