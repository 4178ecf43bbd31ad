"""Turn a saved image into the small arrays that encoders take. The decoding process imports this, so it is light."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash
from PIL import Image

from forte_ray.images.decoding import decode_picture
from forte_ray.images.geometry import Geometry
from forte_ray.images.levels import Levels
from forte_ray.images.perceptual_hash import perceptual_hash
from forte_ray.images.signature import signature

_HASHED_AT_ONCE = 1 << 22  # pixels
_USUAL_EDGE = 256  # encoders that want no more all see the same picture, so its hash is the same


def decode_and_resize(
    data: Any, geometries: Sequence[Geometry | None], levels: Levels | None = None
) -> tuple[tuple[str, str, str], list[np.ndarray]]:
    """Return a picture's values of ``COPY_COLUMNS``, and its (height, width, 3) uint8 pixels for each geometry."""
    edges = [geometry.edge for geometry in geometries if geometry]
    # Twice what is needed, so that the encoder's own filter does the last of the shrinking.
    picture = decode_picture(data, 2 * max([_USUAL_EDGE, *edges]) if all(geometries) else None, levels)
    image = picture.image
    arrays = [geometry.apply(image) if geometry else np.asarray(image) for geometry in geometries]
    return (_exact_hash(image), perceptual_hash(image), signature(picture)), arrays


def _exact_hash(image: Image.Image) -> str:
    hasher = xxhash.xxh3_128(b"%dx%d" % image.size)
    step = _HASHED_AT_ONCE // image.width + 1
    for top in range(0, image.height, step):
        hasher.update(image.crop((0, top, image.width, min(top + step, image.height))).tobytes())
    return hasher.hexdigest()
