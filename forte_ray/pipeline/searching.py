"""The search, as a step that each worker sets up for itself."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from forte_ray.cluster.index_actors import ActorIndex, HeldIndex
from forte_ray.cluster.plan import IndexPlan
from forte_ray.index.sharded import ShardMaker

Step = Callable[[pa.Table], pa.Table]  # gives a row for each row, in order


@dataclass(frozen=True)
class Search:
    """``step`` takes a table and ``index=``. Each worker has a copy of the index, in itself or in actors."""

    step: Callable[..., pa.Table]
    makers: Sequence[ShardMaker]
    actors: IndexPlan | None = None

    def load(self, gpu: bool) -> Step:
        index = ActorIndex(self.makers, self.actors) if self.actors else HeldIndex(self.makers, gpu)
        return functools.partial(self.step, index=index)
