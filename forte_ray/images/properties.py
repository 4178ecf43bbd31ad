"""Plain measurements of a picture, by which an audit can say what has changed. docs/outputs.md lists them.

Each is made to move with one kind of change alone: darkening a picture leaves its contrast as it was, and padding it
leaves its brightness. Stored models hold them, so their values must not change.
"""

from collections.abc import Sequence

import numpy as np

from forte_ray.arrays import Array, as_type, beside, library_of, on_host
from forte_ray.columns import PARTLY_READ
from forte_ray.images.facts import Facts
from forte_ray.images.small_copies import EDGE, grey

Properties = dict[str, str | float | None]

_BORDER_TOLERANCE = 8  # in levels of 255
_NEAR_WHITE, _NEAR_BLACK, _NEAR_GREY = 235, 20, 16


def properties(copies: Array, facts: Sequence[Facts]) -> list[Properties]:
    """Return the properties of a batch of pictures, from their small copies."""
    return [
        _of_file(about) | _of_pixels(*sums)
        for about, sums in zip(facts, on_host(_sums(copies)).tolist(), strict=True)
    ]


def _of_file(facts: Facts) -> Properties:
    width, height = facts.size
    return {
        "width": width,
        "height": height,
        "aspect": round(facts.decoded_size[0] / facts.decoded_size[1], 3),
        "bytes_per_pixel": round(facts.file_bytes / (width * height), 4) or None,
        **({PARTLY_READ: True} if facts.partial else {}),
        **(facts.header._asdict() if facts.header else {}),
    }


def _of_pixels(
    pixels: float, levels: float, squares: float, curvature: float, chroma: float, *border: float
) -> Properties:
    mean = levels / pixels
    spread = max(squares / pixels - mean**2, 0) ** 0.5
    return {
        "brightness": round(mean / 255, 3),
        "contrast_ratio": round(spread / (mean + 1), 3),
        "sharpness": round(curvature / pixels / (spread + 1), 3),
        "colourfulness": round(chroma / pixels / (mean + 1), 3),
        "border_share": round(1 - pixels / EDGE**2, 3),
        "border_colour": _colour_name(border) if pixels < EDGE**2 else "none",
    }


def _colour_name(colour: Sequence[float]) -> str:
    if min(colour) >= _NEAR_WHITE:
        return "white"
    if max(colour) <= _NEAR_BLACK:
        return "black"
    return "grey" if max(colour) - min(colour) <= _NEAR_GREY else "coloured"


def _sums(copies: Array) -> Array:
    """Return the (n, 8) arguments of ``_of_pixels``, which are summed inside any borders.

    The sums along a row are whole numbers that float32 holds exactly, so every device gives the same.
    """
    library = library_of(copies)
    rows, columns, border = _inside_borders(copies)

    def total(values: Array, rows: Array, columns: Array) -> Array:
        along_rows = library.einsum("nyx,nx->ny", as_type(values, "float32"), as_type(columns, "float32"))
        return (as_type(along_rows, "float64") * rows).sum(axis=1)

    def with_neighbours(inside: Array) -> Array:
        return inside[:, :-2] & inside[:, 2:]

    levels = grey(copies)
    down = total(abs(library.diff(levels, n=2, axis=1)), with_neighbours(rows), columns)
    across = total(abs(library.diff(levels, n=2, axis=2)), rows, with_neighbours(columns))
    chroma = library.amax(copies, axis=1) - library.amin(copies, axis=1)
    sums = [
        as_type(rows.sum(axis=1) * columns.sum(axis=1), "float64"),
        total(levels, rows, columns),
        total(levels * levels, rows, columns),
        down + across,
        total(chroma, rows, columns),
    ]
    return library.concat([library.stack(sums, axis=1), as_type(border, "float64")], axis=1)


def _inside_borders(copies: Array) -> tuple[Array, Array, Array]:
    """Return (n, EDGE) masks of the rows and of the columns inside any borders of one colour, and that colour.

    The first corner's colour is tried, and then the last one's. A flat picture has no borders.
    """
    library = library_of(copies)
    first, last = copies[:, :, 0, 0], copies[:, :, -1, -1]
    first_rows, first_columns = _around_other_colours(copies, first)
    last_rows, last_columns = _around_other_colours(copies, last)
    first_finds_none = (first_rows & first_columns).all(axis=1, keepdims=True)
    rows = library.where(first_finds_none, last_rows, first_rows)
    columns = library.where(first_finds_none, last_columns, first_columns)
    is_flat = ~rows.any(axis=1, keepdims=True)
    return rows | is_flat, columns | is_flat, library.where(first_finds_none, last, first)


def _around_other_colours(copies: Array, colours: Array) -> tuple[Array, Array]:
    """Return masks of the rows and the columns of the least box around all that differs from each (n, 3) colour."""
    library = library_of(copies)
    levels = as_type(colours, "int16")[:, :, None, None]
    least, most = (
        as_type((levels + gap).clip(0, 255), "uint8") for gap in (-_BORDER_TOLERANCE, _BORDER_TOLERANCE)
    )
    differs = ((copies < least) | (copies > most)).any(axis=1)
    places = beside(copies, np.arange(EDGE))

    def from_first_to_last(found: Array) -> Array:
        first = library.amin(library.where(found, places, EDGE), axis=1, keepdims=True)
        last = library.amax(library.where(found, places, -1), axis=1, keepdims=True)
        return (first <= places) & (places <= last)

    return from_first_to_last(differs.any(axis=2)), from_first_to_last(differs.any(axis=1))
