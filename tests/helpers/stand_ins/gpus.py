"""GPUs that exist only as Ray's resources."""

import functools
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

from forte_ray.detection.model_files import StoredModel
from forte_ray.engine.cluster import survey
from forte_ray.index.shard import Shard
from forte_ray.index.sharded import ShardMaker, ShardSet


class _Waiting:
    """A shard's index on the CPU, which takes as long as a device would."""

    def __init__(self, index: Any, seconds: float) -> None:
        self._index, self._seconds = index, seconds

    def __getattr__(self, name: str) -> Any:
        return getattr(self._index, name)

    def search(self, queries: Sequence[Any], *args: Any, **options: Any) -> Any:
        time.sleep(self._seconds * len(queries))
        return self._index.search(queries, *args, **options)


def _waiting_shard(make: ShardMaker, seconds: float, gpu: bool) -> Shard:
    assert gpu, "The index was meant for a GPU"
    shard = make(gpu=False)
    waiting: dict[Any, Any] = {
        key: _Waiting(part, seconds / len(shard.parts)) for key, part in shard.parts.items()
    }
    shard.parts = waiting
    return shard


@contextmanager
def pretended(memory: int = 80 << 30, search_seconds: float = 0) -> Iterator[None]:
    """Commands in this process take the cluster's GPUs for real ones, on which a row's search takes so long."""
    stored_shards = StoredModel.shards

    def waiting(model: StoredModel, whole: bool = False) -> ShardSet:
        shards = stored_shards(model, whole)
        makers = [functools.partial(_waiting_shard, make, search_seconds) for make in shards.makers]
        return shards._replace(makers=makers)

    with (
        mock.patch.object(survey, "smallest_gpu", lambda nodes: survey.Gpu(memory, ["float32"])),
        mock.patch.object(StoredModel, "shards", waiting),
    ):
        yield
