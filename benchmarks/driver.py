"""What a job costs in the processes that there is only one of: CPU for each row, memory for each file, and files."""

import itertools
import math
import os
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from helpers import stand_ins
from helpers.stand_ins.gpus import pretended
from helpers.tasks import shards_of
from PIL import Image
from timing import alone, hardware

import forte_ray
from forte_ray.encoders.kinds import describe
from forte_ray.engine.cluster.embedded import embedded_cluster
from forte_ray.engine.cluster.plan import Hardware, Node, make_plan
from forte_ray.engine.reading import sizes
from forte_ray.engine.resuming import key_of_partition
from forte_ray.options.shared import RunOptions
from forte_ray.sources.open_source import open_source
from forte_ray.sources.plan_reads import plan_reads

ROWS = 500_000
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


def polling_shares(work: Path) -> dict[str, float]:
    """The share of a core that each takes while a job's only chunk is in the encoder, so that no row moves."""
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(
            forte_ray.embed, work / "photos/0.png", work / "slow", encoders="a=numpy:a@40", progress=False
        )
        time.sleep(20)
        before = cpu_seconds()
        time.sleep(20)
        used = cpu_seconds() - before
        job.result()
    return {name: used[name] / 20 for name in ("driver", *SINGLE)}


def cpu(work: Path) -> None:
    """Whole `score` jobs on 2 GPUs that are only resources."""
    photos = write_photos(work / "photos", 300)
    forte_ray.Model.fit(photos, encoders="numpy:a").save(work / "model")
    (shard,) = shards_of(list(itertools.islice(itertools.cycle(photos), 10_000)), 10_000).values()
    (work / "tars").mkdir()
    (work / "shard").write_bytes(shard)
    for number in range(ROWS // 10_000):
        os.link(work / "shard", work / f"tars/{number:05d}.tar")
    sources = {"Tars": work / "tars", "Image files": link_files(work / "files", photos, ROWS)}
    print(f"| µs a row, of {ROWS:,}, and without the polling | driver | {' | '.join(SINGLE)} | Seconds |")
    with embedded_cluster(False, num_gpus=2, log_to_driver=False), pretended():
        polling = polling_shares(work)
        print(
            "| Polling, of a core |", " | ".join(f"{polling[name]:.1%}" for name in ("driver", *SINGLE)), "|"
        )
        for label, source in sources.items():
            before, started = cpu_seconds(), time.monotonic()
            forte_ray.score(source, work / "model", work / f"out-{source.name}", progress=False)
            used, took = cpu_seconds() - before, time.monotonic() - started
            cells = [
                f"{1e6 * used[name] / ROWS:.1f}, {1e6 * (used[name] - polling[name] * took) / ROWS:.1f}"
                for name in ("driver", *SINGLE)
            ]
            print(f"| {label} | {' | '.join(cells)} | {took:.0f} |", flush=True)


def _plan_a_job(source: Path) -> tuple[int, float]:
    """All that the driver does with its list before the work starts: the bytes in use then, and its CPU time."""
    started = time.process_time()
    rows = plan_reads(opened := open_source(source))
    partitions = rows.partitions(1024)
    opened.identity(), list(map(key_of_partition, partitions))
    return psutil.Process().memory_info().rss, time.process_time() - started


def memory(work: Path) -> None:
    photos = write_photos(work / "photos", 300)
    count = 1_000_000
    folder = link_files(work / "files", photos, count)
    names = (
        f"files/{number // 10_000:05d}/{number:09d}.png"
        for number in np.random.default_rng(0).permutation(count)
    )
    (work / "list.csv").write_text("\n".join(["path", *names]))
    (work / "few.csv").write_text("path\nphotos/0.png")
    for label, small, large in (
        ("a folder", work / "photos", folder),
        ("a list", work / "few.csv", work / "list.csv"),
    ):
        (few, _), few_peak = alone(_plan_a_job, small)
        (many, took), peak = alone(_plan_a_job, large)
        held = (many - few) / count
        most = (peak - few_peak) * 2**20 / count
        print(f"Bytes for each of {count:,} files in {label}: {held:.0f} held, {most:.0f} at the peak.")
        print(f"Listing and dividing them takes {1e6 * took / count:.1f} µs each.")


def files(work: Path) -> None:
    specs = describe({"a": "numpy:a"})
    plan = make_plan(Hardware([Node(128, 8)], 80 << 30), specs, RunOptions())
    for rows in (10**6, 10**8, 10**9):
        print(f"{rows:,} images give {math.ceil(rows / sizes(rows, specs, plan)[1]):,} files.")


if __name__ == "__main__":
    stand_ins.install()
    print(hardware())
    parts = {"cpu": cpu, "memory": memory, "files": files}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
