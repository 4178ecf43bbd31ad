"""Where one command's work runs. A small job stays in this process, unless there is a cluster already."""

import functools
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace

import ray

from forte_ray.engine.cluster.connection import cluster
from forte_ray.engine.cluster.faults import retry
from forte_ray.engine.cluster.plan import Hardware, plan_index
from forte_ray.engine.here import Here
from forte_ray.engine.on_ray import OnRay
from forte_ray.engine.workers import Result, Workers
from forte_ray.index.sharded import ShardedIndex, ShardSet
from forte_ray.options.shared import RunOptions
from forte_ray.storage.paths import Location

# A job within all of these is small.
MOST_ROWS = 5000  # and as many files
_MOST_SOURCE_BYTES = 4 << 30
_MOST_INDEX_BYTES = 256 << 20

_ROWS_PER_REPLICA = 4096  # fewer are searched before another copy has loaded


class _Outgrown(Exception):
    """A job has proved too large for one process."""


class Session:
    def __init__(self, options: RunOptions, shared: Sequence[Location]) -> None:
        """Start nothing yet. ``shared`` are files that every machine must see."""
        self.options = options
        self.shared = shared
        self.held = ExitStack()  # ends the cluster, if it is the command's own
        # It is taken to be small until it proves otherwise. Pools of encoders are actors, so they need a cluster.
        self.is_small = self.would_start_cluster() and options.encoder_plan != "pools"
        self._earlier: Hardware | None = None
        self._is_connected = False

    def would_start_cluster(self) -> bool:
        """Return whether no cluster is named, and this process is on none."""
        return not (self.options.address or os.environ.get("RAY_ADDRESS") or ray.is_initialized())

    def carry_out(self, work: Callable[[], Result], progress: Callable[[], int]) -> Result:
        """Call ``work``, which goes on from what is finished. It is called again after a fault, or to move to Ray."""

        def attempt() -> Result:
            vars(self).pop("workers", None)  # a cluster is surveyed anew
            return work()

        with suppress(_Outgrown):
            return retry(attempt, progress)
        self.is_small = False
        return retry(attempt, progress)

    def expect(self, rows: int = 0, source_bytes: int = 0, index_bytes: int = 0) -> None:
        """Move the work of ``carry_out`` to Ray, if it is of this size."""
        fits = rows <= MOST_ROWS and source_bytes <= _MOST_SOURCE_BYTES and index_bytes <= _MOST_INDEX_BYTES
        if self.is_small and not fits:
            raise _Outgrown

    @functools.cached_property
    def workers(self) -> Workers:
        if self.is_small:
            return Here(self.options)
        if not self._is_connected:
            self.held.enter_context(cluster(self.options))
            self._is_connected = True
        workers = OnRay(self.options, self.shared, self._earlier)
        self._earlier = workers.hardware
        return workers

    def start(self) -> Workers:
        """Refuse now a cluster that can't do the work."""
        return self.workers

    def index(self, shards: ShardSet, queries: int, share: float = 1) -> AbstractContextManager[ShardedIndex]:
        """Hold an index, for when no encoder runs. It takes this ``share`` of the GPUs that it needs."""
        self.expect(index_bytes=shards.size)
        hardware = self.workers.hardware
        plan = plan_index(hardware, shards.size, len(shards.makers), hardware.gpus, share)
        replicas = min(plan.replicas, queries // _ROWS_PER_REPLICA + 1)
        return self.workers.index(shards.makers, replace(plan, replicas=replicas))
