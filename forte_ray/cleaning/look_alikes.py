"""A column's type for the pictures that a row may be a crop, a mirror image or a leak of."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from forte_ray.columns import ID
from forte_ray.dedup.alignment import Box, Placement

LOOK_ALIKES = pa.list_(pa.struct({"row": pa.int64(), ID: pa.string(), "placement": pa.list_(pa.float64())}))


def placement_of(item: Mapping[str, Any]) -> Placement | None:
    numbers = item["placement"]
    return Placement(Box(*numbers[:4]), *map(bool, numbers[4:])) if numbers else None
