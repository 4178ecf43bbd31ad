"""The two steps from a table of images to a table of embeddings."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from forte_ray.columns import (
    NEAR_HASH,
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
from forte_ray.encoders.kinds import kind_of
from forte_ray.encoders.precisions import running
from forte_ray.errors import Unreadable, note
from forte_ray.images.isolation import isolated
from forte_ray.images.shaping import shaped
from forte_ray.inputs.encoder_spec import EncoderSpec

_PIXELS = pa.struct({"height": pa.int32(), "width": pa.int32(), "data": pa.large_binary()})


def default_batch_size(gpu: bool) -> int:
    """Larger batches fall out of a CPU's cache."""
    return 128 if gpu else 4


def _pixel_column(spec: EncoderSpec) -> str:
    """Encoders that want the same geometry share a column."""
    return f"{PIXELS_PREFIX}{spec.geometry}"


def to_pixels(table: pa.Table, images: Iterable[Any], specs: Sequence[EncoderSpec]) -> pa.Table:
    """Decode each row's image once. Adds its hashes, and uint8 pixels for each geometry in ``specs``.

    A scan's slices get no near hash, since neighbours would pass for copies.
    """
    geometries = {_pixel_column(spec): spec.geometry for spec in specs}
    pixels: dict[str, list[Any]] = {name: [None] * len(table) for name in geometries}
    hashes: list[str | None] = [None] * len(table)
    errors, near_hashes = hashes.copy(), hashes.copy()
    volumes = table[VOLUME].to_pylist() if VOLUME in table.column_names else errors.copy()
    for i, (good, data) in enumerate(zip(usable(table), images, strict=True)):
        if not good:
            continue
        try:
            if isinstance(data, Unreadable):
                raise data
            arguments = data, list(geometries.values())
            (hashes[i], near), arrays = (
                isolated(shaped, *arguments) if isinstance(data, bytes) else shaped(*arguments)
            )
        except Unreadable as error:
            errors[i] = str(error)
            continue
        near_hashes[i] = near if volumes[i] is None else None
        for name, array in zip(geometries, arrays, strict=True):
            pixels[name][i] = (*array.shape[:2], array.tobytes())
    table = with_errors(table, errors).append_column(PIXEL_HASH, pa.array(hashes, pa.string()))
    table = table.append_column(NEAR_HASH, pa.array(near_hashes, pa.string()))
    for name, column in pixels.items():
        table = table.append_column(name, pa.array(column, _PIXELS))
    return table


class Embedder:
    """Adds the columns of each of ``specs``, and drops the pixels that ``later`` doesn't need."""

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
        self.specs, batch_size = specs, batch_size or default_batch_size(gpu)
        encoders = [kind_of(spec.checkpoint)(spec, gpu, running(spec, precision)) for spec in specs]
        for encoder in encoders:
            encoder.prepare(batch_size)
        self.remarks = [remark for encoder in encoders for remark in encoder.remarks]
        for remark in self.remarks:
            note(remark)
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
            table, start = with_errors(table, errors), 0
            for column, width in spec.columns.items():
                table = table.append_column(
                    column, spread(list_array(matrix[:, start : start + width]), good)
                )
                start += width
        return table.drop_columns(self._spent)


def _as_array(cell: pa.StructScalar) -> np.ndarray:
    shape = cell["height"].as_py(), cell["width"].as_py(), 3
    return np.frombuffer(cell["data"].as_buffer(), np.uint8).reshape(shape)
