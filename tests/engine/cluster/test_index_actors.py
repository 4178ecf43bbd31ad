import os

import numpy as np
import pytest
import ray
from helpers.samples import embeddings

from forte_ray import Model
from forte_ray.detection.model_files import StoredModel
from forte_ray.engine.cluster.index_actors import actor_index
from forte_ray.engine.cluster.plan import IndexPlan
from forte_ray.index.shard import Side
from forte_ray.index.sharded import LocalIndex
from forte_ray.storage.addresses import locate

pytestmark = pytest.mark.slow


def test_every_replica_of_divided_shards_answers_as_one_index(cluster, tmp_path):
    Model.fit(embeddings(300), shards=3).save(tmp_path)
    makers = StoredModel.open(locate(tmp_path)).shards().makers
    queries, local = embeddings(20, 1), LocalIndex(make(gpu=False) for make in makers)
    expected = local.search(Side.REFERENCE, queries, 5)
    with actor_index(makers, IndexPlan(holders=2, replicas=2, gpus=0, threads=1)) as index:
        index.update(lambda shard: setattr(shard, "told", True))
        ray.kill(index.actors[0], no_restart=False)
        asked = set()
        for _ in range(30):
            np.testing.assert_equal(index.search(Side.REFERENCE, queries, 5), expected)
            asked.add(tuple(index.call(lambda shard: shard.told and os.getpid())))
    assert len(asked) >= 2
    assert {len(set(processes)) for processes in asked} == {2}
