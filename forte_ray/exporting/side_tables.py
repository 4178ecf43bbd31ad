"""Filter the tables that describe a set's images, so that they speak only of those that were exported."""

import json
from contextlib import suppress

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from forte_ray.errors import Unreadable
from forte_ray.images.formats import PARQUET_SUFFIXES
from forte_ray.sources.access import look_up, read_file
from forte_ray.sources.formats import path_lists
from forte_ray.sources.formats.path_lists import resolve_path
from forte_ray.sources.mri.layouts import entity
from forte_ray.storage.paths import File, Location


def exported_metadata(file: File, target: Location) -> bytes | None:
    """Return the rows of a folder's table whose images lie beside the target, or None if there are none."""
    table = path_lists.read_table(file, None)
    name = file.location.name.lower()
    column = path_lists.path_column(table[:50], None, file.location)
    places = {}
    for row, path in enumerate(table[column].to_pylist() if column else ()):
        with suppress(Unreadable):
            places[row] = resolve_path(path, target.parent)
    rows = [row for row, copy in zip(places, look_up(list(places.values())), strict=True) if copy.etag]
    if not rows:
        return None
    table = table.take(rows)
    sink = pa.BufferOutputStream()
    if name.endswith(".jsonl"):
        sink.write("".join(json.dumps(row, default=str) + "\n" for row in table.to_pylist()).encode())
    elif name.endswith(PARQUET_SUFFIXES):
        pq.write_table(table, sink)
    else:
        pyarrow.csv.write_csv(
            table, sink, pyarrow.csv.WriteOptions(delimiter="\t" if name.endswith("tsv") else ",")
        )
    return sink.getvalue().to_pybytes()


def exported_participants(file: File, target: Location) -> bytes:
    """Return the header of a BIDS set's table of participants, and the lines of those who lie beside the target."""
    subjects = {entity("sub", copy.location.relative_to(target.parent)) for copy in target.parent.files()}
    header, *lines = read_file(file).splitlines(keepends=True) or [b""]

    def cells(line: bytes) -> list[str]:
        return [cell.strip().strip('"') for cell in line.decode("utf-8-sig", "replace").split("\t")]

    if "participant_id" not in cells(header):
        raise Unreadable("it has no column participant_id")
    column = cells(header).index("participant_id")
    labels = ("".join(cells(line)[column : column + 1]).removeprefix("sub-") for line in lines)
    return header + b"".join(
        line for line, label in zip(lines, labels, strict=True) if f"sub-{label}" in subjects
    )
