"""Lists of a run's rows, as `export` and the report write them. A spreadsheet takes no cell of one for a formula."""

import csv
import io
import re
from collections.abc import Iterable
from typing import IO, NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from forte_ray.columns import ID, SUSPECT_GROUP
from forte_ray.errors import InputError
from forte_ray.sources.formats.base import text_array, text_of
from forte_ray.storage.addresses import locate
from forte_ray.storage.paths import Location, accessing

RUN = "forte_run"  # the folder of the scores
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
    return RUN.encode() in location.read(range(_HEADER_BYTES)).replace(b"\0", b"").lower().partition(b"\n")[0]


class IdList(NamedTuple):
    location: Location
    ids: pa.Array  # of rows, or of scans
    groups: list[int]  # of suspects, each of which is listed whole
    runs: list[str]

    @classmethod
    def read(cls, location: Location) -> Self:
        with accessing(location):
            text = text_of(location.read())
        first = text.partition("\n")[0]
        try:
            rows = csv.DictReader(
                io.StringIO(text, newline=""), delimiter=max(",;\t|", key=first.count), strict=True
            )
            rows.fieldnames = [name.strip().lower() for name in rows.fieldnames or ()]
            if ID not in rows.fieldnames:
                raise InputError(
                    f"{location} has no column {ID} in its first line. Give a list as the report writes it."
                )
            ids = []
            groups = set()
            runs = dict[str, None]()
            for row in rows:
                runs[(row.get(RUN) or "").strip()] = None
                if name := row[ID]:
                    ids.append(name[1:] if name[0] == "'" and re.match(RISKY, name[1:]) else name)
                elif row.get(SUSPECT_GROUP):
                    groups.add(int(float(row[SUSPECT_GROUP])))
        except (csv.Error, ValueError, OverflowError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"{location} is not a list of ids: at line {rows.line_num}, {error}.") from None
        if not (ids or groups):
            raise InputError(f"The list {location} is empty. Give one that names some images.")
        return cls(
            location, pa.array(ids, pa.large_string()).unique(), sorted(groups), list(filter(None, runs))
        )

    @property
    def run(self) -> Location:
        if len(self.runs) != 1:
            raise InputError(
                f"{self.location} must name one run in its column {RUN}. Make a list for each run."
            )
        return locate(self.runs[0])
