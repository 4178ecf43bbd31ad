"""A real cluster of 2 CPUs, and one GPU that exists only in Ray's books."""

import os
import sys
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from killing import second_machine
from samples import embeddings, picture, write_embeddings, write_pictures

import forte_ray
from forte_ray import InputError, Model, Note
from forte_ray.cluster.embedded import embedded_cluster
from forte_ray.cluster.plan import Hardware, Node
from forte_ray.pipeline import reading, runs


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with embedded_cluster(keep_logs=False, num_cpus=2, num_gpus=1, log_to_driver=False):
        yield


def test_three_encoders_on_two_cpus(checkpoints, tmp_path, capsys):
    encoders = [checkpoints(name) for name in ("clip", "vit_msn", "siglip2")]
    photos = write_pictures(tmp_path / "photos", range(40))
    with pytest.raises(InputError, match="can't be scheduled"):
        forte_ray.embed(photos, tmp_path / "out", encoders=encoders, encoder_plan="pools", gpus_per_actor=0)
    assert not (tmp_path / "out").exists()

    assert forte_ray.embed(photos, tmp_path / "out", encoders=encoders, gpus_per_actor=0).embedded == 40
    assert "clip + vit_msn + siglip2 in 1 actor(s)" in capsys.readouterr().err


def test_results_are_written_before_reading_ends(checkpoints, tmp_path, monkeypatch):
    def read_last_after_a_result(read, specs):
        deadline = time.monotonic() + 120
        while 95 in read.chunks[-1] and not list(tmp_path.glob("out/part-*")):
            assert time.monotonic() < deadline, "nothing was written"
            time.sleep(0.1)
        return map(reading.sealed, read.tables(specs))

    monkeypatch.setattr(reading, "_sealed_tables", read_last_after_a_result)
    photos = write_pictures(tmp_path / "photos", range(96))
    assert (
        forte_ray.embed(photos, tmp_path / "out", encoders=[checkpoints("resnet")], gpus_per_actor=0).embedded
        == 96
    )


def test_a_sealed_chunk_is_freed():
    table, before = pa.table({"pixels": [bytes(1 << 20)]}), pa.total_allocated_bytes()
    for _ in range(20):
        assert next(reading.unsealed(reading.sealed(table))).equals(table)
    assert pa.total_allocated_bytes() - before < table.nbytes


def test_a_gpu_that_torch_cannot_use_is_passed_over():
    import torch

    if torch.cuda.is_available():
        pytest.skip("this torch can use the GPU")
    with pytest.warns(Note, match="its torch can't use them"):
        assert runs.survey() == Hardware([Node(2, 1)], torch_gpu=False, faiss_gpu=False)


def test_ray_places_pools_and_shards_on_fractions_of_a_gpu(checkpoints, tmp_path, monkeypatch, capsys):
    encoders = [checkpoints("resnet"), checkpoints("dinov2")]
    Model.fit([picture(seed) for seed in range(60)], encoders=encoders, shards=2).save(tmp_path / "model")
    monkeypatch.setattr(runs, "survey", lambda: Hardware([Node(2, 1)], torch_gpu=True, faiss_gpu=True))
    forte_ray.score(write_pictures(tmp_path / "photos", range(10)), tmp_path / "model", tmp_path / "out")
    assert "resnet in 1 actor(s) with 0.25 GPU each; dinov2 in 1 actor(s)" in capsys.readouterr().err
    assert pq.read_table(tmp_path / "out")["nearest_id"].to_pylist() == list(map(str, range(10)))


@pytest.fixture
def another_machine():
    with second_machine(cpus=1):
        yield


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_path_that_another_machine_cannot_see_is_refused(another_machine, tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "survey", lambda: Hardware([Node(2), Node(1)]))
    write_embeddings(tmp_path / "trusted.parquet", embeddings(90))
    only_here = f"/proc/self/task/{os.getpid()}/root{tmp_path}/trusted.parquet"
    with pytest.raises(InputError, match=r"can't see what the driver sees: .*trusted\.parquet is not there"):
        forte_ray.fit(only_here, tmp_path / "model")
    assert forte_ray.fit(tmp_path / "trusted.parquet", tmp_path / "model", shards=2).reference == 30
