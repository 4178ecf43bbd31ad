"""Every command and the server, on real Ray with a GPU that is really the CPU. Results are those of the CPUs."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers.samples import encoded, photograph
from helpers.server import serving
from helpers.stand_ins.devices import CRASHING_WIDTH, HANGING_WIDTH, VARIABLE

from forte_ray import Model

pytestmark = pytest.mark.slow

# One process runs them all, so that they share a cluster. It has the cores for two actors on the GPU.
PROGRAM = """
import json, sys
from forte_ray.cli import main
from forte_ray.engine.cluster.embedded import embedded_cluster

with embedded_cluster(False, log_to_driver=False, num_cpus=4):
    print(json.dumps([main(command.split()) for command in sys.argv[1:]]))
"""
PLAIN = 60


def jpeg(seed, size=None, **options):
    return encoded(photograph(seed, size or (100 + seed % 90, 160 - seed % 70)), "JPEG", **options)


@pytest.fixture(scope="module")
def work(tmp_path_factory, checkpoints):
    work = tmp_path_factory.mktemp("pretended")
    others = [jpeg(1, progressive=True), jpeg(2)[:900], encoded(photograph(3)), b"", jpeg(1000)]
    folders = {
        "trusted": list(map(jpeg, range(100, 190))),
        "new": [*map(jpeg, range(1000, 1000 + PLAIN)), *others],
        "crashing": [jpeg(0), jpeg(1, (CRASHING_WIDTH, 90)), encoded(photograph(2, (13, 13)))],
        "hanging": [jpeg(0), jpeg(1, (HANGING_WIDTH, 90))],
    }
    for name, files in folders.items():
        (work / name).mkdir()
        for number, data in enumerate(files):
            (work / name / f"{number:03d}.jpg").write_bytes(data)
    encoders = f"net={checkpoints('dinov2')}"
    Model.fit(sorted((work / "trusted").iterdir()), encoders=encoders, precision="float32").save(
        work / "model"
    )
    (work / "encoders").write_text(encoders)
    return work


def run(work, *commands):
    """Return what the commands have printed, and the widths of the pictures that the GPU has decoded."""
    (log := work / "decoded").write_text("")
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, *commands],
        cwd=work,
        env=os.environ | {VARIABLE: str(work)},
        capture_output=True,
        text=True,
        timeout=600,
    )
    said = done.stdout + done.stderr
    assert not done.returncode and json.loads(done.stdout.splitlines()[-1]) == [0] * len(commands), said
    return said, list(map(int, log.read_text().split()))


def assert_as_on_cpus(work, source, found):
    expected = Model.load(work / "model").score(sorted((work / source).iterdir()))
    assert [row["error"] for row in found] == expected["error"].to_pylist()
    for name in ("width", "format", "jpeg_quality", "bytes_per_pixel"):
        assert [row[name] for row in found] == expected[name].to_pylist()
    ours, theirs = np.array([[row["p_value"] for row in found], expected["p_value"].to_pylist()], float)
    np.testing.assert_allclose(ours, theirs, atol=0.1)


def test_every_command(work):
    encoders = f"--encoders {(work / 'encoders').read_text()}"
    said, widths = run(
        work,
        "score new --model model --out scores",
        "audit new --model model --out audit",
        "monitor new --model model --history history",
        f"inspect new --against trusted --out inspected {encoders}",
        "embed new --model model --out embeddings",
        f"fit trusted --out refitted {encoders}",
        "fit new --from model --out extended",
        "export audit --out clean",
        "similar audit --to trusted/000.jpg --out alike.csv",
        f"compare trusted embeddings --out compared {encoders} --precision float32",
        f"evaluate trusted new --out evaluated --seeds 1 {encoders}",
    )
    assert "net in 2 actor(s) with 0.5 GPU each; the GPUs decode JPEG files" in said
    assert widths.count(100 + 1059 % 90) >= 6
    assert_as_on_cpus(work, "new", pq.read_table(work / "scores").to_pylist())
    for folder in ("audit", "inspected"):
        last = pq.read_table(work / folder / "scores").to_pylist()[-1]
        assert (last["reason"], Path(last["copy_of"]).name) == ("copy", "000.jpg")
    audit = json.loads((work / "audit/audit.json").read_text())
    on_cpus = Model.load(work / "model").audit(sorted((work / "new").iterdir()))
    assert [change["name"] for change in audit["changes"]] == [change["name"] for change in on_cpus.changes]
    assert audit["status"] == on_cpus.status


def test_a_small_job_uses_the_gpu_but_not_its_decoder(work):
    command = [sys.executable, "-m", "forte_ray", "score", "new", "--model", "model", "--out", "small"]
    (work / "decoded").write_text("")
    done = subprocess.run(
        command, cwd=work, env=os.environ | {VARIABLE: str(work)}, capture_output=True, text=True
    )
    assert "net in 1 actor(s) with 1 GPU each" in done.stderr and not (work / "decoded").read_text(), (
        done.stderr
    )
    assert_as_on_cpus(work, "new", pq.read_table(work / "small").to_pylist())


def test_work_that_crashes_or_hangs_the_gpus_decoder_is_done_on_cpus(work):
    run(work, *(f"score {name} --model model --out {name}-scores" for name in ("crashing", "hanging")))
    for name in ("crashing", "hanging"):
        assert_as_on_cpus(work, name, pq.read_table(work / f"{name}-scores").to_pylist())
    errors = pq.read_table(work / "crashing-scores")["error"].to_pylist()
    assert errors == [None, None, "the image crashed its decoder"]


def test_the_server(work):
    files = [("files", (path.name, path.read_bytes())) for path in sorted((work / "new").iterdir())]
    with (
        mock.patch.dict(os.environ, {VARIABLE: str(work)}),
        serving("--model", work / "model", "--gpus-per-actor", 1, "--max-files", 100) as server,
    ):
        assert_as_on_cpus(work, "new", server.post(files=files).json()["results"])
