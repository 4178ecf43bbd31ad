"""The search, as a step that each worker sets up for itself."""

from collections.abc import Sequence
from dataclasses import dataclass

from forte_ray.engine.cluster.index_actors import ActorIndex, HeldIndex
from forte_ray.engine.cluster.plan import IndexPlan
from forte_ray.executor import Declared
from forte_ray.index.sharded import ShardMaker


@dataclass(frozen=True)
class Search:
    """``step`` takes a table and ``index=``. Each worker has a copy of the index, in itself or in actors."""

    step: Declared
    makers: Sequence[ShardMaker]
    actors: IndexPlan | None = None

    def load(self, gpu: bool) -> Declared:
        index = ActorIndex(self.makers, self.actors) if self.actors else HeldIndex(self.makers, gpu)
        return self.step.given(index=index)
