"""The rows of a set that are also in another, such as training images that are copies of test images."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from forte_ray.cleaning.look_alikes import LOOK_ALIKES
from forte_ray.columns import PATIENT, VOLUME, are_parts
from forte_ray.dedup.alignment import parsed_grid, place_in
from forte_ray.dedup.confirmation import are_near_copies
from forte_ray.detection.mri.scan_summaries import first_of_each_volume
from forte_ray.detection.space import Space
from forte_ray.errors import DeadEnd
from forte_ray.executor import Executor
from forte_ray.inspection.picture_index import IndexedPicture, PictureIndex, look_alike

LEAK_OF = "leak_of"

_CANDIDATES = 8
_AS_CROPS = 4  # so many of those are also tried as crops and mirror images, which takes longer


@dataclass(frozen=True)
class Leaks:
    pictures: PictureIndex  # of the other set
    scans: Mapping[str, str]  # for each of its patients, the first scan
    near: bool  # whether more than exact copies count

    @classmethod
    def against(cls, other: Executor, space: Space, near: bool) -> Self:
        """Index the other set. ``space`` is of an encoder that both sets have."""
        size = PictureIndex.bytes_for(other.count, space)
        if not other.has_room(size):
            raise DeadEnd(
                f"The set of --against takes an index of {size / 2**30:,.1f} GiB, which this cluster has no room for. "
                "Add memory, or give it in parts."
            )
        pairs = sorted(other.blocks().map_reduce(_scans_in), reverse=True)
        return cls(PictureIndex.of(other, space), dict(pairs), near)

    def of(self, table: pa.Table, good: np.ndarray) -> tuple[pa.Array, pa.Array]:
        """Return the id in the other set that each row surely repeats, and LOOK_ALIKES that it may repeat.

        An exact copy is sure. So is a slice whose patient is in the other set, and it gets that patient's scan.
        """
        leaks = np.full(len(table), None)
        look_alikes: list[Any] = [None] * len(table)
        candidates = self.pictures.candidates(table.filter(good), _CANDIDATES)
        for place, (picture, nearest) in zip(np.flatnonzero(good), candidates, strict=True):
            leaks[place] = next((other.id for other in nearest if other.key == picture.key), None)
            if self.near and not leaks[place]:
                look_alikes[place] = list(_look_alikes(picture, nearest)) or None
        if VOLUME in table.column_names:
            by_patient = np.array([self.scans.get(patient) for patient in table[PATIENT].to_pylist()], object)
            leaks = np.where(by_patient.astype(bool) & are_parts(table), by_patient, leaks)
        return pa.array(leaks, pa.string()), pa.array(look_alikes, LOOK_ALIKES)


def _look_alikes(picture: IndexedPicture, nearest: Sequence[IndexedPicture]) -> Iterator[dict[str, Any]]:
    grid = parsed_grid(picture.grid)
    for rank, other in enumerate(nearest):
        if are_near_copies(picture.signature, other.signature):
            yield look_alike(other, None)
        elif rank < _AS_CROPS and grid is not None and (other_grid := parsed_grid(other.grid)) is not None:
            if placement := place_in(other_grid, grid):
                yield look_alike(other, placement)
            elif placement := place_in(grid, other_grid):
                yield look_alike(other, placement.turned())


def _scans_in(table: pa.Table) -> list[tuple[str, str]]:
    """Return the patient and the name of each scan."""
    if VOLUME not in table.column_names:
        return []
    scans = first_of_each_volume(table.select([VOLUME, PATIENT]).drop_null())
    return list(zip(scans[PATIENT].to_pylist(), scans[VOLUME].to_pylist(), strict=True))
