"""Turn the sorted files of each address into the items of one source."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import FOLDER, ID, embedding_column
from forte_ray.errors import EmptySource, InputError, Unreadable, listed
from forte_ray.images.formats import PARQUET_SUFFIXES
from forte_ray.notes import note
from forte_ray.sources.access import look_up
from forte_ray.sources.classify_files import ClassifiedFiles
from forte_ray.sources.files import Files, addresses_of, joined_addresses
from forte_ray.sources.formats import path_lists
from forte_ray.sources.formats.base import Failure, Reader, key_of, spellings, version_of
from forte_ray.sources.formats.footers import Footer
from forte_ray.sources.formats.hugging_face import is_metadata
from forte_ray.sources.formats.image_files import ImageFiles, InputFile
from forte_ray.sources.formats.listed_files import ListedFiles, list_items
from forte_ray.sources.formats.names_in_lists import FOUND, by_names
from forte_ray.sources.formats.parquet import ParquetRows
from forte_ray.sources.formats.registry import reader_for
from forte_ray.sources.formats.tables import TableReader, nested_columns
from forte_ray.sources.source import Item, MissingColumn
from forte_ray.sources.unsupported import advice, advice_on
from forte_ray.storage.paths import File, Location, thread_map


@dataclass
class ItemCollector:
    """Collects the items of each address of a source, and the files that its rows depend on."""

    image_column: str | None
    image_root: Location | None
    passthrough: Sequence[str]
    encoders: Sequence[str]  # none, if the rows are images
    data: Sequence[Footer]  # at all addresses
    named: set[Location]  # likewise
    items: list[Item] = field(default_factory=list)
    files: list[File | Files] = field(default_factory=list)
    seen: set[File] = field(default_factory=set)  # those of them that stand alone
    taken: set[File] = field(default_factory=set)  # that have given their items
    left_out: list[File] = field(default_factory=list)
    file_counts: Counter[str] = field(default_factory=Counter)  # by what becomes of them, as in ``Rows``
    unnamed_tables: list[File] = field(default_factory=list)  # those that might have the user's columns

    def add(self, contents: ClassifiedFiles) -> None:
        """Add the items of one address. Raises ``InputError`` if it has none, or can't be read as the user asks."""
        left_out_before = len(self.left_out)
        nested = [footer.file for footer in contents.footers if self._is_nested(footer)]
        tables = {
            footer.file: self._table(footer) for footer in contents.footers if footer.file not in nested
        }
        readers = {file: reader for file, reader in tables.items() if reader is not None}
        linked = self._link(contents.footers, readers)
        archives, unread = self._archives([*contents.archives, *nested])
        images, entries = self._loose_files(contents, linked, archives)

        items: dict[File, list[Item]] = {entry.file: [entry] for entry in entries}
        items |= {file: [reader] for file, reader in (*archives.items(), *readers.items())}
        self.file_counts["read"] += (
            len(images) + len(items) + sum(entry.file in linked for entry in contents.entries)
        )
        self._add_lists(contents, [*contents.lists, *(file for file in tables if file not in readers)], items)
        if not (items or images) and not (contents.damaged and self.data):
            raise empty(contents, unread)
        items |= {
            file: [Failure(str(file.location), why, file=file if file.etag else None)]
            for file, why in contents.damaged.items()
        }
        for file in (*contents.others, *unread):
            if file.location in contents.named and advice(file):
                items[file] = [Failure(str(file.location), f"the file is {advice(file)}", file=file)]
                self.file_counts["read"] += 1
            else:
                self.left_out.append(file)
        self.left_out += contents.hidden
        self.file_counts.update(
            read=len(contents.damaged),
            side_files=contents.side_files,
            tables=contents.descriptions + len(contents.caches),
            left_out=len(self.left_out)
            - left_out_before
            + len(contents.derived or ())
            + contents.crawl_summaries,
        )

        self._add_in_order(items, images, contents.order)
        self._depend_on(linked)
        self.taken |= {*items, *linked}

    def _link(self, footers: Sequence[Footer], readers: dict[File, ParquetRows]) -> dict[File, None]:
        """Make each table's reader depend on the image files that its rows name, and return those files."""
        linked: dict[File, None] = {}
        for footer in footers:
            if files := self._linked(footer, readers):
                linked |= dict.fromkeys(files)
                readers[footer.file] = replace(readers[footer.file], linked=key_of(*map(version_of, files)))
        return linked

    def _loose_files(
        self, contents: ClassifiedFiles, linked: Collection[File], archives: Collection[File]
    ) -> tuple[Files, list[InputFile]]:
        """Return the images and the other entries that are files of their own."""
        images = contents.images
        entries = [entry for entry in contents.entries if entry.file not in linked]
        if self.encoders:
            promised = (entry.file for entry in entries if entry.promised)
            self._refuse_images(itertools.chain(images, promised, archives))
            self.left_out += [entry.file for entry in entries]
            entries = []
        has_columns = self.data or archives or self._names_a_list(contents)
        if self.image_column and (entries or images) and not has_columns:
            raise MissingColumn(
                f"{contents.location} holds image files, which have no column {self.image_column}."
            )
        if contents.order:
            return images[:0], [*entries, *map(InputFile, images)]
        return images, entries

    def _add_in_order(self, items: dict[File, list[Item]], images: Files, order: Sequence[str]) -> None:
        """Merge the items with the plain images, in the user's order or else by address."""
        places = {address: place for place, address in enumerate(order)}

        def position(file: File) -> tuple[int, str]:
            return places.get(file.location.address, 0), file.location.address

        for file in sorted(items.keys() - self.taken, key=position):
            before = images.place_of(file.location.address)
            self._add_images(images[:before])
            images = images[before:]
            self.items += items[file]
            self._depend_on([file])
            for item in items[file]:
                if isinstance(item, InputFile):
                    self._depend_on([item.file, *item.sidecars])
                elif isinstance(item, ListedFiles):
                    self.files.append(item.files)
        self._add_images(images)

    def drop_repeats(self) -> None:
        """Read a file once that several addresses reach. A list's row for it wins, since that has columns."""
        loose = [item for item in self.items if type(item) is ImageFiles]
        packed = [item.files for item in self.items if isinstance(item, ListedFiles)]
        unlisted = [item.file for item in self.items if isinstance(item, InputFile) and not item.listed]
        listed = {item.file for item in self.items if isinstance(item, InputFile) and item.listed}
        if unlisted and packed:
            addresses = addresses_of(file.location.address for file in unlisted)
            in_lists = pc.is_in(addresses, joined_addresses(part.addresses() for part in packed)).to_numpy()
            listed.update(itertools.compress(unlisted, in_lists))
        self.items = [
            item
            for item in self.items
            if not (isinstance(item, InputFile) and not item.listed and item.file in listed)
        ]
        if not loose or (len(loose) == 1 and not self.seen):
            return
        parts = [cast(Files, item.files) for item in loose]
        alone = joined_addresses(
            [addresses_of(file.location.address for file in self.seen), *map(Files.addresses, packed)]
        )
        every = joined_addresses([alone, *map(Files.addresses, parts)])
        first = (pc.index_in(every, every).to_numpy() == np.arange(len(every)))[len(alone) :]
        masks = np.split(first, np.cumsum([len(part) for part in parts]))
        left = {id(part): part.where(mask) for part, mask in zip(parts, masks, strict=False)}
        items = (
            ImageFiles(left[id(item.files)]) if type(item) is ImageFiles else item for item in self.items
        )
        self.items = [item for item in items if not isinstance(item, ImageFiles) or item.files]
        self.files = [left.get(id(file), file) for file in self.files]

    def single_files(self) -> Iterator[Location]:
        """Yield the files that are items of their own, as scans are."""
        return (item.file.location for item in self.items if isinstance(item, InputFile))

    def _refuse_images(self, files: Iterable[File]) -> None:
        for file in files:
            raise InputError(
                f"The source holds both images, such as {file.location}, and embeddings, such as "
                f"{self.data[0].file.location}. Choose one with a pattern, such as '*.parquet' or '**/*.jpg'."
            )

    @staticmethod
    def _names_a_list(contents: ClassifiedFiles) -> bool:
        tables = (*contents.lists, *(footer.file for footer in contents.footers))
        return any(file.location in contents.named or is_metadata(file) for file in tables)

    def _is_nested(self, footer: Footer) -> bool:
        plain = not self.image_column and (footer.image_columns or footer.encoders)
        return not (self.encoders or plain) and bool(nested_columns(footer.schema, self.image_column))

    def _archives(self, files: Sequence[File]) -> tuple[dict[File, Reader], list[File]]:
        """Return a reader for each archive and table, and the tables that have no images."""
        readers = [(reader_for(file.location.name) or TableReader)(file, self.image_column) for file in files]
        tables = [reader for reader in readers if isinstance(reader, TableReader)]
        unread = {
            table.file: None
            for table, holds in zip(tables, thread_map(TableReader.holds_images, tables), strict=True)
            if not holds
        }
        return {reader.file: reader for reader in readers if reader.file not in unread}, list(unread)

    def _add_lists(
        self, contents: ClassifiedFiles, files: Sequence[File], items: dict[File, list[Item]]
    ) -> None:
        """Add the rows of lists of paths. Beside images, a table is taken to describe them, unless the user names
        it.
        """
        has_images = bool(items or contents.images)
        for file in files:
            is_named = file.location in contents.named
            name = file.location.name.lower()
            may_list = is_named or not (has_images or self.data or name.endswith(".txt"))
            must = (is_named and not (contents.order and has_images)) or name.endswith(PARQUET_SUFFIXES)
            if may_list and (rows := self._list(file, must)):
                if self.encoders:
                    self._refuse_images([file])
                items[file] = rows
                self.file_counts["tables"] += 1
            elif has_images and is_metadata(file) and not self.encoders:
                self.file_counts["tables"] += 1
                if set(self.passthrough) - {ID, FOLDER} and file.location not in self.named:
                    try:
                        self._describe(contents.images, file, items)
                    except path_lists.NamesNoImages as error:
                        note("metadata_mismatch", f"A table is passed over. {error}")
            else:
                self.left_out.append(file)
                if not name.endswith(".txt"):
                    self.unnamed_tables.append(file)

    def _describe(self, images: Files, table: File, items: dict[File, list[Item]]) -> None:
        """Give images the columns of their first row in a table. They keep their ids and their order."""
        parts = (
            part.entries() if isinstance(part, ListedFiles) else [part]
            for part in self._list(table, must=True)
        )
        rows = [row for part in parts for row in part if isinstance(row, InputFile) and row.listed]
        about = {row.file.location.address: row.listed for row in reversed(rows)}
        items |= {file: [InputFile(file)] for file in images.where(images.within(about)) if file not in items}
        for file in {row.file for row in rows} & items.keys():
            if isinstance(entry := items[file][0], InputFile) and (
                listed_row := about[file.location.address]
            ):
                items[file] = [entry._replace(listed=listed_row._replace(name=None))]
        if missing := [row.file for row in rows if not row.file.etag]:
            note(
                "metadata_mismatch",
                f"{table.location} names {len(missing):,} file(s) that are not there, such as {missing[0].location}.",
            )
        if len(about) < len(rows):
            note(
                "metadata_mismatch",
                f"{table.location} has several rows for some images. Each takes its first.",
            )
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
        """Return a table's reader, or None if it holds neither images nor embeddings."""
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
                name: called
                for name, called in spellings(set(self.passthrough) - {ID}, footer.schema.names).items()
                if name != called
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
        reader = readers.get(footer.file)
        places = []
        for path in footer.linked_paths(reader.image_column) if reader and reader.image_column else ():
            with suppress(Unreadable):
                places.append(path_lists.resolve_path(path, self._root(footer.file)))
        return look_up(places)

    def _list(self, file: File, must: bool) -> list[Item]:
        try:
            table = path_lists.read_table(file, self.image_column)
        except Unreadable as error:
            return [Failure(str(file.location), str(error))]
        column = path_lists.path_column(table[:50], self.image_column, file.location)
        root = self._root(file)
        if column and not len(table):
            if must:
                raise InputError(f"The list {file.location} is empty. Give one that names some images.")
            return []
        if column and (items := list_items(file.location, table, column, root, self.passthrough)):
            return [*items]
        if not (column or must):
            return []
        if self.image_column and not column:
            raise MissingColumn(
                f"{file.location} has no column {self.image_column}. It has: {listed(table.column_names)}."
            )
        return [
            *list_items(file.location, by_names(file, table, column, root), FOUND, root, self.passthrough)
        ]


def empty(contents: ClassifiedFiles, unread: Sequence[File] = ()) -> InputError:
    for file, why in contents.damaged.items():
        cure = "" if "run `" in why else " Replace the file."
        return InputError(f"Can't read {file.location}: {why}.{cure}")
    if told := advice_on([*contents.others, *unread]):
        return EmptySource(f"The source {contents.location} has no image in a format that is read.{told}")
    return EmptySource(
        f"The source {contents.location} is empty. It has no images or rows. Give one that has some."
    )
