"""An image made small enough to put in the page."""

import base64
import io
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from forte_ray.images.decoding import decode_picture

LARGE, SMALL = 224, 96  # pixels


class Thumbnail(NamedTuple):
    src: str  # a data address
    width: int  # of the image as it is stored
    height: int
    bytes: int  # of its file, or 0
    aspect: float  # its width over its height, upright


def thumbnail_of(data: Any, edge: int = LARGE) -> Thumbnail:
    """Return an image made small. Only its pixels reach the page, since metadata may name a person."""
    picture = decode_picture(data, 2 * edge)
    image = picture.image
    if max(image.size) > edge:
        scale = edge / max(image.size)
        image = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
    pixels = Image.fromarray(np.asarray(image))
    return Thumbnail(
        address_of(pixels, quality=70),
        *picture.size,
        picture.file_bytes,
        round(image.width / image.height, 3),
    )


def address_of(image: Image.Image, **options: Any) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "WEBP", method=2, **options)
    return "data:image/webp;base64," + base64.b64encode(buffer.getvalue()).decode()
