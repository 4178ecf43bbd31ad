"""The server against the same work in process and as a batch job. The argument is --encoders for the model."""

import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from helpers.server import Answer, Server, load, send, serving
from job import steady_rate

import forte_ray
from forte_ray import Model

SECONDS = 40
ADMITTED = 16  # the default, on a CPU


def latencies(server: Server, model: Model, images: list[bytes]) -> tuple[float, float]:
    """Medians, of the two taking turns."""
    times = []
    for number, image in enumerate(images):
        started = time.perf_counter()
        model.score([image])
        local = time.perf_counter() - started
        time.sleep(0.3)  # for the threads of one to stop spinning before the other starts
        times.append((local, send(server, images, number).seconds))
        time.sleep(0.3)
    return tuple(np.median(times[5:], axis=0))


def under_load(server: Server, images: list[bytes], clients: int) -> float:
    with load(server, images, clients, pause=1) as answers:
        time.sleep(10)
        before, started, memory = served(answers), time.perf_counter(), [server.megabytes()]
        for _ in range(2):
            time.sleep(SECONDS / 2)
            memory.append(server.megabytes())
        rate = (served(answers) - before) / (time.perf_counter() - started)
    refusals = [answer.seconds for answer in answers if answer.status != 200]
    quick = f", refused in a median of {1000 * np.median(refusals):.0f} ms" if refusals else ""
    statuses = dict(Counter(answer.status for answer in answers))
    print(
        f"{clients} clients: {rate:.2f} images/s, statuses {statuses}{quick}, MB {np.round(memory)}",
        flush=True,
    )
    return rate


def served(answers: list[Answer]) -> int:
    return sum(answer.status == 200 for answer in list(answers))


def main(encoders: str = "large") -> None:
    photos = sorted(Path(os.environ["FORTE_RAY_DATA"], "images/flowers").rglob("*.jpg"))
    images = [photo.read_bytes() for photo in photos]
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        model = Model.fit(photos[::4], encoders=encoders)
        model.save(work / "model")
        forte_ray.score(photos[:128], work / "model", work / "scores", progress=False)
        job = steady_rate(work / "scores")
        print(f"The batch job: {job:.2f} images/s", flush=True)
        with serving("--model", work / "model") as server:
            local, remote = latencies(server, model, images[:45])
            print(
                f"One client: {1000 * remote:.0f} ms, in process {1000 * local:.0f} ms: {remote / local:.2f} times"
            )
            print(f"Saturated: {under_load(server, images, ADMITTED) / job:.0%} of the batch job")
            under_load(server, images, 5 * ADMITTED)


if __name__ == "__main__":
    main(*sys.argv[1:])
