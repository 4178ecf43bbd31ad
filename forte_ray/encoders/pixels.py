"""The step from a table of images to a table of pixels, with whichever of MEASURED_COLUMNS are wanted."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from forte_ray.columns import (
    DAMAGE_KIND,
    MEASURED_COLUMNS,
    PIXELS_PREFIX,
    PROPERTIES,
    VOLUME,
    usable,
    with_columns,
    with_errors,
)
from forte_ray.errors import Unreadable
from forte_ray.images.isolation import isolated
from forte_ray.images.measuring import Measures, Wanted
from forte_ray.images.plain_jpegs import PlainJpeg
from forte_ray.images.shaping import DamageRequest, Pixels, Request, Shaped, shape_batch
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.schema.properties import property_texts

DAMAGED_PIXELS = f"{PIXELS_PREFIX}damaged"
FOR_GPU = f"{PIXELS_PREFIX}for_gpu"  # a ``PlainJpeg``, in the place of a row's pixels

FILES_AT_ONCE = 32  # that go to a decoding process together
_BYTES_AT_ONCE = 16 << 20
_COLUMN_OF = dict(zip(Wanted._fields, MEASURED_COLUMNS, strict=True))
_JPEG = pa.struct(
    {
        "stripped": pa.large_binary(),
        "sampling": pa.string(),
        **dict.fromkeys(["width", "height", "quality", "file_bytes"], pa.int64()),
    }
)


def pixel_column(spec: EncoderSpec) -> str:
    """Return the column of an encoder's pixels. Encoders that want the same geometry share one."""
    return f"{PIXELS_PREFIX}{spec.geometry}"


def request_for(specs: Sequence[EncoderSpec], columns: Collection[str]) -> Request:
    """Return what decoding must make for these encoders, and for a step that reads these columns."""
    damage = (
        DamageRequest(spec.damaged_share, spec.geometry, spec.gives_patches)
        for spec in specs
        if spec.damaged_share
    )
    return Request(
        geometries=list(dict.fromkeys(spec.geometry for spec in specs)),
        wanted=Wanted(*(column in columns for column in MEASURED_COLUMNS)),
        bit_depth=specs[0].bit_depth,
        decoder=specs[0].decoder,
        damage=next(damage, None),
    )


class _Row(NamedTuple):
    image: Any
    is_decoded: bool  # false if the row has failed already, or is left to a GPU
    jpeg: PlainJpeg | None
    of_scan: dict[str, Any] | None  # for a slice, the properties that its picture doesn't show


def to_pixels(
    table: pa.Table,
    images: Iterable[Any],
    specs: Sequence[EncoderSpec],
    columns: Collection[str] = MEASURED_COLUMNS,
    gpu_samplings: Collection[str] = (),
) -> pa.Table:
    """Decode each row's image once. Add its uint8 pixels for each geometry, and those of ``columns`` that it gives.

    A JPEG file that a GPU can take, with one of ``gpu_samplings``, gets only FOR_GPU and its exact hash here.
    """
    request = request_for(specs, columns)
    gpu_samplings = gpu_samplings if request.suits_gpu else ()
    volumes = table[VOLUME].to_pylist() if VOLUME in table.column_names else [None] * len(table)

    def rows() -> Iterator[_Row]:
        for image, is_usable, volume, stated in zip(
            images, usable(table), volumes, property_texts(table).to_pylist(), strict=True
        ):
            jpeg = request.left_to_gpu(image, gpu_samplings) if gpu_samplings and is_usable else None
            of_scan = None if volume is None else json.loads(stated or "{}")
            yield _Row(None if jpeg else image, is_usable and not jpeg, jpeg, of_scan)

    names = list(dict.fromkeys(map(pixel_column, specs)))
    pieces = []
    errors: list[str | None] = []
    for batch in _batches(rows()):
        piece, batch_errors = _decoded(batch, request, names)
        if gpu_samplings:
            piece[FOR_GPU] = pa.array([row.jpeg for row in batch], _JPEG)
        pieces.append(piece)
        errors += batch_errors
    added = {name: pa.chunked_array([piece[name] for piece in pieces]) for name in pieces[0]}
    return with_columns(with_errors(table, errors), added)


def _batches(rows: Iterable[_Row]) -> Iterator[list[_Row]]:
    """Yield runs of rows, at least one, whose images can be decoded together."""
    batch: list[_Row] = []
    count = size = 0
    last_kind = None
    for row in rows:
        if row.is_decoded:
            is_file = isinstance(row.image, bytes)
            kind = is_file, row.of_scan is None
            if count and (kind != last_kind or count == FILES_AT_ONCE or size > _BYTES_AT_ONCE):
                yield batch
                batch, count, size = [], 0, 0
            count, last_kind = count + 1, kind
            size += len(row.image) if is_file else _BYTES_AT_ONCE // 8  # pixels may be held for this alone
        batch.append(row)
    yield batch


def _decoded(
    batch: Sequence[_Row], request: Request, names: Sequence[str]
) -> tuple[dict[str, pa.Array], list[str | None]]:
    """Return a batch's columns, and its errors. ``names`` has the column for each of the request's geometries."""
    decoded = [row for row in batch if row.is_decoded]
    of_slices = any(row.of_scan is not None for row in decoded)
    shaped = _shaped([row.image for row in decoded], _for_slices(request) if of_slices else request)
    errors = _among(shaped.errors, [row.is_decoded for row in batch])
    good = [row.is_decoded and not error for row, error in zip(batch, errors, strict=True)]

    measures = {name: _among(values, good) for name, values in shaped.measures.items()}
    for place, row in enumerate(batch):
        if row.jpeg and request.wanted.exact_hash:
            measures["exact_hash"][place] = row.jpeg.exact_hash()
        if row.of_scan and good[place] and request.wanted.properties:
            measures["properties"][place] |= row.of_scan
    nothing = pa.nulls(len(batch), pa.string())
    columns = {
        column: nothing
        for column, is_wanted in zip(MEASURED_COLUMNS, request.wanted, strict=True)
        if is_wanted
    }
    columns |= measured_columns(measures)
    columns |= {name: _pixel_array(pixels, good) for name, pixels in zip(names, shaped.pixels, strict=True)}
    if request.damage:
        kinds = _among(shaped.damage_kinds, good)
        columns[DAMAGE_KIND] = pa.array(kinds, pa.string())
        columns[DAMAGED_PIXELS] = _pixel_array(shaped.damaged, list(map(bool, kinds)))
    return columns, errors


def _for_slices(request: Request) -> Request:
    """Neighbouring slices would pass for copies, so they get only an exact hash. Their copies get only marks."""
    wanted = Wanted(exact_hash=request.wanted.exact_hash, properties=request.wanted.properties)
    return request._replace(
        wanted=wanted, damage=request.damage if request.damage and request.damage.in_one_place else None
    )


def _shaped(images: Sequence[Any], request: Request) -> Shaped:
    """Decode files in another process. If that crashes or hangs, each is tried alone, so only a bad one fails."""
    if not (images and isinstance(images[0], bytes)):
        return shape_batch(images, request)
    try:
        return isolated(shape_batch, images, request, again=len(images) == 1)
    except Unreadable as error:
        if len(images) == 1:
            return shape_batch([error], request)
    return Shaped.joined([_shaped([image], request) for image in images])


def _among(values: Iterable[Any], present: Sequence[bool]) -> list[Any]:
    """Lay ``values`` over the places where ``present`` is true, with None between."""
    values = iter(values)
    return [next(values) if is_present else None for is_present in present]


def measured_columns(measures: Measures) -> dict[str, pa.Array]:
    columns = {_COLUMN_OF[name]: values for name, values in measures.items()}
    if PROPERTIES in columns:
        as_text = json.JSONEncoder(separators=(",", ":")).encode
        columns[PROPERTIES] = [values and as_text(values) for values in columns[PROPERTIES]]
    return {name: pa.array(values, pa.string()) for name, values in columns.items()}


def _pixel_array(pixels: Pixels, present: Sequence[bool]) -> pa.Array:
    """Return the pictures as a column that shares their buffer, with nulls where ``present`` is false."""
    is_present = np.array(present, bool)
    shapes = np.zeros((len(present), 2), np.int64)
    shapes[is_present] = pixels.shapes
    offsets = np.append(0, np.cumsum(3 * shapes.prod(axis=1)))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(pixels.data)]
    fields = [shapes[:, 0], shapes[:, 1], pa.Array.from_buffers(pa.large_binary(), len(present), buffers)]
    return pa.StructArray.from_arrays(fields, ["height", "width", "data"], mask=pa.array(~is_present))


def pictures_in(column: pa.ChunkedArray) -> list[np.ndarray]:
    """Return a (height, width, 3) view of each picture in a column of pixels. Nulls are left out."""
    pictures = []
    for chunk in column.chunks:
        heights, widths, data = chunk.flatten()
        pictures += [
            np.frombuffer(cell.as_buffer(), np.uint8).reshape(height, width, 3)
            for height, width, cell in zip(heights.to_pylist(), widths.to_pylist(), data, strict=True)
            if height
        ]
    return pictures


def jpegs_in(column: pa.ChunkedArray) -> list[PlainJpeg | None]:
    """Return the values of FOR_GPU."""
    fields = zip(*(field.to_pylist() for field in column.flatten()), strict=True)
    return [PlainJpeg(*values) if values[0] else None for values in fields]
