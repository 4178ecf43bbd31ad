"""How an encoder wants its images resized and cropped."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from forte_ray.images.resizing import FAST_FILTERS, resized

_MAX_WASTE = 32  # resized pixels for each one kept
MAX_ASPECT = 16  # of a picture that is resized in the fast ways


@dataclass(frozen=True)
class Geometry:
    """Resize, then cut out the centre. Sizes are (height, width)."""

    shortest_edge: int | None  # keeps the shape
    size: tuple[int, int] | None  # stretches
    crop: tuple[int, int]
    resample: int  # one of Pillow's filters

    @property
    def edge(self) -> int:
        """The edge of the smallest square image that is not enlarged."""
        return self.shortest_edge or max(self.size or self.crop)

    def whole(self) -> "Geometry":
        """Return the geometry that squeezes all of an image into the same crop."""
        return Geometry(None, self.crop, self.crop, self.resample)

    def scaled_to(self, edge: int) -> "Geometry":
        """Return the geometry that shows the same part of an image, with a crop that is ``edge`` pixels high."""

        def scaled(length: int) -> int:
            return round(length * edge / self.crop[0])

        size = self.size and (scaled(self.size[0]), scaled(self.size[1]))
        shortest = self.shortest_edge and scaled(self.shortest_edge)
        return Geometry(shortest, size, (edge, scaled(self.crop[1])), self.resample)

    def layout(self, size: tuple[int, int]) -> tuple[int, int, int, int]:
        """Return the resized height and width, and the crop's top and left, for a picture's width and height."""
        height, width = self.size or (int(self.edge * edge / min(size)) for edge in size[::-1])
        return height, width, (height - self.crop[0]) // 2, (width - self.crop[1]) // 2

    def apply(self, image: Image.Image) -> np.ndarray:
        """Return the (height, width, 3) uint8 crop. This is faster than ``by_pillow``, and differs from it by
        rounding.
        """
        resample = Image.Resampling(self.resample)
        if resample not in FAST_FILTERS or min(image.size) < max(self.edge, max(image.size) / MAX_ASPECT):
            return self.by_pillow(image)
        height, width, top, left = self.layout(image.size)
        rows, columns = self.crop

        def span(whole: int, scaled: int, start: int, length: int) -> tuple[float, float]:
            first = start * whole / scaled
            return first, min(length * whole / scaled, whole - first)

        # Across and then down, as Pillow mostly does: each pass rounds and clips.
        x, across = span(image.width, width, left, columns)
        y, down = span(image.height, height, top, rows)
        narrowed = resized(image, (columns, image.height), resample, (x, 0, across, image.height))
        return np.asarray(resized(narrowed, (columns, rows), resample, (0, y, columns, down)))

    def by_pillow(self, image: Image.Image) -> np.ndarray:
        """Return the crop just as a Transformers image processor makes it."""
        height, width, top, left = self.layout(image.size)
        rows, columns = self.crop
        resample = Image.Resampling(self.resample)
        if height * width <= _MAX_WASTE * rows * columns:
            return np.asarray(
                image.resize((width, height), resample).crop((left, top, left + columns, top + rows))
            )
        # A very thin image would take gigabytes. Resizing only the part that is kept rounds a little differently.
        box = (
            left * image.width / width,
            top * image.height / height,
            (left + columns) * image.width / width,
            (top + rows) * image.height / height,
        )
        return np.asarray(image.resize((columns, rows), resample, box))
