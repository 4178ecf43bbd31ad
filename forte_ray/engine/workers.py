"""What the engine asks of the place where its work runs. That is a Ray cluster, or this process for a small job."""

import pickle
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeVar

import pyarrow as pa

from forte_ray.engine.chunks import Chunk
from forte_ray.engine.cluster.plan import Hardware, IndexPlan, Plan
from forte_ray.engine.encoding import Finish
from forte_ray.engine.limits import FINISHING
from forte_ray.engine.reading import ChunkStep, Read
from forte_ray.engine.searching import Search
from forte_ray.engine.writing import Output
from forte_ray.executor import Step
from forte_ray.index.sharded import ShardedIndex, ShardMaker
from forte_ray.schema.encoder_spec import EncoderSpec

Result = TypeVar("Result")


@dataclass(frozen=True)
class Encoding:
    """How a stage's images become embeddings."""

    decode: ChunkStep
    specs: Sequence[EncoderSpec]
    plan: Plan


@dataclass(frozen=True)
class Flow:
    """The way of a stage's chunks: they are read, encoded if they hold images, given to the step, and saved."""

    reads: Sequence[Read]
    lopsided: bool  # one read has far more than its share of the rows
    encoding: Encoding | None
    step: Step | Search
    output: Output


class Workers(ABC):
    @property
    @abstractmethod
    def hardware(self) -> Hardware: ...

    @property
    def cpus(self) -> int:
        return self.hardware.cpus

    @abstractmethod
    def plan(self, specs: Sequence[EncoderSpec], index_bytes: int, shards: int) -> Plan:
        """Plan the encoders, and an index that is searched as they run."""

    @abstractmethod
    def submit(self, function: Callable[..., Result], *args: Any, cpus: int = 1) -> Future[Result]:
        """Run a function as a task, which reserves so many ``cpus``."""

    @abstractmethod
    def share(self, value: Result) -> Callable[[], Result]:
        """Return a function that gives a large value to any task, and is itself quick to send."""

    @abstractmethod
    def index(
        self, makers: Sequence[ShardMaker], plan: IndexPlan
    ) -> AbstractContextManager[ShardedIndex]: ...

    @abstractmethod
    def carry(self, flow: Flow) -> Generator[pa.Table, None, None]:
        """Yield what ``finishing`` says of each chunk, in any order."""


def finishing(step: Step | Search | None, output: Output | None, gpu: bool) -> Finish:
    """Return a function that applies the step to a chunk and saves it. One of the two may be left to another stage."""
    ready = step.load(gpu) if isinstance(step, Search) else step

    def finish(chunk: Chunk) -> pa.Table:
        started = time.monotonic()
        if ready and len(chunk.table):
            chunk = chunk._replace(table=ready(chunk.table))
        if not output:
            return chunk.after(FINISHING, started).as_block()
        written = output.save(chunk.table, chunk.about)
        seconds = chunk.after(FINISHING, started).seconds if ready else chunk.seconds
        return pa.table({"news": [pickle.dumps((written, chunk.remarks, seconds, chunk.busy_cores))]})

    return finish
