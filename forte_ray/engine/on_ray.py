"""The workers of a Ray cluster."""

import functools
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Any

import pyarrow as pa
import ray
from ray.data.exceptions import ExecutionTimeoutError

from forte_ray.engine.cluster import internals
from forte_ray.engine.cluster.faults import TASK_RETRIES, Stalled, StallWatch, live_machines
from forte_ray.engine.cluster.index_actors import actor_index
from forte_ray.engine.cluster.plan import Hardware, IndexPlan, Plan, make_plan, require_cpu
from forte_ray.engine.cluster.survey import require_shared, survey
from forte_ray.engine.encoding import apply, encode
from forte_ray.engine.reading import read
from forte_ray.engine.workers import Flow, Result, Workers, finishing
from forte_ray.index.sharded import ShardedIndex, ShardMaker
from forte_ray.notes import note
from forte_ray.options.shared import RunOptions
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.storage.paths import Location


class OnRay(Workers):
    def __init__(self, options: RunOptions, shared: Sequence[Location], earlier: Hardware | None) -> None:
        """Survey the cluster that this process is on. Every machine must see the ``shared`` files."""
        self._options = options
        self._hardware = survey(options.gpus_per_actor != 0, earlier)
        self._machines = live_machines()
        require_shared(shared)
        require_cpu(self._hardware)

    @property
    def hardware(self) -> Hardware:
        return self._hardware

    def plan(self, specs: Sequence[EncoderSpec], index_bytes: int, shards: int) -> Plan:
        plan = make_plan(self.hardware, specs, self._options, index_bytes, shards)
        if plan.pools[0].gpus and self.hardware.gpu_remark:
            note("encoder_fallback", self.hardware.gpu_remark)
        return plan

    def submit(self, function: Callable[..., Result], *args: Any, cpus: int = 1) -> Future[Result]:
        return _task(function, cpus).remote(*args).future()

    def share(self, value: Result) -> Callable[[], Result]:
        reference = ray.put(value)
        return lambda: ray.get(reference)

    def index(self, makers: Sequence[ShardMaker], plan: IndexPlan) -> AbstractContextManager[ShardedIndex]:
        return actor_index(makers, plan)

    def carry(self, flow: Flow) -> Generator[pa.Table, None, None]:
        dataset = self._dataset(flow)
        watch = StallWatch(self._machines)
        actors = set[Any]()

        def on_step(now: list[Any]) -> None:
            actors.update(now)
            watch.check()

        internals.on_each_step(dataset, on_step)
        blocks: Any = iter(dataset.iter_batches(batch_format="pyarrow", batch_size=None, prefetch_batches=0))
        try:
            for block in blocks:
                watch.moved()
                yield block
        except ExecutionTimeoutError as error:
            raise Stalled from error
        finally:
            blocks.close()
            for actor in list(actors):  # they would linger, and hold the room that the next stage needs
                ray.kill(actor)

    def _dataset(self, flow: Flow) -> ray.data.Dataset:
        encoding = flow.encoding
        streams = min(self.cpus, len(flow.reads)) if flow.lopsided else None
        chunks = read(flow.reads, self._options.verbose, streams, encoding.decode if encoding else None)
        step_and_save = functools.partial(finishing, flow.step, flow.output)
        if not encoding:
            return apply(chunks, step_and_save)
        specs, pools, precision = encoding.specs, encoding.plan.pools, self._options.precision
        if not pools[-1].gpus:
            return encode(chunks, specs, pools, precision, step_and_save)
        # A GPU would idle while its actor wrote. The writers reserve no CPU, so that decoders can't hold them up.
        chunks = encode(chunks, specs, pools, precision, functools.partial(finishing, flow.step, None))
        return apply(chunks, functools.partial(finishing, None, flow.output), cpus=0)


@functools.cache
def _task(function: Callable[..., Any], cpus: int) -> Any:
    return ray.remote(num_cpus=cpus, max_retries=TASK_RETRIES)(function)
