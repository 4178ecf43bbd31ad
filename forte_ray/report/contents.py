"""What a page's script is given, within the room that there is for it."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from forte_ray.columns import ERROR, ID, ROW, SUSPECT_GROUP
from forte_ray.drift.shortlist import KIND, LABELS
from forte_ray.report.exhibits import Exhibits, Named
from forte_ray.report.miniature import LARGE, SMALL
from forte_ray.report.thumbnails import Album

MOST_PICTURED = 500  # rows, each with its nearest image

_ROWS_SHARE = 0.35  # of the room
_BEFORE_THE_MAP = 150  # rows get their pictures first
_LONGEST_TEXT = 300

BATCH, TRUSTED = 0, 1
Image = tuple[int, Named]  # with its side


def clipped(text: Any, length: int = _LONGEST_TEXT) -> str:
    """Both ends of a long text."""
    text = str(text)
    return text if len(text) <= length else f"{text[: length // 3]}…{text[length // 3 - length + 1 :]}"


def as_json(content: Any) -> str:
    """For a script element, which only a `<` could end."""
    return json.dumps(content, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def _images_of(row: dict[str, Any], other: int) -> list[Image]:
    """Its own, and the one to show beside it."""
    if row[ERROR] is not None:
        return []
    beside = (BATCH, row["copy_of"]) if row[KIND] == "copy" else (other, row["nearest_id"])
    return [
        (BATCH, Named(row[ROW], row[ID])),
        *[(beside[0], Named(None, beside[1]))] * (beside[1] is not None),
    ]


@dataclass(frozen=True)
class Pictures:
    found: dict[Image, str] = field(default_factory=dict)  # the most wanted first
    excuses: list[str] = field(default_factory=list)  # why some are missing

    @classmethod
    def find(
        cls, first: Iterable[Image], exhibits: Exhibits, albums: Sequence[Album] | None, other: int
    ) -> Self:
        """``other`` is the side that rows' nearest images are on."""
        if not albums:
            return cls({}, ["Thumbnails are turned off."])
        rows = [_images_of(row, other) for row in exhibits.rows if row[ERROR] is None][:MOST_PICTURED]
        early, late = (
            [image for own in some for image in own]
            for some in (rows[:_BEFORE_THE_MAP], rows[_BEFORE_THE_MAP:])
        )
        spots = [(TRUSTED if spot.kind == "trusted" else BATCH, spot.image) for spot in exhibits.spots]
        wanted = dict.fromkeys([*first, *early], LARGE)
        wanted |= {image: SMALL for image in spots if image not in wanted} | dict.fromkeys(late, LARGE)
        results = [
            album.find({image: edge for (own, image), edge in wanted.items() if own == side})
            for side, album in enumerate(albums)
        ]
        found = {
            (side, image): results[side][0][image] for side, image in wanted if image in results[side][0]
        }
        return cls(found, [excuse for _, excuse in results if excuse])


def _fitting(things: Iterable[Any], room: float) -> Iterator[Any]:
    for thing in things:
        if (room := room - len(as_json(thing)) - 1) < 0:
            return
        yield thing


def script_data(
    exhibits: Exhibits, pictures: Pictures, strips: Sequence[Sequence[Image]], other: int, room: int
) -> dict[str, Any]:
    """A picture is a place in ``pictures``. One that is past its end was left out. Ids are never cut short."""
    places = {image: place for place, image in enumerate(pictures.found)}

    def listed(row: dict[str, Any]) -> dict[str, Any]:
        images = _images_of(row, other)
        own = {
            ID: row[ID],
            KIND: row[KIND],
            "group": row[SUSPECT_GROUP],
            "reason": row["reason"],
            "score": row["score"] and round(row["score"], 4),
            "p": row.get("p_value"),
            "beside": clipped(images[1][1].id) if images[1:] else None,
            "copyOf": row["copy_of"] and clipped(row["copy_of"]),
            ERROR: row[ERROR] and clipped(row[ERROR]),
            LABELS: row[LABELS],
            "pictures": list(map(places.get, images)),
        }
        return {name: value for name, value in own.items() if value is not None}

    spots = [
        {
            "x": x,
            "y": y,
            KIND: kind,
            ID: clipped(image.id),
            "picture": places.get((int(kind == "trusted"), image)),
        }
        for x, y, kind, image in exhibits.spots
    ]
    data: dict[str, Any] = {"spots": spots, "strips": [list(map(places.get, strip)) for strip in strips]}
    data["rows"] = list(_fitting(map(listed, exhibits.rows), _ROWS_SHARE * (room - len(as_json(data)))))
    return data | {"pictures": list(_fitting(pictures.found.values(), room - len(as_json(data))))}
