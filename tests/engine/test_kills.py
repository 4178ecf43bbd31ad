"""Kill -9 in the middle of real runs. benchmarks/kills.py does many more."""

import pyarrow.parquet as pq
import pytest
from helpers.killing import run, second_machine, written
from helpers.samples import embeddings, picture, write_embeddings, write_pictures
from helpers.tasks import joined

import forte_ray
from forte_ray import Model
from forte_ray.engine.cluster.embedded import embedded_cluster

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def own_cluster():
    sooner = {"health_check_period_ms": 1000}  # to notice a dead machine
    with embedded_cluster(False, num_cpus=1, num_gpus=0, log_to_driver=False, _system_config=sooner):
        yield


def has(folder, pattern):
    return lambda: any(folder.glob(pattern))


def test_a_killed_driver_resumes_an_audit(tmp_path):
    Model.fit(embeddings(900)).save(tmp_path / "model")
    batch = write_embeddings(
        tmp_path / "new.parquet", joined(embeddings(5000, 1), embeddings(500, 2, True)), 1024
    )
    forte_ray.audit(batch, tmp_path / "model", tmp_path / "calm")
    arguments = ["audit", batch, "--model", tmp_path / "model", "--out", out := tmp_path / "out"]
    killed, messages = run(arguments, "driver", has(out, "_work/scoring/part-*"))
    assert killed
    assert "rows are done already" in messages
    assert written(out) == written(tmp_path / "calm")


def test_a_killed_shard_costs_a_fit_only_time(tmp_path):
    trusted = write_embeddings(tmp_path / "trusted.parquet", embeddings(4000), 1024)
    forte_ray.fit(trusted, tmp_path / "calm", shards=2)
    arguments = ["fit", trusted, "--shards", 2, "--out", out := tmp_path / "out"]
    killed, messages = run(arguments, "shard", has(out, "_work/radii/part-*"))
    assert killed
    assert "Going on" not in messages  # it alone was started again
    assert written(out) == written(tmp_path / "calm")


def test_a_killed_encoder_and_a_lost_machine_cost_only_time(tmp_path):
    Model.fit([picture(seed) for seed in range(60)], encoders="net=numpy:net@0.01").save(tmp_path / "model")
    photos = write_pictures(tmp_path / "photos", range(320))
    expected = Model.load(tmp_path / "model").score(sorted(photos.iterdir()))
    with second_machine(cpus=2) as node:
        for victim in ("encoder", "node"):
            arguments = ["score", photos, "--model", tmp_path / "model", "--out", out := tmp_path / victim]
            killed, messages = run(arguments, victim, has(out, "part-*"), node)
            assert killed
            assert victim == "node" or "Going on" not in messages
            assert pq.read_table(out).equals(expected)
