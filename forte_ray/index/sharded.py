"""Many shards answering as one, wherever they live."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from forte_ray.index.hits import Hits
from forte_ray.index.shard import Members, Shard, Split, Vectors

ShardMaker = Callable[..., Shard]  # takes `gpu=`, and runs where the shard will live


class ShardedIndex(ABC):
    @abstractmethod
    def call(self, method: Callable[..., Any], *args: Any) -> list[Any]:
        """Call a method of ``Shard`` on every shard."""

    def update(self, method: Callable[..., Any], *args: Any) -> None:
        """``call``, for a method that changes a shard. It reaches every copy, and any that is made later."""
        self.call(method, *args)

    def search(
        self,
        side: Split,
        queries: Vectors,
        k: int,
        radii: Vectors | None = None,
        own_rows: np.ndarray | None = None,
    ) -> dict[str, Hits]:
        """``VectorIndex.search`` over one side, for each encoder."""
        return _merge(self.call(Shard.search, side, queries, k, radii or {}, own_rows))

    def members(self) -> Members:
        """All trusted rows, ascending."""
        members = Members(*np.hstack(self.call(operator.attrgetter("members"))))
        return members.select(np.argsort(members.rows))

    def vectors(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """The vectors of a few trusted rows, which ascend."""
        found, parts = zip(*self.call(Shard.vectors, rows), strict=True)
        order = np.argsort(np.concatenate(found))
        return {encoder: np.vstack([part[encoder] for part in parts])[order] for encoder in parts[0]}

    def names(self, rows: np.ndarray) -> dict[int, str]:
        """The ids of a few trusted rows."""
        return {row: name for part in self.call(Shard.names, rows) for row, name in part.items()}


class LocalIndex(ShardedIndex):
    """Shards held by this process."""

    def __init__(self, shards: Iterable[Shard]) -> None:
        self.shards = list(shards)

    def call(self, method: Callable[..., Any], *args: Any) -> list[Any]:
        return [method(shard, *args) for shard in self.shards]


def _merge(answers: Sequence[dict[str, Hits]]) -> dict[str, Hits]:
    return {encoder: Hits.merge([answer[encoder] for answer in answers]) for encoder in answers[0]}
