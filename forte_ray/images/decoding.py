"""Decode an image, as it was saved, to the RGB picture that a viewer would show."""

import io
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import xxhash
from PIL import Image, ImageCms, UnidentifiedImageError

from forte_ray.errors import Unreadable, first_line
from forte_ray.extras import install_line
from forte_ray.images.formats import (
    GZIP,
    HEAD_BYTES,
    VOLUME_KINDS,
    file_kind,
    require_content,
    require_pixels,
    too_many_pixels,
)
from forte_ray.images.headers import Header
from forte_ray.images.levels import Levels
from forte_ray.images.salvage import JPEG, PNG, with_end, without_metadata

# Told by content. Pillow's other formats are left out: some of them run outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "PPM", "JPEG2000")

_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_LOSSLESS = (PNG, *_TIFF, b"GIF", b"BM", b"P4", b"P5", b"P6")
_STORED_SIZE = "stored size"  # a key in an image's `info`
_ORIENTATION = 0x0112
_TURNS = dict(zip(range(2, 9), map(Image.Transpose, (0, 3, 1, 5, 4, 6, 2)), strict=True))


class Picture(NamedTuple):
    """A decoded image, with what its RGB pixels don't show."""

    image: Image.Image  # upright RGB, on white
    alpha: Image.Image | None  # if any of it is transparent
    size: tuple[int, int]  # the stored width and height
    file_bytes: int  # 0 if it came as pixels
    header: Header | None  # None also for the few files that Pillow can't open
    lossless: bool  # its format keeps every pixel as it is
    partial: bool  # the file has further frames or bands
    unseen: int  # a hash of those, of the opacity and of deeper samples, or 0 if the image shows all that there is


def decode(data: Any, edge: int | None = None, levels: Levels | None = None) -> Image.Image:
    """Return an upright RGB image. Raises ``Unreadable``, with the cause, if there is none.

    ``data`` is a file's bytes, a Pillow image or an array of pixels. A JPEG file is decoded at as little as an
    eighth of its size, if that leaves both edges ``edge`` long. ``levels`` says how deeper samples become 8 bits.
    """
    return decode_picture(data, edge, levels).image


def decode_picture(data: Any, edge: int | None = None, levels: Levels | None = None) -> Picture:
    """Do as ``decode`` does, and also return what tells the image from its look-alikes."""
    if data is None:
        raise Unreadable("the row holds no image bytes")
    levels = levels or Levels()
    levels.digest = 0
    is_file = isinstance(data, bytes)
    header = None
    try:
        if is_file:
            loaded, header = _read(data, edge, levels)
        else:
            loaded = _loaded(Image.fromarray(data) if isinstance(data, np.ndarray) else data)
        image, alpha = _to_rgb(loaded, levels)
    except (Unreadable, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise too_many_pixels() from None
    except Exception as error:  # decoders raise many kinds of error on damaged files
        raise Unreadable(f"the image can't be decoded: {first_line(error)}") from None
    file = data if is_file else b""
    partial = is_file and _holds_more(file)
    unseen = levels.digest
    for content in (alpha and alpha.tobytes(), partial and file):
        unseen = xxhash.xxh3_64_intdigest(content, unseen) if content else unseen
    size = loaded.info.get(_STORED_SIZE, image.size) if is_file else image.size
    return Picture(image, alpha, size, len(file), header, file.startswith(_LOSSLESS), partial, unseen)


def _holds_more(data: bytes) -> bool:
    """Return whether a file has further frames or bands. Those of a JPEG are only previews."""
    if data.startswith(JPEG):
        return False
    with suppress(Exception):
        image: Any = open_header(data)
        bands = image.tag_v2.get(277, 1) if image.format == "TIFF" else 1
        return bands > len(image.getbands()) or getattr(image, "is_animated", False)
    return data.startswith(_TIFF)  # one that Pillow can't open


def least_bit_depth(data: Any) -> int | None:
    """Return the fewest bits that hold an image's counts. None if it has 8 bits, or states its own scale."""
    levels = Levels()
    decode(data, 1, levels)
    return levels.least_depth


def is_shallow(data: bytes) -> bool:
    """Return whether the file's first bytes show that it has at most 8 bits."""
    return data.startswith(JPEG) or (data.startswith(PNG) and data[24:25] != b"\x10")


def stated_pixels(data: bytes) -> int:
    """Return about how many pixels decoding would take, from the header alone. A bad header gives 0."""
    with suppress(Exception):
        image = open_header(data)
        is_reduced = image.format == "JPEG" and "progressive" not in image.info
        return image.width * image.height // (4 if is_reduced else 1)
    return 0


def _read(data: bytes, edge: int | None, levels: Levels) -> tuple[Image.Image, Header | None]:
    """Decode a file. Pillow is tried first, since it is the fastest, and its error stands if nothing else helps."""
    header = None
    try:
        image = open_header(data)
        header = Header.of(image)
        if _is_deep_png(data):
            return _deep_png(data, image, levels), header
        if image.format != "TIFF" or _is_plain_tiff(image):
            return _loaded(image, edge), header
    except (MemoryError, Image.DecompressionBombError):
        raise
    except Exception:
        if data.startswith((PNG, JPEG)):
            with suppress(Exception):
                return _salvaged(data, edge, levels), header
        if not data.startswith(_TIFF):
            raise
    from forte_ray.images.tiffs import read_tiff

    return _upright(*read_tiff(data, levels)), header


def _salvaged(data: bytes, edge: int | None, levels: Levels) -> Image.Image:
    bare, exif = without_metadata(data)
    require_pixels(*open_header(bare).size)
    image = open_header(with_end(bare))
    return _deep_png(data, image, levels) if _is_deep_png(data) else _loaded(image, edge, exif)


def _is_plain_tiff(image: Any) -> bool:
    """Return whether Pillow reads it rightly: at most 8 unsigned bits, no band that it would drop, and no preview."""
    tags = image.tag_v2
    shallow = max(tags.get(258, (1,))) <= 8 and set(tags.get(339, (1,))) == {1}
    return shallow and (tags.get(262) != 1 or tags.get(277, 1) < 3) and not tags.get(254, 0) & 1


def _is_deep_png(data: bytes) -> bool:
    return data.startswith(PNG) and data[24] == 16 and data[25] != 0


def _deep_png(data: bytes, opened: Image.Image, levels: Levels) -> Image.Image:
    """Decode 16-bit colour. Pillow would keep the upper 8 bits, even if only the lower 12 are used."""
    import imagecodecs

    require_pixels(*opened.size)
    bare, exif = without_metadata(data)
    samples = imagecodecs.png_decode(bare)
    colours = samples.shape[2] - 1 | 1
    alpha = (samples[..., colours:] >> 8).astype(np.uint8)
    image = Image.fromarray(np.dstack([levels.eight_bits(samples[..., :colours]), alpha]))
    return _upright(image, _orientation(image, exif))


def _loaded(image: Image.Image, edge: int | None = None, exif: bytes = b"") -> Image.Image:
    if not image.width or not image.height:
        raise ValueError("it has no pixels")
    require_pixels(*image.size)
    if edge and image.format in ("JPEG", "MPO"):
        image.info[_STORED_SIZE] = image.size
        image.draft(None, (edge, edge))
    image.load()
    return _upright(image, _orientation(image, exif))


def _orientation(image: Image.Image, exif: bytes) -> object:
    with suppress(Exception):  # viewers pass over damaged EXIF too
        tags = image.getexif()
        if exif:
            tags.load(exif)
        return tags.get(_ORIENTATION)
    return None


def is_stored_upright(opened: Image.Image) -> bool:
    """Return whether the header of a JPEG file asks for no turn."""
    return _turn(_orientation(opened, b"")) is None


def _turn(orientation: Any) -> Image.Transpose | None:
    with suppress(KeyError, TypeError, ValueError):
        return _TURNS[int(orientation)]
    return None


def _upright(image: Image.Image, orientation: Any) -> Image.Image:
    turn = _turn(orientation)
    return image if turn is None else image.transpose(turn)


def open_header(data: bytes) -> Image.Image:
    """Return a file's image with only its header read."""
    if not data:
        raise Unreadable("the file is empty")
    require_content(data)
    kind = file_kind(data[:HEAD_BYTES])
    if kind in VOLUME_KINDS:
        raise Unreadable(
            "scans, such as DICOM and NIfTI, are read only as files of their own, not named as other formats"
        )
    if kind == "heif":
        try:
            import pi_heif
        except ImportError:
            raise Unreadable(f"HEIF needs an extra: {install_line('heif')}") from None
        return pi_heif.HeifImageFile(io.BytesIO(data))
    try:
        return Image.open(io.BytesIO(data), formats=FORMATS)
    except UnidentifiedImageError:
        if kind:
            raise Unreadable("the image's header is damaged") from None
        if data.startswith(GZIP):
            raise Unreadable("not an image, but gzip data") from None
        if data[:HEAD_BYTES].lstrip().lower().startswith((b"<!doctype h", b"<html")):
            raise Unreadable("not an image, but a web page") from None
        raise Unreadable("not an image in a format that can be read") from None


def _to_rgb(image: Image.Image, levels: Levels) -> tuple[Image.Image, Image.Image | None]:
    """Return the image on white, and its opacity if any of it is transparent."""
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(levels.eight_bits(np.asarray(image), clear=image.info.get("transparency")))
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with suppress(ImageCms.PyCMSError):  # viewers pass over a damaged profile too
            inks = io.BytesIO(profile)
            screen = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, inks, screen, outputMode="RGB") or image
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB"), None
    image = image.convert("RGBA")
    alpha = image.getchannel("A")
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    return on_white, None if alpha.getextrema() == (255, 255) else alpha
