"""The two steps from a table of images to a table of embeddings."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from forte_ray.columns import (
    COPY_COLUMNS,
    PIXEL_HASH,
    PIXELS_PREFIX,
    VOLUME,
    embedding_column,
    list_array,
    spread,
    usable,
    with_errors,
)
from forte_ray.encoders.batch_runner import BatchRunner
from forte_ray.encoders.kinds import encoder_class
from forte_ray.errors import Unreadable
from forte_ray.images.isolation import isolated
from forte_ray.images.levels import Levels
from forte_ray.images.shaping import decode_and_resize
from forte_ray.notes import note
from forte_ray.precision import precision_to_run
from forte_ray.schema.encoder_spec import EncoderSpec

_PIXELS = pa.struct({"height": pa.int32(), "width": pa.int32(), "data": pa.large_binary()})


def default_batch_size(gpu: bool) -> int:
    """Return the images in one forward pass. On a CPU, larger batches fall out of the cache."""
    return 128 if gpu else 4


def _pixel_column(spec: EncoderSpec) -> str:
    """Return the column of an encoder's pixels. Encoders that want the same geometry share one."""
    return f"{PIXELS_PREFIX}{spec.geometry}"


def to_pixels(table: pa.Table, images: Iterable[Any], specs: Sequence[EncoderSpec]) -> pa.Table:
    """Decode each row's image once, and add its hashes and its uint8 pixels for each geometry in ``specs``.

    A scan's slices get only an exact hash, since neighbouring ones would pass for copies.
    """
    geometries = {_pixel_column(spec): spec.geometry for spec in specs}
    pixels: dict[str, list[Any]] = {name: [None] * len(table) for name in geometries}
    hashes: dict[str, list[str | None]] = {name: [None] * len(table) for name in COPY_COLUMNS}
    errors: list[str | None] = [None] * len(table)
    volumes = table[VOLUME].to_pylist() if VOLUME in table.column_names else errors.copy()
    for i, (is_usable, data) in enumerate(zip(usable(table), images, strict=True)):
        if not is_usable:
            continue
        try:
            if isinstance(data, Unreadable):
                raise data
            arguments = data, list(geometries.values()), Levels(specs[0].bit_depth, specs[0].decoder)
            texts, arrays = (
                isolated(decode_and_resize, *arguments)
                if isinstance(data, bytes)
                else decode_and_resize(*arguments)
            )
        except Unreadable as error:
            errors[i] = str(error)
            continue
        for name, text in zip(COPY_COLUMNS, texts, strict=True):
            if volumes[i] is None or name == PIXEL_HASH:
                hashes[name][i] = text
        for name, array in zip(geometries, arrays, strict=True):
            pixels[name][i] = (*array.shape[:2], array.tobytes())
    table = with_errors(table, errors)
    for name, values in hashes.items():
        table = table.append_column(name, pa.array(values, pa.string()))
    for name, column in pixels.items():
        table = table.append_column(name, pa.array(column, _PIXELS))
    return table


class Embedder:
    """A step that adds the columns of each of ``specs``, and drops the pixels that ``later`` doesn't need."""

    def __init__(
        self,
        specs: Sequence[EncoderSpec],
        later: Sequence[EncoderSpec] = (),
        *,
        gpu: bool = False,
        precision: str = "auto",
        batch_size: int | None = None,
        threads: int | None = None,
    ) -> None:
        self.specs = specs
        batch_size = batch_size or default_batch_size(gpu)
        encoders = [
            encoder_class(spec.checkpoint)(spec, gpu, precision_to_run(spec.precision, precision))
            for spec in specs
        ]
        for encoder in encoders:
            encoder.prepare(batch_size)
        self.remarks = [remark for encoder in encoders for remark in encoder.remarks]
        for remark in self.remarks:
            note("encoder_fallback", remark)
        self._run = BatchRunner(encoders, batch_size, threads)
        self.full_batch = batch_size * encoders[0].threads()  # the fewest rows that keep the device busy
        self._spent = sorted(set(map(_pixel_column, specs)) - set(map(_pixel_column, later)))

    def __call__(self, table: pa.Table) -> pa.Table:
        good = usable(table)
        images = [list(map(_as_array, table[_pixel_column(spec)].filter(good))) for spec in self.specs]
        for spec, matrix in zip(self.specs, self._run(images), strict=True):
            name = embedding_column(spec.name)
            errors = np.full(len(table), None, object)
            errors[np.flatnonzero(good)[~np.isfinite(matrix).all(axis=1)]] = f"{name} holds NaN or infinity"
            table = with_errors(table, errors)
            start = 0
            for column, width in spec.columns.items():
                table = table.append_column(
                    column, spread(list_array(matrix[:, start : start + width]), good)
                )
                start += width
        return table.drop_columns(self._spent)


def _as_array(cell: pa.StructScalar) -> np.ndarray:
    shape = cell["height"].as_py(), cell["width"].as_py(), 3
    return np.frombuffer(cell["data"].as_buffer(), np.uint8).reshape(shape)
