"""A source's rows as a Ray Dataset of chunks.

Chunks depend on the source alone, and each travels sealed in one row, so that Ray never cuts or joins them.
Every try of a run then forms the same batches and writes the same files.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data
from ray.data.block import BlockMetadata

from forte_ray.cluster.faults import TASK_RETRIES
from forte_ray.columns import IMAGE
from forte_ray.encoders.embedding import to_pixels
from forte_ray.inputs.encoder_spec import EncoderSpec
from forte_ray.inputs.rows import Partition, Rows

Chunk = range | np.ndarray  # ascending row numbers

# A chunk is a step of the progress bar, a file of the output, and the most that a fault costs a worker.
_IMAGE_CHUNK_ROWS = 32, 512
_EMBEDDING_CHUNK_ROWS = 1024, 8192
_CHUNKS = 200


def chunk_size(rows: Rows, specs: Sequence[EncoderSpec] = ()) -> int:
    least, most = _IMAGE_CHUNK_ROWS if rows.source.holds_images else _EMBEDDING_CHUNK_ROWS
    if not all(spec.geometry for spec in specs):  # those images travel at their own size
        return least
    return int(np.clip(2 ** (rows.count // _CHUNKS).bit_length() // 2, least, most))


@dataclass(frozen=True)
class Read:
    """The work of one read task."""

    piece: Partition
    chunks: Sequence[Chunk]

    def tables(self, specs: Sequence[EncoderSpec] = ()) -> Iterator[pa.Table]:
        """One for each chunk. Images are decoded here, so that only small uint8 pixels reach the object store."""
        tables, held = self.piece.read(np.concatenate(self.chunks)), list[pa.Table]()
        for chunk in self.chunks:
            while sum(map(len, held)) < len(chunk):
                table = next(tables)
                held.append(
                    to_pixels(table.drop_columns(IMAGE), table[IMAGE].to_pylist(), specs) if specs else table
                )
            joined = pa.concat_tables(held)
            held = [joined[len(chunk) :]]
            yield joined[: len(chunk)]


def reads_of(rows: Rows, specs: Sequence[EncoderSpec] = (), only: np.ndarray | None = None) -> list[Read]:
    """They cover these ascending rows, or all, once and in order."""
    size, reads = chunk_size(rows, specs), []
    for piece in rows.pieces(size):
        starts = piece.rows[::size][: max(1, len(piece.rows) // size)]  # the last chunk takes what is over
        chunks: list[Chunk] = [range(*edges) for edges in itertools.pairwise([*starts, piece.rows.stop])]
        if only is not None:
            own = piece.among(only)
            chunks = [chunk for chunk in np.split(own, np.searchsorted(own, starts[1:])) if len(chunk)]
        if chunks:
            reads.append(Read(piece, chunks))
    return reads


def sealed(table: pa.Table) -> pa.Table:
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    data = stream.getvalue()  # pa.array would copy it, and never frees a memoryview that it is given
    offsets = pa.py_buffer(np.array([0, data.size], np.int64))
    return pa.table({"chunk": pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, data])})


def unsealed(block: pa.Table) -> Iterator[pa.Table]:
    return (pa.ipc.open_stream(cell.as_buffer()).read_all() for cell in block["chunk"])


def _sealed_tables(read: Read, specs: Sequence[EncoderSpec]) -> Iterator[pa.Table]:
    return map(sealed, read.tables(specs))


class _Reads(ray.data.Datasource):
    def __init__(self, reads: Sequence[Any]) -> None:
        super().__init__()
        self._reads = reads

    def get_name(self) -> str:
        return "Source"

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *args: Any, **kwargs: Any) -> list[ray.data.ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        return [ray.data.ReadTask(read, unknown) for read in self._reads]


def dataset_of(reads: Sequence[Read], specs: Sequence[EncoderSpec], verbose: bool) -> ray.data.Dataset:
    calls = [functools.partial(_sealed_tables, read, specs) for read in reads]
    dataset = ray.data.read_datasource(
        _Reads(calls), override_num_blocks=len(calls), ray_remote_args={"max_retries": TASK_RETRIES}
    )
    context = dataset.context  # this dataset's own copy
    context.target_max_block_size = 1  # so each chunk moves on as soon as it is made
    context.enable_progress_bars = False
    context.print_on_execution_start = verbose
    context.raise_original_map_exception = True
    return dataset
