"""CSV as spreadsheets save it: with any separator, title rows, empty rows and spaces around cells."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from forte_ray.errors import InputError
from forte_ray.images.formats import IMAGE_SUFFIXES, VOLUME_SUFFIXES
from forte_ray.sources.files import POOL
from forte_ray.storage.paths import Location

# Takes the first rows, and returns the header's place among them. That is -1 without a header, and None if they
# are no table of the wanted kind.
HeaderFinder = Callable[[Sequence[Sequence[str]]], int | None]

FIRST_ROWS = 50
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_FENCE = re.compile(r"```\w*")
_AT_ONCE = 4096
DELIMITERS = "\t,;|"

csv.field_size_limit(2**31 - 1)  # a cell may hold a whole mask


class Record(NamedTuple):
    lines: range  # of the text, from 0
    cells: list[str]


def names_an_image(cell: object) -> bool:
    return isinstance(cell, str) and cell.strip().lower().endswith(IMAGE_SUFFIXES + VOLUME_SUFFIXES)


def lines_of(text: str) -> Iterator[str]:
    """Yield the lines with their ends. ``str.splitlines`` would also cut at other characters."""
    return (line[0] for line in _LINE.finditer(text))


def records(text: str, delimiter: str) -> Iterator[Record]:
    """Yield the rows that are not empty, with no spaces around their cells. A pasted Markdown fence is no row."""
    reader = csv.reader(lines_of(text), delimiter=delimiter, skipinitialspace=True)
    start = 0
    for row in reader:
        if any(cells := [cell.strip() for cell in row]) and not _FENCE.fullmatch("".join(cells)):
            yield Record(range(start, reader.line_num), cells)
        start = reader.line_num


def _first_rows(text: str, delimiter: str) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows += (record.cells for record in itertools.islice(records(text[: 1 << 20], delimiter), FIRST_ROWS))
    return rows


def delimiter_of(text: str, find_header: HeaderFinder) -> str:
    """Return the delimiter that gives the header the most cells. ``csv.Sniffer`` is misled by titles and by one
    column.
    """

    def cells(delimiter: str) -> tuple[bool, int]:
        rows = _first_rows(text, delimiter)
        start = find_header(rows)
        if start is None or start < 0:
            return start is not None, min(map(len, rows), default=0)
        return True, len(rows[start])

    return max(DELIMITERS, key=cells)


def read_csv(location: Location, text: str, find_header: HeaderFinder) -> pa.Table:
    """Read every column as text, so that a code such as 007 stays what it is. Without a header, there is no row."""
    delimiter = delimiter_of(text, find_header)
    first_rows = _first_rows(text, delimiter)
    start = find_header(first_rows)
    if start is None:
        return pa.table({name: pa.nulls(0) for name in first_rows[0]} if first_rows else {})
    header = [""] * len(first_rows[0]) if start < 0 else first_rows[start]
    names = [name or f"column_{number}" for number, name in enumerate(header, 1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{location} has two columns called {repeated[0]}. Rename one.")
    body = itertools.islice(records(text, delimiter), start + 1, None)
    batches = []
    try:
        while block := list(itertools.islice(body, _AT_ONCE)):
            # Files that were joined repeat their header.
            rows = [_fitted(record, len(names), location) for record in block if record.cells != header]
            columns = ([row[place] or None for row in rows] for place in range(len(names)))
            batches.append(
                pa.record_batch([pa.array(cells, pa.string(), memory_pool=POOL) for cells in columns], names)
            )
    except csv.Error as error:
        raise InputError(f"{location} is not a table: {error}. Save it as CSV.") from None
    return pa.Table.from_batches(batches, pa.schema(dict.fromkeys(names, pa.string())))


def _fitted(record: Record, columns: int, location: Location) -> list[str]:
    if any(record.cells[columns:]) or any(_runs_over_paths(cell) for cell in record.cells if "\n" in cell):
        raise InputError(
            f"Line {record.lines.stop} of {location} doesn't fit its {columns} column(s). Put quotes around a cell "
            "that holds the separator, and close each quote."
        )
    return record.cells + [""] * columns


def _runs_over_paths(cell: str) -> bool:
    """Return whether a cell has swallowed the rows after it, as one does whose quote is never closed."""
    return any(map(names_an_image, re.split(r"[\n,;\t|]", cell.partition("\n")[2])))
