"""The rows of a set that are also in another, such as training images that are copies of test images."""

import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from forte_ray.cleaning.look_alikes import LOOK_ALIKES
from forte_ray.columns import ID, PATIENT, PIXEL_GRID, VOLUME, are_parts
from forte_ray.dedup.alignment import parsed_grid, place_in
from forte_ray.dedup.confirmation import are_near_copies
from forte_ray.detection.mri.scan_summaries import first_of_each_volume
from forte_ray.detection.space import Space
from forte_ray.executor import Both, Executor
from forte_ray.inspection.nearest import Judge, Match, Matches, Neighbour
from forte_ray.inspection.pictures import ComparedPicture, PictureSet, look_alike

LEAK_OF = "leak_of"

_CANDIDATES = 8
_AS_CROPS = 4  # so many of those are also tried as crops and mirror images, which takes longer


@dataclass(frozen=True)
class Leaks:
    matches: Matches
    scans: Mapping[str, str]  # for each patient of the other set, the first scan
    has_grids: bool  # whether the other set does

    @classmethod
    def against(cls, own: Executor, other: Executor, space: Space, sample: pa.Table, near: bool) -> Self:
        """Compare two sets by an encoder that both have. Unless ``near`` is set, only exact copies count."""
        about = other.blocks([VOLUME, PATIENT, PIXEL_GRID])
        scans, grids = about.map_reduce(lambda table: Both(_scans_in(table), _grids_in(table)))
        judge = Judge(_CANDIDATES, functools.partial(_as_leak, near=near))
        matches = Matches.find(PictureSet(own, space), PictureSet(other, space), judge, sample, "Leaks")
        return cls(matches, dict(sorted(scans, reverse=True)), grids > 0)

    def of(self, table: pa.Table, good: np.ndarray) -> tuple[pa.Array, pa.Array]:
        """Return the id in the other set that each row surely repeats, and LOOK_ALIKES that it may repeat.

        An exact copy is sure. So is a slice whose patient is in the other set, and it gets that patient's scan.
        """
        leaks = np.full(len(table), None)
        look_alikes: list[Any] = [None] * len(table)
        for place, matches in itertools.compress(enumerate(self.matches.of(table)), good):
            leaks[place] = next((match.item[ID] for match in matches if match.is_exact), None)
            if matches and not leaks[place]:
                look_alikes[place] = [match.item for match in matches[:_CANDIDATES]]
        if VOLUME in table.column_names:
            by_patient = np.array([self.scans.get(patient) for patient in table[PATIENT].to_pylist()], object)
            leaks = np.where(by_patient.astype(bool) & are_parts(table), by_patient, leaks)
        return pa.array(leaks, pa.string()), pa.array(look_alikes, LOOK_ALIKES)


def _as_leak(picture: ComparedPicture, candidate: Neighbour, near: bool) -> Match | None:
    other, place, distance = candidate
    if other.key == picture.key or (near and are_near_copies(picture.signature, other.signature)):
        return Match(look_alike(other, None), distance, is_exact=other.key == picture.key)
    grid, other_grid = parsed_grid(picture.grid), parsed_grid(other.grid)
    if not near or place >= _AS_CROPS or grid is None or other_grid is None:
        return None
    if placement := place_in(other_grid, grid):
        return Match(look_alike(other, placement), distance)
    if placement := place_in(grid, other_grid):
        return Match(look_alike(other, placement.turned()), distance)
    return None


def _grids_in(table: pa.Table) -> int:
    return len(table[PIXEL_GRID].drop_null()) if PIXEL_GRID in table.column_names else 0


def _scans_in(table: pa.Table) -> list[tuple[str, str]]:
    """Return the patient and the name of each scan."""
    if VOLUME not in table.column_names:
        return []
    scans = first_of_each_volume(table.select([VOLUME, PATIENT]).drop_null())
    return list(zip(scans[PATIENT].to_pylist(), scans[VOLUME].to_pylist(), strict=True))
