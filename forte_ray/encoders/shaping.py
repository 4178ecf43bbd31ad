"""From a saved image to the small arrays that encoders take. The isolated process imports this, so it is light."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from forte_ray.encoders.spec import Geometry
from forte_ray.inputs.decoding import decode

_HASHED_AT_ONCE = 1 << 22  # pixels


def shaped(data: Any, geometries: Sequence[Geometry | None]) -> tuple[str, list[np.ndarray]]:
    """A hash of the picture, and its (height, width, 3) uint8 pixels for each geometry."""
    image = decode(data)
    whole, step = hashlib.sha256(b"%dx%d" % image.size), _HASHED_AT_ONCE // image.width + 1
    for top in range(0, image.height, step):
        whole.update(image.crop((0, top, image.width, min(top + step, image.height))).tobytes())
    return whole.hexdigest()[:32], [
        geometry.apply(image) if geometry else np.asarray(image) for geometry in geometries
    ]
