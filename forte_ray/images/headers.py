"""What an image file says of itself."""

from typing import NamedTuple, Self

from PIL import Image

_STANDARD_TABLE_SUM = 3688  # of the JPEG standard's quantization table for luminance
_FORMAT_NAMES = {"MPO": "JPEG"}  # a camera's JPEG file with a preview in it


class Header(NamedTuple):
    width: int
    height: int
    format: str | None
    jpeg_quality: int | None

    @classmethod
    def of(cls, opened: Image.Image) -> Self:
        tables = getattr(opened, "quantization", {})
        name = _FORMAT_NAMES.get(opened.format or "", opened.format)
        return cls(opened.width, opened.height, name, _jpeg_quality(tables[0]) if 0 in tables else None)


def _jpeg_quality(table: list[int]) -> int:
    """Return the quality at which libjpeg's table would be as coarse as this one."""
    percent = 100 * sum(table) / _STANDARD_TABLE_SUM
    return round(5000 / percent if percent > 100 else 100 - percent / 2)
