"""Write an archive again, with the members that an export takes."""

import posixpath
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, NamedTuple

import numpy as np

from forte_ray.annotations.layout import Layout
from forte_ray.annotations.members import images_among, samples_in
from forte_ray.annotations.outcome import Outcome
from forte_ray.annotations.sorting import Contents, sort_companions
from forte_ray.columns import FOLDER
from forte_ray.errors import Unreadable
from forte_ray.exporting.formats.chosen_rows import Exported, FileSelection
from forte_ray.exporting.formats.relabelling import moved, sidecar_with
from forte_ray.exporting.formats.tars import write_tar
from forte_ray.exporting.formats.zips import write_zip
from forte_ray.notes import note
from forte_ray.sources.access import read_file
from forte_ray.sources.files import addresses_of
from forte_ray.sources.formats.archives import ArchiveReader, Member, sample_key
from forte_ray.sources.formats.sidecars import SIDECAR_SUFFIXES
from forte_ray.sources.formats.tars import Tar
from forte_ray.sources.formats.zips import Zip
from forte_ray.sources.list_files import is_system
from forte_ray.storage.paths import File, printable

_WRITERS = {Tar: write_tar, Zip: write_zip}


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


def export_archive(reader: ArchiveReader, selection: FileSelection, draft: IO[bytes]) -> Exported:
    paths = [member.path for member in reader.members(False) if isinstance(member, Member)]
    has_samples = reader.has_samples or bool(reader.image_column)
    plan = plan_members(reader.file, paths, selection, has_samples, reader.contents)
    labels = {
        int(plan.places[row]): label for row, label in selection.labels.items() if plan.places[row] >= 0
    }
    renamed, rewritten = _relabelled(
        reader, {place: paths[place] for place in plan.contents}, labels, selection
    )
    whole = write_members(reader, plan.contents | rewritten, renamed, draft)
    if lost := sorted(plan.contents.keys() - whole - set(plan.places)):
        note(
            "files_not_exported",
            f"{len(lost):,} member(s) of an archive are damaged, such as {paths[lost[0]]}.",
        )
    written = np.isin(plan.places, list(whole))
    relabelled = len(labels.keys() & renamed.keys()) + len({sample_key(paths[place]) for place in rewritten})
    is_wanted = np.isin(plan.places, list(plan.contents)) | (plan.places < 0)
    return Exported(written, selection.chosen & is_wanted & ~written, plan.tables, relabelled)


def write_members(
    reader: ArchiveReader, contents: Mapping[int, bytes | None], renamed: Mapping[int, str], draft: IO[bytes]
) -> set[int]:
    """Write the members at some places, with new content and names or their own. Return those that were whole."""
    return _WRITERS[type(reader)](reader.file, contents, renamed, draft)


def _relabelled(
    reader: ArchiveReader, paths: Mapping[int, str], labels: Mapping[int, str], selection: FileSelection
) -> tuple[dict[int, str], dict[int, bytes]]:
    """Return the new names and the new contents that give some members these labels. All are by their places."""
    images = {paths[place]: label for place, label in labels.items() if place in paths}
    if selection.label_column == FOLDER:
        taken = set(paths.values())
        moves = moved(
            images,
            taken - images.keys(),
            taken.__contains__,
            Layout.of_paths((f"/{path}" for path in taken), selection.class_level),
        )
        return {place: moves[path] for place, path in paths.items() if path in moves}, {}
    by_key = {sample_key(path): label for path, label in images.items()}
    sidecars = [
        place
        for place, path in paths.items()
        if sample_key(path) in by_key and path.endswith(SIDECAR_SUFFIXES)
    ]
    rewritten = {}
    for place, data in reader.contents(sidecars):
        label = by_key[sample_key(paths[place])]
        if isinstance(data, bytes) and (
            new := sidecar_with(paths[place], data, selection.label_column, label)
        ):
            rewritten[place] = new
    return {}, rewritten
