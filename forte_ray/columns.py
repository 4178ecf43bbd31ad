"""The columns that rows carry from stage to stage.

A row that fails keeps travelling, with its reason in ``ERROR``, so every row comes out once.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

ID = "id"
ERROR = "error"
PIXEL_HASH = "pixel_hash"
EMBEDDING_PREFIX = "embedding_"

FOLDER = "folder"  # of a file
PATIENT, VOLUME, SLICE = SLICE_COLUMNS = "patient", "volume", "slice"  # these travel without being asked for

# These never reach an output.
ROW = "__row"  # position in the source, from 0
IMAGE = "__image"  # the file's bytes
PIXELS_PREFIX = "__pixels_"
KNOWN = "__known"  # the row is one of the trusted images, up to rounding


def embedding_column(encoder: str) -> str:
    return EMBEDDING_PREFIX + encoder


def usable(table: pa.Table) -> np.ndarray:
    """A mask of the rows that have not failed."""
    return table[ERROR].is_null().to_numpy(zero_copy_only=False)


def with_errors(table: pa.Table, errors: list[str | None] | np.ndarray) -> pa.Table:
    """Record why rows failed. A row's first reason stands."""
    merged = pc.coalesce(table[ERROR], pa.array(errors, pa.string()))
    return table.set_column(table.schema.get_field_index(ERROR), ERROR, merged)


def spread(values: pa.Array, present: np.ndarray) -> pa.Array:
    """Lay ``values`` over the rows where ``present`` is true, with nulls between."""
    return values.take(pa.array(np.cumsum(present) - 1, mask=~present))


def list_array(matrix: np.ndarray) -> pa.Array:
    """An (n, d) array as n lists."""
    offsets = np.arange(len(matrix) + 1) * matrix.shape[1]
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), matrix.reshape(-1))


def to_matrix(lists: pa.ChunkedArray, width: int) -> np.ndarray:
    """Lists of one length as an (n, width) array. Null numbers become NaN."""
    return pc.list_flatten(lists).to_numpy(zero_copy_only=False).reshape(len(lists), width)
