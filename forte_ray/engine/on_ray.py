"""The workers of a Ray cluster."""

import functools
import operator
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass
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
from forte_ray.engine.workers import Flow, Inputs, Result, Workers, finishing, slices_of, sum_of
from forte_ray.executor import Blocks, Step, Sum
from forte_ray.index.sharded import ShardedIndex, ShardMaker
from forte_ray.notes import note
from forte_ray.options.shared import RunOptions
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.storage.paths import Location

_TASKS_PER_CPU = 4  # whose sums may wait to be added up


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

    def blocks(self, inputs: Sequence[Inputs]) -> Blocks:
        return RayBlocks(inputs)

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


@dataclass(frozen=True)
class RayBlocks:
    """Blocks in Ray's object store. They use plain tasks, since Ray Data's shuffle needs CPUs that a small cluster
    lacks.
    """

    inputs: Sequence[Inputs]

    def shuffle(self, step: Step, key: str) -> "RayBlocks":
        count = len(self.inputs)
        shared_step = ray.put(step)
        cut = _task(_cut, 1).options(num_returns=count)
        slices: list[Any] = [cut.remote(shared_step, key, count, *inputs) for inputs in self.inputs]
        return RayBlocks([slices] if count == 1 else list(zip(*slices, strict=True)))

    def map_reduce(self, step: Callable[[pa.Table], Sum]) -> Sum:
        shared_step = ray.put(step)
        most_at_once = _TASKS_PER_CPU * max(1, int(ray.cluster_resources().get("CPU", 1)))

        def sums() -> Iterator[Sum]:
            running = deque[ray.ObjectRef]()
            for inputs in self.inputs:
                running.append(_task(sum_of, 1).remote(shared_step, *inputs))
                if len(running) > most_at_once:
                    yield ray.get(running.popleft())
            while running:
                yield ray.get(running.popleft())

        return functools.reduce(operator.add, sums())


def _cut(step: Step, key: str, count: int, *inputs: Any) -> Any:
    slices = slices_of(step, key, count, *inputs)
    return slices[0] if count == 1 else slices  # Ray doesn't unpack a single result
