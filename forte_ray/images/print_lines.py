"""Tell whether a picture is a page of print, such as a form or a screenshot.

Two such pictures can differ in one digit. That changes their pixels no more than resizing or compression does.
"""

import math

import numpy as np
from PIL import Image

from forte_ray.arrays import Array, as_type, beside, library_of

_LONGEST_SIDE = 1024  # in pixels. A larger picture is reduced first.
_BACKGROUND_SHARE, _BACKGROUND_LEVELS = 0.3, 16  # so much of a page lies within so many levels of brightness
_STROKE_CONTRAST = 32  # in levels
_STRIP = 96  # pixels. Within a strip this narrow, a line stays level on a page that was scanned askew.
_BUSY, _QUIET = 10, 2  # strokes in one row of a strip
_TALLEST_LINE = 33  # pixels
_FEWEST_LINES = 3  # over all strips, on a blank page. With less background, it takes more.


def reduction(size: tuple[int, int]) -> int:
    """Return the factor by which a picture is reduced before its strokes are counted."""
    return math.ceil(max(size) / _LONGEST_SIDE)


def lines_needed(small: np.ndarray) -> float:
    """Return how many lines make a picture a page of print. ``small`` is the uint8 brightness of its small copy.

    That is infinite for most photographs, which have too little background.
    """
    background = np.convolve(np.bincount(small.ravel()), np.ones(_BACKGROUND_LEVELS)).max()
    share = background / small.size
    return _FEWEST_LINES / share if share >= _BACKGROUND_SHARE else math.inf


def is_print(image: Image.Image, small: np.ndarray) -> bool:
    if (needed := lines_needed(small)) == math.inf:
        return False
    brightness = np.asarray(image.convert("L").reduce(reduction(image.size)), np.int16)
    return any(
        lines_among(strokes_in(turned[None], np.array([turned.shape[1]]))[0]) >= needed
        for turned in (brightness, brightness.T)
    )


def strokes_in(brightness: Array, widths: np.ndarray) -> Array:
    """Count the strokes in each row of each strip of (n, height, width) int16 pictures, as (n, height, strips).

    The columns beyond a picture's own width are padding.
    """
    falls = brightness[:, :, :-2] - brightness[:, :, 2:] > _STROKE_CONTRAST
    starts = falls[:, :, 1:] & ~falls[:, :, :-1]
    columns = starts.shape[2]
    starts &= beside(starts, np.arange(columns) + 3 < widths[:, None, None])
    library = library_of(brightness)
    strips = [
        as_type(starts[:, :, left : left + _STRIP], "uint8").sum(axis=2, dtype=library.uint8)
        for left in range(0, max(columns, 1), _STRIP)
    ]
    return library.stack(strips, axis=2)


def lines_among(strokes: np.ndarray) -> int:
    """Count the low bands of many strokes that have a quiet row above and below them, in (height, strips) counts."""
    strip, row = np.nonzero(strokes.T <= _QUIET)
    busy_rows = np.diff(np.cumsum(strokes >= _BUSY, axis=0)[row, strip])
    return int(np.sum((np.diff(strip) == 0) & (np.diff(row) <= _TALLEST_LINE) & (busy_rows >= 2)))
