"""What is compared of a set's rows in the search for crops, mirror images and leaks."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.cleaning.shortlist import random_order
from forte_ray.columns import COPY_COLUMNS, ID, PIXEL_GRID, ROW, list_array, usable
from forte_ray.dedup.alignment import Placement
from forte_ray.dedup.clusters import COPY, PERCEPTUAL_HASH
from forte_ray.dedup.confirmation import described_by, signatures_in
from forte_ray.detection.row_keys import row_keys
from forte_ray.detection.space import Space
from forte_ray.executor import Blocks, Executor

VECTOR = "vector"  # of unit length, in float16


class ComparedPicture(NamedTuple):
    row: int
    id: str
    key: int  # equal for exact copies
    quality: int
    signature: str | None
    # None also if the file holds more than its picture shows, such as opacity or further frames.
    grid: str | None


def look_alike(picture: ComparedPicture, placement: Placement | None) -> dict[str, Any]:
    """Return an item of LOOK_ALIKES. In the placement, that picture comes first."""
    numbers = placement and [*placement.box, placement.mirrored, placement.of_first]
    return {"row": picture.row, ID: picture.id, "placement": numbers and list(map(float, numbers))}


def pictures_in(table: pa.Table) -> list[ComparedPicture]:
    return list(map(ComparedPicture, *(table[name].to_pylist() for name in ComparedPicture._fields)))


@dataclass(frozen=True)
class PictureSet:
    """Those of an executor's rows that have not failed, and that ``wanted`` gives a mask of."""

    executor: Executor
    space: Space  # of one encoder
    wanted: Callable[[pa.Table], np.ndarray] = usable
    with_signatures: bool = True

    @property
    def size(self) -> int:
        """About how many bytes the pictures take."""
        (width,) = self.space.widths.values()
        return self.executor.count * (2 * width + 3600 + 2400 * self.with_signatures)

    def blocks(self, share: float = 1) -> Blocks:
        """Return the fields of ``ComparedPicture`` and VECTOR, for all the pictures or a random share."""
        describe = functools.partial(_described, self.space, self.wanted, self.with_signatures, share)
        return self.executor.blocks([*self.space.columns, *COPY_COLUMNS, PIXEL_GRID]).mapped(describe)


def _described(
    space: Space,
    wanted: Callable[[pa.Table], np.ndarray],
    with_signatures: bool,
    share: float,
    table: pa.Table,
) -> pa.Table:
    table = table.filter(wanted(table) & (random_order(table) / 2**64 <= share))
    table, vectors = space.vectors(table)
    table = table.filter(usable(table))
    (matrix,) = vectors.values()
    keys, signatures = row_keys(table, space, None), signatures_in(table)
    qualities, unseen = described_by(signatures, keys[PERCEPTUAL_HASH].combine_chunks())
    nothing = pa.nulls(len(table), pa.string())
    grids = (
        pc.if_else(unseen == 0, table[PIXEL_GRID], nothing) if PIXEL_GRID in table.column_names else nothing
    )
    columns = table[ROW], table[ID], keys[COPY], qualities, signatures if with_signatures else nothing, grids
    return pa.table([*columns, list_array(matrix.astype(np.float16))], [*ComparedPicture._fields, VECTOR])
