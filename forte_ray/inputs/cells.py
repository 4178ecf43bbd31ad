"""The images in a column of a user's own table."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from forte_ray.errors import InputError, Unreadable
from forte_ray.inputs.access import look_up, read_file
from forte_ray.inputs.readers.footers import holds_images
from forte_ray.inputs.readers.path_lists import resolve
from forte_ray.storage.addresses import locate


def images_in(column: pa.ChunkedArray, name: str) -> Iterator[Any]:
    """For each row, what ``decode`` takes, or the ``Unreadable`` that says why there is nothing."""
    kind = column.type
    if not (holds_images(kind) or pa.types.is_null(kind) or hasattr(kind, "storage_type") or _is_list(kind)):
        raise InputError(
            f"The column {name} holds {kind}, not images. Name one with encoded bytes, uint8 arrays or "
            "Hugging Face's struct of bytes and path with image_column."
        )
    for cell in column:
        try:
            yield _image(cell.to_numpy() if hasattr(cell, "to_numpy") and cell.is_valid else cell.as_py())
        except Unreadable as error:
            yield error


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _image(cell: Any) -> Any:
    if isinstance(cell, dict):
        if cell.get("bytes") is None and cell.get("path"):
            return read_file(look_up([resolve(cell["path"], locate("."))])[0])
        return cell.get("bytes")
    if isinstance(cell, list):
        try:
            return np.array(cell, np.uint8)
        except (TypeError, ValueError, OverflowError):
            raise Unreadable("the lists are not an array of uint8 pixels") from None
    return cell
