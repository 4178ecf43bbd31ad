"""Write a Parquet or an Arrow file again, with only the chosen rows."""

import bisect
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Any

import numpy as np
import pyarrow as pa

from forte_ray.errors import Unreadable
from forte_ray.exporting.formats.chosen_rows import Exported, FileSelection
from forte_ray.exporting.formats.relabelling import batch_with
from forte_ray.images.formats import PARQUET_SUFFIXES
from forte_ray.notes import note
from forte_ray.sources.access import look_up, read_file
from forte_ray.sources.formats.footers import (
    holds_images,
    holds_several_images,
    open_parquet,
    parquet_writer,
    without_views,
)
from forte_ray.sources.formats.path_lists import resolve_path
from forte_ray.sources.formats.tables import FILE_MARK, cells_in, column_in, open_table, schema_of
from forte_ray.storage.paths import File, Location

_EXPORTED_AT_ONCE = 256

_GROUP_BYTES = 64 << 20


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


def export_parquet(file: File, selection: FileSelection, draft: IO[bytes]) -> Exported:
    """Write the chosen rows. Only the row groups with chosen rows are fetched."""
    with open_parquet(file) as parquet:
        schema = exported_schema(parquet.schema_arrow)
        sizes = [parquet.metadata.row_group(number).num_rows for number in range(parquet.num_row_groups)]
    wanted = selection.offsets[selection.chosen]
    is_read = np.zeros(sum(sizes), bool)

    def chosen() -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        for start, batch in _batches_with(file, np.cumsum([0, *sizes]), wanted):
            is_read[start : start + len(batch)] = True
            batch = batch_with(
                batch, selection.label_column, selection.labels_between(start, start + len(batch))
            )
            yield batch, wanted[slice(*np.searchsorted(wanted, [start, start + len(batch)]))] - start

    with parquet_writer(draft, schema) as writer:
        write_rows(writer, schema, chosen(), selection.root)
    written = selection.chosen & is_read[selection.offsets]
    return Exported(written, selection.chosen & ~written, relabelled=len(selection.labels))


def _batches_with(file: File, starts: np.ndarray, wanted: np.ndarray) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Yield the batches around the wanted rows, with their starts. A damaged page costs the rest of its group."""
    groups = deque(np.unique(np.searchsorted(starts, wanted, "right") - 1).tolist())
    while groups:
        number = groups.popleft()
        with suppress(Unreadable), open_parquet(file) as parquet:
            while True:
                start = int(starts[number])
                for batch in parquet.iter_batches(_EXPORTED_AT_ONCE, [number], use_threads=False):
                    yield start, batch
                    start += len(batch)
                if not groups:
                    return
                number = groups.popleft()


def export_table(
    file: File, image_column: str | None, selection: FileSelection, draft: IO[bytes]
) -> Exported:
    """Write each row that has a chosen image, whole. Its other columns may speak of all its images."""
    schema = exported_schema(schema_of(file))
    column = column_in(schema, image_column, file)
    wanted = selection.offsets[selection.chosen]
    written = [np.zeros(0, bool)]

    def chosen() -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        start = 0
        for batch in _sound_batches(file):
            counts = np.array([len(cells_in(cell)) for cell in batch[column]], int)
            edges = start + np.append(0, np.cumsum(counts))
            is_taken = np.diff(np.searchsorted(wanted, edges)) > 0
            written.append(np.repeat(is_taken, counts))
            of_images = selection.labels_between(start, edges[-1])
            labels = {bisect.bisect(edges, start + place) - 1: label for place, label in of_images.items()}
            start = edges[-1]
            yield batch_with(batch, selection.label_column, labels), np.flatnonzero(is_taken)

    with _writer(file, draft, schema) as writer:
        write_rows(writer, schema, chosen(), selection.root)
    rows = np.isin(selection.offsets, np.flatnonzero(np.concatenate(written)))
    return Exported(rows, selection.chosen & ~rows, relabelled=len(selection.labels))


def _sound_batches(file: File) -> Iterator[pa.RecordBatch]:
    with suppress(Unreadable), open_table(file) as (_, batches):
        yield from batches


def _writer(file: File, draft: IO[bytes], schema: pa.Schema) -> Any:
    """Return a writer of the file's own format."""
    if file.location.name.lower().endswith(PARQUET_SUFFIXES):
        return parquet_writer(draft, schema)
    is_file = read_file(file, part=range(len(FILE_MARK))) == FILE_MARK
    return (pa.ipc.new_file if is_file else pa.ipc.new_stream)(draft, schema)
