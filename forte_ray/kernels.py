"""Loops that are compiled for this machine's CPU when they are first called, and kept on disk."""

from collections.abc import Callable
from typing import Any

import numba

# Sums may be reordered, so that they use vector instructions. No kernel may be given NaN or infinity.
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": True, "error_model": "numpy"}


def kernel(function: Callable[..., Any]) -> Any:
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # there is no folder that it may write to
        return numba.njit(**_OPTIONS)(function)
