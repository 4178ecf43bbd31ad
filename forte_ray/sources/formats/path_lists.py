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
from forte_ray.errors import InputError, Unreadable, first_line, listed, without_credentials
from forte_ray.images.formats import IMAGE_SUFFIXES, PARQUET_SUFFIXES, VOLUME_SUFFIXES
from forte_ray.sources.access import look_up, require_restored
from forte_ray.sources.formats.base import Failure, as_text, spellings, text_of
from forte_ray.sources.formats.footers import open_parquet
from forte_ray.sources.formats.image_files import InputFile, ListRow
from forte_ray.sources.list_files import is_hidden
from forte_ray.storage.addresses import locate
from forte_ray.storage.paths import Archived, File, Location

_PATH_COLUMN = re.compile(r"path|(file|image|img)[ _-]?(path|name|file)?", re.IGNORECASE)
_FIRST_ROWS = 50
_LONGEST_PATH = 1024


def resolve_path(path: str | None, root: Location) -> Location:
    """Return where a path in a user's table leads. A relative one starts from ``root``."""
    path = (path or "").strip().replace("\\", "/").removeprefix("file://")
    if not path or "\0" in path:
        raise Unreadable("the row has no path")
    if without_credentials(path) != path:
        raise Unreadable("the address holds a user or a password")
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
    """Return the column that the user chose, or else one that is called like a path or holds images' names."""
    if chosen:
        return _chosen_column(first_rows, chosen, location)
    cells = {name: first_rows[name].to_pylist() for name in first_rows.column_names}
    texts = [name for name in cells if all(isinstance(cell, str | None) for cell in cells[name])]
    called = [name for name in texts if _PATH_COLUMN.fullmatch(name)]
    filled = [
        name
        for name in texts
        if any(_names_an_image(cell) and not cell.startswith("http") for cell in cells[name])
    ]
    columns = [name for name in called if name in filled] or filled or called
    if len(columns) > 1:
        raise InputError(
            f"{location} has several columns of paths ({listed(columns)}). Choose with --image-column."
        )
    return columns[0] if columns else None


def _chosen_column(table: pa.Table, chosen: str, location: Location | str) -> str | None:
    name = spellings([chosen], table.column_names).get(chosen)
    if not name:
        return None
    kind = getattr(table[name].type, "storage_type", table[name].type)
    if pa.types.is_nested(kind):
        raise InputError(
            f"The column {name} of {location} holds {str(kind)[:80]}, which is neither images nor paths. Save "
            "each image's bytes, or one path, in each row."
        )
    return name


def read_table(file: File, chosen: str | None) -> pa.Table:
    """Read a Parquet, JSON Lines or CSV file whole. Raises ``Unreadable`` for a damaged Parquet file."""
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
    """Read every column as text, so that a code such as 007 stays what it is."""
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
    header = [""] * len(rows[0][1]) if start < 0 else rows[start][1]
    body = rows[start + 1 :]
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
    """Return whether a cell has swallowed the rows after it, as one does whose quote is never closed."""
    return any(map(_names_an_image, re.split(r"[\n,;\t|]", cell.partition("\n")[2])))


def _header_row(rows: Sequence[Sequence[str]], chosen: str | None) -> int | None:
    """Return the header's row, which titles may stand above. It is -1 if there is none, and None without paths."""
    for number, cells in enumerate(rows):
        if any(
            cell.casefold() == chosen.casefold() if chosen else _PATH_COLUMN.fullmatch(cell) for cell in cells
        ):
            return number
        if any(map(_names_an_image, cells)):
            return number - 1
    return None


def _delimiter(text: str, chosen: str | None) -> str:
    """Return the delimiter that gives the header the most cells. ``csv.Sniffer`` is misled by titles and by one
    column.
    """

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
    location: Location, table: pa.Table, column: str, root: Location, passthrough: Sequence[str]
) -> list[InputFile | Failure]:
    """Return what each row of a list names. A folder stands for the files in it, such as a DICOM series."""
    for name, called in spellings({*passthrough, PATIENT} - {ID}, table.column_names).items():
        table = table if name == called else table.append_column(name, table[called])
    passthrough = [name for name in passthrough if name in table.column_names]
    types = {field.name: field.type if field.name in passthrough else pa.null() for field in table.schema}
    used = [name for name in dict.fromkeys([column, ID, PATIENT, *passthrough]) if name in table.column_names]
    targets: list[Location | Failure] = []
    descriptions = []
    for number, row in enumerate(
        row for batch in table.select(used).to_batches(4096) for row in batch.to_pylist()
    ):
        about = ListRow(
            as_text(row.get(ID)), as_text(row.get(PATIENT)), {name: row[name] for name in passthrough}, types
        )
        descriptions.append(about)
        try:
            targets.append(resolve_path(as_text(row[column]), root))
        except Unreadable as error:
            targets.append(Failure(about.name or f"{location}#{number}", str(error), about.values))

    files = iter(look_up([target for target in targets if isinstance(target, Location)]))
    items: list[InputFile | Failure] = []
    for target, about in zip(targets, descriptions, strict=True):
        if isinstance(target, Failure):
            items.append(target)
        elif (file := _however_composed(next(files))).etag or not (inside := _files_in(target)):
            items.append(InputFile(file, listed=about))
        else:
            items += [_in_folder(file, about) for file in inside]
    if not any(isinstance(entry, InputFile) and entry.file.etag for entry in items):
        first = next(
            (f"The first would be {t}" for t in targets if isinstance(t, Location)),
            "None is a local or s3:// path",
        )
        raise InputError(
            f"None of the files in the column {column} of {location} is there. {first}. "
            "Give the folder that its paths start from with --image-root."
        )
    require_restored(e.file for e in items if isinstance(e, InputFile) and isinstance(e.file.etag, Archived))
    return items


def _however_composed(file: File) -> File:
    """Find a missing file under another Unicode form. A Mac may store é as two characters where a spreadsheet has
    one.
    """
    address = file.location.address
    others = (
        () if file.etag else {unicodedata.normalize(form, address) for form in ("NFC", "NFD")} - {address}
    )
    return next(
        (respelt for other in others for respelt in look_up([file.location.at(other)]) if respelt.etag), file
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


def _in_folder(file: File, about: ListRow) -> InputFile:
    return InputFile(file, _names_an_image(file.location.name), listed=about._replace(name=None))
