"""Lists of a run's rows, as `export` and the report write them. A spreadsheet takes no cell of one for a formula."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import IO, NamedTuple, Self

import numpy as np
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
PICKED = "forte_picked"  # true for rows that were chosen by their embeddings, and so are no fair sample
# The further columns of the list that a report downloads.
CHOICE, LABEL, LABEL_COLUMN = "choice", "corrected_label", "label_column"
# What a choice may be. The last two swap copies, which says nothing of whether their picture is good.
ACCEPT, REJECT, KEEP, DROP = "accept", "reject", "keep", "drop"
_CHOICES = {ACCEPT, REJECT, KEEP, DROP}
RISKY = r"^( *[=+\-@]|[\t\r\n'])"  # such a cell gets an apostrophe before it

_HEADER_BYTES = 1 << 16


def write_list(tables: Iterable[pa.Table], stream: IO[bytes]) -> int:
    """Write rows that have RUN as a CSV list with the first table's columns, and return their number."""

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
        names = names or [*(name for name in table.column_names if name != RUN), RUN]
        cells = [
            guarded(table[name].combine_chunks())
            if name in table.column_names
            else pa.nulls(len(table), pa.string())
            for name in names
        ]
        header = guarded(pa.array(names)).to_pylist()
        pyarrow.csv.write_csv(
            pa.table(cells, header),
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
    words = re.split(rb'[\s,;|"]|\xef\xbb\xbf|\xff\xfe|\xfe\xff', b"\n".join(first_lines))
    return RUN.encode() in words or ROW_NUMBER.encode() in words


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
    """Return ids as a list has them once it is read. An editor may save é as one character or as two."""
    return pc.utf8_normalize(pc.utf8_trim_whitespace(ids.cast(pa.large_string())), "NFC").combine_chunks()


def _unguarded(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Take off the apostrophes that keep a spreadsheet from reading cells as formulas."""
    guarded = [text and text[0] == "'" and bool(re.match(RISKY, text[1:])) for text in cells.to_pylist()]
    return pc.if_else(pa.array(guarded, pa.bool_()), pc.utf8_slice_codeunits(cells, 1), cells)


def read_list(location: Location) -> pa.Table:
    """Return a list's columns as text, with nulls for those that it lacks. CHOICE is there only if the list has it."""
    with accessing(location):
        table = read_csv(location, text_of(location.read()), _header_row)
    spelled = ("_".join(name.lower().split()) for name in table.column_names)
    columns = dict(zip(spelled, table.columns, strict=True))
    if ID not in columns:
        raise InputError(f"{location} has no column {ID}. Give a list as the report writes it.")
    nothing = pa.chunked_array([pa.nulls(len(table), pa.string())])
    names = (ID, SUSPECT_GROUP, ROW_NUMBER, RUN, LABEL, LABEL_COLUMN, PICKED)
    texts = {name: _unguarded(columns.get(name, nothing).cast(pa.string())) for name in names}
    if all(texts[name].null_count == len(table) for name in (ID, SUSPECT_GROUP)):
        raise InputError(f"The list {location} is empty. Give one that names some images.")
    choices = pc.utf8_lower(columns.get(CHOICE, nothing).fill_null(""))
    made = set(choices.unique().to_pylist()) - {""}
    # A list from `export` may have a user's own column of that name.
    if made & _CHOICES or (CHOICE in columns and LABEL in columns):
        if unknown := made - _CHOICES:
            raise InputError(
                f"{location} has the {CHOICE} {min(unknown)!r}. Give {ACCEPT}, {REJECT} or nothing."
            )
        texts[CHOICE] = choices
    return pa.table(texts)


class IdList(NamedTuple):
    location: Location
    ids: pa.Array  # of rows, or of scans, with no spaces around them
    numbers: pa.Array  # of those rows, or null
    groups: list[int]  # of suspects, each of which is listed whole
    excepted: pa.Array  # ids that those groups don't stand for, since the list makes another choice for them
    runs: list[str]
    is_picked: bool = False

    @classmethod
    def read(cls, location: Location, choices: Collection[str] = (ACCEPT,)) -> Self:
        """Read a list. Of one that a report has downloaded, only the rows with one of these choices count."""
        return cls._of_choices(location, read_list(location), choices)

    @classmethod
    def read_by_run(cls, location: Location, choices: Collection[str] = (ACCEPT,)) -> list[Self]:
        """Do as ``read`` does, with a list for each run that it names."""
        table = read_list(location)
        runs = table[RUN].drop_null().unique().to_pylist()
        if len(runs) > 1 and table[RUN].null_count:
            raise InputError(f"{location} names several runs, so each of its lines needs a value for {RUN}.")
        parts = [table.filter(pc.field(RUN) == run) for run in runs] if len(runs) > 1 else [table]
        return [cls._of_choices(location, part, choices) for part in parts]

    @classmethod
    def _of_choices(cls, location: Location, table: pa.Table, choices: Collection[str]) -> Self:
        if CHOICE not in table.column_names:
            return cls.of(location, table, np.ones(len(table), bool))
        return cls.of(location, table, pc.is_in(table[CHOICE], pa.array(choices)).to_numpy())

    @classmethod
    def of(cls, location: Location, table: pa.Table, chosen: np.ndarray) -> Self:
        """Return some rows of ``read_list``'s table."""
        is_named = table[ID].is_valid().to_numpy()
        named, groups = table.filter(chosen & is_named), table.filter(chosen & ~is_named)
        return cls(
            location,
            comparable(named[ID]),
            _numbers(named[ROW_NUMBER], ROW_NUMBER, location),
            sorted(_numbers(groups[SUSPECT_GROUP], SUSPECT_GROUP, location).drop_null().unique().to_pylist()),
            comparable(table[ID].filter(~chosen & is_named)),
            table[RUN].drop_null().unique().to_pylist(),
            table[PICKED].null_count < len(table),
        )

    @property
    def is_empty(self) -> bool:
        return not len(self.ids) and not self.groups

    @property
    def run(self) -> Location:
        if len(self.runs) != 1:
            raise InputError(
                f"{self.location} must name one run in its column {RUN}. Make a list for each run."
            )
        return locate(self.runs[0])
