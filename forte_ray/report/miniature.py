"""An image made small enough to put in the page."""

import base64
import io

import numpy as np
from PIL import Image

from forte_ray.images.decoding import decode

_EDGE = 160


def miniature(data: bytes | None) -> str:
    """Only pixels reach the page: a file's metadata may name a person."""
    image = decode(data, 2 * _EDGE)
    if max(image.size) > _EDGE:
        scale = _EDGE / max(image.size)
        image = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
    buffer = io.BytesIO()
    Image.fromarray(np.asarray(image)).save(buffer, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
