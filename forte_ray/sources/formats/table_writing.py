"""What the exports of Parquet and of Arrow files share."""

import base64
from collections.abc import Iterable
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from forte_ray.errors import Unreadable
from forte_ray.notes import note
from forte_ray.sources.access import look_up, read_file
from forte_ray.sources.formats.footers import holds_images, holds_several_images, plain_schema, without_views
from forte_ray.sources.formats.path_lists import resolve_path
from forte_ray.storage.paths import Location

_GROUP_BYTES = 64 << 20


def parquet_writer(draft: IO[bytes], schema: pa.Schema) -> pq.ParquetWriter:
    """Return a writer whose file is read with this schema. It takes no view types, which Arrow can't always write."""
    plain = plain_schema(schema)
    writer = pq.ParquetWriter(draft, plain, compression="zstd")
    if plain != schema:
        writer.add_key_value_metadata({"ARROW:schema": base64.b64encode(schema.serialize())})
    return writer


def exported_schema(schema: pa.Schema) -> pa.Schema:
    """Return a table's schema with room for images. Where all rows have only paths, the bytes may have no type."""

    def with_room(field: pa.Field) -> pa.Field:
        if pa.types.is_struct(field.type) and holds_images(field.type):
            parts = [
                part.with_type(pa.binary()) if (part.name, part.type) == ("bytes", pa.null()) else part
                for part in field.type
            ]
            return field.with_type(pa.struct(parts))
        if pa.types.is_list(field.type):
            return field.with_type(pa.list_(with_room(field.type.value_field)))
        if pa.types.is_large_list(field.type):
            return field.with_type(pa.large_list(with_room(field.type.value_field)))
        return field

    return pa.schema(map(with_room, schema), schema.metadata)


def write_rows(
    writer: Any, schema: pa.Schema, batches: Iterable[tuple[pa.RecordBatch, np.ndarray]], root: Location
) -> None:
    """Write the rows at some places of each batch, in row groups of a useful size. Relative paths start at ``root``."""
    schema = getattr(writer, "schema", schema)
    pending: list[pa.RecordBatch] = []
    size = 0
    for batch, places in batches:
        if len(places):
            rows = without_views(batch).take(places)
            pending.append(
                pa.record_batch(
                    [_filled(*pair, root) for pair in zip(rows.columns, schema, strict=True)], schema
                )
            )
            size += pending[-1].nbytes
        if size > _GROUP_BYTES:
            writer.write_table(pa.Table.from_batches(pending))
            pending = []
            size = 0
    if pending:
        writer.write_table(pa.Table.from_batches(pending))


def _filled(column: pa.Array, field: pa.Field, root: Location) -> pa.Array:
    """Put into a column each image that it only names, since the path wouldn't lead to it from an export."""

    def filled(cell: Any) -> Any:
        if isinstance(cell, list):
            return list(map(filled, cell))
        if not cell or cell["bytes"] is not None or not cell.get("path"):
            return cell
        try:
            return cell | {"bytes": read_file(look_up([resolve_path(cell["path"], root)])[0])}
        except Unreadable as error:
            note("files_not_exported", f"A table names {cell['path']}, which is not exported: {error}.")
            return cell

    images = column.flatten() if holds_several_images(column.type) else column
    if pa.types.is_struct(images.type) and holds_images(images.type) and images.field("bytes").null_count:
        return pa.array(map(filled, column.to_pylist()), field.type)
    return column if column.type == field.type else column.cast(field.type)
