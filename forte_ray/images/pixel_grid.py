"""A picture at 48 by 48 pixels, by which a mirrored or cropped copy is confirmed.

Stored embeddings hold it, in the column `pixel_grid`, so its form must not change.
"""

import base64
from collections.abc import Sequence

import numpy as np

from forte_ray.arrays import Array, as_type, on_host
from forte_ray.images.facts import Facts
from forte_ray.images.small_copies import block_means, brightness_and_colour

EDGE, COLOUR_EDGE = 48, 12
GRID = np.dtype(
    [
        ("aspect", ">f4"),  # the picture's width over its height
        ("brightness", "u1", (EDGE, EDGE)),
        ("colour", "u1", (2, COLOUR_EDGE, COLOUR_EDGE)),
    ]
)


def pixel_grids(copies: Array, facts: Sequence[Facts]) -> list[str]:
    """Return a record of ``GRID`` in Base64 for each picture, from its small copy."""
    brightness, *colour = brightness_and_colour(copies, EDGE)
    records = np.empty(len(facts), GRID)
    records["aspect"] = [about.decoded_size[0] / about.decoded_size[1] for about in facts]
    records["brightness"] = on_host(as_type(brightness, "uint8"))
    for band, plane in enumerate(colour):
        records["colour"][:, band] = on_host(block_means(plane, COLOUR_EDGE))
    return [base64.b64encode(record.tobytes()).decode() for record in records]
