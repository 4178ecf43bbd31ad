"""Shards held by actors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ray

from forte_ray.cluster.plan import Plan
from forte_ray.index.sharded import ShardedIndex, ShardMaker


class _ShardActor:
    def hold(self, make: ShardMaker, gpu: bool) -> None:
        """Not the constructor, whose errors would reach the driver only as a dead actor."""
        self._shard = make(gpu=gpu)

    def call(self, method: Callable[..., Any], *args: Any) -> Any:
        return method(self._shard, *args)


class ActorIndex(ShardedIndex):
    """A handle that any task may carry."""

    def __init__(self, actors: Sequence[Any]) -> None:
        self._actors = actors

    def call(self, method: Callable[..., Any], *args: Any) -> list[Any]:
        if len(self._actors) > 1:
            args = tuple(map(ray.put, args))  # one copy of the queries for all shards
        return ray.get([actor.call.remote(method, *args) for actor in self._actors])


@contextmanager
def actor_index(makers: Sequence[ShardMaker], plan: Plan) -> Iterator[ActorIndex]:
    """Build or load all shards at once, each in its own actor."""
    shard = ray.remote(_ShardActor).options(
        num_cpus=0,
        num_gpus=plan.shard_gpus,
        # Each search has one thread, and several run at once. FAISS's GPU indexes aren't thread-safe.
        max_concurrency=1 if plan.shard_gpus else plan.shard_threads,
        scheduling_strategy="SPREAD",
    )
    actors: list[Any] = [shard.remote() for _ in makers]
    try:
        gpu = plan.shard_gpus > 0
        ray.get([actor.hold.remote(make, gpu) for actor, make in zip(actors, makers, strict=True)])
        yield ActorIndex(actors)
    finally:
        for actor in actors:
            ray.kill(actor)
