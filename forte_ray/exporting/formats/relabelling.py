"""Write a corrected label wherever a source keeps its labels: a folder's name, a side file or a table's column."""

import codecs
import csv
import functools
import io
import itertools
import json
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from forte_ray.annotations.layout import Layout, folder_of
from forte_ray.errors import InputError, Unreadable
from forte_ray.images.formats import JSON_LINES_SUFFIXES, PARQUET_SUFFIXES
from forte_ray.sources.formats.base import spellings, text_of
from forte_ray.sources.formats.class_names import class_names_in
from forte_ray.sources.formats.csv_files import FIRST_ROWS, delimiter_of, lines_of, records
from forte_ray.sources.formats.footers import parquet_writer, without_views
from forte_ray.sources.formats.names_in_lists import ImagesBelow
from forte_ray.sources.formats.path_lists import resolve_path
from forte_ray.sources.formats.spaced_lists import SPACED_LINE, spaced_rows
from forte_ray.storage.paths import Location


def moved(
    labels: Mapping[str, str], others: Iterable[str], is_taken: Callable[[str], bool], layout: Layout
) -> dict[str, str]:
    """Return a new path for each image that gets a label, and for those of the ``others`` that are named after it.

    The label takes the place of the class's folder. If the name is taken there, the old class is put first.
    """
    by_stem: dict[str, list[str]] = {}
    for path in others:
        by_stem.setdefault(posixpath.splitext(path)[0], []).append(path)
    moves: dict[str, str] = {}
    used: set[str] = set()
    for image, label in labels.items():
        folder = posixpath.dirname(image)
        own, *below = folder.rsplit(
            "/", layout[folder_of(posixpath.join("" if "://" in image else "/", image))].below_class
        )
        above, old = posixpath.split(own)
        if old == label:
            continue
        paths = [image, *by_stem.get(posixpath.splitext(image)[0], ()), *by_stem.get(image, ())]
        for repeats in itertools.count():
            new = [
                posixpath.join(above, label, *below, f"{old}-" * repeats + posixpath.basename(path))
                for path in paths
            ]
            if not any(path in used or is_taken(path) for path in new):
                break
        used.update(new)
        moves |= zip(paths, new, strict=True)
    return moves


def _like(old: Any, label: str) -> Any:
    """Return a label as a number if it is one, and takes the place of one."""
    if isinstance(old, bool):
        return label.lower() == "true"
    with suppress(ValueError):
        return type(old)(label) if isinstance(old, int | float) else label
    return label


def sidecar_with(name: str, data: bytes, column: str, label: str) -> bytes | None:
    """Return a side file with another label, or None if it doesn't hold that column."""
    suffix = name.rpartition(".")[2].lower()
    if suffix == column:
        return label.encode()
    with suppress(ValueError, TypeError, KeyError):
        content = json.loads(text_of(data)) if suffix == "json" else {}
        key = spellings([column], content)[column]
        return json.dumps(content | {key: _like(content[key], label)}, ensure_ascii=False).encode()
    return None


def batch_with(batch: Any, column: str, labels: Mapping[int, str]) -> Any:
    """Return a batch or a table with other labels in some rows. A ClassLabel's name becomes its number."""
    if not labels:
        return batch
    name = spellings([column], batch.schema.names).get(column)
    if not name:
        raise InputError(f"A table has no column {column} to put a corrected label in.")
    batch = without_views(batch)
    field = batch.schema.field(name)
    numbers = {text: str(number) for number, text in enumerate(class_names_in(batch.schema).get(name, ()))}
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    values = batch[name].to_pylist()
    for place, label in labels.items():
        try:
            values[place] = pa.scalar(numbers.get(label, label)).cast(kind).as_py()
        except pa.ArrowException:
            raise InputError(
                f"The label {label!r} doesn't fit the column {name}, which holds {kind}. Give one of its classes."
            ) from None
    return batch.set_column(batch.schema.get_field_index(name), field, pa.array(values, field.type))


def table_with(
    location: Location, data: bytes, column: str, labels: Mapping[str, str], root: Location
) -> tuple[bytes, set[str]]:
    """Return a table of paths with other labels, and the images that it names. ``labels`` are by their addresses."""
    names = {posixpath.basename(address) for address in labels}
    below = functools.cache(lambda: ImagesBelow.of(root))
    names |= {posixpath.splitext(name)[0] for name in names}
    named = set()

    def label_for(cells: Iterable[object]) -> str | None:
        for cell in cells:
            if isinstance(cell, str) and re.split(r"[/\\]", cell.strip())[-1] in names:
                with suppress(Unreadable):
                    address = resolve_path(cell, root).address
                    if (
                        address not in labels
                        and not root.at(address).file()
                        and len(paths := below().named(cell)) == 1
                    ):
                        address = (root / paths[0]).address
                    if address in labels:
                        named.add(address)
                        return labels[address]
        return None

    name = location.name.lower()
    edit = (
        _parquet
        if name.endswith(PARQUET_SUFFIXES)
        else _json_lines
        if name.endswith(JSON_LINES_SUFFIXES)
        else _csv
    )
    return edit(data, column, label_for), named


LabelFor = Callable[[Iterable[object]], str | None]  # takes a row's cells


def _parquet(data: bytes, column: str, label_for: LabelFor) -> bytes:
    table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
    if not spellings([column], table.column_names):
        return data
    texts = table.select([field.name for field in table.schema if "string" in str(field.type)])
    rows = enumerate(zip(*(cells.to_pylist() for cells in texts.columns), strict=True))
    labels = {place: label for place, cells in rows if (label := label_for(cells))}
    with parquet_writer(draft := io.BytesIO(), table.schema) as writer:
        writer.write_table(batch_with(without_views(table), column, labels))
    return draft.getvalue()


def _json_lines(data: bytes, column: str, label_for: LabelFor) -> bytes:
    lines = list(lines_of(text_of(data)))
    for place, line in enumerate(lines):
        row = json.loads(line) if line.strip() else {}
        key = spellings([column], row).get(column)
        if key and (label := label_for(row.values())):
            lines[place] = json.dumps(row | {key: _like(row[key], label)}, ensure_ascii=False) + "\n"
    return "".join(lines).encode()


def _spaced(text: str, columns: Sequence[str], column: str, label_for: LabelFor) -> bytes:
    name = spellings([column], columns).get(column)
    lines = list(lines_of(text))
    for place, line in enumerate(lines):
        if name and (match := SPACED_LINE.fullmatch(line)) and (label := label_for([match["path"]])):
            cells = dict(zip(columns[1:], match["rest"].split(None, len(columns) - 2), strict=False)) | {
                name: label
            }
            lines[place] = line[: match.start("rest")] + " ".join(cells.values()) + line[match.end("rest") :]
    return "".join(lines).encode()


def _csv(data: bytes, column: str, label_for: LabelFor) -> bytes:
    """Change only the lines that get a label. The file becomes UTF-8."""

    def header_of(rows: Sequence[Sequence[str]]) -> int | None:
        return next((place for place, cells in enumerate(rows) if spellings([column], cells)), None)

    text = text_of(data)
    if spaced := spaced_rows(text):
        return _spaced(text, spaced.column_names, column, label_for)
    delimiter = delimiter_of(text, header_of)
    rows = list(records(text, delimiter))
    start = header_of([row.cells for row in rows[:FIRST_ROWS]])
    if start is None:
        return data
    header = rows[start].cells
    place = header.index(spellings([column], header)[column])
    lines = list(lines_of(text))
    for numbers, cells in rows[start + 1 :]:
        if label := label_for(cells):
            cells = [*cells, *[""] * (len(header) - len(cells))]
            cells[place] = label
            ending = "\r\n" if lines[numbers[-1]].endswith("\r\n") else "\n"
            csv.writer(line := io.StringIO(), delimiter=delimiter, lineterminator=ending).writerow(cells)
            lines[numbers.start : numbers.stop] = [line.getvalue(), *[""] * (len(numbers) - 1)]
    return "".join(lines).encode("utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8")
