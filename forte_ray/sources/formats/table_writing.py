"""What the exports of Parquet and of Arrow files share."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.csv

from forte_ray.errors import Unreadable
from forte_ray.sources.access import look_up, read_file
from forte_ray.sources.formats.footers import holds_images
from forte_ray.sources.formats.path_lists import resolve_path
from forte_ray.storage.paths import Location

_GROUP_BYTES = 64 << 20


def write_batches(writer: Any, batches: Iterable[pa.RecordBatch]) -> int:
    """Write the batches in row groups of a useful size, and return the number of rows."""
    pending: list[pa.RecordBatch] = []
    size = count = 0
    for batch in batches:
        pending.append(batch)
        size += batch.nbytes
        count += len(batch)
        if size > _GROUP_BYTES:
            writer.write_table(pa.Table.from_batches(pending))
            pending = []
            size = 0
    if pending:
        writer.write_table(pa.Table.from_batches(pending))
    return count


def with_linked_images(batch: pa.RecordBatch, root: Location) -> pa.RecordBatch:
    """Put into its row each image that the row only names, since the path wouldn't lead to it from an export."""

    def filled(cell: dict[str, Any] | None) -> dict[str, Any] | None:
        with suppress(Unreadable):
            if cell and cell["bytes"] is None and cell.get("path"):
                return cell | {"bytes": read_file(look_up([resolve_path(cell["path"], root)])[0])}
        return cell

    for place, field in enumerate(batch.schema):
        if pa.types.is_struct(field.type) and holds_images(field.type):
            data = batch[place].field("bytes")
            if data.null_count and not pa.types.is_null(data.type):
                batch = batch.set_column(
                    place, field, pa.array(map(filled, batch[place].to_pylist()), field.type)
                )
    return batch
