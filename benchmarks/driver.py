"""What a job costs in the processes that there is only one of: CPU for each row, memory for each file, and files."""

import itertools
import math
import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import stand_ins
from PIL import Image
from stand_ins.gpus import pretended
from tasks import shards_of
from timing import alone, hardware

import forte_ray
from forte_ray.cluster.embedded import embedded_cluster
from forte_ray.cluster.options import Options
from forte_ray.cluster.plan import Hardware, Node, make_plan
from forte_ray.encoders.kinds import describe
from forte_ray.inputs.opening import open_source
from forte_ray.inputs.scanning import scan
from forte_ray.pipeline.reading import sizes
from forte_ray.pipeline.resuming import key_of_partition

ROWS = 300_000
SINGLE = ("gcs_server", "_StatsActor", "AutoscalingCoordinator", "ActorLocationTracker", "raylet/raylet")


def cpu_seconds() -> Counter[str]:
    found = Counter({"driver": sum(psutil.Process().cpu_times()[:2])})
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            for name in (name for name in SINGLE if name in process.cmdline()[0]):
                found[name] += sum(process.cpu_times()[:2])
    return found


def write_photos(folder: Path, count: int) -> list[Path]:
    folder.mkdir()
    for seed in range(count):
        pixels = np.random.default_rng(seed).integers(256, size=(8, 8, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{seed}.png")
    return sorted(folder.iterdir())


def link_files(folder: Path, photos: list[Path], count: int) -> Path:
    """As a crawl names them: 10,000 to a folder."""
    for number in range(count):
        if not number % 10_000:
            (shard := folder / f"{number // 10_000:05d}").mkdir(parents=True)
        os.link(photos[number % len(photos)], shard / f"{number:09d}.png")
    return folder


def cpu(work: Path) -> None:
    """Whole `score` jobs on 2 GPUs that are only resources, after a small one that starts the workers."""
    photos = write_photos(work / "photos", 300)
    forte_ray.Model.fit(photos, encoders="numpy:a").save(work / "model")
    (shard,) = shards_of(list(itertools.islice(itertools.cycle(photos), 10_000)), 10_000).values()
    (work / "tars").mkdir()
    (work / "shard").write_bytes(shard)
    for number in range(ROWS // 10_000):
        os.link(work / "shard", work / f"tars/{number:05d}.tar")
    sources = {
        "": work / "photos",
        "Tars": work / "tars",
        "Image files": link_files(work / "files", photos, ROWS),
    }
    print(f"| µs a row, of {ROWS:,} | driver | {' | '.join(SINGLE)} | Seconds |")
    with embedded_cluster(False, num_gpus=2, log_to_driver=False), pretended():
        for label, source in sources.items():
            before, started = cpu_seconds(), time.monotonic()
            rows = forte_ray.score(source, work / "model", work / f"out-{source.name}", progress=False).scored
            used = cpu_seconds() - before
            if label:
                cells = " | ".join(f"{1e6 * used[name] / rows:.1f}" for name in ("driver", *SINGLE))
                print(f"| {label} | {cells} | {time.monotonic() - started:.0f} |", flush=True)


def _plan_a_job(source: Path) -> int:
    """All that the driver does with its list before the work starts. Returns the bytes in use then."""
    rows = scan(opened := open_source(source))
    partitions = rows.partitions(1024)
    opened.identity(), list(map(key_of_partition, partitions))
    return psutil.Process().memory_info().rss


def memory(work: Path) -> None:
    photos, count = write_photos(work / "photos", 300), 1_000_000
    (few, few_peak), (many, peak) = (
        alone(_plan_a_job, s) for s in (work / "photos", link_files(work / "files", photos, count))
    )
    held, most = (many - few) / count, (peak - few_peak) * 2**20 / count
    print(f"Bytes for each of {count:,} files: {held:.0f} held, {most:.0f} at the peak.")


def files(work: Path) -> None:
    specs = describe({"a": "numpy:a"})
    plan = make_plan(Hardware([Node(128, 8)], 80 << 30), specs, Options())
    for rows in (10**6, 10**8, 10**9):
        print(f"{rows:,} images give {math.ceil(rows / sizes(rows, specs, plan)[1]):,} files.")


if __name__ == "__main__":
    stand_ins.install()
    print(hardware())
    parts = {"cpu": cpu, "memory": memory, "files": files}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
