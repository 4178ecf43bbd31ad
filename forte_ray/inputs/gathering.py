"""Turn the sorted files of each address into the items of one source."""

import itertools
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import FOLDER, ID, embedding_column
from forte_ray.errors import EmptySource, InputError, Unreadable, listed, note
from forte_ray.images.formats import PARQUET_SUFFIXES
from forte_ray.inputs.access import look_up
from forte_ray.inputs.files import Files, addresses_of
from forte_ray.inputs.readers import path_lists
from forte_ray.inputs.readers.base import Failure, Reader, key_of, spellings, version_of
from forte_ray.inputs.readers.footers import Footer
from forte_ray.inputs.readers.image_files import ImageFiles, InputFile
from forte_ray.inputs.readers.parquet import ParquetRows
from forte_ray.inputs.readers.registry import reader_for
from forte_ray.inputs.readers.tables import Table, nested_columns
from forte_ray.inputs.sorting import Contents
from forte_ray.inputs.source import Item, MissingColumn
from forte_ray.inputs.unread import advice, advice_on
from forte_ray.storage.paths import File, Location, each

METADATA = re.compile(r"metadata\.(csv|tsv|jsonl|parquet)", re.IGNORECASE)


def is_metadata(file: File) -> bool:
    """The table that describes a folder's images, as Hugging Face's ``imagefolder`` has it."""
    return bool(METADATA.fullmatch(file.location.name))


@dataclass
class Gatherer:
    image_column: str | None
    image_root: Location | None
    kept: Sequence[str]
    encoders: Sequence[str]  # none, if the rows are images
    data: Sequence[Footer]  # at all addresses
    named: set[Location]  # likewise
    items: list[Item] = field(default_factory=list)
    files: list[File | Files] = field(default_factory=list)
    seen: set[File] = field(default_factory=set)  # those of them that stand alone
    taken: set[File] = field(default_factory=set)  # that have given their items
    left_out: list[File] = field(default_factory=list)
    unnamed_tables: list[File] = field(
        default_factory=list
    )  # those of them that might have the user's columns

    def add(self, contents: Contents) -> None:
        nested = [footer.file for footer in contents.footers if self._is_nested(footer)]
        tables = {
            footer.file: self._table(footer) for footer in contents.footers if footer.file not in nested
        }
        readers = {file: reader for file, reader in tables.items() if reader is not None}
        linked: dict[File, None] = {}
        for footer in contents.footers:
            if own := self._linked(footer, readers):
                linked |= dict.fromkeys(own)
                readers[footer.file] = replace(readers[footer.file], linked=key_of(*map(version_of, own)))
        images, entries = contents.images, [entry for entry in contents.entries if entry.file not in linked]
        archives, unread = self._archives([*contents.archives, *nested])
        if self.encoders:
            self._refuse_images(itertools.chain(images, (e.file for e in entries if e.promised), archives))
            self.left_out += [entry.file for entry in entries]
            entries = []
        if (
            self.image_column
            and (entries or images)
            and not (self.data or archives or self._names_a_list(contents))
        ):
            raise MissingColumn(
                f"{contents.location} holds image files, which have no column {self.image_column}."
            )

        if contents.order:
            entries, images = [*entries, *map(InputFile, images)], images[:0]
        items: dict[File, list[Item]] = {entry.file: [entry] for entry in entries}
        items |= {file: [reader] for file, reader in (*archives.items(), *readers.items())}
        self._add_lists(contents, [*contents.lists, *(file for file in tables if file not in readers)], items)
        named = [file for file in (*contents.others, *unread) if file.location in contents.named]
        if not (items or images) and not (contents.damaged and self.data):
            raise empty(contents, unread)
        items |= {file: [Failure(str(file.location), why)] for file, why in contents.damaged.items()}
        items |= {
            file: [Failure(str(file.location), f"the file is {advice(file)}")]
            for file in named
            if advice(file)
        }
        self.left_out += [file for file in (*contents.others, *unread) if file not in items]

        places = {address: place for place, address in enumerate(contents.order)}
        for file in sorted(
            items.keys() - self.taken, key=lambda f: (places.get(f.location.address, 0), f.location.address)
        ):
            before = images.place_of(file.location.address)
            self._add_images(images[:before])
            images = images[before:]
            self.items += items[file]
            entries = [item for item in items[file] if isinstance(item, InputFile)]
            self._depend_on([file, *(own for entry in entries for own in (entry.file, *entry.sidecars))])
        self._add_images(images)
        self._depend_on(linked)
        self.taken |= {*items, *linked}

    def drop_repeats(self) -> None:
        """A file that several addresses reach is read once. A list's row for it wins, since that has columns."""
        loose = [item for item in self.items if isinstance(item, ImageFiles)]
        listed = {item.file for item in self.items if isinstance(item, InputFile) and item.listed}
        self.items = [
            item
            for item in self.items
            if not (isinstance(item, InputFile) and not item.listed and item.file in listed)
        ]
        if not loose or (len(loose) == 1 and not self.seen):
            return
        parts = [cast(Files, item.files) for item in loose]
        alone = addresses_of(file.location.address for file in self.seen)
        every = pa.chunked_array(
            [c for own in (alone, *(p.addresses() for p in parts)) for c in own.chunks], alone.type
        )
        first = (pc.index_in(every, every).to_numpy() == np.arange(len(every)))[len(alone) :]
        masks = np.split(first, np.cumsum([len(part) for part in parts]))
        left = {id(part): part.where(mask) for part, mask in zip(parts, masks, strict=False)}
        items = (ImageFiles(left[id(i.files)]) if isinstance(i, ImageFiles) else i for i in self.items)
        self.items = [item for item in items if not isinstance(item, ImageFiles) or item.files]
        self.files = [left.get(id(own), own) for own in self.files]

    def _refuse_images(self, files: Iterable[File]) -> None:
        for file in files:
            raise InputError(
                f"The source holds both images, such as {file.location}, and embeddings, such as "
                f"{self.data[0].file.location}. Choose one with a pattern, such as '*.parquet' or '**/*.jpg'."
            )

    @staticmethod
    def _names_a_list(contents: Contents) -> bool:
        tables = (*contents.lists, *(footer.file for footer in contents.footers))
        return any(file.location in contents.named or is_metadata(file) for file in tables)

    def _is_nested(self, footer: Footer) -> bool:
        plain = not self.image_column and (footer.image_columns or footer.encoders)
        return not (self.encoders or plain) and bool(nested_columns(footer.schema, self.image_column))

    def _archives(self, files: Sequence[File]) -> tuple[dict[File, Reader], list[File]]:
        """And the tables among them that have no images."""
        readers = [(reader_for(file.location.name) or Table)(file, self.image_column) for file in files]
        tables = [reader for reader in readers if isinstance(reader, Table)]
        unread = {
            own.file: None
            for own, holds in zip(tables, each(Table.holds_images, tables), strict=True)
            if not holds
        }
        return {reader.file: reader for reader in readers if reader.file not in unread}, list(unread)

    def _add_lists(self, contents: Contents, files: Sequence[File], items: dict[File, list[Item]]) -> None:
        """Beside images, a table is taken to describe them, unless the user names it."""
        has_images = bool(items or contents.images)
        for file in files:
            is_named, name = file.location in contents.named, file.location.name.lower()
            may_list = is_named or not (has_images or self.data or name.endswith(".txt"))
            must = (is_named and not (contents.order and has_images)) or name.endswith(PARQUET_SUFFIXES)
            if may_list and (rows := self._list(file, must)):
                self._refuse_images([file] * bool(self.encoders))
                items[file] = rows
            elif has_images and is_metadata(file) and not self.encoders:
                if set(self.kept) - {ID, FOLDER} and file.location not in self.named:
                    self._describe(contents.images, file, items)
            else:
                self.left_out.append(file)
                self.unnamed_tables += [file] * (not name.endswith(".txt"))

    def _describe(self, images: Files, table: File, items: dict[File, list[Item]]) -> None:
        """Images keep their ids and their order, and take the columns of their first row."""
        rows = [row for row in self._list(table, must=True) if isinstance(row, InputFile) and row.listed]
        about = {row.file.location.address: row.listed for row in reversed(rows)}
        items |= {file: [InputFile(file)] for file in images.where(images.within(about)) if file not in items}
        for file in {row.file for row in rows} & items.keys():
            if isinstance(entry := items[file][0], InputFile) and (own := about[file.location.address]):
                items[file] = [entry._replace(listed=own._replace(name=None))]
        if missing := [row.file for row in rows if not row.file.stamp]:
            note(
                f"{table.location} names {len(missing):,} file(s) that are not there, such as {missing[0].location}."
            )
        if len(about) < len(rows):
            note(f"{table.location} has several rows for some images. Each takes its first.")
        self._depend_on([table])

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
            aliases={
                n: own for n, own in spellings(set(self.kept) - {ID}, footer.schema.names).items() if n != own
            },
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
        try:
            table = path_lists.read_table(file, self.image_column)
        except Unreadable as error:
            return [Failure(str(file.location), str(error))]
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


def empty(contents: Contents, unread: Sequence[File] = ()) -> InputError:
    for file, why in contents.damaged.items():
        return InputError(f"Can't read {file.location}: {why}. Replace the file.")
    if told := advice_on([*contents.others, *unread]):
        return EmptySource(f"The source {contents.location} has no image in a format that is read.{told}")
    return EmptySource(
        f"The source {contents.location} is empty. It has no images or rows. Give one that has some."
    )
