"""Marks that are made on copies of trusted images, so that a model can learn to find what lies in one place."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from forte_ray.images.damage import Random, any_font, one_of, plain_colour, within_reach, words

_WHITE, _BLACK = (255, 255, 255), (0, 0, 0)


def _inked(image: Image.Image, mask: Image.Image, colour: tuple[int, ...]) -> Image.Image:
    return Image.composite(Image.new("RGB", image.size, colour), image, mask)


def _somewhere(image: Image.Image, random: Random) -> np.ndarray:
    """Return a point, which is near an edge more often than chance would have it."""
    return (0.07 + 0.86 * random.beta(0.7, 0.7, 2)) * image.size


def _writing(image: Image.Image, random: Random) -> Image.Image:
    """Write a word or two, which may have an outline, or lie on a badge."""
    font = any_font(min(image.size) * random.uniform(0.05, 0.13), random)
    x, y = _somewhere(image, random)
    text = words(random)[: random.integers(3, 12)]
    contrasting = _WHITE if np.asarray(image)[int(y), int(x)].mean() < 150 else _BLACK
    ink = one_of([contrasting, contrasting, _WHITE, plain_colour(random)], random)
    opacity = one_of([255, 255, int(random.integers(140, 255))], random)
    letters = Image.new("L", image.size)
    ImageDraw.Draw(letters).text((x, y), text, opacity, font, "mm")

    ground = Image.new("L", image.size)
    draw = ImageDraw.Draw(ground)
    way = random.random()
    if way < 0.4:
        draw.text((x, y), text, opacity, font, "mm", stroke_width=font.size * random.uniform(0.03, 0.15))
    elif way < 0.55:
        box = np.add(draw.textbbox((x, y), text, font, "mm"), 0.3 * font.size * np.array([-1, -1, 1, 1]))
        draw.rounded_rectangle(box.tolist(), font.size * random.uniform(0, 0.6), opacity)
    return _inked(_inked(image, ground, _BLACK if np.mean(ink) > 110 else _WHITE), letters, ink)


def _blemish(image: Image.Image, random: Random) -> Image.Image:
    """Make a scratch or a blot darker or lighter, or fill a blot from elsewhere in the picture."""
    mask = Image.new("L", image.size)
    draw = ImageDraw.Draw(mask)
    start, edge = _somewhere(image, random), max(image.size)
    is_scratch = random.random() < 0.45
    if is_scratch:
        bends = random.normal(0, 1, 2) + random.normal(0, 0.5, (random.integers(2, 7), 2))
        points = start + np.cumsum(bends, axis=0) * edge * random.uniform(0.02, 0.07)
        draw.line(points.ravel().tolist(), 255, int(1 + edge * random.uniform(0, 0.012)), "curve")
    else:
        radius = edge * np.exp(random.uniform(np.log(0.012), np.log(0.1)))
        for centre in start + random.normal(0, 0.6 * radius, (random.integers(1, 5), 2)):
            radii = radius * random.uniform(0.5, 1.2, 2)
            draw.ellipse([*(centre - radii), *(centre + radii)], 255)
    mask = mask.filter(ImageFilter.GaussianBlur(random.uniform(0.3, 1.5)))
    if not is_scratch and random.random() < 0.3:
        return Image.composite(image.rotate(random.uniform(30, 330)), image, mask)
    darker, lighter = random.uniform(0.2, 0.7), random.uniform(1.3, 2)
    gain = one_of([darker, darker, lighter], random)
    return Image.composite(image.point(lambda level: level * gain), image, mask)


MARKS: dict[str, Callable[[Image.Image, Random], Image.Image]] = {"overlay": _writing, "blemish": _blemish}


def marked_copy(image: Image.Image, random: Random) -> tuple[str, Image.Image]:
    """Return a kind of mark, and a copy of an RGB image that has one."""
    kind = one_of(list(MARKS), random)
    return kind, MARKS[kind](within_reach(image), random)
