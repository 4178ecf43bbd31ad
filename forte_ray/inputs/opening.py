"""Decide what a source holds, and refuse it if it lacks what the command needs."""

import itertools
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import cast

import pyarrow as pa

from forte_ray.columns import FOLDER, ID, embedding_column
from forte_ray.errors import EmptySource, InputError, Unreadable, listed, note, require_count
from forte_ray.images.formats import PARQUET_SUFFIXES
from forte_ray.inputs.access import look_up
from forte_ray.inputs.files import Files
from forte_ray.inputs.listing import Listing, list_files
from forte_ray.inputs.mri.patients import check_pattern, patient_secret
from forte_ray.inputs.origin import Origin
from forte_ray.inputs.picks import Picks, picks_among
from forte_ray.inputs.readers import path_lists
from forte_ray.inputs.readers.base import Failure, key_of, version_of
from forte_ray.inputs.readers.footers import Footer, open_parquet
from forte_ray.inputs.readers.image_files import ImageFiles, InputFile
from forte_ray.inputs.readers.parquet import ParquetRows
from forte_ray.inputs.readers.registry import reader_for
from forte_ray.inputs.sorting import Contents
from forte_ray.inputs.source import Item, MissingColumn, Source
from forte_ray.inputs.vectors import common_appearances, common_embeddings, common_origin, common_slices
from forte_ray.storage.addresses import locate
from forte_ray.storage.paths import File, Location, PathLike, accessing

Sources = PathLike | Sequence[PathLike]


def addresses(source: Sources) -> list[Location]:
    paths = [source] if isinstance(source, str | os.PathLike) else source
    if not paths:
        raise InputError("No source is given. Give a file, a folder or a pattern.")
    return list(dict.fromkeys(map(locate, paths)))


def open_source(
    source: Sources | Sequence[Listing],
    *,
    encoders: Sequence[str] | None = None,
    prefer_images: bool = False,
    image_column: str | None = None,
    image_root: PathLike | None = None,
    kept: Sequence[str] = (),
    slices: int | None = None,
    patient_pattern: str | None = None,
) -> Source:
    """List one or more addresses and read their footers, but not their rows.

    Parquet with both images and embeddings is read as embeddings, unless it lacks one of
    ``encoders``, or images are asked for. Of embeddings, only ``encoders`` are read; None means all.
    """
    require_count("slices", slices)
    check_pattern(patient_pattern)
    listings = [] if isinstance(source, str | os.PathLike) else [s for s in source if isinstance(s, Listing)]
    locations = [listing.location for listing in listings] or addresses(cast(Sources, source))
    picks, plain = ([], locations) if listings else picks_among(locations, kept)
    found = [own.contents for own in picks]
    for own in (own for own in picks if own.offsets):
        image_column, image_root = (
            image_column or own.ledger.image_column,
            image_root or own.ledger.image_root,
        )
    for number, location in enumerate(plain):
        with accessing(location):
            listing = listings[number] if listings else list_files(location)
            found.append(Contents.of(listing, with_sidecars=bool(set(kept) - {FOLDER, ID})))

    data = [
        footer for contents in found for footer in contents.footers if footer.image_columns or footer.encoders
    ]
    wanted: Sequence[str] = ()
    if data and data[0].encoders and not image_column:
        wanted = data[0].encoders if encoders is None else encoders
        if data[0].image_columns and (prefer_images or not set(wanted) <= set(data[0].encoders)):
            wanted = ()
    widths, specs = common_embeddings(data, wanted)

    if wanted and patient_pattern:
        raise InputError("These embeddings have their patients already. Give --patient-pattern to `embed`.")

    opener = _Opener(image_column, None if image_root is None else locate(image_root), kept, wanted, data)
    for contents in found:
        # A monitor's listings hold only what is new, and there may be nothing new at some of its addresses.
        with accessing(contents.location), suppress(*[EmptySource] * bool(listings)):
            opener.add(contents)
    if not opener.items:
        raise _empty(found[0])
    opened = Source(
        locations=locations,
        files=opener.files,
        items=opener.items,
        kept=kept,
        image_column=image_column,
        image_root=opener.image_root,
        secret="" if wanted else patient_secret(),
        widths=widths,
        specs=specs,
        appearances=common_appearances(data, wanted),
        made_from=common_origin(data) if wanted else _origin(picks, plain, opener),
        picked={file: rows for own in picks for file, rows in own.offsets.items()},
        of_picks=bool(picks),
        slices=common_slices(data, slices) if wanted else slices,
        patient_pattern=patient_pattern,
        of_slices=bool(wanted) and any(footer.of_slices for footer in data),
    )
    if opener.left_out:
        note(
            f"Left out {len(opener.left_out):,} file(s) that hold no image, such as {opener.left_out[0].location}."
        )
    if derived := [file for contents in found for file in contents.derived]:
        note(
            f"Left out {len(derived):,} derivative(s), mask(s), label map(s) or field map(s), such as "
            f"{derived[0].location}. To read them, give them as a source of their own."
        )
    if summaries := sum(contents.crawl_summaries for contents in found):
        note(
            f"Passed over img2dataset's tables for {summaries:,} shard(s). Downloads that failed are listed only there."
        )
    return opened


def _origin(picks: Sequence[Picks], plain: Sequence[Location], opener: "_Opener") -> Origin | None:
    """Picked images are looked for where they lie, since the list that named them may not last."""
    if not picks:
        return None
    places = [*(place for own in picks for place in own.ledger.locations), *plain]
    return Origin(
        source=list(dict.fromkeys(place.address for place in places)),
        image_column=opener.image_column or picks[0].ledger.image_column,
        image_root=opener.image_root.address if opener.image_root else picks[0].ledger.image_root,
    )


@dataclass
class _Opener:
    image_column: str | None
    image_root: Location | None
    kept: Sequence[str]
    encoders: Sequence[str]  # none, if the rows are images
    data: Sequence[Footer]  # at all addresses
    items: list[Item] = field(default_factory=list)
    files: list[File | Files] = field(default_factory=list)
    seen: set[File] = field(default_factory=set)  # those of them that stand alone
    left_out: list[File] = field(default_factory=list)

    def add(self, contents: Contents) -> None:
        """A file that several addresses reach is read once."""
        tables = {footer.file: self._table(footer) for footer in contents.footers}
        readers = {file: reader for file, reader in tables.items() if reader is not None}
        linked: dict[File, None] = {}
        for footer in contents.footers:
            if own := self._linked(footer, readers):
                linked |= dict.fromkeys(own)
                readers[footer.file] = replace(readers[footer.file], linked=key_of(*map(version_of, own)))
        entries = [entry for entry in contents.entries if entry.file not in linked]
        images = self._unseen(contents.images, linked)
        if self.encoders:
            promised = (entry.file for entry in entries if entry.promised)
            if image := next(itertools.chain(images, promised, contents.archives), None):
                raise InputError(
                    f"The source holds both images, such as {image.location}, and embeddings, such as "
                    f"{self.data[0].file.location}. Choose one with a pattern, such as '*.parquet' or '**/*.jpg'."
                )
            self.left_out += [entry.file for entry in entries]
            entries = []
        if self.image_column and (entries or images) and not (self.data or contents.archives):
            raise MissingColumn(
                f"{contents.location} holds image files, which have no column {self.image_column}."
            )

        items: dict[File, list[Item]] = {entry.file: [entry] for entry in entries}
        for file in contents.archives:
            if kind := reader_for(file.location.name):
                items[file] = [kind(file, self.image_column)]
        items |= {file: [reader] for file, reader in readers.items()}
        has_images = bool(items or contents.images)
        # Beside images, a table is taken to describe them, unless the user names it.
        for file in [*contents.lists, *(file for file in tables if file not in readers)]:
            is_named = file.location in contents.named
            may_list = is_named or not (has_images or self.data or file.location.name.endswith(".txt"))
            if may_list and (rows := self._list(file, must=is_named or file in tables)):
                items[file] = rows
            else:
                self.left_out.append(file)
        if not (items or has_images) and not (contents.damaged and self.data):
            raise _empty(contents)
        items |= {file: [Failure(str(file.location), why)] for file, why in contents.damaged.items()}
        self.left_out += contents.others

        for file in sorted(items.keys() - self.seen, key=lambda file: file.location.address):
            before = images.place_of(file.location.address)
            self._add_images(images[:before])
            images = images[before:]
            self.items += items[file]
            entries = [item for item in items[file] if isinstance(item, InputFile)]
            self._depend_on([file, *(own for entry in entries for own in (entry.file, *entry.sidecars))])
        self._add_images(images)
        self._depend_on(linked)

    def _unseen(self, images: Files, linked: Iterable[File]) -> Files:
        taken = images.within(file.location.address for file in (*self.seen, *linked))
        for earlier in self.files:
            if isinstance(earlier, Files):
                taken |= images.within(earlier.addresses())
        return images.where(~taken)

    def _add_images(self, images: Files) -> None:
        if images:
            self.items.append(ImageFiles(images))
            self.files.append(images)

    def _depend_on(self, files: Iterable[File]) -> None:
        for file in files:
            if file not in self.seen:
                self.seen.add(file)
                self.files.append(file)

    def _table(self, footer: Footer) -> ParquetRows | None:
        """None if it holds neither images nor embeddings."""
        column = None if self.encoders else self._image_column(footer)
        if not (footer.encoders if self.encoders else column):
            return None
        vectors = list(map(embedding_column, self.encoders))
        return ParquetRows(
            footer.file,
            footer.schema,
            footer.groups,
            column,
            vectors,
            self._root(footer.file),
            footer.size,
        )

    def _image_column(self, footer: Footer) -> str | None:
        columns, file = footer.image_columns, footer.file.location
        # Where every download failed, the column of images may have no type.
        usual = {name for other in self.data[:1] for name in other.image_columns}
        columns = columns or [f.name for f in footer.schema if f.name in usual and pa.types.is_null(f.type)]
        if self.image_column:
            if columns and self.image_column not in footer.schema.names:
                raise MissingColumn(
                    f"{file} has no image column {self.image_column}. It has: {listed(columns)}."
                )
            return self.image_column if self.image_column in columns else None
        if len(columns) > 1:
            raise InputError(
                f"{file} has several binary columns ({listed(columns)}). Choose with --image-column."
            )
        if footer.encoders and not columns:
            raise InputError(f"The source holds both images and embeddings, such as {file}. Give one kind.")
        return columns[0] if columns else None

    def _root(self, file: File) -> Location:
        return self.image_root or file.location.parent

    def _linked(self, footer: Footer, readers: dict[File, ParquetRows]) -> list[File]:
        reader, places = readers.get(footer.file), []
        for path in footer.linked_paths(reader.image_column) if reader and reader.image_column else ():
            with suppress(Unreadable):
                places.append(path_lists.resolve(path, self._root(footer.file)))
        return look_up(places)

    def _list(self, file: File, must: bool) -> list[Item]:
        if file.location.name.lower().endswith(PARQUET_SUFFIXES):
            try:
                with open_parquet(file) as parquet:
                    table = parquet.read(use_threads=False)
            except Unreadable as error:
                return [Failure(str(file.location), str(error))]
        else:
            table = path_lists.read_csv(file, self.image_column)
        column = path_lists.path_column(table[:50], self.image_column, file.location)
        if column and len(table):
            return [*path_lists.entries(file.location, table, column, self._root(file), self.kept)]
        if must and column:
            raise InputError(f"The list {file.location} is empty. Give one that names some images.")
        if must:
            raise InputError(
                f"{file.location} has no column of images, paths or embeddings. Its columns are: "
                f"{listed(table.column_names)}. Name the one with images or paths with --image-column, or call "
                "lists of numbers embedding_NAME."
            )
        return []


def _empty(contents: Contents) -> InputError:
    for file, why in contents.damaged.items():
        return InputError(f"Can't read {file.location}: {why}. Replace the file.")
    return EmptySource(
        f"The source {contents.location} is empty. It has no images or rows. Give one that has some."
    )
