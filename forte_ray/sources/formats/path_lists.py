"""A CSV or Parquet file whose rows name images, with columns that describe them."""

import functools
import os
import posixpath
import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from forte_ray.errors import InputError, Unreadable, first_line, listed, without_credentials
from forte_ray.images.formats import (
    JSON_LINES_SUFFIXES,
    PARQUET_SUFFIXES,
    require_content,
)
from forte_ray.sources.formats.base import spellings, text_of
from forte_ray.sources.formats.csv_files import names_an_image, read_csv
from forte_ray.sources.formats.footers import open_parquet, without_views
from forte_ray.sources.formats.label_maps import names_label_maps
from forte_ray.sources.formats.spaced_lists import spaced_rows
from forte_ray.storage.addresses import locate, scheme_of
from forte_ray.storage.paths import File, Location

_PATH_COLUMN = re.compile(r"path|(file|image|img)[ _-]?(path|name|file)?", re.IGNORECASE)


class NamesNoImages(InputError):
    """A table can be read, and it is not known which images its rows are about."""


def resolve_path(path: str | None, root: Location) -> Location:
    """Return where a path in a user's table leads. A relative one starts from ``root``."""
    path = (path or "").strip().replace("\\", "/").removeprefix("file://")
    if not path or "\0" in path:
        raise Unreadable("the row has no path")
    if without_credentials(path) != path:
        raise Unreadable("the address holds a user or a password")
    store = scheme_of(path)
    if not store and ("://" in path or path.startswith("pipe:")):
        raise Unreadable("the path is neither local nor in a store that is read, and nothing else is fetched")
    if store:
        return root.at(path.rstrip("/")) if store == scheme_of(root.address) else locate(path)
    if not scheme_of(root.address):
        path = os.fsdecode(path.encode(errors="surrogateescape"))  # as the system names it, in any locale
    if path.startswith(("/", "~/")):
        return locate(path)
    scheme, separator, folder = root.address.rpartition("://")
    return root.at(scheme + separator + posixpath.normpath(f"{folder.rstrip('/')}/{path}"))


def holds_several_paths(kind: pa.DataType) -> bool:
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind)
    return is_list and kind.value_type in (pa.string(), pa.large_string())


def _cells(column: pa.ChunkedArray) -> list[Any]:
    return (pc.list_flatten(column) if holds_several_paths(column.type) else column).to_pylist()


def path_column(first_rows: pa.Table, chosen: str | None, location: Location | str) -> str | None:
    """Return the column that the user chose, or else one that is called like a path or holds images' names."""
    if chosen:
        return _chosen_column(first_rows, chosen, location)
    cells = {name: _cells(first_rows[name]) for name in first_rows.column_names}
    texts = [name for name in cells if all(isinstance(cell, str | None) for cell in cells[name])]
    called = [name for name in texts if _PATH_COLUMN.fullmatch(name)]
    filled = [
        name
        for name in texts
        if any(names_an_image(cell) and not cell.startswith("http") for cell in cells[name])
    ]
    columns = [name for name in called if name in filled] or filled or called
    columns = [name for name in columns if not names_label_maps(name)] or columns
    if len(columns) > 1:
        raise NamesNoImages(
            f"{location} has several columns of paths ({listed(columns)}). Choose with --image-column."
        )
    return columns[0] if columns else None


def _chosen_column(table: pa.Table, chosen: str, location: Location | str) -> str | None:
    name = spellings([chosen], table.column_names).get(chosen)
    if not name:
        return None
    kind = getattr(table[name].type, "storage_type", table[name].type)
    if pa.types.is_nested(kind) and not holds_several_paths(kind):
        raise InputError(
            f"The column {name} of {location} holds {str(kind)[:80]}, which is neither images nor paths. Save "
            "each image's bytes, or its path, in each row."
        )
    return name


def read_table(file: File, chosen: str | None) -> pa.Table:
    """Read a Parquet, JSON Lines or CSV file whole. Raises ``Unreadable`` for a damaged file."""
    if (name := file.location.name.lower()).endswith(PARQUET_SUFFIXES):
        with open_parquet(file) as parquet:
            return without_views(parquet.read(use_threads=False))
    data = file.location.read()
    require_content(data)
    text = text_of(data)
    del data
    if name.endswith(JSON_LINES_SUFFIXES):
        return _read_json_lines(file, text)
    if spaced := spaced_rows(text):
        return spaced
    return read_csv(file.location, text, functools.partial(header_row, chosen=chosen))


def _read_json_lines(file: File, text: str) -> pa.Table:
    try:
        return pyarrow.json.read_json(pa.BufferReader(text.encode()))
    except pa.ArrowException as error:
        raise InputError(
            f"{file.location} is not a table: {first_line(error)}. Give a JSON object on each line."
        ) from None


def header_row(rows: Sequence[Sequence[str]], chosen: str | None) -> int | None:
    """Return the header's row, which titles may stand above. It is -1 if there is none, and None without paths."""
    for number, cells in enumerate(rows):
        if any(
            cell.casefold() == chosen.casefold() if chosen else _PATH_COLUMN.fullmatch(cell) for cell in cells
        ):
            return number
        if any(map(names_an_image, cells)):
            return number - 1
    return None
