"""Prove, on two files at full size, that they show one picture.

One picture is laid over the other, at the lower of their resolutions. Their difference is blurred a little, which takes
out most of what resizing and compression do, and leaves most of a changed digit or a small object. What is left must
nowhere be more than the files' own compression explains.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from forte_ray.dedup.alignment import Box, Placement
from forte_ray.errors import Unreadable
from forte_ray.images.decoding import Picture, decode_picture
from forte_ray.images.levels import Levels

# In levels of 255, after the blur.
_FLOOR = 5  # for rounding, and for a compression that a file has had before its own
_PER_COARSENESS = 11  # for each unit of ``_coarseness``
_MOST_FOR_COMPRESSION = 14
_PER_SLOPE = 0.12  # at edges, where two filters of resizing differ most
_PER_SLOPE_IN_A_PART = 0.3  # whose place is known only to a fraction of a pixel
_MOST_SOFTENING = 0.3  # in pixels squared: half of how much one filter's variance may exceed the other's
# In a picture of less contrast, such as a mask of class numbers, a small difference is a large one.
_FAINT = 48
_UNKNOWN_QUALITY = 60  # for lossy formats other than JPEG
_FITTING_EDGES = 64, 160, 400  # at which a part's place is refined, in turn
_FITTING_STEPS = 3
_GOOD_QUALITY = 90
_COLOUR_WEIGHT = 0.5  # since files keep colour more coarsely than brightness
# An edit differs so many times as much as the tile of pixels with the twelfth largest difference, and a little more.
_TILE, _FEW_TILES, _STANDING_OUT, _ROUNDING = 8, 12, 1.8, 2
_ALL = Box(0, 0, 1, 1)

# It takes a plane, a size and a part's corners.
Resizer = Callable[[Image.Image, tuple[int, int], Any], Image.Image]
# Most smooth filters pass for the first. The last three alias, as OpenCV's do, so each must be matched by itself.
_RESIZERS: list[Resizer] = [
    lambda plane, size, corners: plane.resize(size, Image.Resampling.BICUBIC, corners),
    lambda plane, size, corners: plane.resize(size, Image.Resampling.LANCZOS, corners),
    lambda plane, size, corners: plane.transform(
        size, Image.Transform.EXTENT, corners, Image.Resampling.BILINEAR
    ),
    lambda plane, size, corners: plane.resize(size, Image.Resampling.BOX, corners),
    lambda plane, size, corners: plane.resize(size, Image.Resampling.NEAREST, corners),
]


class Finding(NamedTuple):
    one_picture: bool = False  # the files show the same, wherever both show anything
    stands_in: bool = False  # the first shows all that the second does, at its resolution or better


class _File(NamedTuple):
    planes: Sequence[Image.Image]  # brightness, two of colour, and opacity if any of it is transparent
    coarseness: float
    picture: Picture

    @property
    def size(self) -> tuple[int, int]:
        return self.planes[0].size


def compare(first: bytes, others: Sequence[tuple[bytes, Placement | None]]) -> list[Finding]:
    """Compare a file with others. A placement says roughly how one of the two is a crop or a mirror image."""
    if not (one := _opened(first)):
        return [Finding()] * len(others)
    return [
        _compared(one, other, placement) if (other := _opened(data)) else Finding()
        for data, placement in others
    ]


def _opened(data: bytes) -> _File | None:
    """Return None for a file that holds more than its picture shows, such as further frames or deeper samples."""
    try:
        picture = decode_picture(data, levels=(levels := Levels()))
    except Unreadable:
        return None
    if picture.partial or levels.digest:
        return None
    quality = (
        None if picture.lossless else (picture.header and picture.header.jpeg_quality) or _UNKNOWN_QUALITY
    )
    planes = [*picture.image.convert("YCbCr").split(), *filter(None, [picture.alpha])]
    return _File(planes, _coarseness(quality), picture)


def _coarseness(quality: int | None) -> float:
    """Return the size of a JPEG file's steps, beside those at quality 50."""
    if quality is None:
        return 0
    return 50 / max(quality, 1) if quality < 50 else (101 - quality) / 50


def _compared(first: _File, second: _File, placement: Placement | None) -> Finding:
    if len(first.planes) != len(second.planes):
        return Finding()
    if not placement and first.size == second.size and not (first.coarseness or second.coarseness):
        are_equal = _pixels(first.picture) == _pixels(second.picture)
        return Finding(are_equal, are_equal)  # nothing has added noise, so any difference is real
    second_is_part = not (placement and placement.of_first)
    whole, part = (first, second) if second_is_part else (second, first)
    box = _ALL
    if placement:
        if placement.mirrored:
            part = part._replace(
                planes=[plane.transpose(Image.Transpose.FLIP_LEFT_RIGHT) for plane in part.planes]
            )
        box = _refined(whole.planes[0], part.planes[0], placement.box)
    covered = np.multiply(whole.size, (box.width, box.height))
    size = np.minimum(part.size, covered.round()).clip(1).astype(int).tolist()
    # Shrinking a picture averages its noise away.
    noise_of_whole, noise_of_part = (
        whole.coarseness * size[0] / covered[0],
        part.coarseness * size[0] / part.size[0],
    )
    # A stand-in that is coarser than its copy has lost something, so its own noise excuses no more than the copy's.
    excusing = min(noise_of_whole, noise_of_part + _coarseness(_GOOD_QUALITY))
    limits = [_limit(whole.planes[0], noise_of_part, noise) for noise in (noise_of_whole, excusing)]
    is_as_fine = second_is_part and bool((covered + 1 > part.size).all())

    targets = [_cut(plane, _ALL, size) for plane in part.planes]
    is_resized = not placement and first.size != second.size
    for resizer in _RESIZERS if is_resized else _RESIZERS[:1]:
        excess = 0.0
        for band, (plane, target) in enumerate(zip(whole.planes, targets, strict=True)):
            if excess <= limits[0]:
                laid_over = _cut(plane, box, size, resizer)
                excess = max(excess, _excess(laid_over, target, 0 < band < 3, bool(placement)))
        if excess <= limits[0]:
            return Finding(True, is_as_fine and excess <= limits[1])
    return Finding()


def _pixels(picture: Picture) -> list[bytes]:
    return [image.tobytes() for image in (picture.image, picture.alpha) if image]


def _limit(brightness: Image.Image, *noises: float) -> float:
    """Return how far two pictures may differ, if their compressions are so coarse."""
    low, high = brightness.getextrema()
    contrast = float(high - low)  # type: ignore[operator]
    limit = _FLOOR + min(_PER_COARSENESS * math.hypot(*noises), _MOST_FOR_COMPRESSION)
    return limit * min(1, contrast / _FAINT) if contrast else _FLOOR / 2


def _cut(plane: Image.Image, box: Box, size: Sequence[int], resizer: Resizer = _RESIZERS[0]) -> np.ndarray:
    """Return a part of a plane at another size, in float32."""
    sides = np.clip([box.left, box.top, box.left + box.width, box.top + box.height], 0, 1)
    return np.asarray(
        resizer(plane, (size[0], size[1]), tuple((sides * (plane.size * 2)).tolist())), np.float32
    )


def _blurred(levels: np.ndarray, times: int = 2) -> np.ndarray:
    """Blur with a binomial filter, whose variance is half a pixel squared for each time."""
    levels = np.pad(levels, times, "reflect" if min(levels.shape) > 1 else "edge")
    for _ in range(2 * times):
        levels = levels[1:] + levels[:-1]
        levels = levels[:, 1:] + levels[:, :-1]
    return levels / 16**times


def _halved(levels: np.ndarray) -> np.ndarray:
    return _blurred(levels, 1)[::2, ::2]


def _curvature(levels: np.ndarray) -> np.ndarray:
    around = np.pad(levels, 1, "edge")
    return around[1:-1, :-2] + around[1:-1, 2:] + around[:-2, 1:-1] + around[2:, 1:-1] - 4 * levels


def _excess(one: np.ndarray, other: np.ndarray, is_colour: bool, is_part: bool) -> float:
    """Return the largest difference between two planes that resizing doesn't explain."""
    if is_colour:  # which most files keep at half of their resolution
        one, other = _halved(one), _halved(other)
    difference, smooth = _blurred(one - other, 1), _blurred(one, 1)
    # One filter of resizing differs from another by multiples of the picture's curvature, and of that one's.
    curvature = _curvature(smooth)
    effects = np.stack([curvature, _curvature(curvature)]).reshape(2, -1)
    weights = np.linalg.solve(effects @ effects.T + np.eye(2), effects @ difference.ravel())
    difference -= (weights.clip(-_MOST_SOFTENING, _MOST_SOFTENING).astype(np.float32) @ effects).reshape(
        one.shape
    )
    if not is_colour and _stands_out(np.abs(difference)):
        return np.inf
    around = np.pad(_blurred(smooth, 1), 1, "edge")
    slopes = (np.abs(around[1:-1, 2:] - around[1:-1, :-2]) + np.abs(around[2:, 1:-1] - around[:-2, 1:-1])) / 2
    excess = np.abs(_blurred(difference, 1)) - (_PER_SLOPE_IN_A_PART if is_part else _PER_SLOPE) * slopes
    return float(excess.max()) * (_COLOUR_WEIGHT if is_colour else 1)


def _stands_out(gaps: np.ndarray) -> bool:
    """Return whether a few places differ far more than all others. Unlike an edit, compression is everywhere."""
    rows, columns = (np.arange(0, length, _TILE) for length in gaps.shape)
    peaks = np.sort(np.maximum.reduceat(np.maximum.reduceat(gaps, rows), columns, axis=1), axis=None)
    return len(peaks) > _FEW_TILES and bool(peaks[-1] > _STANDING_OUT * peaks[-_FEW_TILES] + _ROUNDING)


def _refined(whole: Image.Image, part: Image.Image, box: Box) -> Box:
    """Return where a part lies, to a fraction of a pixel, by Gauss–Newton steps from a rough place."""
    if box.is_whole:
        box = _ALL
    for edge in _FITTING_EDGES:
        size = np.minimum(part.size, edge).clip(2).tolist()
        target = _blurred(_cut(part, _ALL, size))
        down, across = np.gradient(target)
        ys, xs = ((np.arange(length) + 0.5) / length for length in target.shape)
        moves = np.stack(
            [across * (1 - xs), down * (1 - ys[:, None]), across * xs, down * ys[:, None]]
        ).reshape(4, -1)
        for _ in range(_FITTING_STEPS):
            error = (target - _blurred(_cut(whole, box, size))).ravel()
            pixels = np.linalg.lstsq(moves @ moves.T, moves @ error)[0].clip(-2, 2)
            sides = np.array([box.left, box.top, box.left + box.width, box.top + box.height])
            left, top, right, bottom = (sides + pixels / np.tile(size, 2) * np.tile(box[2:], 2)).clip(0, 1)
            box = Box(left, top, max(right - left, 1e-3), max(bottom - top, 1e-3))
    return box
