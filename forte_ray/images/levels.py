"""Scale samples of any depth to 8 bits. Files seldom say how many of their bits they use, so the pixels decide."""

import math
from dataclasses import dataclass

import numpy as np
import xxhash

from forte_ray.errors import Unreadable
from forte_ray.images.formats import DECODER_VERSION, OLDER_DECODER

_WHITES = tuple(2**bits - 1 for bits in (8, 10, 12, 14, 16))
_MARGIN = 1.25  # resampling overshoots by less, and a hot pixel lies further out
_HOT = 0.01  # the largest share of hot pixels, unless they all have one value
_FILL_GAP = 8  # times the range of the other values
_SIGNED = 0.15  # of the brightest: floats that reach further below 0 are not just overshooting
_DIM = 1 / 8  # of white. Floats that stay below it are in units of their own.
_SAMPLED = 1 << 22


@dataclass
class Levels:
    """How the samples of one image become 8 bits."""

    bit_depth: int | None = None  # that counts are scaled from. By default, the least that holds them.
    decoder: int = DECODER_VERSION  # of the model that the image is for
    least_depth: int | None = None  # set by ``eight_bits``, if the samples are counts of no stated depth
    digest: int = 0  # set by ``eight_bits``: of the samples, which hold more than the pixels do

    def eight_bits(
        self,
        samples: np.ndarray,
        white: float | None = None,
        clear: float | None = None,
        inverted: bool = False,
    ) -> np.ndarray:
        """Return the samples as uint8. ``white`` is given if the file states it. Samples equal to ``clear`` become
        white.
        """
        self.digest = xxhash.xxh3_64_intdigest(np.ascontiguousarray(samples).view(np.uint8).data)
        values = samples.ravel()[:: samples.size // _SAMPLED | 1]
        values = np.sort(values[np.isfinite(values) & (values != clear)]).astype(np.float64)
        if white or not len(values):
            black = 0.0
            white = white or 1
        else:
            black, white = _range(_without_fill(values), samples.dtype.kind == "f")
            if white - black > 2 * _MARGIN:  # these are counts, and not shares of white
                self.least_depth = math.ceil(math.log2(white - black + 1))
                white = black + 2**self.bit_depth - 1 if self.bit_depth else white
        if (
            self.decoder == 1
            and len(values)
            and (inverted or (black, white) != _first_range(samples, values))
        ):
            raise Unreadable(OLDER_DECODER)
        pixels = _scaled(samples, black, white, clear)
        return 255 - pixels if inverted else pixels


def _first_range(samples: np.ndarray, values: np.ndarray) -> tuple[float, float]:
    """Return the black and the white that version 1 of the decoder chose. Of colour, it kept the upper 8 bits."""
    if samples.ndim == 3 and samples.shape[2] > 1:
        return 0, 2 ** (8 * samples.itemsize) - 1
    black = min(values[0], 0)
    whites = (1, *_WHITES) if samples.dtype.kind == "f" else _WHITES
    return black, black + next((white for white in whites if values[-1] - black <= white), values[-1] - black)


def _scaled(samples: np.ndarray, black: float, top: float, clear: float | None) -> np.ndarray:
    pixels = np.empty(samples.shape, np.uint8)
    step = _SAMPLED // samples[0].size + 1
    with np.errstate(all="ignore"):
        for start in range(0, len(samples), step):
            rows = samples[start : start + step]
            levels = np.nan_to_num(
                (rows.astype(np.float64) - black) * (255 / (top - black)), posinf=255, neginf=0
            )
            pixels[start : start + step] = np.where(rows == clear, 255, np.rint(np.clip(levels, 0, 255)))
    return pixels


def _without_fill(values: np.ndarray) -> np.ndarray:
    """Drop from ascending values one that lies far beyond all others. It stands for no data, as -9999 does."""
    inner = values[(values > values[0]) & (values < values[-1])]
    if not len(inner) or not (gap := _FILL_GAP * max(inner[-1] - inner[0], abs(inner[-1]))):
        return values
    return values[(values >= inner[0] - gap) & (values <= inner[-1] + gap)]


def _range(values: np.ndarray, floats: bool) -> tuple[float, float]:
    """Return the values that become black and white, from an image's ascending values."""
    low, high = np.quantile(values, [0.001, 0.999], method="nearest")
    if floats and (high <= _MARGIN or (values % 1).any()):
        if low < -_SIGNED * abs(high):
            return (-1, 1) if _DIM <= max(-low, high) <= _MARGIN else (low, max(high, 0) or -low * 1e-9)
        white = next((white for white in (1, *_WHITES) if high <= white * _MARGIN), high)
        return 0, white if high >= _DIM * white or high <= 0 else high
    black = min(values[0], 0)
    values = values - black
    if not floats and not (values % 257).any():  # 8 bits were spread over 16
        return black, black + max(_WHITES[-1], values[-1])
    for white in _WHITES:
        above = values[np.searchsorted(values, white, "right") :]
        if not len(above) or (len(above) <= max(1, _HOT * len(values)) and above[0] > 2 * white):
            return black, black + white
    return black, black + values[-1]
