"""Resize a picture, with cykooz-resizer where it has a build. It is faster than Pillow, and rounds differently."""

import functools
import threading
from typing import Any

from PIL import Image

try:
    import cykooz_resizer as fast
except ModuleNotFoundError:  # on Linux for ARM
    fast = None

RESIZER = "cykooz" if fast else "pillow"
FAST_FILTERS = {
    Image.Resampling.BILINEAR: "bilinear",
    Image.Resampling.BICUBIC: "catmull_rom",
    Image.Resampling.LANCZOS: "lanczos3",
}


def resized(
    image: Image.Image,
    size: tuple[int, int],
    resample: Image.Resampling,
    part: tuple[float, float, float, float] | None = None,
) -> Image.Image:
    """Return the image, or its ``part``, at a new size. That is its left, top, width and height."""
    if not fast:
        left, top, width, height = part or (0, 0, *image.size)
        return image.resize(size, resample, (left, top, left + width, top + height))
    result = Image.new(image.mode, size, None)
    _resizer(threading.get_ident()).resize_pil(image, result, _options(resample, part))
    return result


@functools.lru_cache(64)
def _resizer(thread: int) -> Any:
    """Return a thread's own resizer, which keeps its buffers from one picture to the next."""
    return fast.Resizer()


@functools.lru_cache(1024)
def _options(resample: Image.Resampling, part: tuple[float, float, float, float] | None) -> Any:
    algorithm = fast.ResizeAlg.convolution(getattr(fast.FilterType, FAST_FILTERS[resample]))
    return fast.ResizeOptions(algorithm, crop_box=part and fast.CropBox(*part))
