"""What the second batch of a `monitor` costs, and the thousandth. The audits between are copies of the first."""

import json
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from counting import after
from helpers.samples import embeddings, write_embeddings
from timing import alone, hardware

import forte_ray
from forte_ray.monitoring.arrivals import Arrivals
from forte_ray.storage.addresses import locate
from forte_ray.storage.paths import File, LocalPath

ROWS, FILES = 2000, 100  # in each batch. Only the measured batches' files are still in the source.


def monitored(work: Path, number: int) -> tuple[float, int]:
    """Return the seconds and the requests of a batch. A listing takes a request for each thousand files, as on S3."""
    for part in range(FILES):
        write_embeddings(
            work / f"source/{number}-{part}.parquet", embeddings(ROWS // FILES, number * FILES + part)
        )
    requests, listing = Counter[str](), LocalPath.listing

    def counted(folder: LocalPath) -> object:
        files = list(listing(folder))
        requests["listing"] += len(files) // 1000 + 1
        return iter(files)

    LocalPath.listing = counted
    for name in ("read", "write", "file", "remove"):
        after(LocalPath, name, lambda *_, name=name: requests.update([name]))
    monitor, started = forte_ray.monitor, time.perf_counter()
    monitor(work / "source", work / "model", work / "history", progress=False)
    return time.perf_counter() - started, requests.total()


def fill(history: Path, numbers: range) -> None:
    first, random = json.loads((history / "audits/000001.json").read_text()), np.random.default_rng(0)
    arrivals = Arrivals(locate(history))
    for number in numbers:
        first["audit"]["history"]["number"], first["audit"]["batch_fingerprint"] = number, str(number)
        first["sketch"] = sorted(random.integers(-(2**63), 0, len(first["sketch"])).tolist())
        (history / f"audits/{number:06d}.json").write_text(json.dumps(first))
        files = [File(locate(history.parent / f"source/{number}-{part}"), 1, "gone") for part in range(FILES)]
        arrivals.claim(files.__iter__, number - 1).close()


if __name__ == "__main__":
    print(hardware())
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        forte_ray.Model.fit(embeddings(3000)).save(work / "model")
        for number in (1, 2, 999, 1000):
            if number == 999:
                fill(work / "history", range(3, number))
            (took, requests), peak = alone(monitored, work, number)
            if number in (2, 1000):
                print(f"Batch {number} takes {took:.2f} s, {requests} requests and {peak:.0f} MB.")
