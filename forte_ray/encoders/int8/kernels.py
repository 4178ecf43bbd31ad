"""What lies between a block's int8 products, each in one pass over memory.

A product's inputs are mixed, and rounded to 256 levels between each token's own least and largest value, so that no
token or image changes another. ``ranges`` has each token's step and least value. ``columns`` has each output's sum
of weights, and its bias. With them a product's ``sums`` give ``step * sum + least * weights + bias``.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from numba import float32

# Sums may be reordered, so that they use vector instructions. No kernel may be given NaN or infinity.
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": True, "error_model": "numpy"}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a loop for this machine's CPU when it is first called, and keep the result on disk."""
    try:
        compiled: Any = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # there is no folder that it may write to
        return numba.njit(**_OPTIONS)(function)
    save = compiled._cache.save_overload

    def save_if_possible(*arguments: Any) -> None:
        with suppress(OSError):  # such as a full disk, at which Numba would fail the call
            save(*arguments)

    compiled._cache.save_overload = save_if_possible
    return compiled


Array = np.ndarray


@kernel
def _mix(row: Array, out: Array) -> None:
    """Do one of the three rounds of ``weights.mixed``."""
    quarter = len(row) // 4
    second, third, fourth = row[quarter:], row[2 * quarter :], row[3 * quarter :]
    for i in range(quarter):
        a, b, c, d = row[i] + second[i], row[i] - second[i], third[i] + fourth[i], third[i] - fourth[i]
        out[4 * i], out[4 * i + 1], out[4 * i + 2], out[4 * i + 3] = a + c, a - c, b + d, b - d


@kernel
def _round(values: Array, row: Array, levels: Array, token_range: Array) -> None:
    """Mix and quantize one token. ``values`` is overwritten, and ``row`` is room to work in."""
    _mix(values, row)
    _mix(row, values)
    _mix(values, row)
    # By their bits, the largest float is the largest signed number, and the most negative the largest unsigned one.
    # Those are found eight times as fast.
    signed, unsigned, top, bottom = row.view(np.int32), row.view(np.uint32), np.int32(0), np.uint32(0)
    for i in range(len(row)):
        top, bottom = max(top, signed[i]), max(bottom, unsigned[i])
    most, least = np.int32(top).view(np.float32), min(np.uint32(bottom).view(np.float32), float32(0))
    step = max(most - least, float32(1e-20)) / float32(255)
    per_step = float32(1) / step
    for i in range(len(row)):
        levels[i] = np.uint8(np.int32((row[i] - least) * per_step + float32(0.5)))
    token_range[0], token_range[1] = step, least


@kernel
def round_scaled(tokens: Array, gains: Array, levels: Array, ranges: Array) -> None:
    row, room = np.empty_like(gains), np.empty_like(gains)
    for t in range(len(tokens)):
        for i in range(len(row)):
            row[i] = tokens[t, i] * gains[i]
        _round(row, room, levels[t], ranges[t])


@kernel
def round_normalised(tokens: Array, epsilon: float, gains: Array, levels: Array, ranges: Array) -> None:
    row, room, width = np.empty_like(gains), np.empty_like(gains), float32(len(gains))
    for t in range(len(tokens)):
        total = squares = float32(0)
        for i in range(len(row)):
            total += tokens[t, i]
        mean = total / width
        for i in range(len(row)):
            centred = tokens[t, i] - mean
            squares += centred * centred
            row[i] = centred * gains[i]
        _round(row, room, levels[t], ranges[t])
        for i in range(2):
            ranges[t, i] /= np.sqrt(squares / width + epsilon)


@kernel
def round_activated(
    sums: Array, before: Array, columns: Array, gate: Array, gains: Array, levels: Array, ranges: Array
) -> None:
    """Apply the activation ``x * sigmoid(x * (a + b * x² + c * x⁴))``, and quantize. ``gate`` has a, b and c."""
    row, room, one = np.empty_like(gains), np.empty_like(gains), float32(1)
    a, b, c = float32(gate[0] / -64), float32(gate[1] / -64), float32(gate[2] / -64)
    for t in range(len(sums)):
        step, least = before[t, 0], before[t, 1]
        for i in range(len(row)):
            x = step * sums[t, i] + least * columns[0, i] + columns[1, i]
            square = min(x * x, float32(36))
            z = max(min(x * (a + square * (b + square * c)), float32(0.3)), float32(-0.3))
            power = one + z * (one + z * (float32(1 / 2) + z * float32(1 / 6)))  # exp has no vector form here
            for _ in range(6):
                power *= power
            row[i] = x * gains[i] / (one + power)
        _round(row, room, levels[t], ranges[t])


@kernel
def restore(sums: Array, ranges: Array, columns: Array) -> None:
    for t in range(len(sums)):
        step, least = ranges[t, 0], ranges[t, 1]
        for i in range(sums.shape[1]):
            sums[t, i] = step * sums[t, i] + least * columns[0, i] + columns[1, i]


@kernel
def restore_onto(sums: Array, ranges: Array, columns: Array, tokens: Array) -> None:
    for t in range(len(sums)):
        step, least = ranges[t, 0], ranges[t, 1]
        for i in range(sums.shape[1]):
            sums[t, i] = tokens[t, i] + (step * sums[t, i] + least * columns[0, i] + columns[1, i])
