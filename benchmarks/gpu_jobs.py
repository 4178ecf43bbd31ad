"""Whole jobs on Ray beside both peers, and the server: `gpu_jobs.py [PART ...]`. Nothing is downloaded.

The encoder has the default one's shape, with random weights. A rate is the slope between a short job and a long one.
With no GPU, the jobs are tiny, which shows only that the script runs.
"""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import psutil
from timing import hardware
from workloads import (
    MIXED_SIZES,
    SHARD_ROWS,
    USUAL_SIZE,
    command,
    cost_of,
    photographs,
    save_encoder,
    write_tars,
)

from forte_ray.hardware import has_gpu

HERE = Path(__file__).parent
ON_GPU = has_gpu()
SHORT, LONG = (16_000, 96_000) if ON_GPU else (SHARD_ROWS, 3 * SHARD_ROWS)


class Bench:
    def __init__(self, work: Path) -> None:
        self.work, self.model = work, work / "model"
        self.checkpoint = save_encoder(work / "encoder", *(768, 12) if ON_GPU else (64, 3))
        self.encoders = "--encoders", f"net={self.checkpoint}"
        self.trusted = write_tars(work / "trusted", photographs(range(LONG, LONG + 400)))
        command("fit", self.trusted, "--out", self.model, *self.encoders)

    def sources(self, name: str, sizes: Sequence[tuple[int, int]] = (USUAL_SIZE,)) -> tuple[Path, Path]:
        """Return a short source and a long one, which begins with the same shards."""
        short, long = self.work / f"{name}-short", self.work / name
        if not long.exists():
            write_tars(long, photographs(range(LONG), sizes))
            short.mkdir()
            for shard in sorted(long.iterdir())[: SHORT // SHARD_ROWS]:
                os.link(shard, short / shard.name)
        return short, long

    def time(self, label: str, name: str, sources: Sequence[Path]) -> None:
        options = self.encoders if name == "inspect" else ("--model", self.model)
        costs = []
        for source in sources:
            shutil.rmtree(out := self.work / "out", ignore_errors=True)
            costs.append(command(name, source, *options, "--out", out))
        limit = [line for line in costs[-1].output.splitlines() if line.startswith("Limit")]
        report(label, *(cost.wall for cost in costs), *limit)


def report(label: str, short: float, long: float, limit: str = "") -> None:
    print(f"| {label} | {(LONG - SHORT) / (long - short):,.0f} | {long:.0f} | {limit} |", flush=True)


def score(bench: Bench) -> None:
    bench.time("`score`", "score", bench.sources("usual"))


def peers(bench: Bench) -> None:
    for peer in ("loader", "ray_data"):
        costs = (cost_of(HERE / "peers.py", peer, bench.checkpoint, tars) for tars in bench.sources("usual"))
        report(peer, *(cost.wall for cost in costs))


def audit(bench: Bench) -> None:
    bench.time("`audit`", "audit", bench.sources("usual"))


def inspect(bench: Bench) -> None:
    bench.time("`inspect`", "inspect", bench.sources("usual"))


def mixed(bench: Bench) -> None:
    bench.time("`score`, mixed sizes", "score", bench.sources("mixed", MIXED_SIZES))


def four_cores(bench: Bench) -> None:
    sources, process = bench.sources("usual"), psutil.Process()
    cores = process.cpu_affinity()
    process.cpu_affinity(cores[:4])
    os.environ["RAY_OVERRIDE_RESOURCES"] = json.dumps({"CPU": len(cores[:4])})
    bench.time("`score`, 4 cores", "score", sources)
    del os.environ["RAY_OVERRIDE_RESOURCES"]
    process.cpu_affinity(cores)


def server(bench: Bench) -> None:
    print(cost_of(HERE / "traffic.py", bench.model, bench.trusted / "00000.tar", 16, 64).output)


if __name__ == "__main__":
    print(hardware())
    parts = {part.__name__: part for part in (score, peers, audit, inspect, mixed, four_cores, server)}
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        print(f"| | Images/s, once started | Seconds for {LONG:,} | |\n|---|---|---|---|")
        for name in sys.argv[1:] or parts:
            parts[name](bench)
