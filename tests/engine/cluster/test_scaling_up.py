"""A head that workers join. Ray Data looks for new machines every 20 seconds."""

import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest
from helpers.killing import actors, second_machine
from helpers.machines import APART, can_run_apart
from helpers.samples import write_pictures
from helpers.stand_ins.gpus import pretended

import forte_ray
from forte_ray import Note
from forte_ray.engine.cluster.embedded import embedded_cluster

pytestmark = pytest.mark.slow


def test_a_job_waits_for_its_first_worker_and_takes_on_a_second(tmp_path):
    photos, log = write_pictures(tmp_path / "photos", range(2400)), tmp_path / "log"
    with (
        embedded_cluster(
            False, num_cpus=0, num_gpus=0, log_to_driver=False, _system_config={"health_check_period_ms": 500}
        ),
        pretended(),
        pytest.warns(Note, match="Waiting up to 10 minutes for a worker with a free CPU") as notes,
        ThreadPoolExecutor(1) as pool,
    ):
        job = pool.submit(
            forte_ray.embed, photos, tmp_path / "out", encoders=f"a=numpy:a@0.012@{log}", batch_size=8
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


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(("workers", "on_gpu"), [('{"CPU": 1, "GPU": 1}', True), ('{"CPU": 1}', False)])
def test_a_head_with_cpus_asks_a_real_autoscaler_for_a_gpu(version, workers, on_gpu):
    if not can_run_apart():
        pytest.skip("needs ip, and the right to make network, mount and process namespaces")
    command = [*APART, sys.executable, "-m", "helpers.autoscaled", workers, str(version)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    (plan,) = re.findall("Encoders: .*", done.stderr)
    assert ("GPU" in plan) == on_gpu, done.stderr
