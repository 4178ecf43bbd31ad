"""A picture's signature: what is compared before it is taken for a copy of another.

The picture is shrunk to a few grids of brightness, colour and opacity. Scattered cells of a grid are added in fours,
modulo 256. A local change still shows in one sum, and the sums can't be viewed as a thumbnail.
Stored embeddings hold the signature, in the column `pixel_signature`, so its form must not change.
"""

import base64
from typing import NamedTuple

import numpy as np
from PIL import Image

from forte_ray.images.decoding import Picture
from forte_ray.images.print_lines import is_print
from forte_ray.images.resizing import resized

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

PARTIAL, PRINT = 1, 2  # the flags: the file has further frames or bands, and it is a page of print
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


def signature(picture: Picture) -> str:
    """Return a record of ``LAYOUT``, in Base64."""
    channels = dict(
        zip(("Y", "Cb", "Cr"), shrunk(picture.image, _EDGE).convert("YCbCr").split(), strict=True)
    )
    channels["A"] = shrunk(picture.alpha, _EDGE) if picture.alpha else Image.new("L", (_EDGE, _EDGE), 255)
    sums = []
    for grid, cells in zip(GRIDS, CELLS, strict=True):
        levels = np.asarray(channels[grid.channel].reduce(_EDGE // grid.edge)).ravel()
        sums.append(levels[cells].sum(axis=0, dtype=np.uint8))
    brightness = np.asarray(channels["Y"])
    flags = PARTIAL * picture.partial + PRINT * is_print(picture.image, brightness)
    fields = *picture.size, picture.file_bytes, picture.lossless, flags, picture.unseen, np.ptp(brightness)
    return base64.b64encode(np.array((*fields, np.concatenate(sums)), LAYOUT).tobytes()).decode()


def shrunk(image: Image.Image, edge: int) -> Image.Image:
    """Return the whole image, squeezed into a square."""
    return resized(image, (edge, edge), Image.Resampling.BILINEAR)
