"""The Parquet files of one stage. Their names sort in the source's order.

A name depends on the source alone, so a task that runs twice overwrites its own file.
"""

import re
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from forte_ray.columns import ERROR, ID, ROW, count_partly_read, have_failed
from forte_ray.storage.paths import File, Location

PART = re.compile(r"part-(\d+)\.parquet")


def part_at(folder: Location, number: int) -> Location:
    return folder / f"part-{number:012d}.parquet"


def as_parquet(table: pa.Table, footer: dict[str, str] | None = None) -> bytes:
    """Return the table as a Parquet file. ``footer`` stays out of the schema, so a folder's files share one schema."""
    buffer = pa.BufferOutputStream()
    with pq.ParquetWriter(buffer, table.schema, write_page_checksum=True, **_packing(table.schema)) as writer:
        writer.write_table(table)
        if footer:
            writer.add_key_value_metadata(footer)
    return buffer.getvalue().to_pybytes()


def _packing(schema: pa.Schema) -> dict[str, Any]:
    """Return the writer's options. Packing vectors would take most of the time, and save a twentieth of the bytes."""
    others = [column.name for column in schema if column.type != pa.list_(pa.float32())]
    if len(others) == len(schema):
        return {"compression": "zstd"}
    return {
        "compression": dict.fromkeys(others, "zstd"),
        "use_dictionary": others,
        "write_statistics": others,
    }


def write_part(table: pa.Table, folder: Location) -> None:
    """Write the table, without ROW, to a file that is named after its first row."""
    part_at(folder, table[ROW][0].as_py()).write(
        as_parquet(table.drop_columns(ROW).replace_schema_metadata())
    )


def read_part(part: Location, columns: list[str] | None = None) -> pa.Table:
    parquet = pq.ParquetFile(pa.BufferReader(part.read()), page_checksum_verification=True)
    return parquet.read(columns, use_threads=False)


def parts_in(folder: Location) -> dict[int, File]:
    """Return a folder's parts by their numbers, in ascending order."""
    named = ((PART.fullmatch(file.location.relative_to(folder)), file) for file in folder.files())
    return dict(sorted((int(match[1]), file) for match, file in named if match))


@dataclass(frozen=True)
class WriteStats:
    """What the driver learns of rows that were written."""

    read: int = 0
    failed: int = 0
    flagged: int = 0
    first_failure: str | None = None
    ruled_out: int = 0
    partly_read: int = 0

    @classmethod
    def of(cls, table: pa.Table) -> Self:
        names = set(table.column_names)
        failed = table.filter(have_failed(table)) if ERROR in names else table[:0]
        is_scored = {"is_outlier", "p_value"} <= names
        return cls(
            read=len(table),
            failed=len(failed),
            flagged=pc.sum(table["is_outlier"], min_count=0).as_py() if is_scored else 0,
            first_failure=f"{failed[ID][0]}: {failed[ERROR][0]}" if len(failed) else None,
            ruled_out=len(table.filter(pc.field("reason") == "rule")) if is_scored else 0,
            partly_read=count_partly_read(table),
        )

    def __add__(self, later: Self) -> Self:
        return type(self)(
            self.read + later.read,
            self.failed + later.failed,
            self.flagged + later.flagged,
            self.first_failure or later.first_failure,
            self.ruled_out + later.ruled_out,
            self.partly_read + later.partly_read,
        )
