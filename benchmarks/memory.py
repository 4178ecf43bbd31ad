"""The figures on a stream's memory, `similar` and `--diverse` in docs/speed.md and docs/detection.md: `memory.py WORK`.

The made-up rows are those of `crawl_rows.py`. The audits between the measured ones are only remembered.
"""

import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from crawl_rows import Crawl
from crawls import DAMAGE, DATA
from helpers.own_damage import opened, saved
from helpers.samples import write_embeddings
from helpers.tasks import pictures
from timing import hardware, seconds

import forte_ray
from forte_ray.auditing.memory import Memory
from forte_ray.exporting.picking import covering
from forte_ray.storage.addresses import locate
from forte_ray.storage.parts import as_parquet

BATCH, BATCHES, MILLION = 10_000, 100, 1_000_000


def repeats(work: Path) -> None:
    """Two weeks of real photographs. The second has exact and resized repeats of what the first has kept."""
    trusted, fresh = (list(map(opened, pictures(DATA, f"objects-{name}"))) for name in ("reference", "fresh"))

    def arrive(folder: str, files: dict[str, bytes]) -> None:
        (work / folder).mkdir(parents=True)
        for name, data in files.items():
            (work / folder / f"{name}.jpg").write_bytes(data)

    def audited() -> pd.DataFrame:
        (audit,) = forte_ray.monitor(work / "in", work / "model", work / "history", progress=False).audits
        return pd.read_parquet(f"{audit.out}/scores")

    arrive("trusted", {str(number): saved(image) for number, image in enumerate(trusted[::4])})
    forte_ray.fit(work / "trusted", work / "model", encoders="fast", patches=False, progress=False)
    arrive("in/week1", {str(number): saved(image) for number, image in enumerate(fresh) if number % 5})
    first = audited()
    kept = [Path(name) for name in first.id[first.keep]]
    files = {f"other-{number}": saved(image) for number, image in enumerate(fresh) if not number % 5}
    files |= {f"exact-{file.stem}": file.read_bytes() for file in kept[:100]}
    files |= {
        f"resized-{file.stem}": saved(DAMAGE["near_copy"](opened(file.read_bytes()))) for file in kept[100:]
    }
    arrive("in/week2", files)
    second = audited()
    print((second.reason == "seen").groupby(second.id.str.extract(r"(\w+)-\d+\.jpg")[0]).agg(["size", "sum"]))
    print(second[(second.reason == "seen") & second.id.str.contains("other-")][["id", "copy_of"]].to_string())


def long_stream(work: Path) -> None:
    crawl, memory = Crawl(work), Memory(locate(work / "history"))
    crawl.write(work / "trusted", 3000, seed=0, clean=True)
    forte_ray.fit(work / "trusted", work / "model", thumbnails=False, progress=False)
    (work / "in").mkdir()
    took = {}
    for number in (1, 2, 3, BATCHES, BATCHES + 1):
        if number == BATCHES:
            remember_more(memory, range(4, BATCHES))
        crawl.write(work / f"in/{number}", BATCH, seed=number, clean=True)
        for file in sorted((work / "in/1").iterdir())[:3] if number > 1 else ():
            shutil.copy(file, work / f"in/{number}" / file.name)
        options = {"thumbnails": False, "progress": False}
        took[number] = seconds(
            lambda o=options: forte_ray.monitor(work / "in", work / "model", work / "history", **o)
        )
    print(
        {number: round(value, 1) for number, value in took.items()},
        f"ratio {took[BATCHES + 1] / took[3]:.2f}",
    )
    stored = sum(
        file.stat().st_size
        for name in ("memory/*/*", "cache/memory*")
        for file in work.glob(f"history/{name}")
    )
    print(f"The memory and its cache take {stored / BATCH / (BATCHES + 1):.0f} bytes for each image.")


def remember_more(memory: Memory, numbers: range) -> None:
    """Add batches like the first, with other hashes."""
    first, random = memory.batches()[0], np.random.default_rng(0)
    rows = pa.concat_tables(pq.read_table(part.location.address) for part in first.parts)
    for number in numbers:
        hashes = [row.tobytes() for row in random.integers(256, size=(len(rows), 68), dtype=np.uint8)]
        other = rows.set_column(2, "copy", [random.integers(2**62, size=len(rows))])
        other = other.set_column(3, "hash", pa.array(hashes, pa.large_binary()))
        folder = memory.folder / f"{number:06d}-{number}-gone"
        (folder / "part-000000000000.parquet").write(as_parquet(other))
        first._replace(folder=folder).close(memory.history / "gone")


def search(work: Path) -> None:
    random, parts = np.random.default_rng(0), 100
    for part in range(parts):
        vectors = random.standard_normal((MILLION // parts, 384), np.float32)
        write_embeddings(work / f"rows/{part:03d}.parquet", {"a": vectors})
    write_embeddings(work / "trusted.parquet", {"a": random.standard_normal((90, 384), np.float32)})
    forte_ray.fit(work / "trusted.parquet", work / "model", thumbnails=False, progress=False)
    forte_ray.audit(work / "rows", work / "model", work / "audit", thumbnails=False, progress=False)
    query = pq.read_table(max((work / "audit/scores").iterdir()))["id"][-1].as_py()
    similar = forte_ray.similar
    print(
        f"`similar` takes {seconds(lambda: similar(work / 'audit', query, work / 'like.csv', progress=False)):.1f} s."
    )


def coverage() -> None:
    """Five of the ten classes of CIFAR-10 are made 50 times rarer than the others."""
    table = pq.read_table(DATA / "embeddings/cifar10-reference.parquet")
    rows, labels = np.float32(np.stack(table["embedding_dinov2_base"].to_numpy())), table["label"].to_numpy()
    found = []
    for seed in range(10):
        random = np.random.default_rng(seed)
        rare = random.permutation(np.unique(labels))[:5]
        kept = np.concatenate(
            [
                random.permutation(np.flatnonzero(labels == label))[: 7 if label in rare else 350]
                for label in np.unique(labels)
            ]
        )
        picks = (
            kept[covering(rows[kept] / np.linalg.norm(rows[kept], axis=1, keepdims=True), 200)],
            random.permutation(kept)[:200],
        )
        found.append([len(set(labels[one])) for one in picks])
    print("Classes that --diverse 200 and a random draw cover, of 10:", np.mean(found, axis=0))


if __name__ == "__main__":
    warnings.simplefilter("ignore", forte_ray.Note)
    print(hardware())
    coverage()
    for measure in (repeats, long_stream, search):
        (work := Path(sys.argv[1], measure.__name__)).mkdir(parents=True)
        measure(work)
