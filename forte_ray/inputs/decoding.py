"""From an image as it was saved to the RGB picture that a viewer would show."""

import io
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from forte_ray.errors import first_line

# Told by content. Pillow's other formats are left out: some of them run outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "PPM", "JPEG2000")


class UnreadableImage(Exception):
    """The message is the row's ``error``."""


def decode(data: Any) -> Image.Image:
    """``data`` is a file's bytes, a Pillow image or an array of pixels."""
    if data is None:
        raise UnreadableImage("the row holds no image bytes")
    if isinstance(data, bytes) and not data:
        raise UnreadableImage("the file is empty")
    try:
        if isinstance(data, bytes):
            data = Image.open(io.BytesIO(data), formats=FORMATS)
        elif isinstance(data, np.ndarray):
            data = Image.fromarray(data)
        if not data.width or not data.height:
            raise ValueError("it has no pixels")
        return _to_rgb(ImageOps.exif_transpose(data))
    except UnidentifiedImageError:
        raise UnreadableImage("not an image in a format that can be read") from None
    except Exception as error:  # decoders raise many kinds of error on damaged files
        raise UnreadableImage(f"the image can't be decoded: {first_line(error)}") from None


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow would clip deep grey at 255. Scanners seldom fill 16 bits, so the brightest pixel is white.
        levels = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
        levels -= min(levels.min(), 0)
        image = Image.fromarray(np.rint(levels * (255 / (levels.max() or 1))).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
