"""Rows from Python objects: arrays of embeddings, or a list of images."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from PIL import Image

from forte_ray.columns import ERROR, ID, ROW, embedding_column
from forte_ray.errors import InputError
from forte_ray.inputs.files import IMAGES_AT_ONCE, read_image_file
from forte_ray.storage.paths import PathLike, locate

ImageLike = Image.Image | np.ndarray | bytes | PathLike


def embedding_rows(arrays: Mapping[str, ArrayLike]) -> tuple[pa.Table, dict[str, int]]:
    """A table of embeddings, and each encoder's width."""
    columns, widths = {}, {}
    for encoder, values in arrays.items():
        try:
            with np.errstate(over="ignore"):  # what overflows becomes that row's error
                matrix = np.asarray(values, np.float32)
        except (TypeError, ValueError) as error:
            raise InputError(f"The embeddings for {encoder} must be a 2-D array of numbers.") from error
        if matrix.ndim != 2 or not matrix.shape[1]:
            raise InputError(
                f"The embeddings for {encoder} must have shape (rows, width), not {matrix.shape}."
            )
        widths[encoder] = matrix.shape[1]
        columns[embedding_column(encoder)] = pa.FixedSizeListArray.from_arrays(
            matrix.ravel(), matrix.shape[1]
        )
    lengths = sorted({len(column) for column in columns.values()})
    if len(lengths) != 1:
        raise InputError(f"Give an array for each encoder, all with the same number of rows, not {lengths}.")
    rows = pa.array(np.arange(lengths[0]))
    table = pa.table(
        {ROW: rows, ID: rows.cast(pa.string()), ERROR: pa.nulls(len(rows), pa.string()), **columns}
    )
    return table, widths


def image_rows(images: Sequence[ImageLike]) -> Iterator[tuple[pa.Table, list[Any]]]:
    """Small tables, each with its images for ``decode``. There is always at least one."""
    if isinstance(images, np.ndarray) and images.ndim < 3:
        raise InputError('Name the encoder that made these embeddings, as in {"my_encoder": array}.')
    if isinstance(images, str | bytes | os.PathLike | Image.Image):
        raise InputError("Give a list of images or paths, even for one image.")
    images = list(images)
    starts = range(0, max(1, len(images)), IMAGES_AT_ONCE)
    return (_image_batch(images[start : start + IMAGES_AT_ONCE], start) for start in starts)


def _image_batch(images: Sequence[ImageLike], first_row: int) -> tuple[pa.Table, list[Any]]:
    ids, errors, contents = [], [], []
    for row, image in enumerate(images, first_row):
        location = locate(image) if isinstance(image, str | os.PathLike) else None
        content, error = read_image_file(location) if location else (image, None)
        ids.append(str(location or row))
        errors.append(error)
        contents.append(content)
    rows = np.arange(first_row, first_row + len(images))
    return pa.table(
        {ROW: rows, ID: pa.array(ids, pa.string()), ERROR: pa.array(errors, pa.string())}
    ), contents
