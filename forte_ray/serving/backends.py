"""The deployments behind the gateway: pools of encoders, and shards of the index. It may also hold them itself."""

import asyncio
import json
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Generic, Self

import pyarrow as pa
import ray
from ray import serve

from forte_ray.detection.model_files import StoredModel
from forte_ray.detection.scorer import Scorer
from forte_ray.encoders.embedding import Embedder
from forte_ray.encoders.precisions import resolve_precision
from forte_ray.engine.cluster.internals import keep_to_loopback
from forte_ray.errors import InputError
from forte_ray.index.sharded import LocalIndex
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.serving.batches import by_model, rows_in
from forte_ray.serving.models import Held, Part, Version, follow
from forte_ray.serving.replicas import WAIT_SECONDS
from forte_ray.serving.settings import ServerSettings
from forte_ray.storage.model_folder import ModelReader
from forte_ray.storage.paths import Location


def share_of_pool(specs: Sequence[EncoderSpec], pool: int, pools: int) -> slice:
    return slice(len(specs) * pool // pools, len(specs) * (pool + 1) // pools)


class Backend(Generic[Part]):
    @classmethod
    async def here(cls, *args: Any) -> Self:
        """Make it in this process, as Serve would in a replica of its own."""
        backend = cls.__new__(cls)
        await backend.__init__(*args)  # type: ignore[misc]
        return backend

    async def _start(self, path: Location, load: Callable[[ModelReader], Part]) -> None:
        keep_to_loopback()
        self._held = Held(load)
        self._working = dict[int, float]()
        with suppress(InputError):  # gateways may still be on a sound model, and they report this one's fault
            await self.prepare(Version.of(follow(path)))

    async def prepare(self, version: Version) -> None:
        await self._held.get(version)

    async def check(self, version: Version) -> None:
        await self.prepare(version)
        if any(time.monotonic() > started + WAIT_SECONDS for started in self._working.copy().values()):
            raise OSError(f"A step has been running for over {WAIT_SECONDS} seconds")

    async def _run(self, threads: ThreadPoolExecutor, function: Callable[..., Any], *args: Any) -> Any:
        def timed() -> Any:
            self._working[threading.get_ident()] = time.monotonic()
            try:
                return function(*args)
            finally:
                del self._working[threading.get_ident()]

        return await asyncio.wrap_future(threads.submit(timed))

    async def check_health(self) -> None:
        self._held.drop_idle()


def holds_gpu(share: float, setting: str) -> bool:
    if share and not ray.get_gpu_ids():
        raise InputError(
            f"{setting} is {share:g}, but this replica was given no GPU. An override of its ray_actor_options "
            "replaces them all, so it must repeat num_gpus."
        )
    return bool(ray.get_gpu_ids())


class Encoders(Backend[Embedder | None]):
    async def __init__(self, path: Location, settings: ServerSettings, pool: int) -> None:  # type: ignore[misc]
        self._settings, self._pool = settings, pool
        self._embedders = weakref.WeakValueDictionary[str, Embedder]()  # a new model mostly has the old one's
        self._device = ThreadPoolExecutor(1)
        self.embed.set_max_batch_size(settings.forward_rows)  # type: ignore[attr-defined]
        await self._start(path, self._load)

    def _load(self, reader: ModelReader) -> Embedder | None:
        scorer, settings = StoredModel.of(reader).scorer, self._settings
        specs = scorer.image_encoders() if scorer.takes_images else []
        share = share_of_pool(specs, self._pool, settings.encoder_pools)
        if not specs[share]:
            return None
        resolve_precision(specs[share], settings.precision, None, follows_model=True)
        gpu = holds_gpu(settings.gpus_per_actor, "gpus_per_actor")
        key = json.dumps([spec.to_json() for spec in specs])
        embedder = self._embedders.get(key) or Embedder(
            specs[share],
            specs[share.stop :],
            gpu=gpu,
            precision=settings.precision,
            batch_size=settings.batch_size,
            threads=settings.threads,
        )
        return self._embedders.setdefault(key, embedder)

    @serve.batch(batch_wait_timeout_s=0, batch_size_fn=rows_in)
    async def embed(self, calls: list[tuple[Version, pa.Table]]) -> list[pa.Table]:
        """Embed what came in during the last forward pass, so a lone image never waits for others."""

        async def forward(version: Version, table: pa.Table) -> pa.Table:
            embedder = await self._held.get(version)
            assert embedder
            return await self._run(self._device, embedder, table)

        return await by_model(calls, forward)


class Shards(Backend[tuple[Scorer, LocalIndex]]):
    """Holds every ``count``-th shard of a model, from ``number`` on. So any model fits any number of these."""

    async def __init__(self, path: Location, number: int, count: int, gpus: float) -> None:  # type: ignore[misc]
        gpu = holds_gpu(gpus, "gpus_per_shard")
        self._searchers = ThreadPoolExecutor(1 if gpu else 4)  # a GPU holds one search's tiles

        def load(reader: ModelReader) -> tuple[Scorer, LocalIndex]:
            model = StoredModel.of(reader)
            return model.scorer, LocalIndex(make(gpu=gpu) for make in model.shards().makers[number::count])

        await self._start(path, load)

    async def call(self, version: Version, method: Callable[..., Any], *args: Any) -> list[Any]:
        _, index = await self._held.get(version)
        return await self._run(self._searchers, index.call, method, *args)

    async def score(self, version: Version, table: pa.Table, alpha: float) -> pa.Table:
        """Score rows in a deployment that holds the whole index, which takes one round trip in place of four."""
        scorer, index = await self._held.get(version)
        return await self._run(self._searchers, scorer.score, table, index, alpha)
