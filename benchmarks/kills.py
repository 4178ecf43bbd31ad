"""Kill -9 a driver, an actor or a machine at 20 seeded moments, and compare each output with an undisturbed one."""

import os
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from helpers.killing import run, second_machine, written

from forte_ray.engine.cluster.embedded import embedded_cluster

KILLS = {
    "embed": ["driver", "driver", "encoder", "node"],
    "fit": ["driver", "driver", "encoder", "shard", "node"],
    "score": ["driver", "encoder", "encoder", "node", "node"],
    "audit": ["driver", "driver", "encoder", "shard", "node", "node"],
}


def commands(work: Path) -> dict[str, list[object]]:
    data = Path(os.environ["FORTE_RAY_DATA"])
    pq.write_table(pq.read_table(data / "images/cifar10-reference.parquet")[:192], work / "trusted.parquet")
    pq.write_table(pq.read_table(data / "images/cifar100.parquet")[:96], work / "new.parquet")
    (work / "empty.jpg").touch()
    new = [work / "new.parquet", work / "empty.jpg", data / "mri/dicom-series", data / "mri/nifti/patient12"]
    return {
        "embed": ["embed", *new, "--encoders", "fast"],
        "fit": ["fit", work / "trusted.parquet", "--encoders", "fast", "--shards", 2],
        "score": ["score", *new, "--model", work / "fit"],
        "audit": ["audit", *new, "--model", work / "fit", "--group-by", "id"],
    }


def kill_once(arguments: list[object], out: Path, victim: str, delay: float) -> float | None:
    """The seconds that it all took, or None if the victim was gone by then."""
    shutil.rmtree(out, ignore_errors=True)
    with second_machine(cpus=2) as node:
        started = time.monotonic()
        killed, _ = run([*arguments, "--out", out], victim, lambda: time.monotonic() > started + delay, node)
        return time.monotonic() - started if killed else None


def main() -> None:
    random = np.random.default_rng(0)
    os.environ.setdefault("HF_HOME", os.path.expanduser("~/.cache/huggingface"))  # the head has another HOME
    sooner = {"health_check_period_ms": 1000}  # to notice a dead machine
    cluster = embedded_cluster(False, num_cpus=1, log_to_driver=False, _system_config=sooner)
    with tempfile.TemporaryDirectory() as folder, cluster:
        work = Path(folder)
        print(
            "| Command | Killed | At, of the undisturbed time | Time, to the undisturbed | Files that differ |"
        )
        for name, arguments in commands(work).items():
            with second_machine(cpus=2):
                started = time.monotonic()
                run([*arguments, "--out", work / name])
                usual, expected = time.monotonic() - started, written(work / name)
            for victim in KILLS[name]:
                seconds = None
                while seconds is None:
                    seconds = kill_once(
                        arguments, work / "out", victim, usual * (moment := random.uniform(0.2, 1))
                    )
                found = written(work / "out")
                differing = [
                    file for file in sorted({*found, *expected}) if found.get(file) != expected.get(file)
                ]
                print(
                    f"| {name} | {victim} | {moment:.2f} | {seconds / usual:.1f} | {differing} |", flush=True
                )


if __name__ == "__main__":
    main()
