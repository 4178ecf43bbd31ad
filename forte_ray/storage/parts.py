"""The Parquet files of one stage. Each holds one chunk of rows and is named after the first.

So a task that runs twice overwrites its own file, a rerun can tell what is left to do, and the folder reads
back in the source's order.
"""

import re
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from forte_ray.columns import ERROR, ID, ROW, usable
from forte_ray.storage.paths import File, Location

PART = re.compile(r"part-(\d+)\.parquet")


def write_part(
    table: pa.Table, folder: Location, metadata: dict[bytes, bytes] | None = None, numbered: bool = False
) -> None:
    """ROW is in the file only if it is ``numbered``."""
    part, buffer = folder / f"part-{table[ROW][0].as_py():012d}.parquet", pa.BufferOutputStream()
    table = (table if numbered else table.drop_columns(ROW)).replace_schema_metadata(metadata)
    pq.write_table(table, buffer, compression="zstd", write_page_checksum=True)
    part.write(buffer.getvalue().to_pybytes())


def read_part(part: Location, columns: list[str] | None = None) -> pa.Table:
    parquet = pq.ParquetFile(pa.BufferReader(part.read()), page_checksum_verification=True)
    return parquet.read(columns, use_threads=False)


def parts_in(folder: Location) -> dict[int, File]:
    """By their first rows, ascending."""
    named = ((PART.fullmatch(file.location.relative_to(folder)), file) for file in folder.files())
    return dict(sorted((int(match[1]), file) for match, file in named if match))


@dataclass(frozen=True)
class WriteStats:
    """What the driver learns of rows that were written."""

    read: int = 0
    failed: int = 0
    flagged: int = 0
    first_failure: str | None = None

    COLUMNS = (ID, ERROR, "is_outlier", "p_value")

    @classmethod
    def of(cls, table: pa.Table) -> Self:
        names = table.column_names
        failed = table.filter(~usable(table)) if ERROR in names else table[:0]
        flagged = table["is_outlier"].to_pylist().count(True) if {"is_outlier", "p_value"} <= {*names} else 0
        return cls(
            len(table), len(failed), flagged, f"{failed[ID][0]}: {failed[ERROR][0]}" if len(failed) else None
        )

    def __add__(self, later: Self) -> Self:
        return type(self)(
            self.read + later.read,
            self.failed + later.failed,
            self.flagged + later.flagged,
            self.first_failure or later.first_failure,
        )
