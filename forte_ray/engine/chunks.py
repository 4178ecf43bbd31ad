"""Rows travel between stages in chunks, each serialized into one row of a Dataset.

So Ray never cuts or joins them, and every try of a run forms the same batches.
"""

import pickle
import time
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from forte_ray.columns import deserialize, serialize
from forte_ray.engine.cluster.faults import limit_attempts


class Chunk(NamedTuple):
    table: pa.Table
    about: Any = None  # passes through every stage as it is
    remarks: tuple[str, ...] = ()  # that the driver is to pass on to the user
    seconds: tuple[tuple[str, float], ...] = ()  # that each stage has spent on it
    busy_cores: float = 0  # the share of them, on its encoder's machine

    def after(self, stage: str, started: float) -> Self:
        """Return the chunk with the time of a stage, which began at ``started`` by ``time.monotonic``."""
        return self.taking(stage, time.monotonic() - started)

    def taking(self, stage: str, seconds: float) -> Self:
        return self._replace(seconds=(*self.seconds, (stage, seconds)))

    def as_block(self) -> pa.Table:
        data = serialize(self.table)  # pa.array would copy it
        offsets = pa.py_buffer(np.array([0, data.size], np.int64))
        rows = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, data])
        return pa.table({"rows": rows, "about": [pickle.dumps(self[1:])]})


def chunks_in(block: pa.Table) -> Iterator[Chunk]:
    limit_attempts()
    for rows, about in zip(block["rows"], block["about"], strict=True):
        yield Chunk(deserialize(rows.as_buffer()), *pickle.loads(about.as_py()))
