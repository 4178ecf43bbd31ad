"""What a page's script is given, within the room that there is for it."""

import functools
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from forte_ray.report.depths import at_same_depths
from forte_ray.report.heat import heat_picture
from forte_ray.report.thumbnail import LARGE, SMALL, Thumbnail
from forte_ray.report.thumbnail_source import ThumbnailSource
from forte_ray.report.units import MOST_NOTABLE_PICTURED, MOST_PICTURED, OWN, Image, Unit

_EARLY_KEPT = 60
_BEFORE_THE_MAP = 150  # units get their pictures first
_UNITS_SHARE = 0.35  # of the room
_LONGEST_TEXT = 300


def clipped(text: Any, length: int = _LONGEST_TEXT) -> str:
    """Shorten a long text to its two ends."""
    text = str(text)
    return text if len(text) <= length else f"{text[: length // 3]}…{text[length // 3 - length + 1 :]}"


def as_json(content: Any) -> str:
    """Return JSON for a script element, which only a `<` could end."""
    return json.dumps(content, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def _images_by_unit(units: Sequence[Unit]) -> list[Sequence[Image]]:
    """Return the images of the units that get pictures, the most wanted first."""
    with_images = [unit for unit in units if unit.images]
    notable = [unit for unit in with_images if unit.tags != ["kept"]][:MOST_NOTABLE_PICTURED]
    kept = [unit for unit in with_images if unit.tags == ["kept"]][: MOST_PICTURED - len(notable)]
    # Some kept units come early, so that a page which is short of room still has pictures of them.
    in_order = (
        *notable[:_BEFORE_THE_MAP],
        *kept[:_EARLY_KEPT],
        *notable[_BEFORE_THE_MAP:],
        *kept[_EARLY_KEPT:],
    )
    return [[*unit.images, *unit.beside_images] for unit in in_order]


@dataclass(frozen=True)
class Pictures:
    thumbnails: dict[Image, Thumbnail] = field(default_factory=dict)  # the most wanted first
    missing_reasons: list[str] = field(default_factory=list)  # why some are missing

    @classmethod
    def find(
        cls,
        first: Iterable[Image],
        units: Sequence[Unit],
        on_the_map: Iterable[Image],
        sources: Sequence[ThumbnailSource] | None,
    ) -> Self:
        """Make the thumbnails, those of ``first`` first. ``sources`` has one for each side."""
        if not sources:
            return cls({}, ["Thumbnails are turned off."])
        by_unit = _images_by_unit(units)
        early = _BEFORE_THE_MAP + _EARLY_KEPT
        edges = dict.fromkeys(itertools.chain(first, *by_unit[:early]), LARGE)
        edges |= {image: LARGE if image.side == OWN else SMALL for image in on_the_map if image not in edges}
        edges |= dict.fromkeys(itertools.chain(*by_unit[early:]), LARGE)
        made: dict[Image, Thumbnail] = {}
        missing_reasons: list[str] = []
        for side, source in enumerate(sources):
            if wanted := {image.name: edge for image, edge in edges.items() if image.side == side}:
                of_side, missing_reason = source.find(wanted)
                made |= {Image(side, name): thumbnail for name, thumbnail in of_side.items()}
                missing_reasons += filter(None, [missing_reason])
        return cls({image: made[image] for image in edges if image in made}, missing_reasons)

    @functools.cached_property
    def _places(self) -> dict[Image, int]:
        return {image: place for place, image in enumerate(self.thumbnails)}

    def figure(self, image: Image) -> dict[str, Any]:
        """Return an image as the script takes it. A place past the end of the page's pictures was left out."""
        return {"id": clipped(image.name.id), "picture": self._places.get(image)}


def _fitting(things: Iterable[Any], room: float) -> Iterator[Any]:
    for thing in things:
        if (room := room - len(as_json(thing)) - 1) < 0:
            return
        yield thing


def bulk_data(
    units: Sequence[Unit], pictures: Pictures, neighbours: Mapping[int, Sequence[int]], room: int
) -> dict[str, Any]:
    """Return the units and the pictures that fit in ``room`` bytes. Ids and labels are never cut short."""

    def listed(unit: Unit) -> dict[str, Any]:
        fields = vars(unit) | {
            "score": unit.score and round(unit.score, 4),
            "error": unit.error and clipped(unit.error),
            "heat": heat_picture(np.array(unit.heat))
            if unit.heat and unit.images[0] in pictures.thumbnails
            else None,
            "cause": unit.cause and clipped(unit.cause),
            "beside": unit.beside if unit.relation == "copy" else unit.beside and clipped(unit.beside),
            "images": [pictures.figure(image)["picture"] for image in unit.images],
            "beside_images": [
                pictures.figure(image)["picture"] for image in at_same_depths(unit, pictures.thumbnails)
            ],
            "alike": None if unit.row is None else neighbours.get(unit.row),
            "changes": unit.changes or None,
            "properties": None,
            "slices": [image.name.id.rpartition("=")[2][:9] for image in unit.images]
            if unit.row is None or len(unit.images) > 1
            else None,
        }
        return {name: value for name, value in fields.items() if value is not None}

    fitted = list(_fitting(map(listed, units), _UNITS_SHARE * room))
    thumbnails = (thumbnail._asdict() for thumbnail in pictures.thumbnails.values())
    return {"units": fitted, "pictures": list(_fitting(thumbnails, room - len(as_json(fitted))))}
