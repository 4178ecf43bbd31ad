"""Decode, in an encoder's process, the files that ``to_pixels`` has left to its GPU."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from forte_ray.arrays import Array
from forte_ray.columns import in_blocks, with_columns
from forte_ray.encoders.pixels import (
    FILES_AT_ONCE,
    FOR_GPU,
    jpegs_in,
    measured_columns,
    pixel_column,
    request_for,
    to_pixels,
)
from forte_ray.errors import first_line
from forte_ray.hardware import device_for
from forte_ray.images.gpu_trial import try_decoder
from forte_ray.images.plain_jpegs import PlainJpeg
from forte_ray.schema.encoder_spec import EncoderSpec

_MOST_CPU_DECODERS = 8


class Part(NamedTuple):
    """Some of a table's rows, which have all taken one path."""

    places: np.ndarray
    table: pa.Table
    on_device: Mapping[str, Array] = {}  # by the column that they stand for, the rows' pixels

    @classmethod
    def whole(cls, table: pa.Table) -> "Part":
        return cls(np.arange(len(table)), table)


class GpuPath:
    def __init__(self, specs: Sequence[EncoderSpec]) -> None:
        self._specs = specs
        self._decoder, self._samplings, remark = try_decoder(device_for(gpu=True))
        self.remarks = [remark] if remark else []

    def parts(self, table: pa.Table, on_gpu: bool = True) -> list[Part]:
        """Return a table with FOR_GPU as parts that all have their pixels.

        The CPUs decode what the GPU refuses, or else, unless ``on_gpu`` is set, all of it.
        """
        jpegs = {place: jpeg for place, jpeg in enumerate(jpegs_in(table[FOR_GPU])) if jpeg}
        table = table.drop_columns(FOR_GPU)
        if not jpegs:
            return [Part.whole(table)]
        others = np.setdiff1d(np.arange(len(table)), list(jpegs))
        parts = [Part(others, table.take(others))] if len(others) else []
        suited = {place: jpeg for place, jpeg in jpegs.items() if jpeg.sampling in self._samplings}
        if on_gpu and suited and (part := self._on_gpu(table, suited)):
            parts.append(part)
            for place in part.places.tolist():
                del jpegs[place]
        return parts + self._on_cpus(table, jpegs)

    def _on_gpu(self, table: pa.Table, jpegs: Mapping[int, PlainJpeg]) -> Part | None:
        assert self._decoder
        request = request_for(self._specs, table.column_names)
        files, facts = [jpeg.stripped for jpeg in jpegs.values()], [jpeg.facts for jpeg in jpegs.values()]
        try:
            batch = self._decoder(files, facts, list(filter(None, request.geometries)), request.wanted)
        except Exception as error:  # the decoder's, or a lack of memory
            self._decoder.end_if_spoiled()
            remark = f"The GPU failed to decode some files, so the CPUs did: {first_line(error)}."
            self.remarks = [*self.remarks[:1], remark]
            return None
        if not len(batch.places):
            return None
        places = np.array(list(jpegs))[batch.places]
        pixels = dict(zip(dict.fromkeys(map(pixel_column, self._specs)), batch.pixels, strict=True))
        return Part(places, with_columns(table.take(places), measured_columns(batch.measures)), pixels)

    def _on_cpus(self, table: pa.Table, jpegs: Mapping[int, PlainJpeg]) -> list[Part]:
        def decoded(places: np.ndarray) -> Part:
            files = [jpegs[place].at_full_length() for place in places.tolist()]
            return Part(places, to_pixels(table.take(places), files, self._specs, table.column_names))

        if not jpegs:
            return []
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_CPU_DECODERS)) as pool:
            return list(pool.map(decoded, in_blocks(np.array(list(jpegs)), FILES_AT_ONCE)))
