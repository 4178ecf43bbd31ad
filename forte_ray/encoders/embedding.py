"""The step from a table of pixels to a table of embeddings."""

import copy
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import pyarrow as pa

from forte_ray.arrays import Array, on_host
from forte_ray.columns import damaged_column, embedding_column, list_array, spread, usable, with_errors
from forte_ray.encoders.batch_runner import BatchRunner
from forte_ray.encoders.gpu_path import Part
from forte_ray.encoders.kinds import encoder_class
from forte_ray.encoders.pixels import DAMAGED_PIXELS, pictures_in, pixel_column
from forte_ray.notes import note
from forte_ray.precision import precision_to_run
from forte_ray.schema.encoder_spec import EncoderSpec

# Compiling takes about 15 seconds on an H100, and then saves about 30 µs for each image.
_WORTH_COMPILING = 500_000
_FEWEST_TO_DAMAGE = 100  # images. Fewer would give a kind of damage only a copy or two.
_MOST_DAMAGED = 1500
_MOST_DAMAGED_SHARE = 0.8  # so that a fit takes less than twice as long


def default_batch_size(gpu: bool) -> int:
    """Return the images in one forward pass. On a CPU, larger batches fall out of the cache."""
    return 128 if gpu else 4


def learning_defects(specs: Sequence[EncoderSpec], images: int) -> list[EncoderSpec]:
    """Return the specs for a set of about so many images that a model may be fitted on.

    The encoder that gives the appearance also embeds damaged copies, up to about ``_MOST_DAMAGED`` of them. Their
    share goes in steps of two, so that a guess at the number of images is good enough.
    """
    if images < _FEWEST_TO_DAMAGE:
        return list(specs)
    halvings = max(0, math.ceil(math.log2(_MOST_DAMAGED_SHARE * images / _MOST_DAMAGED)))
    share = _MOST_DAMAGED_SHARE / 2**halvings
    return [replace(spec, damaged_share=share) if spec.appearance else spec for spec in specs]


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
        self.gpu = gpu
        batch_size = batch_size or default_batch_size(gpu)
        self.encoders = encoders = [
            encoder_class(spec.checkpoint)(spec, gpu, precision_to_run(spec.precision, precision))
            for spec in specs
        ]
        for encoder in encoders:
            encoder.prepare(batch_size)
        self._batch_size = batch_size
        self._is_compiled = False
        for remark in self.remarks:
            note("encoder_fallback", remark)
        self._run = BatchRunner(encoders, batch_size, threads)
        self.full_batch = batch_size * encoders[0].threads()  # the fewest rows that keep the device busy
        self._spent = sorted(set(map(pixel_column, specs)) - set(map(pixel_column, later)))

    @property
    def remarks(self) -> list[str]:
        return [remark for encoder in self.encoders for remark in encoder.remarks]

    def expect(self, images: float) -> None:
        """Get ready for a job of so many images. Only a long one pays for compiling."""
        if self.gpu and images >= _WORTH_COMPILING and not self._is_compiled:
            self._is_compiled = True
            said = self.remarks
            for encoder in self.encoders:
                encoder.prepare_for_long_job(self._batch_size)
            for remark in sorted({*self.remarks} - {*said}):
                note("encoder_fallback", remark)

    def for_specs(self, specs: Sequence[EncoderSpec]) -> Self:
        """Return an embedder that runs some of the same loaded encoders, with other damaged copies or another bank."""
        loaded = {spec.name: encoder for spec, encoder in zip(self.specs, self.encoders, strict=True)}
        other = copy.copy(self)
        other.specs = specs
        other.encoders = [loaded[spec.name].for_spec(spec) for spec in specs]
        other._spent = sorted(set(map(pixel_column, specs)))
        return other

    def __call__(self, table: pa.Table) -> pa.Table:
        return self._embedded(Part.whole(table))

    def of_parts(self, parts: Sequence[Part]) -> pa.Table:
        """Embed the parts of a table, and return its rows in their own order."""
        table = pa.concat_tables(map(self._embedded, parts))
        order = np.argsort(np.concatenate([part.places for part in parts]))
        return table if (order == np.arange(len(order))).all() else table.take(order)

    def _embedded(self, part: Part) -> pa.Table:
        table, good = part.table, usable(part.table)
        images: list[Array] = []
        for spec, encoder in zip(self.specs, self.encoders, strict=True):
            if part.on_device:
                pixels = part.on_device[pixel_column(spec)]
                images.append(pixels if encoder.takes_tensors else list(on_host(pixels.contiguous())))
                continue
            # A row may have pixels and yet have failed, in an earlier pool's encoder.
            column = table[pixel_column(spec)]
            images.append(list(itertools.compress(pictures_in(column), good[column.is_valid().to_numpy()])))
            if spec.damaged_share:
                images[-1] += pictures_in(table[DAMAGED_PIXELS])
        for spec, matrix in zip(self.specs, self._run(self.encoders, images), strict=True):
            of_originals, of_damaged = np.split(matrix, [good.sum()])
            table = _with_vectors(table, spec, of_originals, good)
            if spec.damaged_share:
                vectors = spread(list_array(of_damaged), table[DAMAGED_PIXELS].is_valid().to_numpy())
                table = table.drop_columns(DAMAGED_PIXELS).append_column(damaged_column(spec.name), vectors)
        return table.drop_columns(self._spent)


def _with_vectors(table: pa.Table, spec: EncoderSpec, matrix: np.ndarray, good: np.ndarray) -> pa.Table:
    """Add an encoder's columns. ``matrix`` has a row for each of the ``good`` rows."""
    errors = np.full(len(table), None, object)
    errors[np.flatnonzero(good)[~np.isfinite(matrix).all(axis=1)]] = (
        f"{embedding_column(spec.name)} holds NaN or infinity"
    )
    table = with_errors(table, errors)
    start = 0
    for column, width in spec.columns.items():
        table = table.append_column(column, spread(list_array(matrix[:, start : start + width]), good))
        start += width
    return table
