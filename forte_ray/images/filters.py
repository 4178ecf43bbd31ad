"""Pillow's resampling filters as matrices, so that one product resizes pictures of many sizes on any device."""

import numpy as np
from PIL import Image

from forte_ray.arrays import Array, beside, library_of


def _triangle(distance: Array) -> Array:
    return (1 - distance).clip(0)


def _catmull_rom(distance: Array) -> Array:
    inner = (1.5 * distance - 2.5) * distance * distance + 1
    outer = -0.5 * (distance - 1) * (distance.clip(0, 2) - 2) ** 2
    return library_of(distance).where(distance < 1, inner, outer)


def _lanczos(distance: Array) -> Array:
    library = library_of(distance)
    return library.sinc(distance) * library.sinc(distance / 3) * (distance < 3)


FILTERS = {
    Image.Resampling.BILINEAR: _triangle,
    Image.Resampling.BICUBIC: _catmull_rom,
    Image.Resampling.LANCZOS: _lanczos,
}


def resampling_weights(stretches: Array, inputs: int, outputs: int, resample: int) -> Array:
    """Return (n, outputs, inputs) weights that resize one side of n pictures, and keep a part of it.

    ``stretches`` is (n, 3) float32: a side's length, its length when resized, and the first pixel that is then kept.
    The inputs beyond a side's length are padding, and get no weight.
    """
    length, resized, first = (stretches[:, column, None, None] for column in range(3))
    middles = beside(stretches, np.arange(max(inputs, outputs), dtype=np.float32) + 0.5)
    scale = length / resized
    centres = (first + middles[:outputs, None]) * scale
    # To shrink a picture without aliasing, the filter widens with the scale.
    distances = abs(middles[:inputs] - centres) / scale.clip(1)
    weights = FILTERS[Image.Resampling(resample)](distances) * (middles[:inputs] < length)
    return weights / weights.sum(axis=2, keepdims=True)
