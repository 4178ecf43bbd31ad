"""Many shards answering as one, wherever they live."""

import functools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from forte_ray.index.hits import Hits
from forte_ray.index.shard import Shard, Side, TrustedRows, Vectors

ShardMaker = Callable[..., Shard]  # takes `gpu=`, and runs where the shard will live

_SHARD_BYTES = 512 << 20


class ShardSet(NamedTuple):
    """An index that has yet to be made, or loaded, where it will be searched."""

    makers: Sequence[ShardMaker]
    size: int  # the bytes of all its vectors


def default_shards(size: int) -> int:
    """Return how many shards an index of so many bytes has, unless the user says."""
    return max(1, math.ceil(size / _SHARD_BYTES))


class ShardedIndex(ABC):
    @abstractmethod
    def call(self, method: Callable[..., Any], *args: Any) -> list[Any]:
        """Call a method of ``Shard`` on every shard."""

    def update(self, method: Callable[..., Any], *args: Any) -> None:
        """Do as ``call`` does, for a method that changes a shard. It reaches every copy, and any that is made later."""
        self.call(method, *args)

    def search(
        self,
        side: Side,
        queries: Vectors,
        k: int,
        radii: Vectors | None = None,
        own_rows: np.ndarray | None = None,
    ) -> dict[str, Hits]:
        """Search one split of all shards, for each encoder. See ``VectorIndex.search``."""
        return _merge(self.call(Shard.search, side, queries, k, radii or {}, own_rows))

    def members(self) -> TrustedRows:
        """Return all trusted rows, in ascending order."""
        members = TrustedRows(*np.hstack(self.call(operator.attrgetter("members"))))
        return members.select(np.argsort(members.rows))

    def vectors(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return the vectors of a few trusted rows, which must ascend."""
        rows_by_shard, parts = zip(*self.call(Shard.vectors, rows), strict=True)
        order = np.argsort(np.concatenate(rows_by_shard))
        return {encoder: np.vstack([part[encoder] for part in parts])[order] for encoder in parts[0]}

    def names(self, rows: np.ndarray) -> dict[int, str]:
        """Return the ids of a few trusted rows."""
        return {row: name for part in self.call(Shard.names, rows) for row, name in part.items()}


class LocalIndex(ShardedIndex):
    """Shards held by this process."""

    def __init__(self, shards: Iterable[Shard]) -> None:
        self.shards = list(shards)

    def as_shard_set(self) -> ShardSet:
        """Return these very shards, for a local executor."""
        return ShardSet([functools.partial(_as_it_is, shard) for shard in self.shards], size=0)

    def call(self, method: Callable[..., Any], *args: Any) -> list[Any]:
        return [method(shard, *args) for shard in self.shards]


def _as_it_is(shard: Shard, gpu: bool) -> Shard:
    return shard


def _merge(answers: Sequence[dict[str, Hits]]) -> dict[str, Hits]:
    return {encoder: Hits.merge([answer[encoder] for answer in answers]) for encoder in answers[0]}
