"""Rows from Python objects: arrays of embeddings, or a list of images."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from PIL import Image

from forte_ray.columns import ERROR, ID, IMAGE, ROW, embedding_column
from forte_ray.errors import InputError, require_count
from forte_ray.inputs.access import look_up
from forte_ray.inputs.cells import Cell
from forte_ray.inputs.mri.patients import check_pattern, patient_secret
from forte_ray.inputs.mri.volumes import TYPES, Volumes
from forte_ray.inputs.readers.base import IMAGES_AT_ONCE, RowReader, tables_of
from forte_ray.inputs.readers.image_files import InputFile
from forte_ray.inputs.scanning import readers_of
from forte_ray.inputs.source import Source
from forte_ray.storage.addresses import locate
from forte_ray.storage.paths import PathLike

ImageLike = Image.Image | np.ndarray | bytes | PathLike

_KINDS = Image.Image, np.ndarray, bytes, str, os.PathLike, Cell, type(None)
_TAKEN = "a table, an array for each encoder, or a list of images or paths"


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


def image_rows(
    images: Sequence[ImageLike], slices: int | None = None, patient_pattern: str | None = None
) -> Iterator[tuple[pa.Table, list[Any]]]:
    """Small tables, each with its images for ``decode``. There is always at least one.

    A path to a volume gives a row for each slice, and then all tables have the slices' columns.
    """
    if isinstance(images, np.ndarray) and images.ndim < 3:
        raise InputError('Name the encoder that made these embeddings, as in {"my_encoder": array}.')
    if isinstance(images, str | bytes | os.PathLike | Image.Image):
        raise InputError("Give a list of images or paths, even for one image.")
    if not isinstance(images, Iterable):
        raise InputError(f"data must be {_TAKEN}, not {type(images).__name__}.")
    require_count("slices", slices)
    check_pattern(patient_pattern)
    images = list(images)
    if images and not any(isinstance(image, _KINDS) for image in images):
        raise InputError(f"data must be {_TAKEN}, not a list of {type(images[0]).__name__}.")
    files = iter(look_up([locate(image) for image in images if isinstance(image, str | os.PathLike)]))
    items = [
        InputFile(next(files)) if isinstance(image, str | os.PathLike) else _Given(str(place), image)
        for place, image in enumerate(images)
    ]
    readers, _ = readers_of(
        Source(
            locations=[],
            files=[],
            items=items,
            secret=patient_secret(),
            slices=slices,
            patient_pattern=patient_pattern,
        )
    )
    of_slices = any(isinstance(reader, Volumes) for reader in readers)
    return _batches(readers, pa.schema({ID: pa.string(), ERROR: pa.string(), **(TYPES if of_slices else {})}))


@dataclass(frozen=True)
class _Given(RowReader):
    """An image that is in memory already, so it travels beside its row."""

    name: str
    image: Any

    @property
    def count(self) -> int:
        return 1

    def content(self) -> Any:
        return self.image.image() if isinstance(self.image, Cell) else self.image

    def units(self) -> list[tuple[int, int]]:
        return [(int(self.name), 1)]

    def read(self, schema: pa.Schema) -> Iterator[pa.Table]:
        return tables_of([{ID: self.name}], schema)


def _batches(readers: Sequence[RowReader], schema: pa.Schema) -> Iterator[tuple[pa.Table, list[Any]]]:
    with_images = schema.append(pa.field(IMAGE, pa.large_binary()))
    rows = (
        row | {IMAGE: reader.content()} if isinstance(reader, _Given) else row
        for reader in readers
        for table in reader.read(with_images)
        for row in table.to_pylist()
    )
    for start in itertools.count(0, IMAGES_AT_ONCE):
        if not (batch := list(itertools.islice(rows, IMAGES_AT_ONCE))) and start:
            return
        table = pa.Table.from_pylist(batch, schema).append_column(ROW, [start + np.arange(len(batch))])
        yield table, [row[IMAGE] for row in batch]
