"""One command's use of a cluster: it starts when it is first needed, and is surveyed again after each fault."""

import functools
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace

import ray

from forte_ray.engine.cluster.connection import cluster
from forte_ray.engine.cluster.faults import StallWatch, live_machines
from forte_ray.engine.cluster.index_actors import ActorIndex, actor_index
from forte_ray.engine.cluster.plan import Hardware, Plan, make_plan, plan_index, require_cpu
from forte_ray.engine.cluster.survey import require_shared, survey
from forte_ray.index.sharded import ShardSet
from forte_ray.notes import note
from forte_ray.options.shared import RunOptions
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.storage.paths import Location

_ROWS_PER_REPLICA = 4096  # fewer are searched before another copy has loaded


@dataclass
class Session:
    options: RunOptions
    shared: Sequence[Location]  # files that every machine must see
    held: ExitStack  # ends the cluster, if it is the command's own
    on_survey: Callable[[Hardware], None]
    _earlier: Hardware | None = None
    _machines: set[str] = field(default_factory=set)

    def would_start_cluster(self) -> bool:
        """Return whether no cluster is named, and this process is on none."""
        return not (self.options.address or os.environ.get("RAY_ADDRESS") or ray.is_initialized())

    def start(self) -> Hardware:
        """Refuse now a cluster that can't do the work."""
        return self.hardware

    def start_over(self) -> None:
        vars(self).pop("hardware", None)

    @functools.cached_property
    def hardware(self) -> Hardware:
        if not self._machines:
            self.held.enter_context(cluster(self.options))
        self._machines = live_machines()
        hardware = survey(self.options.gpus_per_actor != 0, self._earlier)
        self._machines = live_machines()
        require_shared(self.shared)
        require_cpu(hardware)
        self.on_survey(hardware)
        self._earlier = hardware
        return hardware

    def watch(self) -> StallWatch:
        return StallWatch(self._machines)

    def plan(self, specs: Sequence[EncoderSpec], index_bytes: int = 0, shards: int = 1) -> Plan:
        plan = make_plan(self.hardware, specs, self.options, index_bytes, shards)
        if plan.pools[0].gpus and self.hardware.gpu_remark:
            note("encoder_fallback", self.hardware.gpu_remark)
        return plan

    def index(self, shards: ShardSet, queries: int, share: float = 1) -> AbstractContextManager[ActorIndex]:
        """Hold an index in actors, for when no encoder runs. It takes this ``share`` of the GPUs that it needs."""
        plan = plan_index(self.hardware, shards.size, len(shards.makers), self.hardware.gpus, share)
        return actor_index(
            shards.makers, replace(plan, replicas=min(plan.replicas, queries // _ROWS_PER_REPLICA + 1))
        )
