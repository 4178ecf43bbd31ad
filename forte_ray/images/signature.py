"""A picture's signature: what is compared before it is counted as a copy of another.

The picture is shrunk to a few grids of brightness, colour and opacity. Scattered cells of a grid are added in fours,
modulo 256. A local change still shows in one sum, and the sums can't be viewed as a thumbnail.
Stored embeddings hold the signature, in the column `pixel_signature`, so its form must not change.
"""

import base64
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from forte_ray.arrays import Array, as_type, beside, library_of, on_host
from forte_ray.images.facts import Facts
from forte_ray.images.small_copies import block_means, brightness_and_colour, shrunk

_EDGE = 64
_CELLS_IN_A_SUM = 4


class Grid(NamedTuple):
    """One channel at one scale. Copies' sums differ by at most ``floor + noise / pixels`` of the smaller."""

    channel: str
    edge: int
    floor: int
    noise: int

    def cells(self, seed: int) -> np.ndarray:
        """Return the places of the cells in each sum, with a column for each sum. NumPy never changes this stream."""
        count = self.edge**2
        return np.random.RandomState(seed).permutation(count).reshape(min(_CELLS_IN_A_SUM, count), -1)


GRIDS = (
    Grid("Y", 64, 14, 450_000),
    Grid("Y", 16, 12, 40_000),
    Grid("Y", 1, 4, 2_000),
    Grid("Cb", 32, 13, 450_000),
    Grid("Cr", 32, 13, 450_000),
    Grid("Cb", 8, 10, 50_000),
    Grid("Cr", 8, 10, 50_000),
    Grid("A", 32, 10, 100_000),
)
CELLS = [grid.cells(seed) for seed, grid in enumerate(GRIDS)]

PARTIAL = 1  # a flag: the file has further frames or bands. Older signatures may have other flags.
LAYOUT = np.dtype(
    [
        ("width", ">u4"),  # as stored, though a large JPEG is decoded smaller
        ("height", ">u4"),
        ("file_bytes", ">u4"),
        ("lossless", "u1"),
        ("flags", "u1"),
        ("unseen", ">u8"),
        ("contrast", "u1"),  # the range of brightness in the finest grid
        ("sums", "u1", sum(cells.shape[1] for cells in CELLS)),
    ]
)


def signatures(copies: Array, opacities: Array | None, facts: Sequence[Facts]) -> list[str]:
    """Return a record of ``LAYOUT`` in Base64 for each picture, from its small copy.

    ``opacities`` has the small copies of their alpha channels, unless all are opaque.
    """
    library, count = library_of(copies), len(copies)
    planes = dict(zip(("Y", "Cb", "Cr"), brightness_and_colour(copies, _EDGE), strict=True))
    planes["A"] = library.full_like(planes["Y"], 255) if opacities is None else shrunk(opacities, _EDGE)
    sums = []
    for grid, cells in zip(GRIDS, CELLS, strict=True):
        levels = block_means(planes[grid.channel], grid.edge).reshape(count, -1)
        sums.append(levels[:, beside(copies, cells)].sum(axis=1))
    contrast = library.amax(planes["Y"], axis=(1, 2)) - library.amin(planes["Y"], axis=(1, 2))

    records = np.empty(count, LAYOUT)
    records["sums"] = on_host(as_type(as_type(library.concat(sums, axis=1), "int16") & 255, "uint8"))
    records["contrast"] = on_host(contrast)
    records[["width", "height", "file_bytes", "lossless", "flags", "unseen"]] = [
        (*about.size, about.file_bytes, about.lossless, PARTIAL * about.partial, about.unseen)
        for about in facts
    ]
    return [base64.b64encode(record.tobytes()).decode() for record in records]
