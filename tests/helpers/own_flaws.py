"""Flaws that lie in one place, for tests. A model is taught with other ones.

Each takes an RGB image, and gives the flawed image and a mask of the flaw.
"""

from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

FONTS = Path(matplotlib.get_data_path()) / "fonts/ttf"


def _canvas(image):
    mask = Image.new("L", image.size)
    return mask, ImageDraw.Draw(mask)


def _shaded(image, mask, gain, softness):
    weights = np.asarray(mask.filter(ImageFilter.GaussianBlur(softness))) / 255
    pixels = np.asarray(image) * (1 + (gain - 1) * weights[..., None])
    return Image.fromarray(np.clip(pixels, 0, 255).astype(np.uint8)), np.asarray(mask) > 0


def _outline(centre, radii, random):
    angles = np.sort(random.uniform(0, 2 * np.pi, 9))
    reach = random.uniform(0.6, 1.3, (9, 1)) * radii
    return (centre + reach * np.column_stack([np.cos(angles), np.sin(angles)])).ravel().tolist()


def crack(image, random):
    mask, draw = _canvas(image)
    heading = random.uniform(0, 2 * np.pi) + np.cumsum(random.normal(0, 0.25, 20))
    steps = (
        np.column_stack([np.cos(heading), np.sin(heading)]) * max(image.size) * random.uniform(0.008, 0.02)
    )
    points = random.uniform(0.25, 0.75, 2) * image.size + np.cumsum(steps, axis=0)
    draw.line(points.ravel().tolist(), 255, 2)
    return _shaded(image, mask, random.uniform(0.45, 0.7), 0.8)


def pit(image, random):
    mask, draw = _canvas(image)
    draw.polygon(_outline(random.uniform(0.1, 0.9, 2) * image.size, random.uniform(4, 9, 2), random), 255)
    return _shaded(image, mask, random.uniform(0.25, 0.55), 1)


def signature(image, random):
    """A photographer's name near an edge, in a font that no model is taught with."""
    mask, draw = _canvas(image)
    name = str(random.choice(["cmr10", "cmtt10", "cmb10", "DejaVuSerif-BoldItalic"]))
    font = ImageFont.truetype(FONTS / f"{name}.ttf", max(12, image.height * random.uniform(0.06, 0.1)))
    place = random.uniform(0.25, 0.75) * image.width, random.choice([0.08, 0.92]) * image.height
    draw.text(place, str(random.choice(["Studio 54", "DRAFT", "photo.net", "2011"])), 255, font, "mm")
    behind = np.asarray(image)[np.asarray(mask) > 0].mean()
    ink = Image.new("RGB", image.size, "white" if behind < 150 else "black")
    return Image.composite(ink, image, mask), np.asarray(mask) > 0
