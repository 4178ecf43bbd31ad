"""Find ids that several rows of an output share."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
import xxhash

from forte_ray.errors import note

CHECKED = 20_000_000  # rows, at 8 bytes each


def _hash(name: str) -> int:
    return xxhash.xxh3_64_intdigest(name.encode())


def note_repeats(ids: Callable[[], Iterator[str]]) -> None:
    """``ids`` goes through them, and is called again for an example."""
    hashes = np.fromiter(map(_hash, itertools.islice(ids(), CHECKED)), np.uint64)
    hashes.sort()
    if len(repeats := hashes[1:][hashes[1:] == hashes[:-1]]):
        example = next(name for name in ids() if _hash(name) == repeats[0])
        among = f" of the first {CHECKED:,}" * (len(hashes) == CHECKED)
        note(
            f"{len(repeats):,} row(s){among} repeat an earlier row's id, such as {example}. A join on `id` would "
            "multiply them."
        )
