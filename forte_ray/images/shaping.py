"""From a saved image to the small arrays that encoders take. The isolated process imports this, so it is light."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash

from forte_ray.images.decoding import decode
from forte_ray.images.geometry import Geometry
from forte_ray.images.near_hash import near_hash

_HASHED_AT_ONCE = 1 << 22  # pixels
_USUAL_EDGE = 256  # encoders that want no more all see the same picture, so its hash is the same


def shaped(data: Any, geometries: Sequence[Geometry | None]) -> tuple[tuple[str, str], list[np.ndarray]]:
    """The picture's exact and near hashes, and its (height, width, 3) uint8 pixels for each geometry."""
    edges = [geometry.edge for geometry in geometries if geometry]
    # Twice what is needed, so that the encoder's own filter does the last of the shrinking.
    image = decode(data, 2 * max([_USUAL_EDGE, *edges]) if all(geometries) else None)
    whole, step = xxhash.xxh3_128(b"%dx%d" % image.size), _HASHED_AT_ONCE // image.width + 1
    for top in range(0, image.height, step):
        whole.update(image.crop((0, top, image.width, min(top + step, image.height))).tobytes())
    return (whole.hexdigest(), near_hash(image)), [
        geometry.apply(image) if geometry else np.asarray(image) for geometry in geometries
    ]
