"""A heat map as a see-through picture, which the page stretches over the image."""

import numpy as np
from PIL import Image

from forte_ray.report.thumbnail import address_of

_WARM, _HOT = np.array([255, 200, 0]), np.array([255, 30, 0])
_FIRST_SHOWN = 0.35  # of the way from a map's median to its peak
_MOST_OPAQUE = 150  # of 255, so that what lies under the peak can still be seen


def heat_picture(heat: np.ndarray) -> str:
    """Return the data address of a picture with a pixel for each patch."""
    warmth = (heat - np.median(heat)) / max(heat.max() - np.median(heat), 1e-6)
    shown = np.interp(warmth, [_FIRST_SHOWN, 1], [0, 1])[..., None]
    pixels = np.dstack([_WARM + shown * (_HOT - _WARM), _MOST_OPAQUE * np.sqrt(shown)])
    return address_of(Image.fromarray(pixels.astype(np.uint8)), lossless=True)
