"""From samples of any depth to 8 bits. Files seldom say how many of their bits they use, so the pixels do."""

import numpy as np

_WHITES = tuple(2**bits - 1 for bits in (8, 10, 12, 14, 16))
_MARGIN = 1.25  # resampling overshoots by less, and a hot pixel lies further out
_HOT = 0.01  # the largest share of hot pixels, unless they all have one value
_FILL_GAP = 8  # times the range of the other values
_SIGNED = 0.15  # of the brightest: floats that reach further below 0 are not just overshooting
_DIM = 1 / 8  # of white. Floats that stay below it are in units of their own.
_SAMPLED = 1 << 22


def eight_bits(samples: np.ndarray, white: float | None = None, clear: float | None = None) -> np.ndarray:
    """``white`` is given if the file states it. Samples that are ``clear`` become white."""
    some = samples.ravel()[:: samples.size // _SAMPLED | 1]
    some = np.sort(some[np.isfinite(some) & (some != clear)]).astype(np.float64)
    black, top = (
        (0, white or 1) if white or not len(some) else _range(_without_fill(some), samples.dtype.kind == "f")
    )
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
    """Of ascending values. One that lies far beyond all others stands for no data, such as -9999."""
    inner = values[(values > values[0]) & (values < values[-1])]
    if not len(inner) or not (gap := _FILL_GAP * max(inner[-1] - inner[0], abs(inner[-1]))):
        return values
    return values[(values >= inner[0] - gap) & (values <= inner[-1] + gap)]


def _range(values: np.ndarray, floats: bool) -> tuple[float, float]:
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
