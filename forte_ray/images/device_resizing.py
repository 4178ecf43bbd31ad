"""Resize pictures of many sizes together, on the device that holds them, to the pixels that Pillow would give.

The pictures are laid on one padded canvas, and each side is resized by a batch of matrix products.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from forte_ray.arrays import beside
from forte_ray.images.filters import resampling_weights
from forte_ray.images.geometry import Geometry

Size = tuple[int, int]  # a width and a height

CANVAS_PIXELS = 1 << 25  # with the padding. The work on a canvas takes up to about 30 bytes for each.
_SIZE_STEP = 64  # sides that are this close count as alike


def canvas_groups(sizes: Sequence[Size], least_side: int) -> Iterator[list[int]]:
    """Yield the places of the pictures for each canvas. Those of like shapes go together, so that little is padding.

    A side counts as ``least_side`` long or more, since a small picture's results take more memory than it does.
    """

    def shape_of(place: int) -> tuple[int, ...]:
        width, height = sizes[place]
        return height > width, width // _SIZE_STEP, height

    group: list[int] = []
    extent = least_side, least_side
    for place in sorted(range(len(sizes)), key=shape_of):
        width, height = sizes[place]
        grown = max(extent[0], width), max(extent[1], height)
        is_full = (len(group) + 1) * grown[0] * grown[1] > CANVAS_PIXELS
        if group and is_full:
            yield group
            group, grown = [], (max(least_side, width), max(least_side, height))
        group.append(place)
        extent = grown
    if group:
        yield group


def on_canvas(pictures: Sequence[Tensor]) -> Tensor:
    """Return (height, width, 3) uint8 pictures as one (n, 3, height, width) float32 canvas, each at the top left.

    The padding holds whatever follows each row in memory. So the work is the same few kernels for any sizes.
    """
    heights, widths = np.array([picture.shape[:2] for picture in pictures]).T
    row_bytes = 3 * int(widths.max())
    flat = torch.cat([*(picture.reshape(-1) for picture in pictures), pictures[0].new_zeros(row_bytes)])
    firsts = 3 * (np.cumsum(heights * widths) - heights * widths)
    rows = np.minimum(np.arange(heights.max()), heights[:, None] - 1)
    row_starts = firsts[:, None] + 3 * widths[:, None] * rows
    canvas = flat.unfold(0, row_bytes, 1)[beside(flat, row_starts)].unflatten(2, (-1, 3))
    return canvas.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)


def resized_on(canvas: Tensor, sizes: Sequence[Size], geometry: Geometry) -> Tensor:
    """Return the (n, 3, height, width) uint8 crops of the pictures on a canvas, which have these sizes."""
    distinct, which = np.unique(sizes, axis=0, return_inverse=True)
    stretches = []
    for width, height in distinct.tolist():
        resized_height, resized_width, top, left = geometry.layout((width, height))
        stretches.append([(height, resized_height, top), (width, resized_width, left)])
    on_device, chosen = beside(canvas, np.array(stretches, np.float32)), beside(canvas, which.ravel())
    down, across = (
        resampling_weights(on_device[:, side], canvas.shape[2 + side], kept, geometry.resample)[chosen]
        for side, kept in enumerate(geometry.crop)
    )
    # Pillow goes across and then down, and rounds after each.
    narrowed = _rounded(canvas.flatten(1, 2) @ across.mT).unflatten(1, (3, -1))
    return _rounded(down[:, None] @ narrowed).to(torch.uint8)


def _rounded(levels: Tensor) -> Tensor:
    return levels.add_(0.5).floor_().clamp_(0, 255)
