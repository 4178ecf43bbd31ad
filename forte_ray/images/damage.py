"""Damage that is done to copies of trusted images, so that a model can learn to find and name it.

Each kind varies widely in strength and form. The copy of one picture is the same in every run.
"""

import importlib.util
import io
import string
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps

Random = np.random.Generator
Option = TypeVar("Option")

_LONGEST_EDGE = 640  # a larger picture is shrunk first, since an encoder would not see fine damage to it
_FONTS = (  # Matplotlib brings these, so every machine has the same ones
    "DejaVuSans",
    "DejaVuSans-Bold",
    "DejaVuSans-Oblique",
    "DejaVuSansMono",
    "DejaVuSerif",
    "STIXGeneral",
    "STIXGeneralBolIta",
    "cmss10",
)


def one_of(options: Sequence[Option], random: Random) -> Option:
    return options[int(random.integers(len(options)))]


def _from_levels(levels: np.ndarray) -> Image.Image:
    return Image.fromarray(np.clip(levels, 0, 255).astype(np.uint8))


def _scaled(image: Image.Image, factor: float) -> Image.Image:
    return image.resize((max(1, round(image.width * factor)), max(1, round(image.height * factor))))


def plain_colour(random: Random) -> tuple[int, ...]:
    grey = int(random.integers(60, 200))
    any_colour = tuple(random.integers(0, 256, 3).tolist())
    return one_of([(255, 255, 255), (0, 0, 0), (grey, grey, grey), any_colour], random)


def _blur(image: Image.Image, random: Random) -> Image.Image:
    """Shake the camera, lose focus, or enlarge a thumbnail."""
    way = random.random()
    if way < 0.25:
        reach = min(image.size) * random.uniform(0.015, 0.04) * np.exp(1j * random.uniform(0, np.pi))
        shifts = (step * reach for step in np.linspace(-1, 1, 15))
        exposures = [
            np.asarray(ImageChops.offset(image, round(shift.real), round(shift.imag))) for shift in shifts
        ]
        return _from_levels(np.mean(exposures, axis=0))
    if way < 0.6:
        return image.filter(ImageFilter.GaussianBlur(min(image.size) * random.uniform(0.006, 0.025)))
    resample = one_of([Image.Resampling.BILINEAR, Image.Resampling.BICUBIC], random)
    return _scaled(image, random.uniform(0.1, 0.35)).resize(image.size, resample)


def _noise(image: Image.Image, random: Random) -> Image.Image:
    """Add specks of black and white, or grain."""
    if random.random() < 0.25:
        lots = random.random((image.height, image.width, 1)) / random.uniform(0.01, 0.06)
        return _from_levels(np.where(lots < 1, 255 * (lots < 0.5), np.asarray(image)))
    shape = image.height, image.width, one_of([1, 3, 3], random)
    grain = random.standard_t(one_of([3, 30], random), shape)
    return _from_levels(np.asarray(image) + random.uniform(12, 45) * grain)


def _dark(image: Image.Image, random: Random) -> Image.Image:
    return ImageEnhance.Brightness(image).enhance(random.uniform(0.08, 0.4))


def _washed_out(image: Image.Image, random: Random) -> Image.Image:
    """Overexpose, or lose contrast."""
    if random.random() < 0.5:
        return _from_levels(np.asarray(image) * random.uniform(1.8, 3) + random.uniform(20, 70))
    return ImageEnhance.Contrast(image).enhance(random.uniform(0.15, 0.4))


def _compression(image: Image.Image, random: Random) -> Image.Image:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=int(random.integers(3, 15)))
    return Image.open(buffer).convert("RGB")


def _truncated(image: Image.Image, random: Random) -> Image.Image:
    """Fill the lower part with one colour, as a download that broke off does."""
    pixels = np.array(image)
    pixels[int(image.height * random.uniform(0.3, 0.75)) :] = plain_colour(random)
    return Image.fromarray(pixels)


def _borders(image: Image.Image, random: Random) -> Image.Image:
    across, down = random.uniform(0.15, 0.4) * np.array(one_of([(1, 0), (0, 1), (1, 1)], random))
    return ImageOps.expand(image, (int(across * image.width), int(down * image.height)), plain_colour(random))


def _rotated(image: Image.Image, random: Random) -> Image.Image:
    return image.rotate(one_of([90, 90, 180, 270, 270], random), expand=True)


def words(random: Random) -> str:
    letters = list(one_of([string.ascii_lowercase] * 3 + [string.ascii_uppercase], random))
    return " ".join(
        "".join(random.choice(letters, random.integers(4, 9))) for _ in range(random.integers(1, 4))
    )


def any_font(size: float, random: Random) -> ImageFont.FreeTypeFont:
    matplotlib = importlib.util.find_spec("matplotlib")
    assert matplotlib and matplotlib.origin
    fonts = Path(matplotlib.origin).parent / "mpl-data/fonts/ttf"
    return ImageFont.truetype(fonts / f"{one_of(_FONTS, random)}.ttf", max(7.0, size))


def _overlay(image: Image.Image, random: Random) -> Image.Image:
    """Write a few lines of see-through text over the picture."""
    font = any_font(max(image.size) * random.uniform(0.05, 0.13), random)
    mask = Image.new("L", image.size)
    text = words(random)
    opacity = int(random.integers(90, 230))
    lines = int(random.integers(1, 6))
    middle = image.width * random.uniform(0.35, 0.65)
    for top in (np.arange(lines) + random.uniform(0.3, 0.7)) * image.height / lines:
        ImageDraw.Draw(mask).text((middle, top), text, opacity, font, anchor="mm")
    mask = mask.rotate(one_of([0, 0, random.uniform(-40, 40)], random), Image.Resampling.BILINEAR)
    ink = one_of([(255, 255, 255), (255, 255, 255), plain_colour(random)], random)
    return Image.composite(Image.new("RGB", image.size, ink), image, mask)


class Damage(NamedTuple):
    apply: Callable[[Image.Image, Random], Image.Image]
    weight: float  # how often it is drawn. Kinds that move an embedding little need more copies.


DAMAGE = {
    "blur": Damage(_blur, 1),
    "noise": Damage(_noise, 1),
    "dark": Damage(_dark, 0.7),
    "washed_out": Damage(_washed_out, 0.7),
    "compression": Damage(_compression, 1),
    "truncated": Damage(_truncated, 1),
    "borders": Damage(_borders, 1),
    "overlay": Damage(_overlay, 4),
    "rotated": Damage(_rotated, 5),
}


def within_reach(image: Image.Image) -> Image.Image:
    return _scaled(image, min(1, _LONGEST_EDGE / max(image.size)))


def damaged_copy(image: Image.Image, random: Random) -> tuple[str, Image.Image]:
    """Return a kind of damage, and a copy of an RGB image that has it."""
    weights = np.array([damage.weight for damage in DAMAGE.values()])
    kind = str(random.choice(list(DAMAGE), p=weights / weights.sum()))
    return kind, DAMAGE[kind].apply(within_reach(image), random)
