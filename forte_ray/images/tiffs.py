"""Read through tifffile the TIFFs that Pillow would refuse, clip or show wrongly."""

import io
import itertools
import math

import numpy as np
import tifffile
from PIL import Image
from tifffile import PHOTOMETRIC

from forte_ray.errors import Unreadable
from forte_ray.images.formats import require_pixels, require_size
from forte_ray.images.levels import Levels

_BANDS = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_PAGES_TRIED = 8
_ORIENTATION = 274


def read_tiff(data: bytes, levels: Levels) -> tuple[Image.Image, object]:
    """Return the first page that is no preview, and its orientation."""
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        first = file.pages.first
        pages = (
            page
            for series in (first.pages or (), file.pages)
            for page in itertools.islice(series, _PAGES_TRIED)
        )
        page = next((page for page in pages if not page.is_reduced), first) if first.is_reduced else first
        page = page.aspage()
        kind = page.photometric
        if (
            kind not in _BANDS
            or page.dtype is None
            or (kind == PHOTOMETRIC.YCBCR and page.compression not in (6, 7))
        ):
            raise Unreadable(
                f"the TIFF has {page.samplesperpixel} band(s) of {page.bitspersample} bits in the layout "
                f"{getattr(kind, 'name', kind)}, which is not read: save it as grey or RGB"
            )
        require_pixels(page.imagewidth, page.imagelength)
        require_size(math.prod(page.shaped) * page.dtype.itemsize, what="the unpacked image")
        # The axes are the separate bands, the height, the width and the joined bands.
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        samples = np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
        if samples.dtype.kind == "c":
            samples = np.abs(samples)
        return _picture(samples, page, levels), page.tags.valueof(_ORIENTATION)


def _picture(samples: np.ndarray, page: tifffile.TiffPage, levels: Levels) -> Image.Image:
    kind = page.photometric
    extras = list(page.extrasamples)
    bits = page.bitspersample
    if kind == PHOTOMETRIC.PALETTE and page.colormap is not None:
        return Image.fromarray(Levels().eight_bits(page.colormap.T[None])[0][samples[..., 0]])
    alpha = next((place - len(extras) for place, extra in enumerate(extras) if extra in (1, 2)), None)
    bands = 3 if kind == PHOTOMETRIC.MINISBLACK and samples.shape[2] + (alpha or 0) >= 3 else _BANDS[kind]
    stated = samples.dtype.kind in "ub" and isinstance(bits, int) and bits < 16
    white = 2**bits - 1 if stated else None
    pixels = levels.eight_bits(samples[..., :bands], white, inverted=kind == PHOTOMETRIC.MINISWHITE)
    image = Image.frombytes({1: "L", 3: "RGB", 4: "CMYK"}[bands], samples.shape[1::-1], pixels.tobytes())
    image.info["icc_profile"] = page.iccprofile
    if alpha is None:
        return image
    layers = *image.convert("RGB").split(), Image.fromarray(Levels().eight_bits(samples[..., alpha]))
    return Image.merge("RGBa" if extras[alpha] == 1 else "RGBA", layers).convert("RGBA")
