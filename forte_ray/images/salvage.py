"""Recover sound pixels from behind faulty metadata, or from a file that lacks only its last marker."""

import io
from collections.abc import Iterator
from contextlib import suppress

from PIL import Image

PNG, JPEG = b"\x89PNG", b"\xff\xd8"

_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_ABOUT_THE_PICTURE = {*range(0xE1, 0xEE), 0xEF, 0xFE}  # JFIF's and Adobe's segments say what the colours are
_SCAN, _END = b"\xff\xda", b"\xff\xd9"


def _chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    start = 8
    while start + 8 <= len(data):
        stop = start + 12 + int.from_bytes(data[start : start + 4])
        yield data[start + 4 : start + 8], data[start:stop]
        start = stop


def without_metadata(data: bytes) -> tuple[bytes, bytes]:
    """Return a PNG or JPEG with only what its pixels need, and its EXIF."""
    kept = bytearray(data[: 8 if data.startswith(PNG) else 2])
    exif = b""
    if data.startswith(PNG):
        for name, chunk in _chunks(data):
            if name in _PIXEL_CHUNKS:
                kept += chunk
            elif name == b"eXIf":
                exif = chunk[8:-4]
        return bytes(kept), exif
    start = 2
    while data[start : start + 1] == b"\xff" and start + 4 < len(data) and not data.startswith(_SCAN, start):
        segment = data[start : start + 2 + max(2, int.from_bytes(data[start + 2 : start + 4]))]
        if segment[1] not in _ABOUT_THE_PICTURE:
            kept += segment
        if not exif and segment.startswith(b"Exif", 4):
            exif = segment[4:]
        start += len(segment)
    return bytes(kept + data[start:]), exif


def with_end(data: bytes) -> bytes:
    """Add a JPEG's missing end marker, if no pixel depends on what is missing. Otherwise return it as it is."""
    last = data.rfind(_SCAN)
    stop = last + 2 + int.from_bytes(data[last + 2 : last + 4])
    if not data.startswith(JPEG) or _END in data[stop:] or data[stop - 2 : stop] not in (b"?\0", b"?\x10"):
        return data  # a progressive file that stops at a coarse scan is cut short too
    whole = data.removesuffix(b"\xff")
    with suppress(OSError):
        one, other = (Image.open(io.BytesIO(whole + filler * 64 + _END)) for filler in (b"\0", b"\xaa"))
        unfilled = one.convert("RGB").getpixel((one.width - 1, one.height - 1)) != (128, 128, 128)
        if unfilled and one.tobytes() == other.tobytes():
            return whole + _END
    return data
