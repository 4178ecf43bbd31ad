"""What a page's script is given, within the room that there is for it."""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from forte_ray.auditing.shortlist import KIND, LABELS
from forte_ray.columns import ERROR, ID, ROW, SUSPECT_GROUP
from forte_ray.report.rows import Named, ReportRows
from forte_ray.report.thumbnail import LARGE, SMALL
from forte_ray.report.thumbnail_source import ThumbnailSource

MOST_PICTURED = 500  # rows, each with its nearest image

_ROWS_SHARE = 0.35  # of the room
_BEFORE_THE_MAP = 150  # rows get their pictures first
_LONGEST_TEXT = 300

BATCH, TRUSTED = 0, 1
Image = tuple[int, Named]  # with its side


def clipped(text: Any, length: int = _LONGEST_TEXT) -> str:
    """Shorten a long text to its two ends."""
    text = str(text)
    return text if len(text) <= length else f"{text[: length // 3]}…{text[length // 3 - length + 1 :]}"


def as_json(content: Any) -> str:
    """Return JSON for a script element, which only a `<` could end."""
    return json.dumps(content, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def _images_of(row: dict[str, Any], other: int) -> list[Image]:
    """Return a row's image, and the one to show beside it if there is one."""
    if row[ERROR] is not None:
        return []
    images = [(BATCH, Named(row[ROW], row[ID]))]
    side, beside = (
        (BATCH, row["copy_of"]) if row[KIND] in ("copy", "conflict") else (other, row["nearest_id"])
    )
    if beside is not None:
        images.append((side, Named(None, beside)))
    return images


@dataclass(frozen=True)
class Pictures:
    thumbnails: dict[Image, str] = field(default_factory=dict)  # the most wanted first
    missing_reasons: list[str] = field(default_factory=list)  # why some are missing

    @classmethod
    def find(
        cls,
        first: Iterable[Image],
        report_rows: ReportRows,
        thumbnail_sources: Sequence[ThumbnailSource] | None,
        other: int,
    ) -> Self:
        """Make the thumbnails, those of ``first`` first. ``other`` is the side that rows' nearest images are on."""
        if not thumbnail_sources:
            return cls({}, ["Thumbnails are turned off."])
        rows = [_images_of(row, other) for row in report_rows.rows if row[ERROR] is None][:MOST_PICTURED]
        on_the_map = [
            (TRUSTED if spot.kind == "trusted" else BATCH, spot.image) for spot in report_rows.spots
        ]
        edges = dict.fromkeys(itertools.chain(first, *rows[:_BEFORE_THE_MAP]), LARGE)
        edges |= {image: SMALL for image in on_the_map if image not in edges}
        edges |= dict.fromkeys(itertools.chain(*rows[_BEFORE_THE_MAP:]), LARGE)

        made: dict[Image, str] = {}
        missing_reasons = []
        for side, thumbnail_source in enumerate(thumbnail_sources):
            of_side, missing_reason = thumbnail_source.find(
                {name: edge for (where, name), edge in edges.items() if where == side}
            )
            made |= {(side, name): thumbnail for name, thumbnail in of_side.items()}
            if missing_reason:
                missing_reasons.append(missing_reason)
        return cls({image: made[image] for image in edges if image in made}, missing_reasons)


def _fitting(things: Iterable[Any], room: float) -> Iterator[Any]:
    for thing in things:
        if (room := room - len(as_json(thing)) - 1) < 0:
            return
        yield thing


def script_data(
    report_rows: ReportRows, pictures: Pictures, strips: Sequence[Sequence[Image]], other: int, room: int
) -> dict[str, Any]:
    """Return the page's data within ``room`` bytes. Ids are never cut short.

    A picture is a place in the list of pictures, and one that is past its end was left out.
    """
    places = {image: place for place, image in enumerate(pictures.thumbnails)}

    def listed(row: dict[str, Any]) -> dict[str, Any]:
        images = _images_of(row, other)
        fields = {
            ID: row[ID],
            "row": row[ROW],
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
        return {name: value for name, value in fields.items() if value is not None}

    spots = [
        {
            "x": x,
            "y": y,
            KIND: kind,
            ID: clipped(image.id),
            "picture": places.get((int(kind == "trusted"), image)),
        }
        for x, y, kind, image in report_rows.spots
    ]
    data: dict[str, Any] = {"spots": spots, "strips": [list(map(places.get, strip)) for strip in strips]}
    data["rows"] = list(_fitting(map(listed, report_rows.rows), _ROWS_SHARE * (room - len(as_json(data)))))
    return data | {"pictures": list(_fitting(pictures.thumbnails.values(), room - len(as_json(data))))}
