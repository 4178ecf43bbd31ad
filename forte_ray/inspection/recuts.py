"""Mirrored and cropped copies within one set. Hashes miss them, so each picture is tried against its nearest."""

from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from forte_ray.cleaning.look_alikes import LOOK_ALIKES
from forte_ray.dedup.alignment import parsed_grid, place_in
from forte_ray.inspection.nearest import Judge, Match, Matches, Neighbour
from forte_ray.inspection.pictures import ComparedPicture, PictureSet, look_alike

_CANDIDATES = 4  # one of which is the picture itself


@dataclass(frozen=True)
class Recuts:
    matches: Matches

    @classmethod
    def among(cls, distinct: PictureSet, sample: pa.Table) -> Self:
        return cls(Matches.find(distinct, distinct, Judge(_CANDIDATES, _as_whole), sample, "Crops"))

    def wholes(self, table: pa.Table) -> pa.Array:
        """Return LOOK_ALIKES with the picture that shows most around each row, or null if it seems cut from none."""
        return pa.array(
            [[matches[0].item] if matches else None for matches in self.matches.of(table)], LOOK_ALIKES
        )


def _as_whole(picture: ComparedPicture, candidate: Neighbour) -> Match | None:
    """Of two mirror images, the better file is the whole."""
    other = candidate.picture
    if other.row == picture.row:
        return None
    grid, other_grid = parsed_grid(picture.grid), parsed_grid(other.grid)
    placement = None if grid is None or other_grid is None else place_in(other_grid, grid)
    is_better = (other.quality, -other.row) > (picture.quality, -picture.row)
    if not placement or (placement.box.is_whole and not is_better):
        return None
    return Match(look_alike(other, placement), rank=round(placement.box.width * placement.box.height, 2))
