"""Arithmetic that is written once for both devices: on NumPy's arrays for a CPU, and on torch's tensors for a GPU.

The two libraries agree on the calls that such code makes. A process with only NumPy's arrays never imports torch.
"""

import sys
from typing import Any

import numpy as np

Array = Any  # of either library


def library_of(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def as_type(array: Array, kind: str) -> Array:
    library = library_of(array)
    return library.asarray(array, dtype=getattr(library, kind))


def beside(array: Array, values: np.ndarray) -> Array:
    """Return ``values`` on the device that ``array`` is on."""
    return values if isinstance(array, np.ndarray) else library_of(array).tensor(values, device=array.device)


def on_host(array: Array) -> np.ndarray:
    """Return the array in the machine's own memory. This waits for a GPU's work on it."""
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()
