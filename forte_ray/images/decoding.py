"""From an image as it was saved to the RGB picture that a viewer would show."""

import io
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from forte_ray.errors import Unreadable, first_line
from forte_ray.images.formats import GZIP, HEAD_BYTES, VOLUME_KINDS, kind_of, require_pixels, too_many_pixels

# Told by content. Pillow's other formats are left out: some of them run outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "PPM", "JPEG2000")

_WHITES = (1, *(2**bits - 1 for bits in (8, 10, 12, 14, 16)))


def decode(data: Any, edge: int | None = None) -> Image.Image:
    """``data`` is a file's bytes, a Pillow image or an array of pixels.

    A JPEG file is decoded at as little as an eighth of its size, if that leaves both edges ``edge`` long.
    """
    if data is None:
        raise Unreadable("the row holds no image bytes")
    try:
        if isinstance(data, bytes):
            image = _open(data)
        else:
            image = Image.fromarray(data) if isinstance(data, np.ndarray) else data
        if not image.width or not image.height:
            raise ValueError("it has no pixels")
        require_pixels(*image.size)
        if edge and isinstance(data, bytes):
            image.draft(None, (edge, edge))
        image.load()
        if image.getexif().get(0x0112, 1) != 1:  # the orientation; without one, a copy is spared
            image = ImageOps.exif_transpose(image)
        return _to_rgb(image)
    except Unreadable:
        raise
    except Image.DecompressionBombError:
        raise too_many_pixels() from None
    except Exception as error:  # decoders raise many kinds of error on damaged files
        raise Unreadable(f"the image can't be decoded: {first_line(error)}") from None


def _open(data: bytes) -> Image.Image:
    if not data:
        raise Unreadable("the file is empty")
    kind = kind_of(data[:HEAD_BYTES])
    if kind in VOLUME_KINDS:
        raise Unreadable(
            "scans, such as DICOM and NIfTI, are read only as files of their own, not named as other formats"
        )
    if kind == "heif":
        try:
            import pi_heif
        except ImportError:
            raise Unreadable("HEIF needs an extra: pip install 'forte-ray[heif]'") from None
        return pi_heif.HeifImageFile(io.BytesIO(data))
    try:
        return Image.open(io.BytesIO(data), formats=FORMATS)
    except UnidentifiedImageError:
        if kind:
            raise Unreadable(
                "the image's header is damaged, or has a layout that Pillow can't read"
            ) from None
        what = (
            "a web page"
            if data[:HEAD_BYTES].lstrip().lower().startswith((b"<!doctype h", b"<html"))
            else None
        )
        what = "gzip data" if data.startswith(GZIP) else what
        raise Unreadable(
            "not an image" + (f", but {what}" if what else " in a format that can be read")
        ) from None


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _eight_bits(image)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with suppress(ImageCms.PyCMSError):  # viewers pass over a damaged profile too
            inks, screen = io.BytesIO(profile), ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, inks, screen, outputMode="RGB") or image
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _eight_bits(image: Image.Image) -> Image.Image:
    """Pillow would clip deep grey at 255. Files seldom say how many of their bits they use, so the pixels do."""
    levels = np.nan_to_num(np.array(image, np.float32), copy=False, posinf=0, neginf=0)
    clear = levels == image.info.get("transparency", np.nan)
    levels -= min(levels.min(), 0)
    brightest = levels.max(where=~clear, initial=0)
    whites = _WHITES if image.mode == "F" else _WHITES[1:]
    levels *= 255 / next((white for white in whites if brightest <= white), brightest)
    levels[clear] = 255
    return Image.fromarray(np.rint(levels, out=levels).astype(np.uint8))
