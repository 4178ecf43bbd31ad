"""Put beside each slice of a scan the slice of a trusted one that shows the same depth."""

import base64
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from forte_ray.images.decoding import decode
from forte_ray.report.thumbnail import Thumbnail
from forte_ray.report.units import Image, Unit

_EDGE = 16  # pixels, at which slices are compared


def at_same_depths(unit: Unit, thumbnails: Mapping[Image, Thumbnail]) -> Sequence[Image]:
    """Return one of the unit's ``beside_images`` for each of its own.

    A short scan shows only a part of the other's depth. Its slices are laid against the part that is most like them.
    """
    own, other = unit.images, unit.beside_images
    if len(other) < 2 or not own:
        return other

    def spread_over(start: int, stop: int) -> np.ndarray:
        return (start + (np.arange(len(own)) + 0.5) / len(own) * (stop - start)).astype(int)

    places = spread_over(0, len(other))
    if unit.reason == "short" and all(image in thumbnails for image in (*own, *other)):
        ours, theirs = (np.array([_levels(thumbnails[image]) for image in side]) for side in (own, other))
        parts = itertools.starmap(spread_over, itertools.combinations(range(len(other) + 1), 2))
        places = min(parts, key=lambda part: np.abs(ours - theirs[part]).sum())
    return [other[place] for place in places]


def _levels(thumbnail: Thumbnail) -> np.ndarray:
    picture = decode(base64.b64decode(thumbnail.src.partition(",")[2]))
    return np.asarray(picture.convert("L").resize((_EDGE, _EDGE)), np.float32)
