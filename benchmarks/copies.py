"""How well near copies are found, and at what cost: the table in docs/detection.md. It needs no encoder."""

import os
import runpy
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
from detection import table
from helpers.own_damage import opened
from helpers.simulated import near_hashes
from helpers.tasks import pictures
from PIL import Image

from forte_ray.columns import ROW
from forte_ray.dedup.clusters import COPY, PERCEPTUAL_HASH, find_representatives, perceptual_hashes
from forte_ray.images.perceptual_hash import perceptual_hash

DATA = Path(os.environ["FORTE_RAY_DATA"])


def keys(hashes: list[str]) -> pa.Table:
    rows = np.arange(len(hashes))
    return pa.table({ROW: rows, COPY: rows, PERCEPTUAL_HASH: perceptual_hashes(pa.chunked_array([hashes]))})


def found(images: list[Image.Image], change: Callable[[Image.Image], Image.Image]) -> str:
    heads = find_representatives(
        keys([perceptual_hash(image) for image in [*images, *map(change, images)]]), near=True
    )
    return f"{100 * np.mean(np.equal(*np.split(heads, 2))):.1f}%"


def cropped(share: float) -> Callable[[Image.Image], Image.Image]:
    return lambda image: image.crop([edge * cut for cut in (share / 2, 1 - share / 2) for edge in image.size])


def real() -> None:
    near_copy, rows = runpy.run_path(str(DATA.parent / "damage.py"))["near_copy"], {}
    for names in (["objects-fresh", "objects-novel"], ["cifar10-fresh", "cifar100"]):
        images = [opened(data) for name in names for data in pictures(DATA, name)]
        heads = find_representatives(keys(list(map(perceptual_hash, images))), near=True)
        joined = [(int(i), int(heads[i])) for i in np.flatnonzero(heads != np.arange(len(heads)))]
        print("Joined, to be looked at:", joined)
        shares = [found(images, change) for change in (near_copy, cropped(0.02), cropped(0.1))]
        rows[" and ".join(f"`{name}`" for name in names)] = [*shares, f"{len(joined)} of {len(images):,}"]
    table(["Images", "Copies found", "Cropped by 2%", "Cropped by 10%", "Other images joined"], rows)


def scale() -> None:
    """Random hashes, of which half are copies with 12 of each 256 bits changed."""
    rows = {}
    for size in (100_000, 1_000_000):
        own = keys(near_hashes(np.arange(size) // 2, np.random.default_rng(0), 6))
        tracemalloc.start()
        started, heads = time.perf_counter(), find_representatives(own, near=True)
        seconds, peak = time.perf_counter() - started, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        share = np.mean(heads[::2] == heads[1::2])
        rows[f"{size:,}"] = [f"{1e6 * seconds / size:.1f}", f"{peak / size:.0f}", f"{100 * share:.1f}%"]
    table(["Rows", "µs for each", "Bytes for each", "Copies found"], rows)


if __name__ == "__main__":
    real()
    scale()
