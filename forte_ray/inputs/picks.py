"""Rows of earlier runs as a source: those of a list from the report or from `export`, and those that a run kept."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from forte_ray.columns import ID, PATIENT, usable
from forte_ray.errors import EmptySource, InputError, Unreadable, note
from forte_ray.images.formats import IMAGE_SUFFIXES, TAR_SUFFIXES, VOLUME_SUFFIXES
from forte_ray.inputs.access import look_up
from forte_ray.inputs.files import Files
from forte_ray.inputs.id_lists import IdList, is_id_list
from forte_ray.inputs.ledger import Ledger
from forte_ray.inputs.readers.footers import Footer
from forte_ray.inputs.readers.image_files import InputFile, Listed
from forte_ray.inputs.readers.sidecars import SIDECAR_SUFFIXES
from forte_ray.inputs.scored import Choice, Scores, record_in
from forte_ray.inputs.sorting import Contents
from forte_ray.storage.paths import File, Location, accessing

_DATA = (*IMAGE_SUFFIXES, *TAR_SUFFIXES, *VOLUME_SUFFIXES)  # no such name is looked up here


class Picks(NamedTuple):
    contents: Contents
    offsets: dict[File, np.ndarray]  # of the rows in tars and tables
    ledger: Ledger

    @classmethod
    def of(cls, choice: Choice, kept: Sequence[str]) -> Self:
        scores = choice.scores
        ledger = Ledger.read(scores.run)
        known = [name for name in kept if name in scores.kept]
        carried = [*known, *[PATIENT] * (bool(scores.volumes) and PATIENT not in known)]
        masks, tables = [], []
        for table, mask in choice.tables(carried):
            masks.append(mask & usable(table))
            tables.append(table.select([ID, *carried]).filter(masks[-1]))
        mask, table = np.concatenate(masks), pa.concat_tables(tables)
        if not mask.any():
            raise EmptySource(f"None of the chosen rows of {scores.run} has an image that can be used.")
        stops, before = np.cumsum(ledger.counts), np.append(0, np.cumsum(mask))
        starts = stops - ledger.counts
        places = np.flatnonzero(before[stops] > before[starts])
        firsts = (
            row for batch in table.take(before[starts[places]]).to_batches(4096) for row in batch.to_pylist()
        )

        contents = Contents(scores.run, set(), Files.of(scores.run, []))
        entries, offsets = list(ledger[places]), {}
        require_unchanged([file for entry in entries for file in entry.files], scores.run)
        for entry, place, row in zip(entries, places, firsts, strict=True):
            own = mask[starts[place] : stops[place]]
            if entry.kind in ("image", "scan"):
                values = {name: row[name] for name in (carried if entry.kind == "scan" else known)}
                types = {name: table.schema.field(name).type for name in values}
                about = Listed(row[ID] if entry.kind == "image" else None, None, values, types)
                files = [entry.file, *entry.series] if choice.of_file(own) else []
                contents.entries += [InputFile(file, sidecars=entry.sidecars, listed=about) for file in files]
                continue
            offsets[entry.file] = (
                np.flatnonzero(own) if entry.offsets is None else np.array(entry.offsets)[own]
            )
            if entry.kind == "archive":
                contents.archives.append(entry.file)
            else:
                contents.footers.append(_footer(entry.file))
        if set(kept) - {*known, ID, "folder"}:
            contents.entries = list(_with_sidecars(contents.entries))
        return cls(contents, offsets, ledger)


def _footer(file: File) -> Footer:
    try:
        return Footer.read(file)
    except Unreadable as error:
        raise InputError(f"Can't read {file.location}: {error}.") from None


def _with_sidecars(entries: Sequence[InputFile]) -> Iterator[InputFile]:
    places = [entry.file.location for entry in entries]
    found = iter(
        look_up([p.at(f"{p.address.rpartition('.')[0]}.{s}") for p in places for s in SIDECAR_SUFFIXES])
    )
    for entry in entries:
        own = [file for _ in SIDECAR_SUFFIXES if (file := next(found)).stamp]
        yield entry._replace(sidecars=entry.sidecars or own)


def changed_among(files: Sequence[File]) -> list[File]:
    return [
        file
        for file, now in zip(files, look_up([file.location for file in files]), strict=True)
        if now != file
    ]


def require_unchanged(files: Sequence[File], run: Location) -> None:
    if changed := changed_among(files):
        raise InputError(
            f"{len(changed):,} of these files have changed or gone since {run} scored them, such as "
            f"{changed[0].location}. Score them again."
        )


def picks_among(locations: Sequence[Location], kept: Sequence[str]) -> tuple[list[Picks], list[Location]]:
    """Those that stand for rows of a run, joined for each run; and the other locations."""
    lists, whole, others = dict[Location, list[IdList]](), set(), []
    for location in locations:
        with accessing(location):
            if location.name.lower().endswith(_DATA):
                others.append(location)
            elif is_id_list(location):
                own = IdList.read(location)
                lists.setdefault(own.run, []).append(own)
            elif record_in(location).get("command") in ("inspect", "audit"):
                whole.add(location)
                lists.setdefault(location, [])
            else:
                others.append(location)
    for run in whole:
        note(
            f"Took the rows that {run} kept. Its oddest images are left out, so a model that is fitted on these "
            "flags more than alpha of a source that still has such images."
        )
    return [
        Picks.of(Choice.of(Scores.open(run), run in whole, own), kept) for run, own in lists.items()
    ], others
