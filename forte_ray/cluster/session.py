"""One command's use of a cluster: it starts when it is first needed, and is surveyed again after each fault."""

import functools
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace

import ray

from forte_ray.cluster.connection import cluster
from forte_ray.cluster.faults import Watch, live_machines
from forte_ray.cluster.index_actors import ActorIndex, actor_index
from forte_ray.cluster.options import Options
from forte_ray.cluster.plan import Hardware, Plan, make_plan, plan_index, require_cpu
from forte_ray.cluster.survey import require_shared, survey
from forte_ray.index.sharded import ShardMaker
from forte_ray.inputs.encoder_spec import EncoderSpec
from forte_ray.storage.paths import Location

_ROWS_PER_REPLICA = 4096  # fewer are searched before another copy has loaded


@dataclass
class Session:
    options: Options
    shared: Sequence[Location]  # files that every machine must see
    held: ExitStack  # ends the cluster, if it is the command's own
    on_survey: Callable[[Hardware], None]
    in_process: bool = False
    _earlier: Hardware | None = None
    _machines: set[str] = field(default_factory=set)

    def do_without_cluster(self) -> bool:
        """Work in this process from now on, unless a cluster is named or is there already."""
        self.in_process = not (self.options.address or os.environ.get("RAY_ADDRESS") or ray.is_initialized())
        return self.in_process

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
        found = survey(self.options.gpus_per_actor != 0, self._earlier)
        self._machines = live_machines()
        require_shared(self.shared)
        require_cpu(found)
        self.on_survey(found)
        self._earlier = found
        return found

    def watch(self) -> Watch:
        return Watch(self._machines)

    def plan(self, specs: Sequence[EncoderSpec], index_bytes: int = 0, shards: int = 1) -> Plan:
        return make_plan(self.hardware, specs, self.options, index_bytes, shards)

    def index(
        self, makers: Sequence[ShardMaker], size: int, queries: int, share: float = 1
    ) -> AbstractContextManager[ActorIndex]:
        """For when no encoder runs. It takes this share of the GPUs that it needs."""
        plan = plan_index(self.hardware, size, len(makers), self.hardware.gpus, share)
        return actor_index(
            makers, replace(plan, replicas=min(plan.replicas, queries // _ROWS_PER_REPLICA + 1))
        )
