"""A CSV or Parquet file whose rows name images, with columns that describe them."""

import csv
import io
import itertools
import os
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.json

from forte_ray.columns import ID, PATIENT
from forte_ray.errors import InputError, Unreadable, first_line, listed
from forte_ray.images.formats import IMAGE_SUFFIXES, PARQUET_SUFFIXES, VOLUME_SUFFIXES
from forte_ray.inputs.access import look_up, require_restored
from forte_ray.inputs.listing import is_hidden
from forte_ray.inputs.readers.base import Failure, as_text, spellings, text_of
from forte_ray.inputs.readers.footers import open_parquet
from forte_ray.inputs.readers.image_files import InputFile, Listed
from forte_ray.storage.addresses import locate
from forte_ray.storage.paths import Archived, File, Location

_PATH_COLUMN = re.compile(r"path|(file|image|img)[ _-]?(path|name|file)?", re.IGNORECASE)
_FIRST_ROWS = 50
_LONGEST_PATH = 1024


def resolve(path: str | None, root: Location) -> Location:
    """Where a path in a user's table leads. A relative one starts from ``root``."""
    path = (path or "").strip().replace("\\", "/").removeprefix("file://")
    if not path or "\0" in path:
        raise Unreadable("the row has no path")
    if not (path.startswith("s3://") or root.address.startswith("s3://")):
        path = os.fsdecode(path.encode(errors="surrogateescape"))  # as the system names it, in any locale
    if path.startswith(("s3://", "/", "~/")) and (path.startswith("s3://") or "://" not in path):
        return root.at(path.rstrip("/")) if path[:5] == root.address[:5] == "s3://" else locate(path)
    if "://" in path or path.startswith("pipe:"):
        raise Unreadable("the path is neither local nor on S3, and nothing else is fetched")
    scheme, separator, folder = root.address.rpartition("://")
    return root.at(scheme + separator + posixpath.normpath(f"{folder.rstrip('/')}/{path}"))


def _names_an_image(cell: object) -> bool:
    return isinstance(cell, str) and cell.strip().lower().endswith(IMAGE_SUFFIXES + VOLUME_SUFFIXES)


def path_column(first_rows: pa.Table, chosen: str | None, location: Location | str) -> str | None:
    """The column that the user chose, else the one that is called like a path, or filled with images' names."""
    if chosen:
        chosen = spellings([chosen], first_rows.column_names).get(chosen)
        if chosen and pa.types.is_nested(
            kind := getattr(own := first_rows[chosen].type, "storage_type", own)
        ):
            raise InputError(
                f"The column {chosen} of {location} holds {str(kind)[:80]}, which is neither images nor paths. Save "
                "each image's bytes, or one path, in each row."
            )
        return chosen
    texts = [
        f.name
        for f in first_rows.schema
        if all(isinstance(v, str | None) for v in first_rows[f.name].to_pylist())
    ]
    called = [name for name in texts if _PATH_COLUMN.fullmatch(name)]
    filled = [
        name
        for name in texts
        if any(_names_an_image(cell) and not cell.startswith("http") for cell in first_rows[name].to_pylist())
    ]
    columns = [name for name in called if name in filled] or filled or called
    if len(columns) > 1:
        raise InputError(
            f"{location} has several columns of paths ({listed(columns)}). Choose with --image-column."
        )
    return columns[0] if columns else None


def read_table(file: File, chosen: str | None) -> pa.Table:
    """Raises ``Unreadable`` for a damaged Parquet file."""
    if (name := file.location.name.lower()).endswith(PARQUET_SUFFIXES):
        with open_parquet(file) as parquet:
            return parquet.read(use_threads=False)
    return _read_json_lines(file) if name.endswith((".jsonl", ".ndjson")) else read_csv(file, chosen)


def _read_json_lines(file: File) -> pa.Table:
    try:
        return pyarrow.json.read_json(pa.BufferReader(text_of(file.location.read()).encode()))
    except pa.ArrowException as error:
        raise InputError(
            f"{file.location} is not a table: {first_line(error)}. Give a JSON object on each line."
        ) from None


def read_csv(file: File, chosen: str | None) -> pa.Table:
    """Every column as text, so that a code such as 007 stays what it is."""
    location = file.location
    text = text_of(location.read())
    lines = csv.reader(
        io.StringIO(text, newline=""), delimiter=_delimiter(text, chosen), skipinitialspace=True
    )
    try:
        rows = [(lines.line_num, cells) for row in lines if any(cells := [cell.strip() for cell in row])]
    except csv.Error as error:
        raise InputError(
            f"{location} is not a table: at line {lines.line_num}, {error}. Save it as CSV."
        ) from None
    start = _header_row([cells for _, cells in rows[:_FIRST_ROWS]], chosen)
    if start is None:
        return pa.table({name: pa.nulls(0) for name in rows[0][1]} if rows else {})
    header, body = ([""] * len(rows[0][1]) if start < 0 else rows[start][1]), rows[start + 1 :]
    names = [name or f"column_{number}" for number, name in enumerate(header, 1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{location} has two columns called {repeated[0]}. Rename one.")
    for line, cells in body:
        if any(cells[len(names) :]) or any(_runs_over_paths(cell) for cell in cells if "\n" in cell):
            raise InputError(
                f"Line {line} of {location} doesn't fit its {len(names)} column(s). Put quotes around a cell "
                "that holds the separator, and close each quote."
            )
    table = [cells + [""] * len(names) for _, cells in body if cells != header]  # joined files repeat it
    return pa.table(
        {name: pa.array([row[i] or None for row in table], pa.string()) for i, name in enumerate(names)}
    )


def _runs_over_paths(cell: str) -> bool:
    """A quote that is never closed swallows the rows after it."""
    return any(map(_names_an_image, re.split(r"[\n,;\t|]", cell.partition("\n")[2])))


def _header_row(rows: Sequence[Sequence[str]], chosen: str | None) -> int | None:
    """Titles may stand above it. -1 if the table starts without one, and None if it has no paths."""
    for number, cells in enumerate(rows):
        if any(
            cell.casefold() == chosen.casefold() if chosen else _PATH_COLUMN.fullmatch(cell) for cell in cells
        ):
            return number
        if any(map(_names_an_image, cells)):
            return number - 1
    return None


def _delimiter(text: str, chosen: str | None) -> str:
    """The one that gives the header the most cells. ``csv.Sniffer`` is misled by titles and by lists of one column."""

    def cells(delimiter: str) -> tuple[bool, int]:
        lines = text[: 1 << 16].splitlines()
        parsed = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = list[list[str]]()
        with suppress(csv.Error):
            rows += (
                [cell.strip() for cell in row] for row in itertools.islice(parsed, _FIRST_ROWS) if any(row)
            )
        start = _header_row(rows, chosen)
        if start is None or start < 0:
            return start is not None, min(map(len, rows), default=0)
        return True, len(rows[start])

    return max("\t,;|", key=cells)


def entries(
    location: Location, table: pa.Table, column: str, root: Location, kept: Sequence[str]
) -> list[InputFile | Failure]:
    """A row that names a folder stands for the files in it, such as a DICOM series."""
    for name, called in spellings({*kept, PATIENT} - {ID}, table.column_names).items():
        table = table if name == called else table.append_column(name, table[called])
    kept = [name for name in kept if name in table.column_names]
    types = {field.name: field.type if field.name in kept else pa.null() for field in table.schema}
    used = [name for name in dict.fromkeys([column, ID, PATIENT, *kept]) if name in table.column_names]
    targets: list[Location | Failure] = []
    descriptions = []
    for number, row in enumerate(
        row for batch in table.select(used).to_batches(4096) for row in batch.to_pylist()
    ):
        about = Listed(
            as_text(row.get(ID)), as_text(row.get(PATIENT)), {name: row[name] for name in kept}, types
        )
        descriptions.append(about)
        try:
            targets.append(resolve(as_text(row[column]), root))
        except Unreadable as error:
            targets.append(Failure(about.name or f"{location}#{number}", str(error), about.values))

    files = iter(look_up([target for target in targets if isinstance(target, Location)]))
    found: list[InputFile | Failure] = []
    for target, about in zip(targets, descriptions, strict=True):
        if isinstance(target, Failure):
            found.append(target)
        elif (file := _however_composed(next(files))).stamp or not (inside := _files_in(target)):
            found.append(InputFile(file, listed=about))
        else:
            found += [_in_folder(file, about) for file in inside]
    if not any(isinstance(entry, InputFile) and entry.file.stamp for entry in found):
        first = next(
            (f"The first would be {t}" for t in targets if isinstance(t, Location)),
            "None is a local or s3:// path",
        )
        raise InputError(
            f"None of the files in the column {column} of {location} is there. {first}. "
            "Give the folder that its paths start from with --image-root."
        )
    require_restored(e.file for e in found if isinstance(e, InputFile) and isinstance(e.file.stamp, Archived))
    return found


def _however_composed(file: File) -> File:
    """A Mac may store é as two characters where a spreadsheet has one, or the other way round."""
    address = file.location.address
    others = (
        () if file.stamp else {unicodedata.normalize(form, address) for form in ("NFC", "NFD")} - {address}
    )
    return next(
        (found for other in others for found in look_up([file.location.at(other)]) if found.stamp), file
    )


def _files_in(folder: Location) -> list[File]:
    if (
        _names_an_image(folder.name)
        or len(folder.address) > _LONGEST_PATH
        or len(os.fsencode(folder.name)) > 255
    ):
        return []
    files = (file for file in folder.files() if not is_hidden(file.location.relative_to(folder)))
    return sorted(files, key=lambda file: os.fsencode(file.location.address))


def _in_folder(file: File, about: Listed) -> InputFile:
    return InputFile(file, _names_an_image(file.location.name), listed=about._replace(name=None))
