"""Mirrored and cropped copies within one set. Hashes miss them, so the index of its distinct pictures proposes them."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from forte_ray.auditing.duplicates import COPY_KIND, COPY_OF, COPY_SPLIT, Copies
from forte_ray.auditing.labels import Classes, conflict
from forte_ray.auditing.picture_index import Picture, PictureIndex
from forte_ray.auditing.units import DISTINCT
from forte_ray.dedup.alignment import parsed_grid, place_in
from forte_ray.dedup.confirmation import shows_print
from forte_ray.detection.space import Space
from forte_ray.executor import Executor, Step
from forte_ray.notes import note


@dataclass(frozen=True)
class Recuts:
    pictures: PictureIndex

    @classmethod
    def among(
        cls, executor: Executor, space: Space, classes: Classes, copies: Copies, keys_of: Step
    ) -> Self | None:
        """Index the distinct pictures. Return None, with a warning, if the cluster has no room for that."""
        size = PictureIndex.bytes_for(executor.count, space)
        if not executor.has_room(size):
            note(
                "no_room_for_crops",
                f"Mirrored and cropped copies are not looked for, since that takes an index of {size / 2**30:,.1f} "
                "GiB. Add memory to the cluster, or inspect the set in parts.",
            )
            return None
        return cls(
            PictureIndex.of(executor, space, classes, functools.partial(_is_distinct, copies, keys_of))
        )

    def columns(self, table: pa.Table, cluster: dict[str, pa.ChunkedArray]) -> dict[str, pa.Array]:
        """Return COPY_OF, COPY_KIND and COPY_SPLIT as ``cluster`` has them, with the mirror images and crops added."""
        columns = {name: cluster[name].to_pylist() for name in (COPY_OF, COPY_KIND, COPY_SPLIT)}
        places = np.flatnonzero(cluster[DISTINCT])
        for place, (picture, candidates) in zip(
            places, self.pictures.candidates(table.take(places)), strict=True
        ):
            if original := _original_of(picture, candidates):
                columns[COPY_OF][place] = original.id
                columns[COPY_KIND][place] = _kind_of(picture, original)
                columns[COPY_SPLIT][place] = original.split
        return {name: pa.array(values, pa.string()) for name, values in columns.items()}


def _is_distinct(copies: Copies, keys_of: Step, table: pa.Table) -> np.ndarray:
    return copies.columns(keys_of(table))[DISTINCT].to_numpy()


def _kind_of(picture: Picture, original: Picture) -> str:
    if shows_print(picture.signature) or shows_print(original.signature):
        return "unconfirmed"
    return "conflict" if conflict(picture.filing, original.filing) else "copy"


def _original_of(picture: Picture, candidates: list[Picture]) -> Picture | None:
    """Return the picture that shows most around this one. Of two mirror images, the better file is the original."""
    grid = parsed_grid(picture.grid)
    originals = []
    for other in candidates:
        other_grid = parsed_grid(other.grid)
        if other.row == picture.row or grid is None or other_grid is None:
            continue
        box = place_in(other_grid, grid)
        is_better = (other.quality, -other.row) > (picture.quality, -picture.row)
        if box and (is_better or not box.is_whole):
            originals.append((round(box.width * box.height, 2), -other.quality, other.row, other))
    return min(originals)[-1] if originals else None
