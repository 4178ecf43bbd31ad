"""How well near copies are found, and at what cost: the table in docs/detection.md."""

import os
import runpy
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
from detection import table
from helpers.in_process import best_copies, droppable, measured, representatives
from helpers.look_alikes import COLOURS, letter, logo, mug
from helpers.own_damage import opened, saved, scaled
from helpers.samples import encoded
from helpers.simulated import near_hashes
from helpers.tasks import pictures
from PIL import Image

from forte_ray.columns import ROW
from forte_ray.dedup.clusters import (
    COPY,
    PERCEPTUAL_HASH,
    QUALITY,
    perceptual_hashes,
    propose,
    representative_places,
)

DATA = Path(os.environ["FORTE_RAY_DATA"])


def found(files: list[bytes], change: Callable[[Image.Image], Image.Image]) -> str:
    """The share of the changed files that join their originals, and the share of the pairs that lose a file."""
    both = [*files, *(saved(change(opened(data))) for data in files)]
    joined = np.equal(*np.split(best_copies(both), 2))
    dropped = joined & np.logical_or(*np.split(droppable(both), 2))
    return f"{joined.mean():.1%}; {dropped.mean():.1%}"


def cropped(share: float) -> Callable[[Image.Image], Image.Image]:
    return lambda image: image.crop([edge * cut for cut in (share / 2, 1 - share / 2) for edge in image.size])


def real() -> None:
    near_copy = runpy.run_path(str(DATA.parent / "damage.py"))["near_copy"]
    rows = {}
    for names in (["objects-fresh", "objects-novel"], ["cifar10-fresh", "cifar100"]):
        files = [data for name in names for data in pictures(DATA, name)]
        best = best_copies(files)
        joined = [(int(i), int(best[i])) for i in np.flatnonzero(best != np.arange(len(best)))]
        print("Joined, to be looked at:", joined)
        shares = [found(files, change) for change in (near_copy, lambda image: image, cropped(0.02))]
        rows[" and ".join(f"`{name}`" for name in names)] = [*shares, f"{len(joined)} of {len(files):,}"]
    table(["Images", "Copies found", "Only saved again", "Cropped by 2%", "Other images joined"], rows)


def look_alikes() -> None:
    """Different pictures that are joined, by the hash alone and after the confirmation."""
    random = np.random.default_rng(100)
    sets = {
        "Pages on one letterhead, as JPEG": [saved(letter(random)) for _ in range(100)],
        "Those pages, each at its own size": [
            saved(scaled(letter(random), random.uniform(0.5, 1))) for _ in range(100)
        ],
        "One form with another total": [
            saved(letter(np.random.default_rng(1), f"Total {n}")) for n in range(100, 200)
        ],
        "Those forms, each at its own size": [
            saved(scaled(letter(np.random.default_rng(1), f"Total {n}"), random.uniform(0.5, 1)))
            for n in range(100, 200)
        ],
        "One mug in several colours": [saved(mug(colour)) for colour in COLOURS],
        "White logos on transparency": [encoded(logo(random)) for _ in range(100)],
    }
    rows = {}
    for name, files in sets.items():
        by_hash = representatives({"near_hash": [measured("near_hash", data) for data in files]})
        counts = len(files) - len(set(by_hash)), droppable(files).sum()
        rows[name] = [f"{count} of {len(files)}" for count in counts]
    table(["Different pictures", "Joined by the hash", "Dropped"], rows)


def scale() -> None:
    """Random hashes, of which half are copies with 12 of each 256 bits changed."""
    rows = {}
    for size in (100_000, 1_000_000):
        hashes = perceptual_hashes(
            pa.chunked_array([near_hashes(np.arange(size) // 2, np.random.default_rng(0), 6)])
        )
        numbers = np.arange(size)
        keys = pa.table({ROW: numbers, COPY: numbers, PERCEPTUAL_HASH: hashes, QUALITY: numbers})
        tracemalloc.start()
        started = time.perf_counter()
        heads = representative_places(propose(keys, near=True))
        seconds, peak = time.perf_counter() - started, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        share = np.mean(heads[::2] == heads[1::2])
        rows[f"{size:,}"] = [f"{1e6 * seconds / size:.1f}", f"{peak / size:.0f}", f"{100 * share:.1f}%"]
    table(["Rows", "µs for each", "Bytes for each", "Copies found"], rows)


if __name__ == "__main__":
    real()
    look_alikes()
    scale()
