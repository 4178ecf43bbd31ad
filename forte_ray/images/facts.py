"""What is known of a picture besides its small copy."""

from contextlib import suppress
from typing import NamedTuple, Self

from PIL import Image

from forte_ray.images.decoding import Picture, open_header

_STANDARD_TABLE_SUM = 3688  # of the JPEG standard's quantization table for luminance
_FORMAT_NAMES = {"MPO": "JPEG"}  # a camera's JPEG file with a preview in it


class Header(NamedTuple):
    """What a file says of itself."""

    width: int
    height: int
    format: str | None
    jpeg_quality: int | None

    @classmethod
    def of(cls, opened: Image.Image) -> Self:
        tables = getattr(opened, "quantization", None)
        name = _FORMAT_NAMES.get(opened.format or "", opened.format)
        return cls(opened.width, opened.height, name, _jpeg_quality(tables[0]) if tables else None)


class Facts(NamedTuple):
    size: tuple[int, int]  # the stored width and height
    decoded_size: tuple[int, int]  # upright, and smaller for a large JPEG
    file_bytes: int  # 0 if it came as pixels
    header: Header | None  # None also for the few files that Pillow can't open
    # ``Picture`` describes these three.
    lossless: bool = False
    partial: bool = False
    unseen: int = 0
    is_print: bool = False

    @classmethod
    def of(cls, picture: Picture, data: object) -> Self:
        """Describe a picture that was decoded from ``data``."""
        header = None
        with suppress(Exception):
            header = Header.of(open_header(data)) if isinstance(data, bytes) else None
        sizes = picture.size, picture.image.size
        return cls(*sizes, picture.file_bytes, header, picture.lossless, picture.partial, picture.unseen)


def _jpeg_quality(table: list[int]) -> int:
    """Return the quality at which libjpeg's table would be as coarse as this one."""
    percent = 100 * sum(table) / _STANDARD_TABLE_SUM
    return round(5000 / percent if percent > 100 else 100 - percent / 2)
