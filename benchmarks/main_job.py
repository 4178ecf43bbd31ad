"""`fit`, `score` and `audit` by `ray job submit`, on photographs in WebDataset shards on S3, then `score_dataset`."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import ray
import ray.data
from helpers.machines import APART, HEAD, start_cluster, submit, table_at
from helpers.tasks import shards_of

from forte_ray import score_dataset
from forte_ray.storage.addresses import locate

FLOWERS = Path(os.environ["FORTE_RAY_DATA"]).resolve() / "images/flowers"


def main() -> None:
    start_cluster("data", "models")
    ordinary = sorted(photo for photo in FLOWERS.glob("*/*.jpg") if photo.parent.name != "sunflowers")
    novel = sorted(FLOWERS.glob("sunflowers/*.jpg"))[:40]
    trusted, new = [p for n, p in enumerate(ordinary) if n % 3], ordinary[::3] + novel
    for folder, photos in (("trusted", trusted), ("new", new)):
        for name, data in shards_of(photos, 50).items():
            locate(f"s3://data/{folder}/{name}").write(data)
    for job in (
        "fit.py s3://data/trusted --encoders fast --out s3://models/v1",
        "score.py s3://data/new --model s3://models/v1 --keep-columns txt --out s3://data/scores",
        "audit.py s3://data/new --model s3://models/v1 --by txt --out s3://data/audit",
    ):
        started = time.monotonic()
        print(submit(job), f"{job}: {time.monotonic() - started:.0f} s", flush=True)

    scores, audit = table_at("s3://data/scores"), json.loads(locate("s3://data/audit/audit.json").read())
    flagged, count = scores["is_outlier"].to_numpy(), len(novel)
    print(
        f"Flagged {flagged[-count:].sum()} of {count} sunflowers, and {flagged[:-count].sum()} of the other photos."
    )
    print(f"The bound is {audit['novel_fraction_lower_bound']:.3f}, and the truth {count / len(new):.3f}.")

    ray.init(f"{HEAD}:6379", log_to_driver=False)
    files = ray.data.read_binary_files(list(map(str, new)), include_paths=True)
    found = {row["path"]: row["p_value"] for row in score_dataset(files, "s3://models/v1").iter_rows()}
    gaps = np.abs([found[str(photo)] for photo in new] - scores["p_value"].to_numpy())
    print(
        f"score_dataset: {np.sum(gaps == 0)} of {len(new)} p-values are equal. The largest gap is {gaps.max():.4f}."
    )


if __name__ == "__main__":
    main() if os.getpid() == 1 else sys.exit(subprocess.call([*APART, sys.executable, __file__]))
