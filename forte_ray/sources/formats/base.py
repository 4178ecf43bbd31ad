"""Consecutive rows of a source. Each kind of file has its kind of reader, which works in any process."""

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import xxhash

from forte_ray.columns import ERROR, ID, IMAGE
from forte_ray.sources.formats.marks import START, marks_of
from forte_ray.storage.paths import File

Row = dict[str, Any]

IMAGES_AT_ONCE = 8
BYTES_AT_ONCE = 64 << 20
ROW_BYTES = 64 << 10  # a guess at a row's share of a file whose rows are not counted
UNCOUNTED = -1


class WiderColumns(Exception):
    """A value doesn't fit the type that the source's first rows suggested."""


def key_of(*content: object) -> int:
    """Return a hash that leaves room above it for the rows of any one file."""
    return xxhash.xxh3_64_intdigest(repr(content).encode(errors="backslashreplace")) >> 2


def spellings(wanted: Iterable[str], names: Collection[str]) -> dict[str, str]:
    """Return what each wanted column is called among ``names``.

    That is the same name, or else the only one that differs from it just in case or spaces.
    """

    def plain(name: str) -> str:
        return "_".join(name.casefold().split())

    alike = {
        column: [column] if column in names else [n for n in names if plain(n) == plain(column)]
        for column in wanted
    }
    return {column: matches[0] for column, matches in alike.items() if len(matches) == 1}


def version_of(file: File) -> tuple[str, int, str]:
    return file.location.address, file.size, file.etag


class RowReader(ABC):
    """Reads consecutive rows of a source, in any process."""

    @property
    @abstractmethod
    def count(self) -> int | None:
        """The number of its rows, or None if only reading them would tell."""

    @property
    def weight(self) -> int:
        """About how many rows it has."""
        return self.count or 0

    @abstractmethod
    def units(self) -> Iterable[tuple[int, int]]:
        """Yield a key and a count for each stretch of rows that depends on the same files.

        The key changes whenever those rows might. A reader without a count has one unit, of ``UNCOUNTED`` rows.
        """

    def version(self) -> int:
        """Return a number that changes with any of its units."""
        return key_of([key for key, _ in self.units()])

    @abstractmethod
    def read(self, schema: pa.Schema) -> Iterator[pa.Table]:
        """Yield its rows in small tables of this schema, with nulls for the columns that it lacks."""

    @property
    def columns(self) -> Mapping[str, pa.DataType] | None:
        """What its rows can carry besides the image. None if it only stands for a failure."""
        return None

    def split(self, rows: int) -> Iterable["RowReader"]:
        """Return readers of about this many rows each, as far as the format allows that with no byte fetched twice."""
        return [self]

    def select(self, offsets: np.ndarray, schema: pa.Schema) -> Iterator[pa.Table]:
        """Do as ``read`` does, for the rows at some ascending offsets."""
        start = 0
        for table in self.read(schema):
            in_table = offsets[slice(*np.searchsorted(offsets, [start, start + len(table)]))] - start
            if len(in_table):
                yield table if len(in_table) == len(table) else table.take(in_table)
            start += len(table)
            if start > offsets[-1]:
                return


@dataclass(frozen=True)
class Reader(RowReader):
    """A format whose files each hold many images. A subclass gives ``suffixes`` and ``rows``."""

    suffixes: ClassVar[tuple[str, ...]]

    file: File
    image_column: str | None  # if the user chose one
    types: Mapping[str, pa.DataType] = field(default_factory=dict)  # of the columns that the user keeps
    counted: int | None = None
    marks: str = field(default="", repr=False, compare=False)  # from ``marks_of``

    @abstractmethod
    def rows(self, wanted: Collection[str], with_images: bool) -> Iterator[Row]:
        """Yield ID, ERROR, IMAGE and the wanted columns, in one pass. Damage is a row's ERROR, and is not raised."""

    def filing_schema(self) -> pa.Schema:
        """Return its columns, or at least those that may hold its rows' classes and splits."""
        return pa.schema([])

    @property
    def count(self) -> int | None:
        return self.counted

    @property
    def weight(self) -> int:
        return self.file.size // ROW_BYTES + 1 if self.counted is None else self.counted

    def units(self) -> Iterable[tuple[int, int]]:
        key = key_of(version_of(self.file), self.image_column)
        return [(key, UNCOUNTED if self.counted is None else self.counted)]

    @property
    def columns(self) -> Mapping[str, pa.DataType]:
        return self.types

    def count_rows(self, wanted: Collection[str], most: int | None = None, stride: int = 0) -> dict[str, Any]:
        """Return, as JSON, the count of its rows or of the first ``most``, and the types of their columns.

        With a ``stride``, also mark where about every so many rows start, if the format can seek to them.
        """
        rows = []
        starts = []
        for row in islice(self.rows(wanted, False), most):
            rows.append({name: row[name] for name in wanted if name in row})
            starts.append(row.get(START))
        return {"count": len(rows), "types": value_types(rows), "marks": marks_of(starts, stride)}

    def knowing(self, types: Mapping[str, str], count: int | None = None, marks: str = "") -> Self:
        """Return the reader with what ``count_rows`` has found out."""
        return replace(self, types=as_types(types), counted=count, marks=marks)

    def read(self, schema: pa.Schema) -> Iterator[pa.Table]:
        kinds = {name: schema.field(name).type for name in self.types if name in schema.names}
        narrow = {name: kind for name, kind in kinds.items() if kind != pa.string()}

        def checked(row: Row) -> Row:
            for name, kind in narrow.items():
                if (actual := _type_of(row.get(name))) != kind and common_type([kind, actual]) != kind:
                    raise WiderColumns(name)
            return row

        return tables_of(map(checked, self.rows(kinds, IMAGE in schema.names)), schema)


@dataclass(frozen=True)
class Failure(RowReader):
    """One row for a file whose own rows can't be told."""

    name: str
    error: str
    values: Row = field(default_factory=dict)
    file: File | None = field(default=None, repr=False)

    @property
    def count(self) -> int:
        return 1

    def units(self) -> Iterable[tuple[int, int]]:
        return [(key_of(self), 1)]

    def read(self, schema: pa.Schema) -> Iterator[pa.Table]:
        return tables_of([self.values | {ID: self.name, ERROR: self.error}], schema)


def tables_of(rows: Iterable[Row], schema: pa.Schema) -> Iterator[pa.Table]:
    """Gather rows into small tables of this schema."""
    batch = []
    size = 0
    for row in rows:
        batch.append(row)
        size += len(row.get(IMAGE) or b"")
        if len(batch) == IMAGES_AT_ONCE or size > BYTES_AT_ONCE:
            yield _table(batch, schema)
            batch = []
            size = 0
    if batch:
        yield _table(batch, schema)


def _table(rows: Sequence[Row], schema: pa.Schema) -> pa.Table:
    def column(field: pa.Field) -> pa.Array:
        values = [row.get(field.name) for row in rows]
        if field.type == pa.string():
            values = list(map(as_text, values))
        elif pa.types.is_floating(field.type):
            values = [None if value is None else float(value) for value in values]
        return pa.array(values, field.type)

    return pa.table(list(map(column, schema)), schema)


def conformed(columns: Mapping[str, pa.Array], schema: pa.Schema) -> pa.Table:
    """Return the columns as a table of this schema, with nulls for those that are missing."""

    def column(field: pa.Field) -> pa.Array:
        if field.name not in columns:
            return pa.nulls(len(columns[ID]), field.type)
        values = columns[field.name]
        return text_array(values) if field.type == pa.string() else values.cast(field.type, safe=False)

    return pa.table(list(map(column, schema)), schema)


def text_array(values: pa.Array) -> pa.Array:
    return values if values.type == pa.string() else pa.array(map(as_text, values.to_pylist()), pa.string())


def text_of(data: bytes) -> str:
    from bs4.dammit import UnicodeDammit  # slow to import

    return (data and UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup) or ""


def as_text(value: object) -> str | None:
    """Return a value as text. Bytes are a name if they can be read as one, and otherwise a digest in hexadecimal."""
    if value is None:
        return None
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value.hex()
    text = (
        json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, dict | list) else str(value)
    )
    return text.encode(errors="backslashreplace").decode()


def common_type(kinds: Iterable[pa.DataType]) -> pa.DataType:
    """Return the type that holds all of these, which is text if no other does."""
    plain = {kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds} - {pa.null()}
    try:
        schemas = [pa.schema({"": kind}) for kind in plain]
        return pa.unify_schemas(schemas, promote_options="permissive")[0].type
    except (pa.ArrowException, ValueError):
        return pa.string()


def value_types(rows: Iterable[Row]) -> dict[str, str]:
    """Return the name of the Arrow type of each column of these rows."""
    kinds: dict[str, set[pa.DataType]] = {}
    for row in rows:
        for name, value in row.items():
            kinds.setdefault(name, set()).add(_type_of(value))
    return {
        name: str(pa.null() if seen == {pa.null()} else common_type(seen)) for name, seen in kinds.items()
    }


def _type_of(value: object) -> pa.DataType:
    if type(value) is int and abs(value) < 2**63:
        return pa.int64()
    return {type(None): pa.null(), bool: pa.bool_(), float: pa.float64()}.get(type(value), pa.string())


def as_types(names: Mapping[str, str]) -> dict[str, pa.DataType]:
    return {column: pa.type_for_alias(name) for column, name in names.items()}
