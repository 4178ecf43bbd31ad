"""Decide what becomes of every file of a source, and cut the copying into tasks."""

import functools
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.annotations.layout import Census, Layout, Tally
from forte_ray.annotations.outcome import Outcome
from forte_ray.annotations.side_tables import TABLE_SUFFIXES
from forte_ray.annotations.sorting import Sorted, sort_companions
from forte_ray.annotations.surroundings import Surroundings, warn_of_labels_outside
from forte_ray.columns import FOLDER
from forte_ray.errors import InputError, Unreadable
from forte_ray.exporting.copying import Copying, Destination, copy_files
from forte_ray.exporting.corrections import Corrections, moves_for, rewritten_for
from forte_ray.exporting.label_archives import archive_reader, filtered_archive, members_of
from forte_ray.exporting.shard_counts import COUNT_FILE, recounted
from forte_ray.notes import note
from forte_ray.sources.access import changed_among, read_file
from forte_ray.sources.files import Files, addresses_of, joined_addresses, texts_of
from forte_ray.sources.formats.archives import ArchiveReader
from forte_ray.sources.formats.base import key_of
from forte_ray.sources.formats.hugging_face import METADATA, card_for_files
from forte_ray.sources.formats.registry import CONTAINER_SUFFIXES
from forte_ray.sources.plan_reads import Job
from forte_ray.sources.runs.manifest import SourceManifest
from forte_ray.sources.runs.scored_runs import Selection
from forte_ray.storage.paths import File, Location, printable, thread_map

_JOB_FILES = 2048
_JOB_ROWS = 100_000
_JOB_BYTES = 256 << 20
_SUFFIXES = r"\.[^/]*$"
_SHARD = r"\d+\.(tar|tgz|tar\.gz)$"
_READ_AT_ONCE = 16  # tables


def _shares(sizes: np.ndarray, rows: np.ndarray | int = 0) -> Iterator[slice]:
    """Cut some files into the shares of tasks."""
    load = 1 / _JOB_FILES + rows / _JOB_ROWS + sizes / _JOB_BYTES
    cuts = np.flatnonzero(np.diff(np.floor(np.cumsum(load) - load), prepend=-1))
    return itertools.starmap(slice, itertools.pairwise([*cuts, len(sizes)]))


def _stretches(manifest: SourceManifest, selection: Selection) -> Iterator[tuple[slice, range, Selection]]:
    """Yield each task's share of a manifest, the numbers of its rows, and the selection among those."""
    starts = np.append(0, np.cumsum(manifest.counts))
    for share in _shares(manifest.table["size"].to_numpy(), manifest.counts):
        start, stop = min(int(starts[share.start]), len(selection.scores) - 1), int(starts[share.stop])
        yield share, range(start, stop), selection.between(start, max(stop, start + 1))


class Survey(NamedTuple):
    """What tasks have found out about each entry of a manifest. Only they see its rows."""

    changed: frozenset[str]  # the addresses of the scored files that have changed or gone
    selected: np.ndarray  # how many of each entry's rows are chosen
    unwanted: np.ndarray  # as ``Selection.unwanted`` has it

    @staticmethod
    def jobs(manifest: SourceManifest, selection: Selection) -> list[Job]:
        return [
            Job(
                key_of("check", int(share.start)),
                functools.partial(_surveyed, manifest[share], rows, chosen),
            )
            for share, rows, chosen in _stretches(manifest, selection)
        ]

    @classmethod
    def of(cls, results: Sequence[list[list[Any]]]) -> Self:
        """Join the results of ``jobs``, in their order."""
        changed, selected, unwanted = (itertools.chain(*lists) for lists in zip(*results, strict=True))
        return cls(frozenset(changed), np.fromiter(selected, np.int64), np.fromiter(unwanted, np.int64))


def _surveyed(stretch: SourceManifest, rows: range, selection: Selection) -> list[list[Any]]:
    files = [file for entry in stretch if entry.kind != "skipped" for file in entry.files]
    first = rows.start - int(selection.scores.starts[0])
    own = slice(first, first + int(stretch.counts.sum()))
    selected = stretch.count_among(selection.mask()[own])
    unwanted = stretch.count_among(selection.unwanted()[own]) if stretch.of_kind("scan").any() else selected
    return [[file.location.address for file in changed_among(files)], selected.tolist(), unwanted.tolist()]


@dataclass(frozen=True)
class ExportPlan:
    manifest: SourceManifest
    selection: Selection
    destination: Destination
    taken: np.ndarray  # a mask of the manifest's entries that are written
    copies: list[Files]  # other files, which are copied as they are
    rewritten: dict[File, bytes]  # tables, less some rows
    shard_tables: dict[str, File]  # as ``Copying.tables``
    changed: int  # chosen rows or scans that are left out
    file_counts: dict[str, int]  # they add up to the source's listing
    corrections: Corrections
    relabelled: int = 0  # of the images that are files of their own
    emptied: Sequence[str] = ()  # the paths of the classes' folders that have lost all their images

    @classmethod
    def of(
        cls,
        manifest: SourceManifest,
        selection: Selection,
        out: Location,
        survey: Survey,
        skip: bool,
        corrections: Corrections,
        is_one_batch: bool = False,
    ) -> Self:
        """Plan an export, and warn of what it leaves behind. Raises ``InputError`` if it can't be made whole."""
        around = Surroundings.of(manifest, out)
        destination = Destination(out, _root(manifest, around), skip)
        selected = survey.selected
        taken, changed_count = _taken(manifest, selection, survey, around)
        shard_tables = _shard_tables(manifest, around)
        with_shards = [table.location.address for table in shard_tables.values()]
        loose = [files.where(~files.within(with_shards)) for files in around.others]
        loose += [Files.in_order([file]) for file in around.lists]

        label_archives = _label_archives(manifest, loose)
        has_outside_labels = label_archives or any(map(_holds_tables, loose))
        members = (
            members_of(manifest, selection, destination.root)
            if has_outside_labels
            else ([], selected[:0] > 0)
        )
        entries, outcome = _outcome(manifest, taken, around, destination, *members)
        result = _sorted(outcome, [*loose, *around.nearby], destination)
        taken[entries[result.outcome.exported[: len(entries)]]] = True
        copies, rewritten, counts = _split(result, loose, around.nearby)
        for reader in label_archives:
            if content := filtered_archive(reader, result.outcome, destination.root):
                rewritten[reader.file] = content
        filtered = addresses_of(file.location.address for file in rewritten)
        taken &= ~pc.is_in(manifest.table["address"], filtered).to_numpy()
        copies = [files.where(~files.within(filtered)) for files in copies]
        is_taken = pc.is_in(addresses_of(shard_tables), manifest.table["address"].filter(taken)).to_numpy()
        shard_tables = dict(itertools.compress(shard_tables.items(), is_taken))

        if is_one_batch:  # the source's other images belong to other batches
            around.unscored.clear()
        exported = len(manifest[np.flatnonzero(taken)].addresses().unique())
        scored = len(manifest[np.flatnonzero(~manifest.of_kind("skipped"))].addresses().unique())
        file_counts = {
            "exported": exported + around.linked,
            "dropped": scored - exported + counts["dropped"] + int((~is_taken).sum()),
            "side_files": counts["side_files"] + len(shard_tables),
            "filtered": len(rewritten),
            "others": counts["others"],
            "left_behind": sum(map(len, around.unscored)) + len(around.passed_over),
        }
        plan = cls(
            manifest,
            selection,
            destination,
            taken,
            copies,
            rewritten,
            shard_tables,
            changed_count,
            file_counts,
            corrections,
            emptied=_emptied_classes(result.outcome) if selection.with_kept and not selection.others else (),
        )
        plan = plan._with_labels(around.lists)._with_fitting_cards()._with_count_files()
        plan._refuse_clashes()
        _warn_of_indexes(manifest, taken & (selected < manifest.counts), plan.copies)
        _warn_of_emptied(plan.emptied)
        _warn_of(around, manifest.location_of(destination.root.rstrip("/")))
        return plan

    def _with_labels(self, lists: Sequence[File]) -> Self:
        """Return the plan with the corrected labels of image files. Tasks correct those in archives and tables."""
        labels = self.corrections.of_files(self.manifest, self.taken)
        if not labels:
            return self
        if self.corrections.column == FOLDER:
            return self._with_moves(
                moves_for(
                    labels,
                    self.copies,
                    self._originals(),
                    Layout.of_paths(texts_of(self.manifest.addresses()), self.corrections.level),
                ),
                labels.keys(),
            )
        image_root = self.manifest.location_of(self.manifest.image_root) if self.manifest.image_root else None
        contents, corrected = rewritten_for(
            self.corrections.column, labels, self.copies, self.rewritten, lists, image_root
        )
        return replace(self._rewriting(contents), relabelled=len(corrected))

    def _rewriting(self, contents: dict[File, bytes]) -> Self:
        addresses = addresses_of(file.location.address for file in contents)
        copies = [files.where(~files.within(addresses)) for files in self.copies]
        return replace(self, copies=copies, rewritten=self.rewritten | contents)

    def _named(self, pattern: str) -> dict[File, bytes]:
        """Return the content of the other files whose paths match."""
        plain = {
            file: read_file(file) for files in self.copies for file in files.where(files.matching(pattern))
        }
        return plain | {
            file: data for file, data in self.rewritten.items() if re.search(pattern, file.location.address)
        }

    def _with_fitting_cards(self) -> Self:
        """Return the plan with Hugging Face's cards naming only the splits that still have files."""
        contents = {}
        for file, card in self._named(r"(^|/)README\.md$").items():
            folder = self.destination.path_of(file.location.address).removesuffix("README.md")
            paths = (path.removeprefix(folder) for path in texts_of(self.paths()))
            if (fitting := card_for_files(card, paths)) != card:
                contents[file] = fitting
        return self._rewriting(contents)

    def _with_count_files(self) -> Self:
        """Return the plan with the shards' counts among the files that are written last, once they are known."""
        return self._rewriting(self._named(COUNT_FILE)) if self.manifest.of_kind("archive").any() else self

    def _with_moves(self, moves: dict[str, str], images: Set[str]) -> Self:
        root = self.destination.root
        if outside := next((old for old, new in moves.items() if not new.startswith(root)), None):
            raise InputError(
                f"{printable(outside)} can't move to another class, since its folder is the top of the export. Score "
                "the folder that holds the classes."
            )
        tables = [file for files in self.copies for file in files.where(files.ending_in(TABLE_SUFFIXES))]
        for file in (*self.rewritten, *tables):
            if file.location.address not in moves and _names_any(
                self.rewritten.get(file) or read_file(file), moves
            ):
                note(
                    "metadata_not_filtered",
                    f"{file.location} names images that have moved to the folders of their corrected labels. It is "
                    "exported with their old paths.",
                )
                break
        return replace(
            self, destination=replace(self.destination, moves=moves), relabelled=len(images & moves.keys())
        )

    def _originals(self) -> pa.ChunkedArray:
        """Return the addresses of all the files that are written."""
        tables = addresses_of(
            file.location.address for file in (*self.rewritten, *self.shard_tables.values())
        )
        entries = self.manifest[np.flatnonzero(self.taken)].addresses()
        return joined_addresses([entries, tables, *map(Files.addresses, self.copies)])

    def paths(self) -> pa.Array:
        """Return the paths in the export of all the files that are written."""
        return self.destination.paths_of(self._originals().unique())

    def _refuse_clashes(self) -> None:
        originals = self._originals().unique()
        paths = self.destination.paths_of(originals)
        firsts = pc.index_in(paths, paths).to_numpy()
        for place in np.flatnonzero(firsts != np.arange(len(paths)))[:1]:
            one, other = map(printable, texts_of(originals.take([firsts[place], place])))
            raise InputError(
                f"{one} and {other} would have one path in the export. Rename one, and score it again."
            )

    def jobs(self, out: Location) -> list[Job]:
        """Return the tasks that write to ``out``, which has the folder's lease."""
        destination = replace(self.destination, out=out)
        jobs = []
        for share, rows, selection in _stretches(self.manifest, self.selection):
            if not (taken := self.taken[share]).any():
                continue
            stretch = self.manifest[share]
            addresses = texts_of(stretch.table["address"]) if self.shard_tables else ()
            tables = {
                address: self.shard_tables[address] for address in addresses if address in self.shard_tables
            }
            key = key_of(int(share.start), taken.tobytes(), tables, destination.root)
            corrections = self.corrections.between(rows.start, rows.stop)
            jobs.append(
                Job(key, Copying(stretch, taken, rows.start, selection, destination, tables, corrections))
            )
        for files in self.copies:
            for share in _shares(files.table["size"].to_numpy()):
                key = key_of(files[share].version(), destination.root)
                jobs.append(Job(key, functools.partial(copy_files, files[share], destination)))
        return jobs

    def write_tables(self, out: Location, samples: Mapping[str, int]) -> None:
        """Write the files that change. ``samples`` has what the tasks have counted in the shards."""
        destination = replace(self.destination, out=out)

        def write(file: File) -> None:
            address, data = file.location.address, self.rewritten[file]
            destination.write(
                file.location, recounted(address, data, samples) if re.search(COUNT_FILE, address) else data
            )

        thread_map(write, self.rewritten)
        for folder in self.emptied:  # a loader numbers the classes by their folders
            (out / f"{folder}/.gitkeep").write(b"")


def _root(manifest: SourceManifest, around: Surroundings) -> str:
    """Return the folder that the export stands for, with its last slash. A list's relative paths must still hold."""
    folders = [manifest.root()]
    for files in around.others:
        folders += texts_of(pa.array(pc.min_max(files.addresses()).as_py().values())) if files else ()
    if around.lists and manifest.image_root:
        folders.append(f"{manifest.image_root}/")
    for file in around.lists:
        folder = f"{file.location.parent.address}/"
        if folders[0].startswith(folder) or (not manifest.image_root and _leads_upwards(file)):
            folders.append(folder)
    shared = os.path.commonprefix(folders)  # noqa: RUF071
    return shared[: shared.rfind("/") + 1]


def _names_any(content: bytes, addresses: Iterable[str]) -> bool:
    """Return whether a file has the folder and the name of any of these."""
    return any(os.fsencode("/".join(address.split("/")[-2:])) in content for address in addresses)


def _leads_upwards(file: File) -> bool:
    return bool(re.search(rb"\.\.[/\\]", read_file(file, part=range(1 << 16)).replace(b"\0", b"")))


def _taken(
    manifest: SourceManifest,
    selection: Selection,
    survey: Survey,
    around: Surroundings,
) -> tuple[np.ndarray, int]:
    """Return a mask of the entries to write, and how many chosen rows or scans are left out as changed."""
    changed, selected, unwanted = survey
    is_scan = manifest.of_kind("scan")
    taken = np.where(is_scan, selection.takes_scans(selected, unwanted), selected > 0)
    taken &= pc.binary_length(manifest.table["address"]).to_numpy() > 0
    # An archive with no image holds other things, and a saved data set doesn't load without one of its shards.
    archives = np.flatnonzero(manifest.of_kind("archive"))
    folders = pc.replace_substring_regex(manifest.table["address"].take(archives), "/[^/]*$", "")
    is_saved = pc.is_in(folders, addresses_of(folder.address for folder in around.saved_datasets)).to_numpy()
    taken[archives] |= is_saved | (manifest.counts[archives] == 0)
    if selection.with_kept and not selection.others:
        # A shard that loses all its samples stays as an empty one, or a range in braces would have a hole.
        shards = archives[
            pc.match_substring_regex(manifest.table["address"].take(archives), _SHARD).to_numpy()
        ]
        series = pc.replace_substring_regex(manifest.table["address"].take(shards), _SHARD, "")
        taken[shards] = pc.is_in(series, series.filter(taken[shards])).to_numpy()
    is_changed = np.zeros(len(manifest), bool)
    if changed:
        is_changed[:] = [any(file.location.address in changed for file in entry.files) for entry in manifest]
    return taken & ~is_changed, int(np.where(is_scan, 1, selected)[taken & is_changed].sum())


def _shard_tables(manifest: SourceManifest, around: Surroundings) -> dict[str, File]:
    """Return img2dataset's table for each of its tars."""
    tables = {
        file.location.address: file
        for files in around.others
        for file in files.where(files.ending_in([".parquet"]))
    }
    shards = texts_of(manifest.table["address"].filter(manifest.of_kind("archive"))) if tables else ()
    return {
        shard: table for shard in shards if (table := tables.get(shard.removesuffix(".tar") + ".parquet"))
    }


def _label_archives(manifest: SourceManifest, loose: Sequence[Files]) -> list[ArchiveReader]:
    """Return the archives that gave no rows. They may hold the labels of the others' images."""
    without_rows = manifest[np.flatnonzero(manifest.of_kind("archive") & (manifest.counts == 0))]
    others = (file for files in loose for file in files.where(files.ending_in(CONTAINER_SUFFIXES)))
    return list(filter(None, map(archive_reader, [*(entry.file for entry in without_rows), *others])))


def _holds_tables(files: Files) -> bool:
    return bool((files.ending_in(TABLE_SUFFIXES) & ~files.matching(COUNT_FILE)).any())


def _emptied_classes(outcome: Outcome) -> list[str]:
    """Return the folders of the classes that have lost all their images in one split, and not in all."""
    layout = Layout.of(
        Census({f"/{folder}/": Tally(count) for folder, (count, _) in outcome.folders.items()})
    )
    exported = Counter[tuple[str, tuple[str, ...]]]()
    for folder, (_, count) in outcome.folders.items():
        if (place := layout[f"/{folder}/"]).classes and place.split:
            exported[folder.rsplit("/", place.below_class)[0], place.classes[: place.depth]] += count
    left = {classes for (_, classes), count in exported.items() if count}
    return sorted(folder for (folder, classes), count in exported.items() if not count and classes in left)


def _warn_of_emptied(folders: Sequence[str]) -> None:
    if folders:
        note(
            "class_emptied",
            f"{len(folders):,} class(es) have lost all their images in one split, such as {printable(folders[0])}. "
            "Their folders stay, so that the classes have the same numbers in every split. torchvision's ImageFolder "
            "needs allow_empty=True for that.",
        )


def _outcome(
    manifest: SourceManifest,
    taken: np.ndarray,
    around: Surroundings,
    destination: Destination,
    members: Sequence[str],
    exported_members: np.ndarray,
) -> tuple[np.ndarray, Outcome]:
    """Return the outcome for the scored images, the unscored ones and some members. Also the entries of the first."""
    has_file = (pc.binary_length(manifest.table["address"]).to_numpy() > 0) & ~manifest.of_kind("skipped")
    series = manifest.table["series"].combine_chunks()
    entries = np.concatenate([np.flatnonzero(has_file), pc.list_parent_indices(series).to_numpy()])
    further = pa.chunked_array([pc.struct_field(series.flatten(), "address")])
    unscored = list(map(Files.addresses, around.unscored))
    addresses = joined_addresses(
        [manifest.table["address"].filter(has_file), further, *unscored]
    ).combine_chunks()
    exported = np.zeros(len(addresses), bool)
    exported[: len(entries)] = taken[entries]
    is_scan = pc.match_substring_regex(addresses, r"\.nii(\.gz)?$").to_numpy(zero_copy_only=False)
    is_scan[: len(entries)] |= manifest.of_kind("scan")[entries]
    paths = pa.concat_arrays([destination.paths_of(addresses), addresses_of(members).chunk(0)])
    return entries, Outcome(paths, np.append(exported, exported_members), np.flatnonzero(is_scan).tolist())


def _sorted(outcome: Outcome, parts: Sequence[Files], destination: Destination) -> Sorted:
    starts = np.cumsum([0, *map(len, parts)])

    def content_at(place: int) -> tuple[int, bytes | Unreadable]:
        part = int(np.searchsorted(starts, place, "right")) - 1
        (file,) = parts[part][place - starts[part] :][:1]
        try:
            return place, read_file(file)
        except Unreadable as error:
            return place, error

    def contents(places: Sequence[int]) -> Iterator[tuple[int, bytes | Unreadable]]:
        for start in range(0, len(places), _READ_AT_ONCE):
            yield from thread_map(content_at, places[start : start + _READ_AT_ONCE])

    addresses = joined_addresses(map(Files.addresses, parts)).combine_chunks()
    return sort_companions(outcome, destination.paths_of(addresses), contents, destination.root)


def _split(
    result: Sorted, loose: Sequence[Files], nearby: Sequence[Files]
) -> tuple[list[Files], dict[File, bytes], Counter[str]]:
    """Return the files to copy, those to write anew, and the counts of the rest.

    Of the files ``nearby``, which are not in the source, only side files and a folder's metadata come along.
    """
    copies = []
    rewritten: dict[File, bytes] = {}
    counts = Counter[str]()
    start = 0
    for number, files in enumerate([*loose, *nearby]):
        places = np.arange(start, start + len(files))
        start += len(files)
        copied = result.copied[places]
        owned = result.owned[places]
        if number < len(loose):
            counts["dropped"] += int((~copied).sum())
        else:
            copied &= owned | files.matching(f"(^|/){METADATA.pattern}$", ignore_case=True)
        is_new = copied & np.isin(places, list(result.rewritten))
        rewritten |= {
            file: result.rewritten[place]
            for file, place in zip(files.where(is_new), places[is_new], strict=True)
        }
        copies.append(files.where(copied & ~is_new))
        counts.update(
            side_files=int((copied & ~is_new & owned).sum()), others=int((copied & ~is_new & ~owned).sum())
        )
    return copies, rewritten, counts


def _warn_of(around: Surroundings, root: Location) -> None:
    if unscored := [files for files in around.unscored if files]:
        note(
            "files_not_exported",
            f"The source has {sum(map(len, unscored)):,} file(s) that the run didn't score, such as "
            f"{next(iter(unscored[0])).location}. They are not exported.",
        )
    if around.passed_over:
        note(
            "files_not_exported",
            f"{len(around.passed_over):,} hidden file(s), cache(s) or link(s) to nothing are not exported, such as "
            f"{around.passed_over[0].location}.",
        )
    warn_of_labels_outside(root)


def _warn_of_indexes(manifest: SourceManifest, loses_rows: np.ndarray, copies: Sequence[Files]) -> None:
    """Warn of the files that are named after a shard which loses rows, such as its index or its checksum."""
    shards = manifest.table["address"].filter(
        loses_rows & (manifest.of_kind("archive") | manifest.of_kind("table"))
    )
    stems = pc.replace_substring_regex(shards, _SUFFIXES, "")
    if stale := [file for files in copies for file in files.where(files.within(stems, _SUFFIXES))]:
        note(
            "metadata_not_filtered",
            f"{len(stale):,} file(s) describe shards that have lost rows, and are exported as they are, such as "
            f"{stale[0].location}. Make them again for the export.",
        )
