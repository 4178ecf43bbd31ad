"""A head with nothing to offer, which workers join. Ray Data looks for new machines every 20 seconds."""

import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest
from killing import actors, second_machine
from samples import write_pictures
from stand_ins.gpus import pretended

import forte_ray
from forte_ray import Note
from forte_ray.cluster import internals
from forte_ray.cluster.embedded import embedded_cluster


def test_a_job_waits_for_its_first_gpu_and_takes_on_a_second(tmp_path, monkeypatch):
    photos, log = write_pictures(tmp_path / "photos", range(600)), tmp_path / "log"
    monkeypatch.setattr(internals, "on_offer", lambda: {"CPU", "GPU"})  # as an autoscaler would say
    with (
        embedded_cluster(
            False, num_cpus=0, num_gpus=0, log_to_driver=False, _system_config={"health_check_period_ms": 500}
        ),
        pretended(),
        pytest.warns(Note, match="Waiting up to 10 minutes for a worker with a free GPU") as notes,
        ThreadPoolExecutor(1) as pool,
    ):
        job = pool.submit(
            forte_ray.embed, photos, tmp_path / "out", encoders=f"a=numpy:a@0.1@{log}", batch_size=8
        )
        while not (notes.list or job.done()):
            time.sleep(0.1)
        with second_machine(cpus=1, gpus=1):
            while not (actors("encoder") or job.done()):
                time.sleep(0.1)
            with second_machine(cpus=1, gpus=1):
                job.result()
    assert len({line.split()[0] for line in log.read_text().splitlines()}) == 2
    assert pq.read_table(tmp_path / "out")["id"].to_pylist() == sorted(map(str, photos.iterdir()))
