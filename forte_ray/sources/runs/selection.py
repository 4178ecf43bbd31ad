"""Rows of earlier runs as a source: those of a list from the report or from `export`, and those that a run kept."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import ERROR, ID, PATIENT, usable
from forte_ray.errors import EmptySource, InputError, Unreadable
from forte_ray.sources.access import changed_among, look_up
from forte_ray.sources.classify_files import ClassifiedFiles
from forte_ray.sources.files import Files
from forte_ray.sources.formats.archives import NO_IMAGE
from forte_ray.sources.formats.footers import Footer
from forte_ray.sources.formats.image_files import InputFile, ListRow
from forte_ray.sources.formats.registry import DATA_SUFFIXES
from forte_ray.sources.formats.sidecars import SIDECAR_SUFFIXES
from forte_ray.sources.formats.tars import Tar
from forte_ray.sources.runs.id_lists import IdList, is_id_list
from forte_ray.sources.runs.kept_embeddings import KeptEmbeddings, Suits
from forte_ray.sources.runs.manifest import SourceManifest
from forte_ray.sources.runs.scored_runs import ScoredRun, Selection, record_in
from forte_ray.storage.paths import File, LocalPath, Location, accessing


class SelectedFiles(NamedTuple):
    """The files behind a selection of a run's rows."""

    contents: ClassifiedFiles
    offsets: dict[File, np.ndarray]  # of the rows in tars and tables
    manifest: SourceManifest | None  # None if the files are the run's embeddings
    same_rows_as: Location | None = None  # the run that made those, if all are selected
    is_picked: bool = False  # as in ``Selection``

    @classmethod
    def of(cls, selection: Selection, passthrough: Sequence[str], with_failed: bool = False) -> Self:
        scores = selection.scores
        manifest = SourceManifest.read(scores.run)
        known = [name for name in passthrough if name in scores.passthrough]
        carried = [*known, PATIENT] if scores.volumes and PATIENT not in known else known
        table, mask, lacks_image = _selected_rows(selection, carried, with_failed)
        stops = np.cumsum(manifest.counts)
        before = np.append(0, np.cumsum(mask))
        starts = stops - manifest.counts
        places = np.flatnonzero(before[stops] > before[starts])
        firsts = (
            row for batch in table.take(before[starts[places]]).to_batches(4096) for row in batch.to_pylist()
        )

        contents = ClassifiedFiles(scores.run, set(), Files.of(scores.run, []))
        entries = list(manifest[places])
        offsets = {}
        require_unchanged([file for entry in entries for file in entry.files], scores.run)
        for entry, place, row in zip(entries, places, firsts, strict=True):
            selected = mask[starts[place] : stops[place]]
            if entry.kind == "failure":
                contents.damaged[File(LocalPath(row[ID]), 0, "")] = row[ERROR]
                continue
            if entry.kind in ("image", "scan"):
                values = {name: row[name] for name in (carried if entry.kind == "scan" else known)}
                types = {name: table.schema.field(name).type for name in values}
                about = ListRow(row[ID] if entry.kind == "image" else None, None, values, types)
                files = (
                    [entry.file, *entry.series]
                    if selection.takes_scans(selected.sum(), np.array(entry.rows))
                    else []
                )
                contents.entries += [InputFile(file, sidecars=entry.sidecars, listed=about) for file in files]
                continue
            offsets[entry.file] = (
                np.flatnonzero(selected) if entry.offsets is None else np.array(entry.offsets)[selected]
            )
            if entry.kind == "archive":
                if lacks_image[starts[place] : stops[place]].any():
                    chosen = table[ID][before[starts[place]] : before[stops[place]]].to_pylist()
                    offsets[entry.file] = _offsets_now(entry.file, manifest.image_column, chosen)
                contents.archives.append(entry.file)
            else:
                contents.footers.append(_footer(entry.file))
        if set(passthrough) - {*known, ID, "folder"}:
            contents.entries = list(_with_sidecars(contents.entries))
        return cls(contents, offsets, manifest, is_picked=selection.is_picked)

    @classmethod
    def of_embeddings(cls, selection: Selection, kept: KeptEmbeddings, with_failed: bool) -> Self:
        run = selection.scores.run
        contents = ClassifiedFiles(run, set(), Files.of(run, []))
        if with_failed:
            contents.footers += kept.footers
            return cls(contents, {}, None, kept.run)
        offsets = kept.offsets(_selected_rows(selection, (), with_failed)[1])
        contents.footers += [footer for footer in kept.footers if footer.file in offsets]
        return cls(contents, offsets, None, is_picked=selection.is_picked)


def _selected_rows(
    selection: Selection, carried: Sequence[str], with_failed: bool
) -> tuple[pa.Table, np.ndarray, np.ndarray]:
    """Return the selected rows, a mask of them among all rows, and a mask of the tar samples with no image."""
    tables = []
    masks = []
    lacks_image = []
    for table, mask in selection.tables(carried):
        masks.append(mask & (usable(table) | with_failed))
        tables.append(table.select([ID, ERROR, *carried]).filter(masks[-1]))
        lacks_image.append(pc.equal(table[ERROR], NO_IMAGE).fill_null(False).to_numpy())
    if not any(map(np.any, masks)):
        raise EmptySource(f"None of the chosen rows of {selection.scores.run} has an image that can be used.")
    return pa.concat_tables(tables), np.concatenate(masks), np.concatenate(lacks_image)


def _offsets_now(file: File, image_column: str | None, ids: Sequence[str]) -> np.ndarray:
    """Find rows of a tar by their ids. Release 0.1.0 also gave a row to each label in a folder of labels."""
    wanted = set(ids)
    return np.flatnonzero([row[ID] in wanted for row in Tar(file, image_column).rows((), False)])


def _footer(file: File) -> Footer:
    try:
        return Footer.read(file)
    except Unreadable as error:
        raise InputError(f"Can't read {file.location}: {error}.") from None


def _with_sidecars(entries: Sequence[InputFile]) -> Iterator[InputFile]:
    places = [entry.file.location for entry in entries]
    candidates = iter(
        look_up([p.at(f"{p.address.rpartition('.')[0]}.{s}") for p in places for s in SIDECAR_SUFFIXES])
    )
    for entry in entries:
        sidecars = [file for _ in SIDECAR_SUFFIXES if (file := next(candidates)).etag]
        yield entry._replace(sidecars=entry.sidecars or sidecars)


def require_unchanged(files: Sequence[File], run: Location) -> None:
    if changed := changed_among(files):
        raise InputError(
            f"{len(changed):,} of these files have changed or gone since {run} scored them, such as "
            f"{changed[0].location}. Score them again."
        )


def selections_among(
    locations: Sequence[Location],
    passthrough: Sequence[str],
    only_kept: bool,
    suits: Suits | None,
    more_lists: Sequence[IdList] = (),
) -> tuple[list[SelectedFiles], list[Location]]:
    """Return the selections that some locations stand for, joined for each run, and the other locations.

    A run's folder stands for its rows with `keep` if ``only_kept``, and otherwise for all, with those that
    failed. Where kept embeddings ``suit``, they take the place of the images. A command that scores needs all of one
    run's for that, since `export` finds its rows' files by the record of that run.
    """
    lists = dict[Location, list[IdList]]()
    for id_list in more_lists:
        lists.setdefault(id_list.run, []).append(id_list)
    whole = set()
    others = []
    for location in locations:
        with accessing(location):
            if location.name.lower().endswith(DATA_SUFFIXES):
                others.append(location)
            elif is_id_list(location):
                for id_list in IdList.read_by_run(location):
                    lists.setdefault(id_list.run, []).append(id_list)
            elif record_in(location).get("command") in ("inspect", "audit"):
                whole.add(location)
                lists.setdefault(location, [])
            else:
                others.append(location)
    chosen = []
    for run, run_lists in lists.items():
        scores = ScoredRun.open(run)
        takes_all = run in whole and not only_kept
        selection = Selection.of_all(scores) if takes_all else Selection.of(scores, run in whole, run_lists)
        chosen.append((selection, takes_all))
    # Rows that failed --require were not embedded.
    is_one_whole_run = [takes_all for _, takes_all in chosen] == [True] and not record_in(*whole).get(
        "require"
    )
    if suits and not others and (only_kept or is_one_whole_run):
        kept = [KeptEmbeddings.of(selection.scores, passthrough, suits) for selection, _ in chosen]
        if all(kept):
            pairs = zip(chosen, filter(None, kept), strict=True)
            return [
                SelectedFiles.of_embeddings(selection, rows, takes_all)
                for (selection, takes_all), rows in pairs
            ], []
    return [SelectedFiles.of(selection, passthrough, takes_all) for selection, takes_all in chosen], others
