"""The workers of a small job, which are threads of this process. Decoders run in processes of their own.

They get the same chunks and tasks as Ray's do, so the same bytes come out, and each can resume the other's work.
"""

import functools
import math
import os
import queue
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import psutil
import pyarrow as pa

from forte_ray.encoders.gpu_probe import Gpu, probe_gpu
from forte_ray.encoders.kinds import decoding_share
from forte_ray.engine.chunks import Chunk
from forte_ray.engine.cluster import internals
from forte_ray.engine.cluster.index_actors import HeldIndex
from forte_ray.engine.cluster.plan import Hardware, IndexPlan, Node, Plan, make_plan
from forte_ray.engine.encoding import Encode, Then
from forte_ray.engine.reading import one_ahead
from forte_ray.engine.workers import Encoding, Flow, Result, Workers, finishing
from forte_ray.hardware import has_gpu_driver
from forte_ray.index.sharded import ShardedIndex, ShardMaker
from forte_ray.notes import note, unheard
from forte_ray.options.shared import RunOptions
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.threads import mapped_ahead

_MOST_ACTORS = 4  # each has its own copy of the encoders, and all share one interpreter
_MOST_DECODERS = 16


class Here(Workers):
    def __init__(self, options: RunOptions) -> None:
        self._options = replace(options, encoder_plan="shared")

    @property
    def cpus(self) -> int:
        return internals.cpus_here()

    @functools.cached_property
    def hardware(self) -> Hardware:
        """This machine, with one of its GPUs. Its decoder is not used, since a crash there would end the command."""
        wants_gpu = self._options.gpus_per_actor != 0 and os.environ.get("CUDA_VISIBLE_DEVICES") != ""
        gpu = probe_gpu(decoder=False) if wants_gpu and has_gpu_driver() else Gpu()
        if isinstance(gpu, str):
            note("no_gpu", f"This machine's GPU can't be used, so this runs on CPUs. {gpu}")
            gpu = Gpu()
        node = Node(self.cpus, int(gpu.memory > 0), psutil.virtual_memory().total)
        return Hardware([node], gpu.memory, gpu_precisions=gpu.precisions)

    def plan(self, specs: Sequence[EncoderSpec], index_bytes: int, shards: int) -> Plan:
        plan = make_plan(self.hardware, specs, self._options, most_per_gpu=1)
        (pool,) = plan.pools
        pool = replace(pool, actors=1 if pool.gpus else min(pool.actors, _MOST_ACTORS))
        decoders = self.cpus if pool.gpus else math.ceil(self.cpus * decoding_share(specs))
        return Plan([pool], None, min(max(decoders, 1), _MOST_DECODERS), decoders_wanted=0)

    def submit(self, function: Callable[..., Result], *args: Any, cpus: int = 1) -> Future[Result]:
        future = Future[Result]()
        future.set_result(unheard(function)(*args))
        return future

    def share(self, value: Result) -> Callable[[], Result]:
        return lambda: value

    def index(self, makers: Sequence[ShardMaker], plan: IndexPlan) -> AbstractContextManager[ShardedIndex]:
        return nullcontext(HeldIndex(makers, plan.gpus > 0))

    def carry(self, flow: Flow) -> Generator[pa.Table, None, None]:
        chunks = one_ahead(chunk for read in flow.reads for chunk in read())
        step_and_save = functools.partial(finishing, flow.step, flow.output)
        if flow.encoding:
            yield from self._encoded(chunks, flow.encoding, step_and_save)
        else:
            yield from map(unheard(step_and_save(False)), chunks)

    def _encoded(self, chunks: Iterator[Chunk], encoding: Encoding, then: Then) -> Iterator[pa.Table]:
        (pool,) = encoding.plan.pools
        actors = [
            Encode(pool, encoding.specs, self._options.precision, then, True) for _ in range(pool.actors)
        ]
        idle = queue.SimpleQueue[Encode]()
        for actor in actors * pool.calls:
            idle.put(actor)

        def encode(chunk: Chunk) -> pa.Table:
            actor = idle.get()
            try:
                return actor.finished(chunk)
            finally:
                idle.put(actor)

        decoded = mapped_ahead(unheard(encoding.decode), chunks, encoding.plan.decoders)
        return mapped_ahead(unheard(encode), decoded, idle.qsize())
