"""All that is taken from a batch of pictures besides the encoders' pixels, as far as it is wanted."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from forte_ray.arrays import Array
from forte_ray.images.facts import Facts
from forte_ray.images.perceptual_hash import near_hashes
from forte_ray.images.pixel_grid import pixel_grids
from forte_ray.images.properties import properties
from forte_ray.images.signature import signatures

Measures = dict[str, list[Any]]  # by a field of ``Wanted``, a value for each picture


class Wanted(NamedTuple):
    exact_hash: bool = False
    near_hash: bool = False
    signature: bool = False
    properties: bool = False
    grid: bool = False

    @property
    def small_copies(self) -> bool:
        return self.near_hash or self.signature or self.properties or self.grid


def measure(copies: Array, opacities: Array | None, facts: Sequence[Facts], wanted: Wanted) -> Measures:
    """Return the wanted measures that come from the pictures' small copies, which may be on either device."""
    measures: Measures = {}
    if wanted.near_hash:
        measures["near_hash"] = near_hashes(copies, facts)
    if wanted.signature:
        measures["signature"] = signatures(copies, opacities, facts)
    if wanted.properties:
        measures["properties"] = properties(copies, facts)
    if wanted.grid:
        measures["grid"] = pixel_grids(copies, facts)
    return measures
