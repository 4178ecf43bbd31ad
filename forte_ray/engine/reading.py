"""The first stages: from a source's partitions to a Dataset of chunks, and from images to pixels."""

import functools
import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa
import ray.data
from ray.data.block import BlockMetadata

from forte_ray.columns import IMAGE
from forte_ray.encoders.kinds import decoding_share
from forte_ray.encoders.pixels import to_pixels
from forte_ray.engine.chunks import Chunk, chunks_in
from forte_ray.engine.cluster.faults import limit_attempts
from forte_ray.engine.cluster.plan import Plan
from forte_ray.engine.limits import DECODING, READING
from forte_ray.notes import unheard
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.sources.requirements import Requirement, applied

Read = Callable[[], Iterator[Chunk]]
ChunkStep = Callable[[Chunk], Chunk]

_CHUNKS, _CHUNKS_ON_GPUS = 200, 100  # a small job has about so many, to be shared out
_LEAST_ROWS, _LEAST_QUICK_ROWS = 32, 128
_MOSTLY_DECODING = 0.25  # of the work on an image
_CHUNK_PIXEL_BYTES = 300 << 20
_MOST_CHUNK_ROWS = 2048
_MOST_EMBEDDINGS = 16_384  # in a chunk
_MOST_PARTITIONS = 16_384
_STALLED_SECONDS = 3600


def _least_chunk(specs: Sequence[EncoderSpec], plan: Plan) -> int:
    """Return the fewest rows in a chunk. Ray's own work on a chunk would outweigh quick work on a few rows."""
    is_quick = plan.pools[0].gpus or decoding_share(specs) > _MOSTLY_DECODING
    return _LEAST_QUICK_ROWS if is_quick else _LEAST_ROWS


def largest_chunk(specs: Sequence[EncoderSpec], plan: Plan) -> int:
    """Return the most rows in a chunk. The driver has work for each chunk, so GPUs get as many as memory allows."""
    if not all(spec.geometry for spec in specs):  # those images travel at their own size
        return _LEAST_ROWS
    if not plan.pools[0].gpus:
        return _LEAST_QUICK_ROWS
    geometries = {spec.geometry for spec in specs if spec.geometry}
    row_bytes = sum(3 * math.prod(geometry.crop) for geometry in geometries)
    return min(_power_of_two_below(_CHUNK_PIXEL_BYTES // row_bytes), _MOST_CHUNK_ROWS)


def _power_of_two_below(count: int) -> int:
    return 2 ** count.bit_length() // 2


def _power_of_two_above(count: float) -> int:
    return 2 ** math.ceil(math.log2(count))


def sizes(rows: int, specs: Sequence[EncoderSpec], plan: Plan | None) -> tuple[int, int]:
    """Return the rows in a chunk, which is the most that a fault costs a worker, and the rows in a partition.

    Both are steps of two, so a few more files rarely change them.
    """
    if not plan:
        # A partition ends with a row group. If it still fits in one chunk, its rows are written only once.
        partition = _power_of_two_above(max(min(8 * math.sqrt(rows), 4096), rows / _MOST_PARTITIONS, 1024))
        return min(2 * partition, _MOST_EMBEDDINGS), partition
    partition = _power_of_two_above(max(math.sqrt(rows), rows / _MOST_PARTITIONS, 1))
    pool = plan.pools[0]
    chunk = _power_of_two_below(rows // (_CHUNKS_ON_GPUS if pool.gpus else _CHUNKS))
    chunk = min(max(chunk, _least_chunk(specs, plan)), largest_chunk(specs, plan))
    chunk = math.ceil(chunk / pool.batch_size) * pool.batch_size
    return chunk, math.ceil(partition / chunk) * chunk


def one_ahead(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    with ThreadPoolExecutor(1) as fetcher:
        coming = fetcher.submit(unheard(next), chunks, None)
        started = time.monotonic()
        while (chunk := coming.result()) is not None:
            coming = fetcher.submit(unheard(next), chunks, None)
            yield chunk.after(READING, started)  # the wait, and not what was fetched meanwhile
            started = time.monotonic()


def _blocks(read: Read, then: ChunkStep | None) -> Iterator[pa.Table]:
    limit_attempts()
    chunks = one_ahead(read())
    return map(Chunk.as_block, map(then, chunks) if then else chunks)


class _Source(ray.data.Datasource):
    def __init__(self, reads: Sequence[Read], then: ChunkStep | None = None) -> None:
        super().__init__()
        self._reads, self._then = reads, then

    def __reduce__(self) -> tuple[Any, ...]:
        return _Source, ([],)  # each task has its own read, and needs no others

    def get_name(self) -> str:
        return "Source"

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *args: Any, **kwargs: Any) -> list[ray.data.ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        return [
            ray.data.ReadTask(functools.partial(_blocks, read, self._then), unknown) for read in self._reads
        ]


def read(
    reads: Sequence[Read], verbose: bool, streams: int | None = None, then: ChunkStep | None = None
) -> ray.data.Dataset:
    """Return a Dataset with a task for each read, which also does ``then`` to its chunks, and the next stage's work.

    With ``streams``, so many tasks only read, and each chunk is taken on by any free CPU.
    """
    apart: dict[str, Any] = {"num_cpus": 0, "compute": ray.data.TaskPoolStrategy(size=streams)}
    dataset = ray.data.read_datasource(
        _Source(reads, None if streams else then), override_num_blocks=len(reads), **apart if streams else {}
    )
    context = dataset.context  # this dataset's own copy
    context.target_max_block_size = 1  # so each chunk moves on as soon as it is made
    context.enable_progress_bars = False
    context.memory_usage_poll_interval_s = None
    context.print_on_execution_start = verbose
    context.raise_original_map_exception = True
    context.execution_no_progress_timeout_s = _STALLED_SECONDS
    if not (streams and then):
        return dataset

    def decode(block: pa.Table) -> Iterator[pa.Table]:
        yield from (then(chunk).as_block() for chunk in chunks_in(block))

    return dataset.map_batches(decode, batch_format="pyarrow", batch_size=None)


def decoded(
    chunk: Chunk,
    specs: Sequence[EncoderSpec],
    columns: Collection[str],
    gpu_samplings: Collection[str],
    requirements: Sequence[Requirement] = (),
) -> Chunk:
    """Turn each image into small uint8 pixels and those of ``columns`` that it gives, or leave that to a GPU."""
    started = time.monotonic()
    images = (cell.as_py() for cell in chunk.table[IMAGE])
    table = to_pixels(chunk.table.drop_columns(IMAGE), images, specs, columns, gpu_samplings)
    return chunk._replace(table=applied(requirements, table)).after(DECODING, started)
