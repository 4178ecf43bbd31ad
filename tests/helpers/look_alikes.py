"""Different pictures that a perceptual hash takes for one."""

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

Random = np.random.Generator

_WORDS = ("goods", "shipped", "terms", "net", "due", "reference", "quantity", "regards")


def letter(random: Random, total: str = "") -> Image.Image:
    """A page of random words under one letterhead."""
    pen = ImageDraw.Draw(page := Image.new("RGB", (600, 840), "white"))
    pen.rectangle((30, 30, 570, 120), "darkgreen")
    pen.rectangle((30, 620, 570, 780), outline="black", width=3)
    font = ImageFont.load_default(13)
    for top in range(170, 560, 30):
        pen.text((40, top), " ".join(random.choice(_WORDS, 20))[:84], "black", font)
    pen.text((400, 700), total, "black", font)
    return page


def mug(colour: str) -> Image.Image:
    pen = ImageDraw.Draw(image := Image.new("RGB", (320, 320), "white"))
    pen.ellipse((190, 110, 290, 220), outline=ImageColor.getrgb(colour), width=18)
    pen.rounded_rectangle((60, 70, 220, 270), 20, colour)
    return image


def logo(random: Random) -> Image.Image:
    """White strokes on transparency."""
    alpha = Image.new("L", (int(random.integers(200, 260)),) * 2)
    ImageDraw.Draw(alpha).line(random.integers(10, 190, 12).tolist(), 255, 4)
    image = Image.new("RGBA", alpha.size, "white")
    image.putalpha(alpha)
    return image


COLOURS = (
    "crimson",
    "seagreen",
    "royalblue",
    "navy",
    "black",
    "dimgrey",
    "purple",
    "saddlebrown",
    "teal",
    "olive",
)
