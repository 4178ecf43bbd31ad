"""A source as a Ray Dataset."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data
from ray.data.block import BlockMetadata

from forte_ray.columns import IMAGE
from forte_ray.encoders.embedding import to_pixels
from forte_ray.encoders.spec import EncoderSpec
from forte_ray.inputs.source import Piece, Source
from forte_ray.pipeline.options import Options
from forte_ray.pipeline.plan import Plan

# A block is a step of the progress bar and a file of the output.
_IMAGE_BLOCK_ROWS = 32, 512
_EMBEDDING_BLOCK_ROWS = 1024, 8192
_BLOCKS = 200
_WHOLE_IMAGE_BYTES = 1 << 20  # a guess, for encoders that take images at their own size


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


def _dataset(reads: Sequence[Any], block_bytes: int, options: Options) -> ray.data.Dataset:
    dataset = ray.data.read_datasource(_Reads(reads), override_num_blocks=len(reads))
    context = dataset.context  # this dataset's own copy
    context.target_max_block_size = block_bytes
    context.enable_progress_bars = False
    context.print_on_execution_start = options.verbose
    context.raise_original_map_exception = True
    return dataset


def _block_rows(rows: int, limits: tuple[int, int]) -> int:
    return int(np.clip(rows // _BLOCKS, *limits))


def _decoded(piece: Piece, specs: Sequence[EncoderSpec]) -> Iterator[pa.Table]:
    for table in piece.read():
        yield to_pixels(table.drop_columns(IMAGE), table[IMAGE].to_pylist(), specs)


def read_pixels(
    source: Source, specs: Sequence[EncoderSpec], plan: Plan, options: Options
) -> ray.data.Dataset:
    """Decoding happens in the read task, so that only small uint8 pixels reach the object store."""
    rows = max(_block_rows(source.rows, _IMAGE_BLOCK_ROWS), plan.pools[0].batch_size)
    geometries = {spec.geometry for spec in specs}
    row_bytes = sum(3 * g.crop[0] * g.crop[1] if g else _WHOLE_IMAGE_BYTES for g in geometries)
    reads = [functools.partial(_decoded, piece, specs) for piece in source.pieces(rows)]
    return _dataset(reads, 2 * rows * row_bytes, options)


def embedding_reads(source: Source, rows: np.ndarray | None) -> list[Callable[[], Iterator[pa.Table]]]:
    """Calls that between them yield these ascending rows, or all, in order."""
    pieces = source.pieces(_block_rows(source.rows, _EMBEDDING_BLOCK_ROWS))
    if rows is None:
        return [piece.read for piece in pieces]
    return [functools.partial(piece.select, own) for piece in pieces if len(own := piece.among(rows))]


def read_embeddings(source: Source, options: Options, rows: np.ndarray | None = None) -> ray.data.Dataset:
    row_bytes = 4 * sum(source.widths.values()) + 256
    block_bytes = 2 * _block_rows(source.rows, _EMBEDDING_BLOCK_ROWS) * row_bytes
    return _dataset(embedding_reads(source, rows), block_bytes, options)
