"""An image made small enough to put in the page."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image

from forte_ray.images.decoding import decode

LARGE, SMALL = 224, 96  # pixels


def thumbnail_of(data: Any, edge: int = LARGE) -> str:
    """Return an image as a small data address. Only its pixels reach the page, since metadata may name a person."""
    image = decode(data, 2 * edge)
    if max(image.size) > edge:
        scale = edge / max(image.size)
        image = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
    buffer = io.BytesIO()
    Image.fromarray(np.asarray(image)).save(buffer, "WEBP", quality=70, method=2)
    return "data:image/webp;base64," + base64.b64encode(buffer.getvalue()).decode()
