"""Turn voxels into pictures, in the same way whichever format they came in. docs/mri.md gives the rules."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from forte_ray.columns import SliceGeometry
from forte_ray.images.formats import LIMITS

_CLIPPED = 0.005  # of the voxels, at each end of the scale
# A slice is empty if under a hundredth of it is this much brighter than its darkest pixel, of 255.
_CONTRAST = 25
_THICK = 1.9  # times the other two spacings
_THIN = 8  # times fewer voxels than along the other two axes
_WINDOW_VOXELS = 1 << 27  # a larger volume's scale is taken from an even sample
_MEASURED = 16  # slices
_MOST_STRETCH = 16  # beyond this, the spacing is taken to be wrong


@dataclass(frozen=True)
class Volume:
    voxels: np.ndarray  # (i, j, k) of any real type, or (i, j, k, 3) uint8 for colour
    steps: np.ndarray | None  # (3, 3): a step along each axis, in mm to the patient's left, back and head
    inverted: bool = False  # lower values are brighter
    spacings: np.ndarray | None = None  # (3,) in mm, if only they are known
    first_decoder: int = 1  # the first version that gave these pixels


class Slice(NamedTuple):
    number: int  # from the patient's feet, right or front
    stored: int | None  # its k, if it lies across that axis
    picture: Image.Image
    geometry: SliceGeometry
    matrix: tuple[int, int]  # its width and height in voxels
    is_measured: bool  # it is one of the few whose quality stands for the scan's


def slices(volume: Volume, most: int | None = None) -> Iterator[Slice]:
    """Yield the slices that are not empty, or at ``most`` so many of them, evenly spaced."""
    voxels = volume.voxels
    stored_axis = 2
    reversed_k = False
    axis = 2
    spacings = np.ones(3)
    if volume.spacings is not None and np.all(np.isfinite(volume.spacings) & (volume.spacings > 0)):
        spacings[:] = volume.spacings
    if volume.steps is not None:
        from nibabel import orientations

        affine = np.eye(4)
        affine[:3, :3] = volume.steps.T
        turns = orientations.io_orientation(affine)
        voxels = orientations.apply_orientation(voxels, turns)
        spacings[turns[:, 0].astype(int)] = np.linalg.norm(volume.steps, axis=1)
        axis = _cut_along(voxels.shape[:3], spacings)
        stored_axis = turns[2, 0]
        reversed_k = turns[2, 1] < 0

    low, high = _window(volume)
    across, down = np.delete(spacings, axis)
    filled = []
    for number, plane in enumerate(np.moveaxis(voxels, axis, 0)):
        plane = plane.swapaxes(0, 1)[:: 1 if axis == 2 else -1]  # the front, or else the head, is up
        pixels = np.concatenate(
            [_levels(strip, low, high) for strip in np.array_split(plane, (plane.size >> 22) + 1)]
        )
        if np.mean(pixels > int(pixels.min()) + _CONTRAST) >= 0.01:
            filled.append((number, pixels))
    count = min(len(filled), most or len(filled))
    measured = _evenly(count, _MEASURED)
    for turn, place in enumerate(_evenly(len(filled), count)):
        number, pixels = filled[place]
        stored = voxels.shape[axis] - 1 - number if reversed_k else number
        sizes = len(filled) * spacings[axis], pixels.shape[1] * across, pixels.shape[0] * down
        geometry = SliceGeometry((place + 0.5) / len(filled), *sizes, spacings[axis], (across * down) ** 0.5)
        yield Slice(
            number,
            stored if axis == stored_axis else None,
            _squared(pixels, across / down, count),
            geometry,
            (pixels.shape[1], pixels.shape[0]),
            turn in measured,
        )


def _evenly(among: int, most: int) -> np.ndarray:
    count = min(among, most)
    return (2 * np.arange(count) + 1) * among // (2 * count or 1)


def _levels(values: np.ndarray, low: float, high: float) -> np.ndarray:
    levels = np.nan_to_num((values.astype(np.float64) - low) * 255 / (high - low))
    return np.rint(np.clip(levels, 0, 255)).astype(np.uint8)


def _cut_along(shape: tuple[int, ...], spacings: np.ndarray) -> int:
    """Return the axis to cut along. That is the axial one, unless it would cut a stack of thick slices into strips."""
    for few in (lambda size, others: size == 1, lambda size, others: size * _THIN <= min(others)):
        for axis in (2, 1, 0):
            if few(shape[axis], np.delete(shape, axis)):
                return axis
    return next((axis for axis in (0, 1) if spacings[axis] > _THICK * np.delete(spacings, axis).max()), 2)


def _window(volume: Volume) -> tuple[float, float]:
    """Return the values for black and white. They are voxels' own, so no common slope or intercept changes a
    picture.
    """
    if volume.voxels.ndim == 4:
        return 0, 255
    step = -(-volume.voxels.size // _WINDOW_VOXELS) | 1
    values = volume.voxels.ravel("K")[::step]
    values = values[np.isfinite(values)]

    def ranked(values: np.ndarray, share: float) -> float:
        place = int(share * (len(values) - 1))
        place = len(values) - 1 - place if volume.inverted else place
        values.partition(place)
        return values[place]

    black = ranked(values, _CLIPPED) if len(values) else 0
    values = values[values < black if volume.inverted else values > black]
    return float(black), float(ranked(values, 1 - _CLIPPED)) if len(values) else np.inf


def _squared(pixels: np.ndarray, aspect: float, count: int) -> Image.Image:
    """Stretch a slice so that its pixels are square, if ``count`` such slices then fit in memory.

    ``aspect`` is a pixel's width over its height.
    """
    picture = Image.fromarray(pixels)
    stretch = max(aspect, 1 / aspect)
    if not 1.01 < stretch <= min(_MOST_STRETCH, 2 * LIMITS.get().voxels / (count * pixels.size)):
        return picture
    size = (picture.width * max(aspect, 1), picture.height * max(1 / aspect, 1))
    width, height = (int(edge + 0.51) for edge in size)  # off the half, where formats' rounding would decide
    return picture.resize((width, height), Image.Resampling.BICUBIC)
