import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forte_ray import InputError
from forte_ray.cluster.options import Options
from forte_ray.cluster.plan import Hardware, Node, default_shards, make_plan


def pools(hardware, encoders, shards=1, **options):
    plan = make_plan(hardware, list(encoders), shards, Options(**options))
    return [("".join(pool.encoders), pool.actors, pool.gpus or pool.threads) for pool in plan.pools]


def test_cpu_plans():
    assert pools(Hardware([Node(1)]), "ab") == [("ab", 1, 1)]
    assert pools(Hardware([Node(2)]), "abc") == [("abc", 1, 2)]
    assert pools(Hardware([Node(2)]), "ab", encoder_plan="pools") == [("a", 1, 1), ("b", 1, 1)]
    assert pools(Hardware([Node(4)]), "ab") == [("a", 1, 2), ("b", 1, 2)]
    assert pools(Hardware([Node(0), Node(8), Node(8)]), "ab") == [("a", 2, 4), ("b", 2, 4)]
    assert pools(Hardware([Node(8)]), "ab", encoder_plan="shared") == [("ab", 2, 4)]
    assert pools(Hardware([Node(2, 1)], torch_gpu=False), "a") == [("a", 1, 2)]


def test_gpu_plans():
    one, four = Hardware([Node(8, 1)], True), Hardware([Node(32, 4)], True)
    assert pools(one, "ab", shards=0) == [("a", 1, 0.5), ("b", 1, 0.5)]
    assert pools(one, "ab", gpus_per_actor=0.25) == [("a", 2, 0.25), ("b", 2, 0.25)]
    assert pools(one, "ab", gpus_per_actor=1) == [("ab", 1, 1)]
    assert pools(one, "ab", gpus_per_actor=0) == [("a", 1, 4), ("b", 1, 4)]
    assert pools(four, "abc") == [(name, 5, 0.25) for name in "abc"]
    with_faiss = Hardware([Node(16, 2)], True, True)
    assert pools(with_faiss, "ab", shards=4) == [("a", 2, 0.25), ("b", 2, 0.25)]
    assert make_plan(with_faiss, [], 4, Options()).shard_gpus == 0.5
    assert [make_plan(one, [], shards, Options()).shard_gpus for shards in (4, 9)] == [0.25, 0]


def test_decoders_come_before_a_gpu_actors_own_cpu():
    short, ample = (make_plan(Hardware([Node(cpus, 2)], True), ["a", "b"], 0, Options()) for cpus in (8, 32))
    assert (short.decoders, ample.decoders) == (8, 28)
    assert "8 CPU(s) decode, and the GPUs may idle with fewer than 24" in str(short)
    assert "idle" not in str(ample)


@pytest.mark.parametrize(
    ("hardware", "options", "message"),
    [
        (Hardware([Node(0, 1)], True), {}, "no free CPU"),
        (Hardware([Node(2)]), {"encoder_plan": "pools"}, "3 encoders can't be scheduled.*room for 2"),
        (Hardware([Node(8)]), {"gpus_per_actor": 0.5}, "no free GPU"),
        (Hardware([Node(8, 1)], True, True), {"gpus_per_actor": 1}, "can't hold 1 shard"),
        (Hardware([Node(8, 2)], True), {"gpus_per_actor": 1.5}, "from 0.01 to 1"),
    ],
)
def test_refusals(hardware, options, message):
    with pytest.raises(InputError, match=message):
        pools(hardware, "abc", **options)


@settings(max_examples=500)
@given(
    st.lists(st.builds(Node, st.integers(0, 20), st.integers(0, 3)), min_size=1, max_size=4),
    st.booleans(),
    st.integers(0, 5),
    st.integers(0, 9),
    st.sampled_from(["auto", "pools", "shared"]),
    st.sampled_from([None, None, 0, 0.1, 0.3, 1]),
)
def test_every_plan_can_be_placed_with_a_cpu_to_spare(nodes, faiss_gpu, count, shards, encoder_plan, share):
    has_gpu, encoders = any(node.gpus for node in nodes), list("abcde"[:count])
    hardware = Hardware(nodes, has_gpu, has_gpu and faiss_gpu)
    try:
        plan = make_plan(hardware, encoders, shards, Options(encoder_plan=encoder_plan, gpus_per_actor=share))
    except InputError:
        assert share or encoder_plan == "pools" or not hardware.cpus  # defaults always fit
        return
    assert [name for pool in plan.pools if pool.actors for name in pool.encoders] == encoders

    cpus, cards = [node.cpus for node in nodes], [[1.0] * node.gpus for node in nodes]
    actors = [(0, plan.shard_gpus)] * shards + [(p.cpus, p.gpus) for p in plan.pools for _ in range(p.actors)]
    for need_cpus, need_gpus in actors:
        places = [
            (node, card)
            for node in range(len(nodes))
            for card, free in (enumerate(cards[node]) if need_gpus else [(None, 0)])
            if cpus[node] >= need_cpus and free >= need_gpus - 1e-9
        ]
        node, card = places[0]
        cpus[node] -= need_cpus
        if need_gpus:
            cards[node][card] -= need_gpus
    assert max(cpus) >= 1


def test_shards_grow_with_the_reference():
    assert [default_shards(rows, 1536) for rows in (10, 80_000, 1_000_000)] == [1, 1, 12]
