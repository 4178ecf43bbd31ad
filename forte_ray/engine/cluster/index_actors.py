"""An index held by actors: its shards are shared out between holders, and the holders are replicated."""

import itertools
import random
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import ray

from forte_ray.engine.cluster.faults import STALL_SECONDS, TASK_RETRIES, MachineLost, live_machines
from forte_ray.engine.cluster.plan import IndexPlan
from forte_ray.hardware import loading
from forte_ray.index.sharded import LocalIndex, ShardedIndex, ShardMaker


class HeldIndex(LocalIndex):
    """Shards that several threads ask. On a GPU they take turns, so that it holds one search's tiles."""

    def __init__(self, makers: Sequence[ShardMaker], gpu: bool) -> None:
        with loading("the index"):
            super().__init__(make(gpu=gpu) for make in makers)
        self._turn = threading.Lock() if gpu else nullcontext()

    def call(self, method: Callable[..., Any], *args: Any) -> list[Any]:
        with self._turn:
            return super().call(method, *args)


class _Contents(NamedTuple):
    """What one holder is to have. It goes with each call, so an actor that has started again catches up."""

    makers: ray.ObjectRef
    updates: Sequence[ray.ObjectRef]


class IndexHolder:
    """An actor with some shards. It makes them at its first call, so errors reach the caller."""

    def __init__(self, gpu: bool) -> None:
        self._gpu = gpu
        self._updated = 0
        self._index: HeldIndex | None = None
        self._preparing = threading.Lock()

    def prepare(self, contents: _Contents) -> None:
        with self._preparing:
            self._index = self._index or HeldIndex(ray.get(contents.makers), self._gpu)
            for update in contents.updates[self._updated :]:
                self._index.call(*ray.get(update))
                self._updated += 1

    def call(self, contents: _Contents, method: Callable[..., Any], *args: Any) -> list[Any]:
        self.prepare(contents)
        assert self._index
        return self._index.call(method, *args)


class ActorIndex(ShardedIndex):
    """A handle that any task may carry. Each call goes to one replica."""

    def __init__(self, makers: Sequence[ShardMaker], plan: IndexPlan) -> None:
        holder = ray.remote(IndexHolder).options(
            num_cpus=0,
            num_gpus=plan.gpus,
            max_concurrency=plan.threads,  # each search has one thread
            scheduling_strategy="SPREAD",
            max_restarts=TASK_RETRIES,
            max_task_retries=-1,  # a call would use up any number while its actor starts again
        )
        cuts = [len(makers) * number // plan.holders for number in range(plan.holders + 1)]
        self._shares = [ray.put(makers[start:stop]) for start, stop in itertools.pairwise(cuts)]
        self._replicas: list[list[Any]] = [
            [holder.remote(plan.gpus > 0) for _ in self._shares] for _ in range(plan.replicas)
        ]
        self._updates: list[ray.ObjectRef] = []
        self._machines = live_machines()

    @property
    def actors(self) -> list[Any]:
        return [actor for replica in self._replicas for actor in replica]

    def _with_contents(self, replica: Sequence[Any]) -> list[tuple[Any, _Contents]]:
        return [
            (actor, _Contents(share, self._updates))
            for actor, share in zip(replica, self._shares, strict=True)
        ]

    def prepare(self) -> None:
        holders = itertools.chain.from_iterable(map(self._with_contents, self._replicas))
        self._get([actor.prepare.remote(contents) for actor, contents in holders])

    def update(self, method: Callable[..., Any], *args: Any) -> None:
        self._updates.append(ray.put((method, *args)))
        self.prepare()

    def call(self, method: Callable[..., Any], *args: Any) -> list[Any]:
        holders = self._with_contents(random.SystemRandom().choice(self._replicas))
        if len(holders) > 1:
            args = tuple(map(ray.put, args))  # one copy of the queries for all holders
        answers = self._get([actor.call.remote(contents, method, *args) for actor, contents in holders])
        return [answer for of_holder in answers for answer in of_holder]

    def _get(self, calls: list[ray.ObjectRef]) -> list[Any]:
        """Wait for calls, unless a machine is lost meanwhile. Its actor may never find another."""
        while ray.wait(calls, num_returns=len(calls), timeout=STALL_SECONDS)[1]:
            if not live_machines() >= self._machines:
                raise MachineLost("A machine has left the cluster")
        return ray.get(calls)


@contextmanager
def actor_index(makers: Sequence[ShardMaker], plan: IndexPlan) -> Iterator[ActorIndex]:
    index = ActorIndex(makers, plan)
    try:
        index.prepare()
        yield index
    finally:
        for actor in index.actors:
            ray.kill(actor)
