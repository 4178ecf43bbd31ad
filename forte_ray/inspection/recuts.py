"""Mirrored and cropped copies within one set. Hashes miss them, so the index of its distinct pictures proposes them."""

import functools
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from forte_ray.cleaning.duplicates import Copies
from forte_ray.cleaning.look_alikes import LOOK_ALIKES
from forte_ray.cleaning.units import DISTINCT
from forte_ray.dedup.alignment import parsed_grid, place_in
from forte_ray.detection.space import Space
from forte_ray.executor import Executor, Step
from forte_ray.inspection.picture_index import IndexedPicture, PictureIndex, look_alike
from forte_ray.notes import note

_CANDIDATES = 4  # one of which is the picture itself


@dataclass(frozen=True)
class Recuts:
    pictures: PictureIndex

    @classmethod
    def among(cls, executor: Executor, space: Space, copies: Copies, keys_of: Step) -> Self | None:
        """Index the distinct pictures. Return None, with a warning, if the cluster has no room for that."""
        size = PictureIndex.bytes_for(executor.count, space)
        if not executor.has_room(size):
            note(
                "no_room_for_crops",
                f"Mirrored and cropped copies are not looked for, since that takes an index of {size / 2**30:,.1f} "
                "GiB. Add memory to the cluster, or inspect the set in parts.",
            )
            return None
        return cls(PictureIndex.of(executor, space, functools.partial(_is_distinct, copies, keys_of)))

    def wholes(self, table: pa.Table, distinct: np.ndarray) -> pa.Array:
        """Return LOOK_ALIKES with the picture that each ``distinct`` row seems to be cut from, or else null."""
        wholes: list[Any] = [None] * len(table)
        candidates = self.pictures.candidates(table.filter(distinct), _CANDIDATES)
        for place, (picture, nearest) in zip(np.flatnonzero(distinct), candidates, strict=True):
            wholes[place] = _whole_of(picture, nearest)
        return pa.array(wholes, LOOK_ALIKES)


def _is_distinct(copies: Copies, keys_of: Step, table: pa.Table) -> np.ndarray:
    return copies.columns(keys_of(table))[DISTINCT].to_numpy()


def _whole_of(picture: IndexedPicture, candidates: list[IndexedPicture]) -> list[dict[str, Any]] | None:
    """Return the picture that shows most around this one. Of two mirror images, the better file is the whole."""
    grid = parsed_grid(picture.grid)
    wholes = {}
    for other in candidates:
        other_grid = parsed_grid(other.grid)
        if other.row == picture.row or grid is None or other_grid is None:
            continue
        placement = place_in(other_grid, grid)
        is_better = (other.quality, -other.row) > (picture.quality, -picture.row)
        if placement and (is_better or not placement.box.is_whole):
            share = round(placement.box.width * placement.box.height, 2)
            wholes[share, -other.quality, other.row] = look_alike(other, placement)
    return [wholes[min(wholes)]] if wholes else None
