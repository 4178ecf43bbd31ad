"""Find the files that a list of paths names. Its images stay packed, as a folder's are."""

import functools
import itertools
import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import FOLDER, ID, PATIENT, in_blocks, with_columns
from forte_ray.errors import InputError, Unreadable
from forte_ray.images.formats import IMAGE_SUFFIXES, VOLUME_SUFFIXES
from forte_ray.sources.access import look_up, require_restored
from forte_ray.sources.files import POOL, Files
from forte_ray.sources.formats.base import Failure, RowReader, as_text, key_of, spellings
from forte_ray.sources.formats.csv_files import names_an_image
from forte_ray.sources.formats.image_files import ImageFiles, InputFile, ListRow
from forte_ray.sources.formats.names_in_lists import FOUND
from forte_ray.sources.formats.path_lists import holds_several_paths, resolve_path
from forte_ray.sources.list_files import is_hidden
from forte_ray.storage.paths import Archived, File, Location

_AT_ONCE = 4096
_LONGEST_PATH = 1024
_SUFFIXES = IMAGE_SUFFIXES + VOLUME_SUFFIXES


@dataclass(frozen=True, kw_only=True)
class ListedFiles(ImageFiles):
    """Image files, with what a list says of each."""

    files: Files
    cells: pa.Table  # a row for each file: ID, which may be null, and the user's columns

    def entries(self) -> Sequence[InputFile]:
        rows = self.cells.to_pylist()
        described = (ListRow(as_text(row.pop(ID)), None, row, self.types) for row in rows)
        return [InputFile(file, listed=about) for file, about in zip(self.files, described, strict=True)]

    def units(self) -> Iterable[tuple[int, int]]:
        return ((entry.key, 1) for entry in self.entries())

    def version(self) -> int:
        return key_of(self.files.version(), self.cells.to_pydict())

    def split(self, rows: int) -> Iterator[RowReader]:
        for places in in_blocks(np.arange(self.count), rows):
            # The cells are copied, since a slice of them would be pickled with all the others.
            yield replace(self, files=self.files[places[0] : places[-1] + 1], cells=self.cells.take(places))

    def only(self, offsets: np.ndarray) -> Self:
        return replace(super().only(offsets), cells=self.cells.take(offsets))


ListItem = ListedFiles | InputFile | Failure


def list_items(
    location: Location, table: pa.Table, column: str, root: Location, passthrough: Sequence[str]
) -> list[ListItem]:
    """Return what the rows of a list name, or nothing if none of that is there.

    A folder stands for the files in it, such as a DICOM series.
    """
    for name, called in spellings({*passthrough, PATIENT} - {ID}, table.column_names).items():
        table = table if name == called else table.append_column(name, table[called])
    passthrough = [name for name in passthrough if name in table.column_names and name != ID]
    if ID not in table.column_names:
        table = table.append_column(ID, pa.nulls(len(table)))
    if holds_several_paths(table[column].type):
        table = _row_for_each_path(table, column)
    paths = table[column].combine_chunks(POOL)
    lookups = _Lookups.of(paths.dictionary_decode() if pa.types.is_dictionary(paths.type) else paths, root)
    if not (lookups.etags != "").any() and not lookups.folders:
        return []
    del paths
    POOL.release_unused()
    items: list[ListItem] = []
    for start in range(0, len(table), _AT_ONCE):
        items += _items_of(
            location, table[start : start + _AT_ONCE], start, column, root, passthrough, lookups
        )
    return items


def _row_for_each_path(table: pa.Table, column: str) -> pa.Table:
    """Repeat each row for each of its paths. One with none stays, and fails."""
    lists = [paths or [None] for paths in table[column].to_pylist()]
    rows = table.take([row for row, paths in enumerate(lists) for _ in paths])
    places = (place for paths in lists for place in range(len(paths)))
    ids = [
        None if name is None else f"{name}#{place}"
        for name, place in zip(rows[ID].to_pylist(), places, strict=True)
    ]
    return with_columns(
        rows, {column: pa.array(itertools.chain(*lists), pa.string()), ID: pa.array(ids, pa.string())}
    )


class _Lookups(NamedTuple):
    """What lies at each path of a list."""

    sizes: np.ndarray
    etags: np.ndarray  # empty where there is no file
    addresses: np.ndarray  # empty, or the bytes in Latin-1 of the other spelling that the file has
    folders: dict[int, list[File]]  # by row

    @classmethod
    def of(cls, paths: pa.Array, root: Location) -> Self:
        """Look the paths up in sorted order, in which S3 can tell of a thousand with each request."""
        text = np.dtypes.StringDType()
        lookups = cls(
            np.zeros(len(paths), np.int64), np.zeros(len(paths), text), np.zeros(len(paths), text), {}
        )
        suffixes_in = functools.lru_cache(1024)(_suffixes_in)
        for rows in in_blocks(pc.sort_indices(paths, memory_pool=POOL).to_numpy(), _AT_ONCE):
            resolved = zip(
                rows.tolist(), (_target(path, root) for path in paths.take(rows).to_pylist()), strict=True
            )
            targets = {row: target for row, target in resolved if isinstance(target, Location)}
            files = _however_spelt(look_up(list(targets.values())), suffixes_in)
            require_restored(file for file in files if isinstance(file.etag, Archived))
            for (row, target), file in zip(targets.items(), files, strict=True):
                lookups.sizes[row] = file.size
                lookups.etags[row] = str(file.etag)
                if file.location != target:
                    lookups.addresses[row] = os.fsencode(file.location.address).decode("latin-1")
                if not file.etag and (inside := _files_in(target)):
                    lookups.folders[row] = inside
        return lookups

    def file(self, row: int, target: Location) -> File:
        respelt = os.fsdecode(self.addresses[row].encode("latin-1"))
        location = target.at(respelt) if respelt else target
        return File(location, int(self.sizes[row]), self.etags[row])


def _target(path: object, root: Location) -> Location | Unreadable:
    try:
        return resolve_path(as_text(path), root)
    except Unreadable as error:
        return error


def _suffixes_in(folder: Location) -> list[str]:
    """Return the suffixes of a folder's images, as they are written."""
    names = (file.location.name for file in folder.children())
    ends = {name[-len(suffix) :] for name in names for suffix in _SUFFIXES if name.lower().endswith(suffix)}
    return sorted(ends)


def _however_spelt(files: Sequence[File], suffixes_in: Callable[[Location], list[str]]) -> list[File]:
    """Find missing files with a suffix added, or in another Unicode form: a Mac may store é as two characters."""

    def spellings_of(place: Location) -> list[Location]:
        forms = {unicodedata.normalize(form, place.address) for form in ("NFC", "NFD")}
        is_bare = not names_an_image(place.name) and len(place.address) <= _LONGEST_PATH
        suffixes = suffixes_in(place.parent) if is_bare else []
        addresses = {form + suffix for form in (place.address, *forms) for suffix in ("", *suffixes)}
        return list(map(place.at, sorted(addresses - {place.address})))

    others = {file.location: spellings_of(file.location) for file in files if not file.etag}
    existing = {file.location: file for file in look_up(list(itertools.chain(*others.values()))) if file.etag}
    respelt = {}
    for place, candidates in others.items():
        matches = [existing[candidate] for candidate in candidates if candidate in existing]
        if len({file.location.name.rpartition(".")[2] for file in matches}) > 1:
            raise InputError(
                f"The list's {place.name} may be {matches[0].location} or {matches[-1].location}. Give it its suffix."
            )
        if matches:
            respelt[place] = matches[0]
    return [respelt.get(file.location, file) for file in files]


def _files_in(folder: Location) -> list[File]:
    if (
        names_an_image(folder.name)
        or len(folder.address) > _LONGEST_PATH
        or len(os.fsencode(folder.name)) > 255
    ):
        return []
    files = (file for file in folder.files() if not is_hidden(file.location.relative_to(folder)))
    return sorted(files, key=lambda file: os.fsencode(file.location.address))


def _items_of(
    location: Location,
    table: pa.Table,
    start: int,
    column: str,
    root: Location,
    passthrough: Sequence[str],
    lookups: _Lookups,
) -> Iterator[ListItem]:
    """Yield the items of the rows from ``start`` on. Neighbouring images in one storage are packed together."""
    types = {field.name: field.type if field.name in passthrough else pa.null() for field in table.schema}
    types.pop(FOUND, None)
    targets = [_target(path, root) for path in table[column].to_pylist()]
    files = [lookups.file(row, t) if isinstance(t, Location) else t for row, t in enumerate(targets, start)]

    def packed_with(place: int) -> type | None:
        file = files[place]
        is_image = isinstance(file, File) and file.location.name.lower().endswith(IMAGE_SUFFIXES)
        return type(targets[place]) if is_image else None

    for storage, run in itertools.groupby(range(len(table)), packed_with):
        places = list(run)
        rows = table[places[0] : places[-1] + 1]
        if storage:
            packed = Files.in_order([cast(File, files[place]) for place in places])
            cells = rows.select([ID, *passthrough]).take(
                np.arange(len(rows))
            )  # a slice would pickle all rows
            yield ListedFiles(files=packed, types={FOLDER: pa.string(), **types}, cells=cells)
            continue
        for place, row in zip(places, rows.to_pylist(), strict=True):
            about = ListRow(
                as_text(row[ID]), as_text(row.get(PATIENT)), {name: row[name] for name in passthrough}, types
            )
            file = files[place]
            if not isinstance(file, File):
                yield Failure(about.name or f"{location}#{start + place}", str(file), about.values)
            elif inside := lookups.folders.get(start + place):
                unnamed = about._replace(name=None)
                yield from (
                    InputFile(part, names_an_image(part.location.name), listed=unnamed) for part in inside
                )
            else:
                yield InputFile(file, listed=about)
