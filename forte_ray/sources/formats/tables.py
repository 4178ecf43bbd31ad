"""Tables that no footer counts: Arrow files, and Parquet with several images or raw pixels in a row."""

import io
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from forte_ray.columns import ERROR, ID, IMAGE
from forte_ray.errors import InputError, Unreadable, listed
from forte_ray.images.formats import PARQUET_SUFFIXES, require_size
from forte_ray.sources.access import parsing
from forte_ray.sources.formats.base import IMAGES_AT_ONCE, Reader, Row, as_text, spellings
from forte_ray.sources.formats.footers import holds_images, holds_several_images, open_parquet
from forte_ray.sources.in_memory.lazy_images import LazyImage
from forte_ray.storage.paths import File, Location

FILE_MARK = b"ARROW1"  # at both ends of Arrow's file format, which Feather is
_PIXEL_COLUMNS = ("image", "img", "pixels")


def _holds_pixels(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.FixedShapeTensorType):
        return len(kind.shape) > 1
    rows = getattr(getattr(kind, "storage_type", kind), "value_type", None)
    return hasattr(rows, "value_type")


def nested_columns(schema: pa.Schema, chosen: str | None) -> list[str]:
    """Return the columns with lists of images. An array counts as an image only by its column's name."""
    pixels = (chosen,) if chosen else _PIXEL_COLUMNS
    return [
        field.name
        for field in schema
        if (holds_several_images(field.type) and chosen in (None, field.name))
        or (field.name in pixels and _holds_pixels(field.type))
    ]


def column_in(schema: pa.Schema, chosen: str | None, file: File) -> str | None:
    """Return the column of images, or None. Raises ``InputError`` if there are several."""
    plain = [
        field.name
        for field in schema
        if holds_images(field.type) and field.name != ID and chosen in (None, field.name)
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
        options = pa.ipc.IpcReadOptions(use_threads=False)
        has_start = stream.read(len(FILE_MARK)) == FILE_MARK
        stream.seek(-len(FILE_MARK), os.SEEK_END)
        if has_start and stream.read() == FILE_MARK:
            reader = pa.ipc.open_file(stream, options=options)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            stream.seek(8 * has_start)  # a file that has lost its footer is a stream after its first mark
            batches = reader = pa.ipc.open_stream(stream, options=options)
        _require_names(reader.schema)
        yield reader.schema, map(_sound, batches)


def schema_of(file: File) -> pa.Schema:
    with open_table(file, whole=False) as (schema, _):
        return schema


def _require_names(fields: Iterable[pa.Field]) -> None:
    """Decode each column's name, which Arrow does only when it is asked for."""
    for field in fields:
        str(field.name)
        _require_names(map(field.type.field, range(field.type.num_fields)))


def _sound(batch: pa.RecordBatch) -> pa.RecordBatch:
    batch.validate(full=True)  # Arrow trusts the offsets that it reads
    return batch


class TableReader(Reader):
    suffixes = (".arrow", ".arrows", ".feather")

    def holds_images(self) -> bool:
        """Return whether the file has a column of images. A damaged one may, so it gets a row."""
        try:
            schema = schema_of(self.file)
        except Unreadable:
            return True
        return column_in(schema, self.image_column, self.file) is not None

    def rows(self, wanted: Collection[str], with_images: bool) -> Iterator[Row]:
        try:
            with open_table(self.file) as (schema, batches):
                column = column_in(schema, self.image_column, self.file)
                number = 0
                called = spellings(set(wanted) - {ID}, schema.names) | (
                    {ID: ID} if ID in schema.names else {}
                )
                for batch in batches:
                    for place, cell in enumerate(batch[column]):
                        row = {
                            name: batch[column_name][place].as_py() for name, column_name in called.items()
                        }
                        name = as_text(row.get(ID)) or f"{self.file.location}#{number + place}"
                        for mark, image in cells_in(cell):
                            yield (
                                row
                                | {ID: name + mark}
                                | self._image(image, self.file.location.parent if with_images else None)
                            )
                    number += len(batch)
        except Unreadable as error:
            yield {ID: str(self.file.location), ERROR: str(error)}

    def filing_schema(self) -> pa.Schema:
        with suppress(Unreadable):
            return schema_of(self.file)
        return pa.schema([])

    def image_of(self, cell: Any, root: Location) -> bytes | None:
        """Return the file in a cell, or None if it has none. A path in it starts at ``root``."""
        return self._image(cell, root).get(IMAGE)

    def _image(self, cell: Any, root: Location | None) -> Row:
        image = LazyImage(cell).image(root) if root else None
        try:
            if isinstance(image, Unreadable):
                raise image
            data = _encoded(image) if isinstance(image, np.ndarray) else image
            require_size(len(data or b""))
        except Unreadable as error:
            return {ERROR: str(error)}
        return {IMAGE: data, ERROR: None}


def cells_in(cell: pa.Scalar) -> list[tuple[str, Any]]:
    """Return each image of a cell, with the end of its id. A cell with none still gives one entry, which fails."""
    if not holds_several_images(cell.type):
        return [("", cell)]
    return [(f"#{place}", image) for place, image in enumerate(cell.values or ())] or [("", None)]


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
