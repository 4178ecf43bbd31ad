"""The columns that rows carry from stage to stage.

A row that fails keeps travelling, with its reason in ``ERROR``, so every row comes out once.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.errors import InputError
from forte_ray.notes import note

ID = "id"
ERROR = "error"
COPY_COLUMNS = "pixel_hash", "near_hash", "pixel_signature"  # text by which copies are found
PIXEL_HASH, NEAR_HASH, PIXEL_SIGNATURE = COPY_COLUMNS
PROPERTIES = "image_properties"  # plain measurements, as JSON text
PARTLY_READ = "partly_read"  # one of those: the file has further frames or bands
DECODED_COLUMNS = (*COPY_COLUMNS, PROPERTIES)  # the text that stored embeddings have
PIXEL_GRID = "pixel_grid"  # the picture, very small. Only `embed` and `inspect` store it.
MEASURED_COLUMNS = (*DECODED_COLUMNS, PIXEL_GRID)  # each is made only for a step that reads it
DAMAGE_KIND = "training_damage"  # of the row's damaged copy, if one was embedded for a model to learn from
DEFECT = "defect"
REGION = "region"
ENCODER_RECORD = "encoder_record"
EMBEDDING_PREFIX = "embedding_"
APPEARANCE_PREFIX = "appearance_"

SUSPECT_GROUP = "suspect_group"
FOLDER = "folder"  # of a file
CLASS_COLUMNS = ("label", "cls")  # what Hugging Face and WebDataset call a row's class
SPLIT = "split"  # such as `train` or `test`
# A scan's slices have these without being asked for.
SLICE_COLUMNS = "patient", "volume", "slice", "subject", "session", "contrast"
PATIENT, VOLUME, SLICE, SUBJECT, SESSION, CONTRAST = SLICE_COLUMNS
GEOMETRY = "scan_geometry"  # only their embeddings have this: a `SliceGeometry`

# This begins the ERROR of a row that breaks a rule, until that is written with the reason `rule`.
RULED_OUT = "it fails --require "

# These never reach an output.
ROW = "__row"  # position in the source, from 0
IMAGE = "__image"  # the file's bytes
PIXELS_PREFIX = "__pixels_"
KEY = "__key"  # the same in any run that reads this row from an unchanged file
KNOWN = "__known"  # the row is one of the trusted images, up to rounding
VIEW = "__view"  # the one that finds the row oddest, as `reason` names it
HAS_DAMAGED_COPY = "__has_damaged_copy"
HEAT = "__heat"  # the heat map of a row that has a region


class SliceGeometry(NamedTuple):
    """Where a slice lies in its scan, and that scan's size. Lengths are in mm, or else in voxels."""

    place: float  # from 0 to 1, among the slices that are not empty
    depth: float  # of those together
    width: float
    height: float
    slice_spacing: float
    pixel_spacing: float


def embedding_column(encoder: str) -> str:
    return EMBEDDING_PREFIX + encoder


def appearance_column(encoder: str) -> str:
    return APPEARANCE_PREFIX + encoder


def patches_column(encoder: str) -> str:
    """Return the column that has what an encoder makes of a row's patches: a few measures, and a heat map."""
    return f"patches_{encoder}"


def damaged_column(encoder: str) -> str:
    """Return the column that has the embedding and then the appearance of a row's damaged copy."""
    return f"{DAMAGE_KIND}_{encoder}"


def passthrough_columns(names: str | Sequence[str], results: Collection[str]) -> list[str]:
    """Return the source's columns to copy to an output. One that has the name of a result is refused."""
    given = [name.strip() for name in names.split(",")] if isinstance(names, str) else names
    columns = [name for name in dict.fromkeys(given) if name and name != ID]
    if clashes := [name for name in columns if name in (ERROR, *results)]:
        raise InputError(
            f"Can't keep the column {clashes[0]}: the output has its own. Rename it in the source."
        )
    return columns


def usable(table: pa.Table) -> np.ndarray:
    """Return a mask of the rows that have not failed."""
    return table[ERROR].is_null().to_numpy(zero_copy_only=False)


def ruled_out(table: pa.Table) -> np.ndarray:
    """Return a mask of the rows that are not usable only because they fail `--require`."""
    return pc.starts_with(table[ERROR], RULED_OUT).fill_null(False).to_numpy(zero_copy_only=False)


def have_failed(table: pa.Table) -> np.ndarray:
    return ~usable(table) & ~ruled_out(table)


def final_errors(table: pa.Table) -> pa.ChunkedArray:
    """Return ERROR as an output has it."""
    return pc.if_else(ruled_out(table), None, table[ERROR])


def have_damaged_copies(table: pa.Table) -> np.ndarray:
    if DAMAGE_KIND not in table.column_names:
        return np.zeros(len(table), bool)
    return table[DAMAGE_KIND].is_valid().to_numpy(zero_copy_only=False)


def contrasts_of(table: pa.Table) -> list[str | None]:
    """Return the distinct contrasts of a table's scans."""
    if VOLUME not in table.column_names:
        return []
    return table[CONTRAST].filter(table[VOLUME].is_valid()).unique().to_pylist()


def with_errors(table: pa.Table, errors: list[str | None] | np.ndarray) -> pa.Table:
    """Record why rows failed. A row's first reason stands."""
    merged = pc.coalesce(table[ERROR], pa.array(errors, pa.string()))
    return table.set_column(table.schema.get_field_index(ERROR), ERROR, merged)


def with_columns(table: pa.Table, columns: Mapping[str, np.ndarray | pa.Array | pa.ChunkedArray]) -> pa.Table:
    """Return the table with these columns added, or in the place of those with their names."""
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | dict(columns))


def spread(values: pa.Array, present: np.ndarray) -> pa.Array:
    """Lay ``values`` over the rows where ``present`` is true, with nulls between."""
    return values if present.all() else values.take(pa.array(np.cumsum(present) - 1, mask=~present))


def rebatch(tables: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    """Yield the same rows in tables of ``rows`` rows, and then the rest. An empty input keeps its schema."""
    pending: list[pa.Table] = []
    has_yielded = False
    for table in tables:
        pending.append(table)
        while sum(map(len, pending)) >= rows:
            joined = pa.concat_tables(pending)
            has_yielded = True
            pending = [joined[rows:]]
            yield joined[:rows]
    if pending and (not has_yielded or any(map(len, pending))):
        yield pa.concat_tables(pending)


def in_blocks(array: np.ndarray, rows: int) -> list[np.ndarray]:
    """Return views of an array with ``rows`` rows each, and then the rest. An empty array gives one empty block."""
    return np.split(array, range(rows, len(array), rows))


def serialize(table: pa.Table, compression: str | None = None) -> pa.Buffer:
    """Return the table as an Arrow stream."""
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)

    def write_to(stream: pa.NativeFile) -> pa.NativeFile:
        with pa.ipc.new_stream(stream, table.schema, options=options) as writer:
            writer.write_table(table)
        return stream

    if compression:
        return write_to(pa.BufferOutputStream()).getvalue()
    # A buffer that grew would copy all the pixels again each time.
    buffer = pa.allocate_buffer(write_to(pa.MockOutputStream()).size())
    write_to(pa.FixedSizeBufferWriter(buffer))
    return buffer


def deserialize(data: pa.Buffer | bytes) -> pa.Table:
    return pa.ipc.open_stream(data).read_all()


def list_array(matrix: np.ndarray) -> pa.Array:
    """Return an (n, d) array as n lists."""
    offsets = np.arange(len(matrix) + 1) * matrix.shape[1]
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), matrix.reshape(-1))


def to_matrix(lists: pa.ChunkedArray, width: int) -> np.ndarray:
    """Return lists of one length as an (n, width) array. Null numbers become NaN."""
    return pc.list_flatten(lists).to_numpy(zero_copy_only=False).reshape(len(lists), width)


def are_parts(table: pa.Table) -> np.ndarray:
    """Return a mask of the rows that are kept or dropped together with others, as the slices of a scan are."""
    if VOLUME not in table.column_names:
        return np.zeros(len(table), bool)
    return table[VOLUME].is_valid().to_numpy()


def count_partly_read(table: pa.Table) -> int:
    """Count the rows whose files have further frames or bands, by their property or by its text."""
    if PROPERTIES in table.column_names and pa.types.is_string(table[PROPERTIES].type):
        return pc.sum(pc.match_substring(table[PROPERTIES], f'"{PARTLY_READ}"'), min_count=0).as_py()
    has_column = PARTLY_READ in table.column_names and table[PARTLY_READ].type == pa.bool_()
    return pc.sum(table[PARTLY_READ], min_count=0).as_py() if has_column else 0


def note_partly_read(count: int) -> None:
    if count:
        note(
            "first_frames_only",
            f"{count:,} file(s) have further frames or bands. Only the first frame and three bands are judged.",
        )
