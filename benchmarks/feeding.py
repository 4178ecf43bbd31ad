"""Whether the engine keeps GPUs busy. They exist only as resources, and their work is a wait.

Real Ray reads photographs from tars and decodes them. The waits are long enough for two cores to feed 8 devices.
"""

import itertools
import os
import tempfile
from pathlib import Path

import numpy as np
from helpers import stand_ins
from helpers.stand_ins.gpus import pretended
from helpers.tasks import shards_of
from timing import hardware, seconds

import forte_ray
from forte_ray.engine.cluster.embedded import embedded_cluster

ENCODER_SECONDS = {"a": 0.024, "b": 0.016}  # for each image
SEARCH_SECONDS = 0.002
ROWS_PER_GPU, SHARD_ROWS = 2048, 1024


def steady_state(log: Path, gpus: int) -> tuple[float, float]:
    """The rate and the encoders' busy share, from when the last device starts until the first one ends."""
    process, start, end, rows = np.loadtxt(log).T
    devices = np.unique(process)
    assert len(devices) == gpus
    first, last = (
        max(start[process == d].min() for d in devices),
        min(end[process == d].max() for d in devices),
    )
    within = np.clip(np.minimum(end, last) - np.maximum(start, first), 0, None)
    images = (rows * within / (end - start)).sum() / len(ENCODER_SECONDS)
    return images / (last - first), within.sum() / (gpus * (last - first))


def measure(work: Path, photos: list[Path], gpus: int) -> tuple[float, float, float]:
    rows = gpus * ROWS_PER_GPU
    (source := work / f"source-{gpus}").mkdir()
    for name, data in shards_of(list(itertools.islice(itertools.cycle(photos), rows)), SHARD_ROWS).items():
        (source / name).write_bytes(data)
    (work / "log").unlink()
    with (
        embedded_cluster(False, num_gpus=gpus, log_to_driver=False),
        pretended(search_seconds=SEARCH_SECONDS),
    ):
        took = seconds(
            lambda: forte_ray.score(source, work / "model", work / f"scores-{gpus}", progress=False)
        )
    return *steady_state(work / "log", gpus), rows / took


if __name__ == "__main__":
    stand_ins.install()
    print(hardware())
    flowers = sorted(Path(os.environ["FORTE_RAY_DATA"]).glob("images/flowers/*/*.jpg"))
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        encoders = [f"{name}=numpy:{name}@{wait}@{work}/log" for name, wait in ENCODER_SECONDS.items()]
        forte_ray.Model.fit(flowers[::2], encoders=encoders).save(work / "model")
        (one, *_), (eight, *_) = results = [measure(work, flowers, gpus) for gpus in (1, 8)]
    print("| GPUs | Images/s, steady | Encoders busy | Images/s, with start and end |")
    for gpus, (rate, busy, whole) in zip((1, 8), results, strict=True):
        print(f"| {gpus} | {rate:.1f} | {busy:.1%} | {whole:.1f} |")
    print(f"8 GPUs give {eight / one:.2f} times the rate of 1.")
