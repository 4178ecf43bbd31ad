"""The images in a column of a user's own table."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from forte_ray.errors import InputError, Unreadable
from forte_ray.sources.access import look_up, read_file
from forte_ray.sources.formats.footers import holds_images
from forte_ray.sources.formats.path_lists import resolve_path
from forte_ray.storage.addresses import locate
from forte_ray.storage.paths import Location


class LazyImage(NamedTuple):
    """A cell that stays as it is, which may be on disk, until its image is wanted."""

    value: Any

    def image(self, root: Location | None = None) -> Any:
        """Return what ``decode`` takes, or the ``Unreadable`` that says why there is nothing. Paths start at
        ``root``.
        """
        cell = self.value
        if isinstance(cell, pa.Scalar):
            cell = cell.to_numpy() if hasattr(cell, "to_numpy") and cell.is_valid else cell.as_py()
        try:
            return _image(cell, root)
        except Unreadable as error:
            return error


def require_images(kind: pa.DataType, name: str) -> None:
    if not (holds_images(kind) or pa.types.is_null(kind) or hasattr(kind, "storage_type") or _is_list(kind)):
        raise InputError(
            f"The column {name} holds {kind}, not images. Name one with encoded bytes, uint8 arrays or "
            "Hugging Face's struct of bytes and path with image_column."
        )


def images_in(column: pa.ChunkedArray, name: str) -> Iterator[Any]:
    require_images(column.type, name)
    return (LazyImage(cell).image() for cell in column)


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _image(cell: Any, root: Location | None) -> Any:
    if isinstance(cell, dict):
        if cell.get("bytes") is None and cell.get("path"):
            return read_file(look_up([resolve_path(cell["path"], root or locate("."))])[0])
        return cell.get("bytes")
    if isinstance(cell, list):
        try:
            return (
                np.array(cell, np.uint8) if np.array(cell).dtype.kind in "iu" else np.array(cell, np.float32)
            )
        except (TypeError, ValueError, OverflowError):
            raise Unreadable("the lists are not an array of uint8 pixels") from None
    return cell
