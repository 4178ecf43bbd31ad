"""Filter a table or an annotation file, so that it speaks only of exported images. What stays is not changed."""

import codecs
import functools
import io
import itertools
import json
import posixpath
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from forte_ray.annotations import dicomdir
from forte_ray.annotations.references import Column, References, texts_in
from forte_ray.images.formats import JSON_LINES_SUFFIXES, LIST_SUFFIXES, PARQUET_SUFFIXES
from forte_ray.sources.formats.base import text_of
from forte_ray.sources.formats.csv_files import (
    FIRST_ROWS,
    Record,
    delimiter_of,
    lines_of,
    names_an_image,
    records,
)
from forte_ray.sources.formats.footers import parquet_writer, without_views
from forte_ray.sources.formats.hugging_face import card_without_sizes, infos_without_sizes
from forte_ray.sources.formats.path_lists import header_row
from forte_ray.sources.mri.bids import BidsName, served_by

TABLE_SUFFIXES = (*LIST_SUFFIXES, *PARQUET_SUFFIXES, ".json")
_CODECS = {
    codecs.BOM_UTF8: "latin-1",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    b"": "latin-1",
}
_WORDS = 4  # of a line of text, among which an image's name is looked for


def filtered(data: bytes, references: References) -> bytes:
    """Return a file less what it says of images that are not exported. One of no known kind comes back as it is."""
    name = posixpath.basename(references.path).lower()
    if name == "readme.md":
        return card_without_sizes(data)
    if name == "dicomdir":
        references.understood = True
        return dicomdir.with_only(data, functools.partial(_is_exported, references))
    if name == "dataset_infos.json":
        return infos_without_sizes(data)
    if name.endswith(PARQUET_SUFFIXES):
        return _parquet(data, references)
    if name.endswith(".json"):
        return _json(data, references)
    if name.endswith(JSON_LINES_SUFFIXES):
        return _json_lines(data, references)
    if name.endswith(".txt"):
        return _text(data, references)
    return _csv(data, references) if name.endswith(LIST_SUFFIXES) else data


def _is_exported(references: References, name: str) -> bool:
    """Return whether a file that a DICOMDIR names is exported. Media may have their names in another case."""
    home = posixpath.dirname(references.path)
    for path in (posixpath.join(home, spelling) for spelling in (name, name.lower())):
        if images := references.outcome.named(path):
            return any(exported for _, exported in images.values())
    return references.outcome.of_folder(posixpath.join(home, name))


def _columns(rows: Sequence[Mapping[Any, Any]]) -> dict[Hashable, Column]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [texts_in(row.get(name)) for row in rows] for name in names}


def _without_lines(data: bytes, rows: Iterable[range], keep: Sequence[bool]) -> bytes:
    """Remove the lines of some rows. All other bytes stay, in any encoding."""
    removed = {line for lines, is_kept in zip(rows, keep, strict=True) if not is_kept for line in lines}
    if not removed:
        return data
    mark, codec = next((mark, codec) for mark, codec in _CODECS.items() if data.startswith(mark))
    lines = lines_of(data[len(mark) :].decode(codec, "surrogatepass"))
    text = "".join(line for number, line in enumerate(lines) if number not in removed)
    return mark + text.encode(codec, "surrogatepass")


def _filled_lines(data: bytes) -> dict[range, str]:
    lines = enumerate(lines_of(text_of(data)))
    return {range(number, number + 1): line.strip() for number, line in lines if line.strip()}


def _text(data: bytes, references: References) -> bytes:
    """Filter a list, as of YOLO's and Pascal VOC's splits. A name is a whole line, or one of its first words."""
    lines = _filled_lines(data)
    rows = [dict(enumerate([line, *re.split(r"[\s,;#|]+", line)[:_WORDS]])) for line in lines.values()]
    # Pascal VOC defines these lists, so even small numbers in them are images.
    kind = "image" if "ImageSets/" in references.path else "word"
    columns: dict[Hashable, Column] = {f"{kind} {place}": column for place, column in _columns(rows).items()}
    further = [{"": line.split()[1:]} for line in lines.values()]
    return _without_lines(data, lines, references.rows_to_keep(columns, further))


def _json_lines(data: bytes, references: References) -> bytes:
    lines = _filled_lines(data)
    rows = [dict(json.loads(line)) for line in lines.values()]
    return _without_lines(data, lines, references.rows_to_keep(_columns(rows), rows))


def _csv(data: bytes, references: References) -> bytes:
    text = text_of(data)
    rows = list(records(text, delimiter_of(text, _header_of)))
    first_rows = [row.cells for row in rows[:FIRST_ROWS]]
    start = _header_of(first_rows) or 0
    header = rows[start].cells if rows and start >= 0 else []
    body = rows[start + 1 :]
    keep = _bids_rows(header, body, references)
    if keep is None:
        if header_row(first_rows, None) is None:  # what was taken for the header may be a row of ids
            body = rows[start:]
        names = [*header, *range(max((len(row.cells) for row in body), default=0))]
        cells = [dict(zip(names, row.cells, strict=False)) for row in body]
        keep = references.rows_to_keep(_columns(cells), cells)
    return _without_lines(data, (row.lines for row in body), keep)


def _header_of(rows: Sequence[Sequence[str]]) -> int | None:
    """Return the header's row. A table that names no file by its suffix has its header in its first full row."""
    start = header_row(rows, None)
    if start is not None or not rows:
        return start
    return next((place for place, cells in enumerate(rows) if sum(map(bool, cells)) > 1), None)


def _bids_rows(header: Sequence[str], body: Sequence[Record], references: References) -> list[bool] | None:
    """Return a flag for each row of a BIDS table of participants or sessions, or None for any other table."""
    places = {
        key: header.index(name)
        for key, name in (("sub", "participant_id"), ("ses", "session_id"))
        if name in header
    }
    subjects = references.outcome.subjects
    if not places or not subjects:
        return None
    references.understood = True
    table = BidsName.of(references.path) or BidsName(references.path, {}, "")
    keep = []
    for row in body:
        labels = {
            key: "".join(row.cells[place : place + 1]).removeprefix(f"{key}-")
            for key, place in places.items()
        }
        name = table._replace(entities={**table.entities, **labels})
        keep.append(any(served_by(name, subjects.get(name.entities.get("sub", ""), ()))))
    return keep


def _parquet(data: bytes, references: References) -> bytes:
    table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
    plain = without_views(table)
    may_name = (
        field.name for field in plain.schema if "string" in str(field.type) or pa.types.is_integer(field.type)
    )
    columns: dict[Hashable, Column] = {
        name: list(map(texts_in, plain[name].to_pylist())) for name in may_name
    }
    keep = references.rows_to_keep(columns, plain.to_pylist())
    if all(keep):
        return data
    with parquet_writer(draft := io.BytesIO(), table.schema) as writer:
        writer.write_table(plain.filter(np.array(keep)))
    return draft.getvalue()


def _json(data: bytes, references: References) -> bytes:
    """Filter a list of records, or an object with such lists, as COCO and nnU-Net have."""
    document = json.loads(text_of(data))
    kept = functools.partial(_kept_records, references=references)
    if not isinstance(document, dict):
        result = kept(document)
    elif "IntendedFor" in document:
        result = _intended_for_exported(document, references)
    elif "images" in document:
        result = _coco(document, kept(document["images"], about=_annotations_in(document)))
    else:
        result = {key: kept(value) for key, value in document.items()}
        if "numTraining" in result:
            folder = posixpath.join(posixpath.dirname(references.path), "imagesTr")
            result["numTraining"] -= references.outcome.cases_dropped(folder)
    return data if result == document else json.dumps(result).encode()


def _intended_for_exported(document: dict[str, Any], references: References) -> dict[str, Any]:
    """Return the side file of a BIDS field map, without the scans that are not exported."""

    def stays(scan: str) -> bool:
        return all(exported for _, exported in references.outcome.named(scan.removeprefix("bids::")).values())

    references.understood = True
    scans = document["IntendedFor"]
    scans = [scans] if isinstance(scans, str) else scans
    return document if all(map(stays, scans)) else document | {"IntendedFor": list(filter(stays, scans))}


def _annotations_in(document: Mapping[str, Any]) -> dict[Any, list[Any]]:
    """Return a COCO file's annotations by their `image_id`, each with its category's name in the place of its id."""
    lists = (rows for rows in document.values() if isinstance(rows, list))
    rows = [row for row in itertools.chain(*lists) if isinstance(row, dict)]
    categories = document.get("categories") or ()
    names = {row.get("id"): row.get("name") for row in categories if isinstance(row, dict)}
    annotations: dict[Any, list[Any]] = {}
    for row in (row for row in rows if "image_id" in row):
        category = row.get("category_id")
        annotations.setdefault(row["image_id"], []).append(
            row | {"category_id": names.get(category) or category}
        )
    return annotations


def _kept_records(rows: Any, references: References, about: Mapping[Any, list[Any]] | None = None) -> Any:
    if not isinstance(rows, list) or not all(isinstance(row, dict | str) for row in rows):
        return rows
    # In JSON, a bare id is too often that of something else.
    records = [row if isinstance(row, dict) else {"": row} for row in rows]
    columns = _columns(records)
    named = {
        name: column for name, column in columns.items() if any(map(names_an_image, itertools.chain(*column)))
    }
    if about:
        records = [record | {"annotations": about.get(record.get("id"))} for record in records]
    return list(itertools.compress(rows, references.rows_to_keep(named, records)))


def _coco(document: dict[str, Any], images: Any) -> dict[str, Any]:
    """Return a COCO file with these images, and without any record that has another's `image_id`."""
    if images == document["images"]:
        return document
    removed = {image.get("id") for image in document["images"] if isinstance(image, dict)}
    removed -= {None, *(image.get("id") for image in images if isinstance(image, dict))}

    def stays(row: object) -> bool:
        return not isinstance(row, dict) or row.get("image_id") not in removed

    lists = {key: list(filter(stays, rows)) for key, rows in document.items() if isinstance(rows, list)}
    return document | lists | {"images": images}
