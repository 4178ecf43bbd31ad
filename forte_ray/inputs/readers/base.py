"""Consecutive rows of a source. Each kind of file has its kind of span, which can be read anywhere."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from forte_ray.columns import ERROR, ID, IMAGE

Row = dict[str, Any]

IMAGES_AT_ONCE = 8
BYTES_AT_ONCE = 64 << 20
# Readers that share a compressed stretch each go through it from its start, so more of them means more waste.
MAX_READERS = 8


class RowReader(ABC):
    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, schema: pa.Schema) -> Iterator[pa.Table]:
        """Its rows in small tables of this schema, with nulls for the columns that it lacks."""

    @property
    def columns(self) -> Mapping[str, pa.DataType] | None:
        """What its rows can carry besides the image. None if it only stands for a failure."""
        return None

    def split(self, rows: int) -> Iterable["RowReader"]:
        """Spans of about this many rows, as far as the format allows."""
        return [self]

    def select(self, offsets: np.ndarray, schema: pa.Schema) -> Iterator[pa.Table]:
        """``read``, for some of its rows, which ascend."""
        start = 0
        for table in self.read(schema):
            own = offsets[slice(*np.searchsorted(offsets, [start, start + len(table)]))] - start
            if len(own):
                yield table if len(own) == len(table) else table.take(own)
            start += len(table)
            if start > offsets[-1]:
                return


@dataclass(frozen=True)
class Failure(RowReader):
    """One row for a file whose own rows can't be told."""

    name: str
    error: str
    values: Row = field(default_factory=dict)

    def __len__(self) -> int:
        return 1

    def read(self, schema: pa.Schema) -> Iterator[pa.Table]:
        return tables_of([self.values | {ID: self.name, ERROR: self.error}], schema)


def tables_of(rows: Iterable[Row], schema: pa.Schema) -> Iterator[pa.Table]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += len(row.get(IMAGE) or b"")
        if len(batch) == IMAGES_AT_ONCE or size > BYTES_AT_ONCE:
            yield _table(batch, schema)
            batch, size = [], 0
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
    def column(field: pa.Field) -> pa.Array:
        if field.name not in columns:
            return pa.nulls(len(columns[ID]), field.type)
        values = columns[field.name]
        return text_array(values) if field.type == pa.string() else values.cast(field.type, safe=False)

    return pa.table(list(map(column, schema)), schema)


def text_array(values: pa.Array) -> pa.Array:
    return values if values.type == pa.string() else pa.array(map(as_text, values.to_pylist()), pa.string())


def as_text(value: object) -> str | None:
    """Bytes are a name if they can be read as one, and otherwise a digest."""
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
    """The type that holds them all, which is text if no other does."""
    plain = {kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds} - {pa.null()}
    try:
        return pa.unify_schemas([pa.schema({"": kind}) for kind in plain], promote_options="permissive")[
            0
        ].type
    except (pa.ArrowException, ValueError):
        return pa.string()
