"""Lists of a run's rows, as `export` and the report write them. A spreadsheet takes no cell of one for a formula."""

import re
from collections.abc import Iterable, Sequence
from typing import IO, NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from forte_ray.columns import ID, SUSPECT_GROUP
from forte_ray.errors import InputError, first_line
from forte_ray.sources.formats.base import text_array, text_of
from forte_ray.sources.formats.csv_files import FIRST_ROWS, read_csv
from forte_ray.storage.addresses import locate
from forte_ray.storage.paths import Location, accessing

RUN = "forte_run"  # the folder of the scores
ROW_NUMBER = "forte_row"  # a row's place in them, which tells apart rows with one id
RISKY = r"^( *[=+\-@]|[\t\r\n'])"  # such a cell gets an apostrophe before it

_HEADER_BYTES = 1 << 16


def write_list(tables: Iterable[pa.Table], run: Location, stream: IO[bytes]) -> int:
    """Write rows as a CSV list with the first table's columns, and return their number."""

    def guarded(column: pa.Array) -> pa.Array:
        if (
            pa.types.is_integer(kind := column.type)
            or pa.types.is_floating(kind)
            or pa.types.is_boolean(kind)
        ):
            return column
        return pc.replace_substring_regex(text_array(column), RISKY, r"'\1", max_replacements=1)

    names = list[str]()
    count = 0
    for table in tables:
        options = pyarrow.csv.WriteOptions(include_header=not names)
        names = names or [name for name in table.column_names if name != RUN]
        cells = [
            guarded(table[name].combine_chunks())
            if name in table.column_names
            else pa.nulls(len(table), pa.string())
            for name in names
        ]
        header = guarded(pa.array([*names, RUN])).to_pylist()
        pyarrow.csv.write_csv(
            pa.table([*cells, pa.repeat(str(run), len(table))], header),
            sink := pa.BufferOutputStream(),
            options,
        )
        stream.write(sink.getvalue())
        count += len(table)
    return count


def is_id_list(location: Location) -> bool:
    if not (location.name.lower().endswith(".csv") and (file := location.file()) and file.size):
        return False
    first_lines = location.read(range(_HEADER_BYTES)).replace(b"\0", b"").lower().splitlines()[:FIRST_ROWS]
    return any(
        RUN.encode() in re.split(rb'[\s,;|"]|\xef\xbb\xbf|\xff\xfe|\xfe\xff', line) for line in first_lines
    )


def _header_row(rows: Sequence[Sequence[str]]) -> int | None:
    return next((place for place, cells in enumerate(rows) if ID in map(str.lower, cells)), None)


def _numbers(cells: pa.ChunkedArray, name: str, location: Location) -> pa.Array:
    """Return whole numbers, as a spreadsheet may have written them."""
    try:
        return cells.combine_chunks().cast(pa.float64()).cast(pa.int64())
    except pa.ArrowInvalid as error:
        raise InputError(
            f"The column {name} of {location} must hold whole numbers. {first_line(error)}."
        ) from None


def comparable(ids: pa.ChunkedArray) -> pa.Array:
    """Return ids as a list has them once it is read."""
    return pc.utf8_trim_whitespace(ids.cast(pa.large_string())).combine_chunks()


class IdList(NamedTuple):
    location: Location
    ids: pa.Array  # of rows, or of scans, with no spaces around them
    numbers: pa.Array  # of those rows, or null
    groups: list[int]  # of suspects, each of which is listed whole
    runs: list[str]

    @classmethod
    def read(cls, location: Location) -> Self:
        with accessing(location):
            table = read_csv(location, text_of(location.read()), _header_row)
        columns = dict(zip(map(str.lower, table.column_names), table.columns, strict=True))
        if ID not in columns:
            raise InputError(f"{location} has no column {ID}. Give a list as the report writes it.")
        nothing = pa.chunked_array([pa.nulls(len(table), pa.string())])
        guarded = [
            name and name[0] == "'" and bool(re.match(RISKY, name[1:])) for name in columns[ID].to_pylist()
        ]
        ids = pc.if_else(pa.array(guarded, pa.bool_()), pc.utf8_slice_codeunits(columns[ID], 1), columns[ID])
        named = ids.is_valid()
        groups = _numbers(
            columns.get(SUSPECT_GROUP, nothing).filter(pc.invert(named)), SUSPECT_GROUP, location
        )
        if ids.null_count == len(ids) and groups.null_count == len(groups):
            raise InputError(f"The list {location} is empty. Give one that names some images.")
        return cls(
            location,
            comparable(ids.filter(named)),
            _numbers(columns.get(ROW_NUMBER, nothing).filter(named), ROW_NUMBER, location),
            sorted(groups.drop_null().unique().to_pylist()),
            columns.get(RUN, nothing).drop_null().unique().to_pylist(),
        )

    @property
    def run(self) -> Location:
        if len(self.runs) != 1:
            raise InputError(
                f"{self.location} must name one run in its column {RUN}. Make a list for each run."
            )
        return locate(self.runs[0])
