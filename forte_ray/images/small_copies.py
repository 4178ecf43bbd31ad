"""One small copy of each whole picture, from which its hashes and properties are taken.

A batch of them is an (n, 3, EDGE, EDGE) uint8 array, on either device. Each picture is squeezed into the square.
"""

import functools

import numpy as np
from PIL import Image

from forte_ray.arrays import Array, as_type, beside, library_of
from forte_ray.images.filters import resampling_weights
from forte_ray.images.geometry import Geometry
from forte_ray.images.resizing import resized

EDGE = 96
GEOMETRY = Geometry(None, (EDGE, EDGE), (EDGE, EDGE), Image.Resampling.BILINEAR)

_GREY_WEIGHTS = np.array([19595, 38470, 7471], np.float32) / 65536  # with which float32 is exact
_TYPICAL_SIDE = 480  # in pixels


def small_copy(image: Image.Image) -> np.ndarray:
    """Return a picture's (channels, EDGE, EDGE) copy."""
    pixels = np.asarray(resized(image, (EDGE, EDGE), Image.Resampling(GEOMETRY.resample)))
    return np.atleast_3d(pixels).transpose(2, 0, 1)


def grey(copies: Array) -> Array:
    """Return the (n, height, width) brightness of (n, 3, height, width) pixels, in float32, just as Pillow has it."""
    weights = beside(copies, _GREY_WEIGHTS)
    levels = copies[:, 0] * weights[0]
    levels += copies[:, 1] * weights[1]
    levels += copies[:, 2] * weights[2]
    levels += 0.5
    return library_of(copies).floor(levels)


@functools.cache
def _shrinking(edge: int) -> np.ndarray:
    """Return the (edge, EDGE) matrix that comes closest to shrinking the picture itself, as stored grids were."""

    def from_picture(length: int) -> np.ndarray:
        stretch = np.array([[_TYPICAL_SIDE, length, 0]], np.float32)
        return resampling_weights(stretch, _TYPICAL_SIDE, length, GEOMETRY.resample)[0].astype(np.float64)

    matrix = from_picture(edge) @ np.linalg.pinv(from_picture(EDGE))
    return (matrix / matrix.sum(axis=1, keepdims=True)).astype(np.float32)


def shrunk(planes: Array, edge: int) -> Array:
    """Return (..., EDGE, EDGE) levels on a grid of ``edge`` by ``edge``, as whole numbers in float32."""
    matrix = beside(planes, _shrinking(edge))
    return (matrix @ (as_type(planes, "float32") @ matrix.T)).round().clip(0, 255)


def brightness_and_colour(copies: Array, edge: int) -> tuple[Array, Array, Array]:
    """Return the (n, edge, edge) planes Y, Cb and Cr. They are rounded down, as Pillow's are."""
    rgb = shrunk(copies, edge)
    red, green, blue = rgb[:, 0], rgb[:, 1], rgb[:, 2]
    brightness = 0.299 * red + 0.587 * green + 0.114 * blue
    floor = library_of(copies).floor
    nudge = 0.01  # or float32 would put some greys just below their own level
    return (
        floor(brightness + nudge),
        floor((blue - brightness) / 1.772 + (128 + nudge)),
        floor((red - brightness) / 1.402 + (128 + nudge)),
    )


def block_means(planes: Array, edge: int) -> Array:
    """Return (n, edge, edge) rounded means of the equal blocks of square planes."""
    factor = planes.shape[-1] // edge
    if factor == 1:
        return planes
    summing = beside(planes, np.eye(edge, dtype=np.float32).repeat(factor, axis=1))
    return library_of(planes).floor(summing @ planes @ summing.T / factor**2 + 0.5)
