import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forte_ray import InputError, Note
from forte_ray.encoders.kinds import describe
from forte_ray.engine.cluster.plan import Hardware, IndexPlan, Node, make_plan, plan_index
from forte_ray.engine.reading import sizes
from forte_ray.images.plain_jpegs import SAMPLINGS
from forte_ray.index.sharded import default_shards
from forte_ray.options.shared import RunOptions

GIB = 1 << 30
SPECS = {
    spec.name: spec
    for spec in describe({name: f"numpy:{name}@{3 if name == 'z' else 1}" for name in "abcdez"})
}


def plan(hardware, encoders, index=0, shards=1, **options):
    return make_plan(hardware, [SPECS[name] for name in encoders], RunOptions(**options), index, shards)


def pools(*arguments, **options):
    return [("".join(p.encoders), p.actors, p.gpus or p.threads) for p in plan(*arguments, **options).pools]


def test_cpu_plans():
    assert pools(Hardware([Node(1)]), "ab") == [("ab", 1, 1)]
    assert pools(Hardware([Node(2)]), "abc") == [("abc", 1, 2)]
    assert pools(Hardware([Node(2)]), "ab", encoder_plan="pools") == [("a", 1, 1), ("b", 1, 1)]
    assert pools(Hardware([Node(0), Node(8), Node(8)]), "ab") == [("ab", 4, 4)]
    assert pools(Hardware([Node(32)]), "az") == [("a", 2, 4), ("z", 6, 4)]  # z costs three times as much
    assert pools(Hardware([Node(32)]), "az", encoder_plan="shared") == [("az", 8, 4)]
    assert pools(Hardware([Node(2, 1)], gpu_memory=0), "a") == [("a", 1, 2)]


def test_gpu_plans():
    one, four = Hardware([Node(8, 1)], 80 * GIB), Hardware([Node(32, 4)], 80 * GIB)
    assert pools(one, "ab") == [("ab", 3, 0.3333)]
    assert pools(Hardware([Node(4, 1)], 80 * GIB), "ab") == [("ab", 2, 0.5)]
    assert pools(Hardware([Node(8, 1)], 16 * GIB), "ab") == [("ab", 1, 1)]
    assert pools(one, "ab", encoder_plan="pools") == [("a", 1, 0.5), ("b", 1, 0.5)]
    assert pools(one, "ab", gpus_per_actor=0.25) == [("ab", 4, 0.25)]
    assert pools(one, "ab", gpus_per_actor=0) == [("ab", 2, 4)]
    assert pools(four, "az", encoder_plan="pools") == [("a", 1, 1), ("z", 3, 1)]
    assert plan(four, "ab").pools[0].grows
    assert not plan(four, "ab", encoder_plan="pools").pools[0].grows


def test_an_index_goes_by_its_bytes():
    eight = Hardware([Node(96, 8)], 80 * GIB)
    fitting, large = plan(eight, "a", 30 * GIB, 60), plan(eight, "a", 70 * GIB, 140)
    assert (fitting.index, fitting.pools[0].actors) == (None, 8)  # each actor has a copy
    assert (large.index, large.pools[0].actors) == (IndexPlan(holders=2, replicas=2, gpus=1, threads=1), 4)
    assert plan_index(eight, GIB, 2, 8) == IndexPlan(1, 8, 1, 1)
    assert plan_index(eight, 70 * GIB, 140, 8) == IndexPlan(2, 4, 1, 1)
    with pytest.warns(Note, match="doesn't fit on the GPUs .* searched on CPUs"):
        assert plan(eight, "a", 900 * GIB, 1800).index.gpus == 0


def test_decoders_come_before_a_gpu_actors_own_cpu():
    short, ample = (plan(Hardware([Node(cpus, 2)], GIB), "ab") for cpus in (8, 32))
    assert (short.decoders, ample.decoders) == (8, 30)
    assert "8 CPU(s) decode, and the GPUs may idle with fewer than 24" in str(short)
    assert "idle" not in str(ample)


@pytest.mark.parametrize(
    ("hardware", "options", "message"),
    [
        (Hardware([Node(0, 1)], GIB), {}, "no free CPU"),
        (Hardware([Node(2)]), {"encoder_plan": "pools"}, "3 encoders can't be scheduled.*room for 2"),
        (Hardware([Node(8)]), {"gpus_per_actor": 0.5}, "no free GPU"),
        (Hardware([Node(8, 2)], GIB), {"gpus_per_actor": 1.5}, "from 0.01 to 1"),
    ],
)
def test_refusals(hardware, options, message):
    with pytest.raises(InputError, match=message):
        pools(hardware, "abc", **options)


@pytest.mark.may_warn("index_on_cpu")
@settings(max_examples=300)
@given(
    st.lists(
        st.builds(Node, st.integers(0, 20) | st.integers(0, 224), st.integers(0, 8)), min_size=1, max_size=8
    ),
    st.integers(1, 5),
    st.integers(0, 9),
    st.integers(1, 9),
    st.sampled_from(["auto", "pools", "shared"]),
    st.sampled_from([None, None, 0, 0.1, 0.3, 1]),
    st.sampled_from([4 * GIB, 80 * GIB]),
    st.sampled_from([(), SAMPLINGS]),
)
def test_every_plan_can_be_placed_with_a_cpu_to_spare(
    nodes, count, index, shards, encoder_plan, share, memory, samplings
):
    hardware = Hardware(nodes, memory * any(node.gpus for node in nodes), gpu_samplings=samplings)
    encoders = "abcde"[:count]
    if hardware.cpus:
        for index_share in (0, 1):  # as `inspect` and `audit` ask
            held = plan_index(hardware, index * GIB, shards, hardware.gpus, index_share)
            assert held.holders * held.replicas * held.gpus <= hardware.gpus * index_share
    try:
        made = plan(hardware, encoders, index * GIB, shards, encoder_plan=encoder_plan, gpus_per_actor=share)
    except InputError:
        assert share or encoder_plan == "pools" or not hardware.cpus  # defaults always fit
        return
    assert "".join(name for pool in made.pools if pool.actors for name in pool.encoders) == encoders

    cpus, cards = [node.cpus for node in nodes], [[1.0] * node.gpus for node in nodes]
    actors = [(0, made.index.gpus)] * (made.index.holders * made.index.replicas) if made.index else []
    for need_cpus, need_gpus in actors + [(p.cpus, p.gpus) for p in made.pools for _ in range(p.actors)]:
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
    assert [default_shards(rows * 1536 * 4) for rows in (10, 80_000, 1_000_000)] == [1, 1, 12]


@pytest.mark.parametrize("rows", [10, 10**4, 10**8, 10**9])
@pytest.mark.parametrize("batch_size", [None, 100, 2048])
def test_a_chunk_holds_whole_batches_and_files_stay_few(rows, batch_size):
    made = plan(Hardware([Node(96, 8)], GIB), "a", batch_size=batch_size)
    chunk, partition = sizes(rows, [SPECS["a"]], made)
    assert chunk % (batch_size or 128) == partition % chunk == 0
    assert rows / partition <= 20_000


@pytest.mark.parametrize(("edges", "rows"), [([196], 2048), ([224, 225], 1024), ([518], 256), ([8], 2048)])
def test_a_gpus_chunk_has_as_many_rows_as_300_megabytes_of_pixels_hold(edges, rows):
    specs = [
        SPECS[name].reshaped(lambda geometry, edge=edge: geometry.scaled_to(edge))
        for name, edge in zip("ab", edges, strict=False)
    ]
    made = make_plan(Hardware([Node(96, 8)], GIB), specs, RunOptions())
    assert sizes(10**8, specs, made)[0] == rows
