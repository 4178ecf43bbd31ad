"""A real cluster of 2 CPUs, and two GPUs that exist only in Ray's books."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray
from helpers.killing import second_machine
from helpers.samples import embeddings, picture, write_embeddings, write_pictures
from helpers.server import wait_until
from helpers.stand_ins.gpus import pretended
from ray._private import state

import forte_ray
from forte_ray import InputError, Model, Note
from forte_ray.engine import on_ray, reading
from forte_ray.engine.chunks import Chunk, chunks_in
from forte_ray.engine.cluster import survey
from forte_ray.engine.cluster.embedded import embedded_cluster
from forte_ray.engine.cluster.plan import Hardware, Node
from forte_ray.errors import MachineFault
from forte_ray.hardware import has_gpu

pytestmark = pytest.mark.slow

without_gpu = pytest.mark.skipif(has_gpu(), reason="this torch can use a GPU")


@pytest.fixture(scope="module", autouse=True)
def own_cluster():
    sooner = {"health_check_period_ms": 1000}  # to notice a dead machine
    with embedded_cluster(False, num_cpus=2, num_gpus=2, log_to_driver=False, _system_config=sooner):
        yield


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    work = tmp_path_factory.mktemp("work")
    Model.fit([picture(seed) for seed in range(60)], encoders="numpy:a,numpy:b", shards=2).save(
        work / "model"
    )
    write_pictures(work / "photos", range(300))
    return work


def test_three_encoders_on_two_cpus(work, tmp_path, capsys):
    arguments, options = (
        (work / "photos", tmp_path / "out"),
        {"encoders": "numpy:a,numpy:b,numpy:c", "gpus_per_actor": 0},
    )
    with pytest.raises(InputError, match="can't be scheduled"):
        forte_ray.embed(*arguments, encoder_plan="pools", **options)
    assert not (tmp_path / "out").exists()

    assert forte_ray.embed(*arguments, **options).embedded == 300
    assert "a + b + c in 1 actor(s)" in capsys.readouterr().err


def test_results_are_written_before_reading_ends(work, tmp_path, monkeypatch):
    def read_last_after_a_result(reads, *arguments, **options):
        def last():
            deadline = time.monotonic() + 120
            while not list(tmp_path.glob("out/part-*")):
                assert time.monotonic() < deadline, "nothing was written"
                time.sleep(0.1)
            return reads[-1]()

        return reading.read([*reads[:-1], last], *arguments, **options)

    monkeypatch.setattr(on_ray, "read", read_last_after_a_result)
    assert (
        forte_ray.embed(work / "photos", tmp_path / "out", encoders="numpy:a", gpus_per_actor=0).embedded
        == 300
    )


def test_a_serialized_chunk_is_freed():
    table, before = pa.table({"pixels": [bytes(1 << 20)]}), pa.total_allocated_bytes()
    for _ in range(20):
        assert next(chunks_in(Chunk(table).as_block())).table.equals(table)
    assert pa.total_allocated_bytes() - before < table.nbytes


@without_gpu
def test_gpus_that_torch_cannot_use_are_passed_over_with_a_note():
    with pytest.warns(Note, match="GPUs can't be used, so this runs on CPUs. On .*, torch can't use a GPU"):
        assert survey.survey().gpus == 0


@without_gpu
def test_an_actor_that_cannot_use_its_gpu_ends_the_job(work, tmp_path, monkeypatch, checkpoints):
    monkeypatch.setattr(survey, "smallest_gpu", lambda nodes: survey.Gpu(1 << 30, ["float32"]))
    with pytest.raises(MachineFault, match=r"On .*, torch can't use a GPU"):
        forte_ray.embed(work / "photos", tmp_path, encoders=f"net={checkpoints('dinov2')}")
    assert not list(tmp_path.glob("part-*"))


def actor_kinds():
    names = [actor["ActorClassName"] for actor in state.actors().values() if actor["State"] != "DEAD"]
    return {kind for kind in ("Encode", "IndexHolder") if any(kind in name for name in names)}


def reserved_during(command):
    """The most GPU that Ray had set aside, and the kinds of actor that it had."""
    wait_until(lambda: not actor_kinds() and ray.available_resources().get("GPU") == 2)
    most, kinds = 0, set()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(command)
        while not running.done():
            most, kinds = max(most, 2 - ray.available_resources().get("GPU", 0)), kinds | actor_kinds()
            time.sleep(0.05)
    running.result()
    return most, kinds


@pytest.mark.parametrize(
    ("memory", "options", "gpus", "actors"),
    [
        (1 << 30, {}, 2, {"Encode"}),
        (1 << 30, {"encoder_plan": "pools", "gpus_per_actor": 0.75}, 1.5, {"Encode"}),
        (None, {"gpus_per_actor": 0.5}, 2, {"Encode", "IndexHolder"}),
    ],
)
def test_what_ray_reserves(work, tmp_path, memory, options, gpus, actors):
    """The stand-ins refuse a search that was not put on a GPU."""
    model = Model.load(work / "model")
    with pretended(memory or 3 * model._scorer.index_bytes):
        reserved = reserved_during(
            lambda: forte_ray.score(work / "photos", work / "model", tmp_path, batch_size=8, **options)
        )
    assert reserved == (gpus, actors)
    assert pq.read_table(tmp_path).equals(model.score(sorted((work / "photos").iterdir())))


def test_a_job_that_has_lost_its_gpus_says_so(monkeypatch):
    monkeypatch.setattr(survey, "ARRIVAL_SECONDS", 1)
    monkeypatch.setattr(survey, "_WINDING_DOWN_SECONDS", 0)
    other_job = ray.remote(num_gpus=2)(type("Other", (), {})).remote()
    ray.get(other_job.__ray_ready__.remote())
    while ray.available_resources().get("GPU"):
        time.sleep(0.1)
    with pytest.warns(Note, match="Waiting up to"), pytest.raises(MachineFault, match="has lost its GPUs"):
        survey.survey(earlier=Hardware([Node(2, 2)], 1 << 30))
    ray.kill(other_job)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_path_that_another_machine_cannot_see_is_refused(tmp_path):
    write_embeddings(tmp_path / "trusted.parquet", embeddings(90))
    only_here = f"/proc/self/task/{os.getpid()}/root{tmp_path}/trusted.parquet"
    with second_machine(cpus=1):
        with pytest.raises(
            InputError, match=r"can't see what the driver sees: .*trusted\.parquet is not there"
        ):
            forte_ray.fit(only_here, tmp_path / "model", gpus_per_actor=0)
        fitted = forte_ray.fit(tmp_path / "trusted.parquet", tmp_path / "model", shards=2, gpus_per_actor=0)
    assert fitted.reference == 30
