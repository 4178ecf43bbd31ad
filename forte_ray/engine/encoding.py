"""The stage of encoder actors. The last pool's actors also do what follows, such as the search."""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import psutil
import pyarrow as pa
import ray.data

from forte_ray.columns import PIXELS_PREFIX
from forte_ray.encoders.embedding import Embedder
from forte_ray.encoders.gpu_path import GpuPath, Part
from forte_ray.encoders.pixels import FOR_GPU
from forte_ray.engine.chunks import Chunk, chunks_in
from forte_ray.engine.cluster import internals
from forte_ray.engine.cluster.plan import Pool
from forte_ray.engine.limits import GPU_DECODING, BusyClock, encoding_stage
from forte_ray.hardware import loading
from forte_ray.notes import unheard
from forte_ray.schema.encoder_spec import EncoderSpec

Finish = Callable[[Chunk], pa.Table]  # gives the next Dataset's block
Then = Callable[[bool], Finish]  # runs once in each worker, and is told whether that has a GPU


class Encode:
    """An encoder actor. It loads in the background, so an error reaches the driver through a call and not as a
    death.
    """

    def __init__(
        self, pool: Pool, specs: Sequence[EncoderSpec], precision: str, then: Then, eager: bool
    ) -> None:
        """Start loading. ``specs`` begins with this pool's encoders, and goes on with those of later pools."""
        count = len(pool.encoders)
        gpu = pool.gpus > 0

        def load() -> tuple[Embedder, GpuPath | None]:
            with loading("an encoder"):
                embedder = Embedder(
                    specs[:count],
                    specs[count:],
                    gpu=gpu,
                    precision=precision,
                    batch_size=pool.batch_size,
                    threads=pool.threads,
                )
                embedder.expect(pool.images)
                return embedder, GpuPath(specs) if pool.gpu_samplings else None

        loader = ThreadPoolExecutor(1)
        self._stage = encoding_stage(pool)
        self._turn = threading.Lock()
        self._decoding, self._encoding = BusyClock(), BusyClock()
        self._finish = loader.submit(then, gpu)
        self._loaded = functools.cache(lambda: loader.submit(unheard(load)))
        if eager:
            self._loaded()

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        yield from map(self.finished, chunks_in(block))

    def finished(self, chunk: Chunk) -> pa.Table:
        has_pixels = any(name.startswith(PIXELS_PREFIX) for name in chunk.table.column_names)
        return self._finish.result()(self._embedded(chunk) if has_pixels else chunk)

    def _embedded(self, chunk: Chunk) -> Chunk:
        with self._turn:
            loaded = self._loaded()
        embedder, gpu_path = loaded.result()
        parts, remarks = [Part.whole(chunk.table)], embedder.remarks
        psutil.cpu_percent()  # this starts its count
        if gpu_path and FOR_GPU in chunk.table.column_names:
            with self._decoding.running():
                # If an actor has died with this chunk, one of its files may have crashed or hung the GPU's decoder.
                parts = gpu_path.parts(chunk.table, on_gpu=not internals.earlier_attempts())
            chunk = chunk.taking(GPU_DECODING, self._decoding.take())
            remarks += gpu_path.remarks
        with self._encoding.running():
            table = embedder.of_parts(parts)
        chunk = chunk._replace(
            table=table, remarks=(*chunk.remarks, *remarks), busy_cores=psutil.cpu_percent() / 100
        )
        return chunk.taking(self._stage, self._encoding.take())


def _pass_on(gpu: bool) -> Finish:
    return Chunk.as_block


def encode(
    chunks: ray.data.Dataset,
    specs: Sequence[EncoderSpec],
    pools: Sequence[Pool],
    precision: str,
    then: Then,
    eager: bool = True,
) -> ray.data.Dataset:
    """Send chunks through the pools. Those without pixels pass by. Unless ``eager``, encoders load when pixels come."""
    for pool in pools:
        calls = pool.calls
        chunks = chunks.map_batches(
            Encode,
            fn_constructor_args=(pool, specs, precision, then if pool is pools[-1] else _pass_on, eager),
            batch_format="pyarrow",
            batch_size=1,  # a row is a whole chunk
            compute=ray.data.ActorPoolStrategy(
                min_size=pool.actors,
                max_size=None if pool.grows else pool.actors,
                max_concurrent_calls_per_actor=calls,
                max_tasks_in_flight_per_actor=2 * calls,  # Ray adds actors only above 1.75 for each call
                enable_true_multi_threading=calls > 1,
            ),
            num_cpus=pool.cpus,
            num_gpus=pool.gpus,
        )
        specs = specs[len(pool.encoders) :]
    return chunks


def apply(chunks: ray.data.Dataset, then: Then, cpus: float = 1) -> ray.data.Dataset:
    """Finish chunks in plain tasks, each of which reserves so many ``cpus``."""

    def finish(block: pa.Table) -> Iterator[pa.Table]:
        yield from map(then(False), chunks_in(block))

    return chunks.map_batches(finish, batch_format="pyarrow", batch_size=None, num_cpus=cpus)
