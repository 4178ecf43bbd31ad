"""Tell whether a picture is a page of print, such as a form or a screenshot.

Two such pictures can differ in one digit. That changes their pixels no more than resizing or compression does.
"""

import math

import numpy as np
from PIL import Image

_LONGEST_SIDE = 1024  # in pixels. A larger picture is reduced first.
_BACKGROUND_SHARE, _BACKGROUND_LEVELS = 0.3, 16  # so much of a page lies within so many levels of brightness
_STROKE_CONTRAST = 32  # in levels
_STRIP = 96  # pixels. Within a strip this narrow, a line stays level on a page that was scanned askew.
_BUSY, _QUIET = 10, 2  # strokes in one row of a strip
_TALLEST_LINE = 33  # pixels
_FEWEST_LINES = 3  # over all strips, on a blank page. With less background, it takes more.


def is_print(image: Image.Image, thumbnail: np.ndarray) -> bool:
    """``thumbnail`` is the picture's brightness at a small size, which rules out most photographs cheaply."""
    background = np.convolve(np.bincount(thumbnail.ravel()), np.ones(_BACKGROUND_LEVELS)).max()
    share = background / thumbnail.size
    if share < _BACKGROUND_SHARE:
        return False
    reduced = image.convert("L").reduce(math.ceil(max(image.size) / _LONGEST_SIDE))
    brightness = np.asarray(reduced, np.int16)
    return any(_lines(turned) >= _FEWEST_LINES / share for turned in (brightness, brightness.T))


def _lines(brightness: np.ndarray) -> int:
    """Count the low bands of many strokes that have a quiet row above and below them."""
    falls = brightness[:, :-2] - brightness[:, 2:] > _STROKE_CONTRAST
    starts = falls[:, 1:] & ~falls[:, :-1]
    count = 0
    for left in range(0, starts.shape[1], _STRIP):
        strokes = starts[:, left : left + _STRIP].sum(axis=1)
        quiet = np.flatnonzero(strokes <= _QUIET)
        busy_rows = np.diff(np.cumsum(strokes >= _BUSY)[quiet])
        count += int(np.sum((np.diff(quiet) <= _TALLEST_LINE) & (busy_rows >= 2)))
    return count
