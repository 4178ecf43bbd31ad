from forte_ray.engine.cluster.plan import Plan, Pool
from forte_ray.engine.limits import Loads

PLAN = Plan([Pool(("a", "b"), 2, 1, 1, 1, 128)], None, decoders=10, decoders_wanted=24)
SECONDS = {"reading": 5, "decoding": 300, "encoding with a and b": 80, "searching and writing": 60}


def limit(seconds, busy_cores=0.5):
    loads = Loads()
    loads.add(seconds.items(), busy_cores)
    return loads.limit(PLAN)


def test_the_limit_is_the_stage_with_most_work_for_each_worker():
    assert limit(SECONDS).startswith("encoding with a and b  (next is decoding, with 75% as much")
    assert limit(SECONDS | {"decoding": 800}).startswith("decoding  (next is encoding with a and b, with 50%")


def test_an_encoder_that_waits_for_a_core_is_not_the_limit():
    assert limit(SECONDS, busy_cores=0.98).startswith("CPUs") and "add CPUs" in limit(SECONDS, 0.98)
