"""Decide whether one picture is a crop or a mirror image of another, from their pixel grids.

The crop is searched for coarsely, and then fitted by least squares. Every part of the two must then agree, in
brightness and in colour, and far better than they do as they are. So look-alikes, such as pages on one letterhead,
are never taken for crops of each other.
"""

import base64
import functools
from typing import NamedTuple

import numpy as np
from scipy import optimize

from forte_ray.images.pixel_grid import EDGE, GRID

_LEAST_SIDE = 0.45  # of the whole picture's, that a crop may have
_WHOLE_SIDE = 0.97  # from this on, nothing counts as cropped
_SCALES = np.arange(1, _LEAST_SIDE, -0.05)
_OFFSET_STEP = 1 / 32
_COARSE_POINTS, _FINE_POINTS, _COLOUR_POINTS = 7, 24, 5  # along each side, at which two pictures are compared
_MARGIN = 0.05  # of the crop's side, which is not compared, since its blur would take in what was cut off
_GRID_BLUR = 0.41  # in a grid's own cells: the standard deviation of the filter that shrank the picture

# In levels of 255, unless they are shares.
_COARSE_SHARE = 0.4  # of the picture's spread, by which the best coarse place may be off
_LEAST_DETAIL = 1.5
_MOST_ERROR_SHARE = 0.2  # of the picture's detail
_MOST_LOCAL_ERROR = 12
_MOST_COLOUR_ERROR = 7
_LEAST_GAIN = 3  # how many times better they must agree than without any crop or mirror


class Box(NamedTuple):
    """A part of a picture, in shares of its sides."""

    left: float
    top: float
    width: float
    height: float

    @property
    def is_whole(self) -> bool:
        return min(self.width, self.height) >= _WHOLE_SIDE


class Placement(NamedTuple):
    """How one of two pictures is a crop or a mirror image of the other."""

    box: Box  # in the whole
    mirrored: bool
    of_first: bool = False  # the first of the two is the part

    def turned(self) -> "Placement":
        """Return the placement for the two pictures in the other order."""
        return self if self.box.is_whole else self._replace(of_first=not self.of_first)


_ALL = Box(0, 0, 1, 1)


def _sampler(start: float | np.ndarray, length: float, points: int, cells: int = EDGE) -> np.ndarray:
    """Return (..., points, cells) weights that sample a stretch of a grid's side, blurred to the points' spacing."""
    spacing = length * (1 - 2 * _MARGIN) / points
    centres = np.add.outer(start, length * _MARGIN + spacing * (np.arange(points) + 0.5)) * cells
    variance = max((0.6 * spacing * cells) ** 2 - _GRID_BLUR**2, 0.2)
    weights = np.exp(np.square(centres[..., None] - np.arange(cells) - 0.5) / (-2 * variance)) + 1e-12
    return weights / weights.sum(axis=-1, keepdims=True)


def _sampled(grid: np.ndarray, box: Box, points: int) -> np.ndarray:
    cells = grid.shape[-1]
    return (
        _sampler(box.top, box.height, points, cells) @ grid @ _sampler(box.left, box.width, points, cells).T
    )


@functools.lru_cache(128)
def _sliding(length: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the places where a stretch of this length may start, and their samplers one below the other."""
    starts = np.linspace(0, 1 - length, 1 + round((1 - length) / _OFFSET_STEP))
    return starts, _sampler(starts, length, _COARSE_POINTS).reshape(-1, EDGE).astype(np.float32)


@functools.lru_cache(256)
def _windows(shape: float) -> tuple[list[tuple[float, float]], np.ndarray]:
    """Return the sizes to try for a part, and an (n, 4) box for each place of each size.

    ``shape`` is the part's aspect over the whole's. Either may have been stretched, so 1 is tried too.
    """
    scaled = {
        (round(scale * min(1, ratio), 2), round(scale * min(1, 1 / ratio), 2))
        for scale in _SCALES
        for ratio in (shape, 1)
    }
    sizes = sorted(size for size in scaled if min(size) >= _LEAST_SIDE)
    boxes = [
        (left, top, width, height)
        for width, height in sizes
        for top in _sliding(height)[0]
        for left in _sliding(width)[0]
    ]
    return sizes, np.array(boxes)


_COARSE = _sampler(0, 1, _COARSE_POINTS)


def _coarse_fit(whole: np.ndarray, target: np.ndarray, shape: float) -> tuple[float, Box, bool]:
    """Return the error at the best place for a part's coarse samples, that place, and whether it is mirrored there."""
    level = target.mean()  # which is taken off, so that float32 will do
    centred = (whole - level).astype(np.float32)
    targets = (np.stack([target.ravel(), target[:, ::-1].ravel()], axis=1) - level).astype(np.float32)
    sizes, boxes = _windows(round(shape, 2))
    errors = []
    for width, height in sizes:
        (lefts, across), (tops, down) = _sliding(width), _sliding(height)
        windows = (down @ centred @ across.T).reshape(len(tops), _COARSE_POINTS, len(lefts), _COARSE_POINTS)
        windows = windows.swapaxes(1, 2).reshape(-1, target.size)
        errors.append(np.einsum("ij,ij->i", windows, windows)[:, None] - 2 * (windows @ targets))
    squares = np.concatenate(errors) + np.square(targets[:, 0]).sum()
    place, mirrored = divmod(int(squares.argmin()), 2)
    return np.sqrt(max(squares[place, mirrored], 0) / target.size), Box(*boxes[place]), bool(mirrored)


def parsed_grid(text: str | bytes | None) -> np.void | None:
    """Return a value of PIXEL_GRID as a record of ``GRID``, or None for anything else."""
    try:
        data = base64.b64decode(text or "")
    except ValueError:
        return None
    record = np.frombuffer(data, GRID)[0] if len(data) == GRID.itemsize else None
    return record if record is not None and 0 < record["aspect"] < np.inf else None


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values).mean()))


def place_in(whole: np.void, part: np.void) -> Placement | None:
    """Return where one record of ``GRID`` lies in another, if it is a crop or a mirror image of that one."""
    outer, inner = (record["brightness"].astype(np.float64) for record in (whole, part))
    coarse = _COARSE @ inner @ _COARSE.T
    error, box, mirrored = _coarse_fit(outer, coarse, float(part["aspect"] / whole["aspect"]))
    if error > _COARSE_SHARE * coarse.std():
        return None

    turn = np.s_[..., :: -1 if mirrored else 1]
    as_it_is = _sampled(inner, _ALL, _FINE_POINTS)
    target = as_it_is[turn]
    fit = optimize.least_squares(
        lambda sides: (_sampled(outer, Box(*sides), _FINE_POINTS) - target).ravel(),
        box,
        method="lm",
        max_nfev=40,
    )
    box = Box(*fit.x)
    overhang = max(-box.left, -box.top, box.left + box.width - 1, box.top + box.height - 1)
    if overhang > 1 - _WHOLE_SIDE or (box.is_whole and not mirrored):
        return None

    detail = min(_rms(np.diff(target, axis=0)), _rms(np.diff(target, axis=1)))
    colours = (
        _sampled(whole["colour"], box, _COLOUR_POINTS) - _sampled(part["colour"], _ALL, _COLOUR_POINTS)[turn]
    )
    agrees = (
        detail >= _LEAST_DETAIL
        and _rms(fit.fun) <= _MOST_ERROR_SHARE * detail
        and np.abs(fit.fun).max() <= _MOST_LOCAL_ERROR
        and np.abs(colours).max() <= _MOST_COLOUR_ERROR
        and _LEAST_GAIN * _rms(fit.fun) < _rms(_sampled(outer, _ALL, _FINE_POINTS) - as_it_is)
    )
    return Placement(box, mirrored) if agrees else None
