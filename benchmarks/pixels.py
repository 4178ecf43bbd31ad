"""From pixels to AUROC through the real commands: fit on CIFAR-10, score fresh CIFAR-10 and CIFAR-100."""

import os
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet as pq
from tasks import auroc

import forte_ray


def main(encoders: str = "default") -> None:
    images = Path(os.environ["FORTE_RAY_DATA"]) / "images"
    with tempfile.TemporaryDirectory() as folder:
        work, started = Path(folder), time.perf_counter()
        rows = forte_ray.fit(images / "cifar10-reference.parquet", work / "model", encoders=encoders).read
        scores = []
        for name in ("cifar10-fresh", "cifar100"):
            summary = forte_ray.score(images / f"{name}.parquet", work / "model", work / name)
            print(f"{name}: {summary.flagged} of {summary.scored} flagged at alpha {summary.alpha}")
            scores.append(pq.read_table(work / name)["score"].to_numpy())
            rows += summary.read
        print(f"AUROC {auroc(*scores):.1f}")
        print(f"{rows / (time.perf_counter() - started):.1f} images/s, with three clusters' start-up")


if __name__ == "__main__":
    main(*sys.argv[1:])
