"""Find ids that several rows of an output share."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
import xxhash

CHECKED = 20_000_000  # rows, at 8 bytes each


def _hash(name: str) -> int:
    return xxhash.xxh3_64_intdigest(name.encode())


def repeats_among(ids: Callable[[], Iterator[str]]) -> str | None:
    """Return a warning if an id comes twice. ``ids`` yields the ids, and is called a second time to find an example."""
    hashes = np.fromiter(map(_hash, itertools.islice(ids(), CHECKED)), np.uint64)
    hashes.sort()
    if not len(repeats := hashes[1:][hashes[1:] == hashes[:-1]]):
        return None
    example = next(name for name in ids() if _hash(name) == repeats[0])
    among = f" of the first {CHECKED:,}" if len(hashes) == CHECKED else ""
    return (
        f"{len(repeats):,} row(s){among} repeat an earlier row's id, such as {example}. A join on `id` would "
        "multiply them."
    )
