"""Damage for choosing settings, and for tests. The tasks' own damage is never used for that."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps

Random = np.random.Generator


def saved(image: Image.Image, quality: int = 90, kind: str = "JPEG") -> bytes:
    image.save(buffer := io.BytesIO(), kind, quality=quality)
    return buffer.getvalue()


def opened(data: bytes) -> Image.Image:
    return Image.open(io.BytesIO(data)).convert("RGB")


def scaled(image: Image.Image, factor: float) -> Image.Image:
    return image.resize([max(1, round(edge * factor)) for edge in image.size], Image.Resampling.LANCZOS)


def _on_pixels(change: Callable[[np.ndarray, Random], np.ndarray]) -> Callable[..., Image.Image]:
    return lambda image, random: Image.fromarray(
        np.clip(change(np.array(image, float), random), 0, 255).astype(np.uint8)
    )


def _shaken(pixels: np.ndarray, random: Random) -> np.ndarray:
    axis = int(random.integers(2))
    return np.mean([np.roll(pixels, step, axis) for step in range(pixels.shape[axis] // 25 + 2)], axis=0)


def _speckled(pixels: np.ndarray, random: Random) -> np.ndarray:
    hit = random.random(pixels.shape[:2])
    pixels[hit < 0.015], pixels[hit > 0.985] = 0, 255
    return pixels


def _striped(pixels: np.ndarray, random: Random) -> np.ndarray:
    return pixels + 20 * np.sin(np.arange(len(pixels)) * random.uniform(0.5, 1.2))[:, None, None]


def _cut_off(pixels: np.ndarray, random: Random) -> np.ndarray:
    pixels[int(len(pixels) * random.uniform(0.45, 0.7)) :] = random.integers(0, 256, 3)
    return pixels


def _lettered(image: Image.Image, random: Random) -> Image.Image:
    edge, mask = max(image.size), Image.new("L", (2 * max(image.size),) * 2)
    font = ImageFont.load_default(max(8, edge * random.uniform(0.06, 0.1)))
    words = str(random.choice(["SAMPLE", "(c) 2011 Studio", "do not copy", "example.org"]))
    for top in range(0, 2 * edge, int(edge * random.uniform(0.22, 0.35))):
        ImageDraw.Draw(mask).text((edge * 0.65, top), words, int(random.integers(110, 190)), font)
    mask = mask.rotate(random.choice([0, 0, 25])).crop(
        (edge // 2, edge // 2, edge // 2 + image.width, edge // 2 + image.height)
    )
    return Image.composite(Image.new("RGB", image.size, str(random.choice(["white", "silver"]))), image, mask)


KINDS: dict[str, Callable[[Image.Image, Random], Image.Image]] = {
    "shaken": _on_pixels(_shaken),
    "soft": lambda image, random: image.filter(ImageFilter.BoxBlur(min(image.size) / 90)),
    "speckled": _on_pixels(_speckled),
    "fine_noise": _on_pixels(lambda pixels, random: pixels + random.uniform(-35, 35, pixels.shape)),
    "striped": _on_pixels(_striped),
    "overexposed": _on_pixels(lambda pixels, random: pixels * 2.5 + 30),
    "faded": lambda image, random: ImageEnhance.Contrast(image).enhance(0.25),
    "few_colours": lambda image, random: ImageOps.posterize(image, 2),
    "negative": lambda image, random: ImageOps.invert(image),
    "pixelated": lambda image, random: scaled(image, 0.2).resize(image.size, Image.Resampling.NEAREST),
    "squeezed": lambda image, random: opened(saved(image, int(random.integers(4, 12)))),
    "oversharpened": lambda image, random: image.filter(ImageFilter.UnsharpMask(3, 500, 0)),
    "cut_off": _on_pixels(_cut_off),
    "lettered": _lettered,
    "turned": lambda image, random: image.transpose(Image.Transpose.ROTATE_270),
    "upside_down": lambda image, random: image.transpose(Image.Transpose.ROTATE_180),
}
