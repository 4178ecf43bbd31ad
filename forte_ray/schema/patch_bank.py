"""What an encoder compares an image's patches with: some trusted patches, and a head for each kind of mark.

The search follows PatchCore (Roth and others 2022) and AnomalyDINO (Damm and others 2025).
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import xxhash

from forte_ray.arrays import Array, library_of
from forte_ray.images.marks import MARKS

MAPS = ("distance", *MARKS)  # each gives every patch a value, which is higher for an odder one
# A row's column of patches has these, and then its heat map. The last is the share of the picture that is odd.
MEASURES = (*MAPS, "extent")
TOP = 3  # an image's value in a map is the mean of so many of its highest patches

_UNEXPLAINED_WEIGHT = 2  # of the part of a patch that lies outside the trusted patches' main directions


@dataclass(frozen=True)
class PatchBank:
    """A record of embeddings has only the fingerprint. fitting/patch_learning.py describes the arrays."""

    fingerprint: str
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(
            xxhash.xxh3_64_hexdigest(b"".join(arrays[name].tobytes() for name in sorted(arrays))), arrays
        )


def patch_maps(patches: Array, arrays: Mapping[str, Array]) -> Array:
    """Return the (n, MAPS, patches) values of some (n, patches, width) float32 patches.

    The products have the precision of the arrays.
    """
    library = library_of(patches)
    offsets = patches - arrays["centre"]
    rounded = library.asarray(offsets, dtype=arrays["axes"].dtype)
    along = rounded @ arrays["axes"]
    # A last coordinate of 1 adds each trusted patch's squared length, within the product.
    with_ones = library.concat([along, library.ones_like(along[..., :1])], axis=-1)
    to_nearest = library.amin(with_ones @ arrays["trusted"], axis=-1)
    explained = _squared_lengths(library.asarray(along, dtype=offsets.dtype))
    distances = to_nearest + explained + _UNEXPLAINED_WEIGHT * (_squared_lengths(offsets) - explained)
    return library.concat([distances[:, None], (offsets @ arrays["heads"]).swapaxes(1, 2)], axis=1)


def _squared_lengths(vectors: Array) -> Array:
    return library_of(vectors).linalg.vector_norm(vectors, axis=-1) ** 2
