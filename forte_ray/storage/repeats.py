"""Find ids that several rows of an output share."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
import xxhash

from forte_ray.notes import note

CHECKED = 20_000_000  # rows, at 8 bytes each


def _hash(name: str) -> int:
    return xxhash.xxh3_64_intdigest(name.encode())


def note_repeats(ids: Callable[[], Iterator[str]]) -> None:
    """Warn if an id comes twice. ``ids`` yields the ids, and is called a second time to find an example."""
    hashes = np.fromiter(map(_hash, itertools.islice(ids(), CHECKED)), np.uint64)
    hashes.sort()
    if len(repeats := hashes[1:][hashes[1:] == hashes[:-1]]):
        example = next(name for name in ids() if _hash(name) == repeats[0])
        among = f" of the first {CHECKED:,}" if len(hashes) == CHECKED else ""
        note(
            "repeated_ids",
            f"{len(repeats):,} row(s){among} repeat an earlier row's id, such as {example}. A join on `id` would "
            "multiply them.",
        )
