"""Tables that no footer counts: Arrow files, and Parquet with several images or raw pixels in a row."""

import io
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from forte_ray.columns import ERROR, ID, IMAGE
from forte_ray.errors import InputError, Unreadable, listed
from forte_ray.images.formats import PARQUET_SUFFIXES, require_size
from forte_ray.inputs.access import parsing
from forte_ray.inputs.cells import Cell
from forte_ray.inputs.readers.base import IMAGES_AT_ONCE, Reader, Row, as_text, spellings
from forte_ray.inputs.readers.footers import holds_images, holds_several_images, open_parquet
from forte_ray.storage.paths import File

_PIXEL_COLUMNS = ("image", "img", "pixels")


def _holds_pixels(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.FixedShapeTensorType):
        return len(kind.shape) > 1
    rows = getattr(getattr(kind, "storage_type", kind), "value_type", None)
    return hasattr(rows, "value_type")


def nested_columns(schema: pa.Schema, chosen: str | None) -> list[str]:
    """Those with lists of images. An array counts as an image only by its name."""
    pixels = (chosen,) if chosen else _PIXEL_COLUMNS
    return [
        own.name
        for own in schema
        if (holds_several_images(own.type) and chosen in (None, own.name))
        or (own.name in pixels and _holds_pixels(own.type))
    ]


def column_in(schema: pa.Schema, chosen: str | None, file: File) -> str | None:
    plain = [
        own.name for own in schema if holds_images(own.type) and own.name != ID and chosen in (None, own.name)
    ]
    if len(columns := plain or nested_columns(schema, chosen)) > 1:
        raise InputError(
            f"{file.location} has several columns of images ({listed(columns)}). Choose with --image-column."
        )
    return columns[0] if columns else None


@contextmanager
def open_table(file: File, whole: bool = True) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
    if file.location.name.lower().endswith(PARQUET_SUFFIXES):
        with open_parquet(file) as parquet:
            yield parquet.schema_arrow, parquet.iter_batches(IMAGES_AT_ONCE, use_threads=False)
        return
    with parsing(file, "the Arrow file is cut short or damaged", whole=whole) as stream:
        is_feather, options = stream.read(6) == b"ARROW1", pa.ipc.IpcReadOptions(use_threads=False)
        stream.seek(8 * is_feather)  # such a file is a stream between two marks
        reader = pa.ipc.open_stream(stream, options=options)
        yield reader.schema, map(_sound, reader)


def schema_of(file: File) -> pa.Schema:
    with open_table(file, whole=False) as (schema, _):
        return schema


def _sound(batch: pa.RecordBatch) -> pa.RecordBatch:
    batch.validate(full=True)  # Arrow trusts the offsets that it reads
    return batch


class Table(Reader):
    suffixes = (".arrow", ".arrows", ".feather")

    def holds_images(self) -> bool:
        """A damaged file may, so it gets a row."""
        try:
            schema = schema_of(self.file)
        except Unreadable:
            return True
        return column_in(schema, self.image_column, self.file) is not None

    def rows(self, wanted: Collection[str], with_images: bool) -> Iterator[Row]:
        try:
            with open_table(self.file) as (schema, batches):
                column, number = column_in(schema, self.image_column, self.file), 0
                called = spellings(set(wanted) - {ID}, schema.names) | (
                    {ID: ID} if ID in schema.names else {}
                )
                for batch in batches:
                    for place, cell in enumerate(batch[column]):
                        row = {name: batch[own][place].as_py() for name, own in called.items()}
                        name = as_text(row.get(ID)) or f"{self.file.location}#{number + place}"
                        for mark, one in cells_in(cell):
                            yield row | {ID: name + mark} | self._image(one, with_images)
                    number += len(batch)
        except Unreadable as error:
            yield {ID: str(self.file.location), ERROR: str(error)}

    def _image(self, cell: Any, wanted: bool) -> Row:
        image = Cell(cell).image(self.file.location.parent) if wanted else None
        try:
            if isinstance(image, Unreadable):
                raise image
            data = _encoded(image) if isinstance(image, np.ndarray) else image
            require_size(len(data or b""))
        except Unreadable as error:
            return {ERROR: str(error)}
        return {IMAGE: data, ERROR: None}


def cells_in(cell: pa.Scalar) -> list[tuple[str, Any]]:
    """Each image, with the end of its id. A row with none still has one entry, which fails."""
    if not holds_several_images(cell.type):
        return [("", cell)]
    return [(f"#{place}", one) for place, one in enumerate(cell.values or ())] or [("", None)]


def _encoded(pixels: np.ndarray) -> bytes:
    if (
        pixels.dtype != np.uint8
        or pixels.ndim < 2
        or pixels.shape[2:] not in ((), (1,), (3,), (4,))
        or not pixels.size
    ):
        raise Unreadable(
            f"the array has {pixels.dtype} in the shape {pixels.shape}, not uint8 in (height, width, channels)"
        )
    Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).save(file := io.BytesIO(), "TIFF")
    return file.getvalue()
