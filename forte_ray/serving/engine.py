"""A gateway's side of scoring: the model that it is on, and the calls to encoders and shards."""

import asyncio
import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from ray import serve
from ray.exceptions import RayActorError
from ray.serve.exceptions import DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle

from forte_ray.columns import ERROR, ID, PROPERTIES, ROW
from forte_ray.detection.model_files import StoredModel
from forte_ray.detection.scorer import Scorer
from forte_ray.engine.cluster.faults import root_cause
from forte_ray.errors import first_line
from forte_ray.index.sharded import ShardedIndex
from forte_ray.serving.backends import Backend, share_of_pool
from forte_ray.serving.batches import by_model, rows_in
from forte_ray.serving.models import Version, follow
from forte_ray.serving.replicas import ask
from forte_ray.sources.formats.base import conformed
from forte_ray.storage.paths import Location

SCORED_AT_ONCE = 256
_POLL_SECONDS = 2
_RETRY_SECONDS = 60  # for a model that couldn't be loaded
_HEALTH_SECONDS = 5


@dataclass(frozen=True, eq=False)
class Served:
    version: Version
    scorer: Scorer


@dataclass(frozen=True)
class _ServedIndex(ShardedIndex):
    """The shard deployments as one index, for a thread beside the event loop."""

    shards: Sequence[DeploymentHandle | Backend]
    version: Version
    loop: asyncio.AbstractEventLoop

    def call(self, method: Callable[..., Any], *args: Any) -> list[Any]:
        calls = (ask(shard, "call", self.version, method, *args) for shard in self.shards)
        futures = [asyncio.run_coroutine_threadsafe(call, self.loop) for call in calls]
        return list(itertools.chain.from_iterable(future.result() for future in futures))


class Engine:
    served: Served
    problem: str | None = None  # why the path's model is not the one that is served

    def __init__(
        self,
        path: Location,
        alpha: float,
        pools: Sequence[DeploymentHandle | Backend],
        shards: Sequence[DeploymentHandle | Backend],
    ) -> None:
        self._path = path
        self._alpha = alpha
        self._pools = pools
        self._shards = shards

    async def start(self) -> None:
        await self._take_up(Version.of(follow(self._path)))
        self._following = asyncio.create_task(self._follow())

    async def _take_up(self, version: Version) -> None:
        """Switch only once every replica holds the model."""
        scorer = await asyncio.to_thread(lambda: StoredModel.of(version.open()).scorer)
        scorer.check_alpha(self._alpha, of_slices=bool(scorer.scans))
        await asyncio.gather(*(_prepare(deployment, version) for deployment in (*self._pools, *self._shards)))
        self.served = Served(version, scorer)

    async def _follow(self) -> None:
        tried, when = None, 0.0
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                version = Version.of(await asyncio.to_thread(follow, self._path))
                if version != self.served.version:
                    if version == tried and time.monotonic() < when + _RETRY_SECONDS:
                        continue
                    tried = version
                    when = time.monotonic()
                    await self._take_up(version)
                tried = self.problem = None
            except Exception as error:  # whatever is wrong with a new model, the old one goes on
                self.problem = first_line(error)

    async def check(self) -> None:
        """Raise ``Unavailable`` unless every deployment can answer."""
        deployments = (*self._pools, *self._shards)
        await asyncio.gather(
            *(ask(d, "check", self.served.version, seconds=_HEALTH_SECONDS) for d in deployments)
        )

    async def embed(self, served: Served, pixels: pa.Table) -> pa.Table:
        specs = served.scorer.image_encoders()
        for number, pool in enumerate(self._pools):
            if specs[share_of_pool(specs, number, len(self._pools))]:
                pixels = await ask(pool, "embed", (served.version, pixels))
        return pixels

    async def score(self, served: Served, embeddings: pa.Table, alpha: float) -> pa.Table:
        """Score one request's rows together with others'. Rows without an appearance get a column of nulls."""
        vectors = dict.fromkeys(served.scorer.vector_columns, pa.list_(pa.float32()))
        schema = pa.schema(
            {ID: pa.string(), ERROR: pa.string(), PROPERTIES: pa.string(), ROW: pa.int64(), **vectors}
        )
        columns = dict(zip(embeddings.column_names, embeddings.columns, strict=True))
        return await self._score(((served, alpha), conformed(columns, schema)))

    @serve.batch(max_batch_size=SCORED_AT_ONCE, batch_wait_timeout_s=0, batch_size_fn=rows_in)
    async def _score(self, calls: list[tuple[tuple[Served, float], pa.Table]]) -> list[pa.Table]:
        async def step(terms: tuple[Served, float], table: pa.Table) -> pa.Table:
            served, alpha = terms
            if len(self._shards) == 1:
                return await ask(self._shards[0], "score", served.version, table, alpha)
            index = _ServedIndex(self._shards, served.version, asyncio.get_running_loop())
            return await asyncio.to_thread(served.scorer.score, table, index, alpha)

        return await by_model(calls, step)


async def _prepare(deployment: DeploymentHandle | Backend, version: Version) -> None:
    """Have every replica load a model, after a wait for the first. The successor of one that dies loads it itself."""
    if isinstance(deployment, Backend):
        await deployment.prepare(version)
        return
    while True:
        try:
            results = await deployment.broadcast("prepare", version).results_async(return_exceptions=True)
            break
        except DeploymentUnavailableError:
            await asyncio.sleep(0.2)
    for result in results:
        if isinstance(result, BaseException) and not isinstance(result, RayActorError):
            raise root_cause(result)
