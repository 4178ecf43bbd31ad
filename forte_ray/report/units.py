"""The units that a page lists. A unit is what `export` acts on: an image, or a whole scan."""

import itertools
import json
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from forte_ray.annotations.classes import named_class
from forte_ray.cleaning.row_counts import cause_of
from forte_ray.cleaning.shortlist import FILED_AS, KIND, LABELS, MOST_LISTED, TAGS, Shortlist
from forte_ray.cleaning.units import EARLIER_ID
from forte_ray.columns import (
    CONTRAST,
    DEFECT,
    ERROR,
    HEAT,
    ID,
    PATIENT,
    PROPERTIES,
    REGION,
    ROW,
    SUSPECT_GROUP,
    VOLUME,
)
from forte_ray.detection.mri.scan_model import NEAREST, TrustedScans
from forte_ray.report.thumbnail_source import Named
from forte_ray.schema.properties import joined_properties

OWN, OTHER = 0, 1  # the sides: the run's own images, and the trusted ones or those of --against
# So many units get pictures. Those that stand out come first, and the kept ones have the rest.
MOST_PICTURED, MOST_NOTABLE_PICTURED = 800, 550
_SCANS_WITH_PICTURES = 40
_SLICES_SHOWN = 12
_OF_THE_WHOLE_SCAN = ("extent", "spacing", "order")  # reasons that have no place in a slice
_OTHER_DEPTH = 1.15  # times the usual one, or as much less


class Image(NamedTuple):
    side: int
    name: Named


@dataclass(frozen=True, kw_only=True)
class Unit:
    """script/types.d.ts describes these fields as the page gets them."""

    id: str
    tags: list[str]  # the lists that it is in, one of which is `kept` or `dropped`
    row: int | None = None  # None for a scan
    reason: str | None = None  # why it is dropped, or else why it is shown
    defect: str | None = None
    leads: bool | None = None  # a review, for its defect
    region: Sequence[float] | None = None  # of an image, or of a scan's oddest slice
    heat: Sequence[Sequence[float]] | None = None  # an image's heat map
    p: float | None = None
    beats_all: bool | None = None  # it is odder than every trusted one that it was ranked among
    score: float | None = None
    group: int | None = None
    error: str | None = None
    cause: str | None = None  # the error, as the errors with one cause have it
    earlier: str | None = None  # the id of a row in an earlier batch that it looks like
    label: str | None = None
    suggested: str | None = None
    columns: Sequence[str | None] = ()
    relation: str | None = None  # of the unit beside it: nearest, copy or leak
    beside: str | None = None  # that one's id
    worst: int | None = None  # the place of a scan's oddest slice among its images
    changes: Sequence[int] = ()  # the places of the page's changes that it shows
    properties: str | None = None  # as the column has them. The page doesn't get these.
    images: Sequence[Image] = ()  # an image's own, or some slices of a scan
    beside_images: Sequence[Image] = ()


@dataclass(frozen=True)
class Units:
    listed: list[Unit]  # the most telling first
    totals: Counter[str]  # for each tag, of all the run's units
    columns: Sequence[str] = ()  # the names of their columns

    def __add__(self, other: "Units") -> "Units":
        return Units(self.listed + other.listed, self.totals + other.totals, self.columns or other.columns)


class Labels(NamedTuple):
    """Where a run's classes come from."""

    column: str | None = None  # None for folders
    class_names: Sequence[str] = ()

    @classmethod
    def of(cls, column: str | None, class_names: Mapping[str, Sequence[str]]) -> "Labels":
        return cls(column, class_names.get(column or "", ()))


def listed_rows(shortlist: Shortlist) -> list[dict[str, Any]]:
    """Return the images of a shortlist. The kept ones that are nearest to being dropped alternate with a sample."""
    notable = [row for row in shortlist.notable.to_pylist() if row[TAGS]]
    sample = [row for row in shortlist.drawn.table.to_pylist() if row[TAGS] and row[KIND] == "kept"]
    nearest = shortlist.nearest_kept.table.to_pylist()
    in_turn = filter(None, itertools.chain(*itertools.zip_longest(nearest, sample)))
    return list({row[ROW]: row for row in (*notable, *in_turn)}.values())


def image_units(
    shortlist: Shortlist,
    columns: Sequence[str],
    labels: Labels,
    nearest_side: int,
    with_telling: bool = False,
    least_p: float = 0,
) -> Units:
    units = [_image_unit(row, labels, nearest_side, with_telling, least_p) for row in listed_rows(shortlist)]
    telling = sum("telling" in unit.tags for unit in units)
    return Units(units, shortlist.totals + Counter(telling=telling), columns)


def _image_unit(
    row: Mapping[str, Any], labels: Labels, nearest_side: int, with_telling: bool, least_p: float
) -> Unit:
    relations = {"leak": (row.get("leak_of"), OTHER), "copy": (row["copy_of"], OWN)}
    if row.get("leak_of") == row["copy_of"]:  # it lies in another split of the same set
        del relations["leak"]
    if row[KIND] in ("suspect", "flagged", "seen"):  # such a row is dropped even if it is no copy
        relations = {}
    relations["nearest"] = row["nearest_id"], nearest_side
    relation = next((name for name, (beside, _) in relations.items() if beside is not None), None)
    beside, side = relations[relation or "nearest"]
    return Unit(
        id=row[ID],
        tags=[*row[TAGS], "telling"] if with_telling and row[KIND] == "telling" else row[TAGS],
        row=row[ROW],
        reason=row["reason"] or ("conflict" if row[KIND] == "conflict" else None),
        defect=row.get(DEFECT),
        leads=(row[KIND] == "oddest" and bool(row[DEFECT])) or None,
        region=row.get(REGION),
        heat=row.get(HEAT),
        p=row.get("p_value"),
        beats_all=_is_least(row.get("p_value"), least_p),
        properties=row[PROPERTIES],
        score=row["label_score"] if row[KIND] == "label" else row["score"],
        group=row[SUSPECT_GROUP],
        error=row[ERROR],
        earlier=row.get(EARLIER_ID),
        cause=row[ERROR] and cause_of(row[ERROR]),
        label=row[FILED_AS] and named_class(row[FILED_AS], labels.class_names),
        suggested=row.get("suggested_label"),
        columns=row[LABELS],
        relation=relation,
        beside=beside,
        images=[] if row[ERROR] else [Image(OWN, Named(row[ROW], row[ID]))],
        beside_images=[Image(side, Named(None, beside))] if relation else [],
    )


def _is_least(p_value: float | None, least: float) -> bool | None:
    return (p_value is not None and p_value <= least * (1 + 1e-9)) or None


def scan_units(
    volumes: pa.Table,
    slices_of: Callable[[Sequence[str]], pa.Table],
    trusted: TrustedScans | None = None,
    by: tuple[str, Mapping[str, str | None]] | None = None,
) -> Units:
    """Return the scans of `_volumes.parquet`, the oddest first. ``by`` is a column, with each scan's value."""
    scans = volumes.to_pylist()
    for scan in scans:
        scan["keep"] = scan["keep"] if scan["keep"] is not None else not scan["flagged"] + scan["failed"]
        scan[TAGS] = list(_tags_of(scan))
    scans.sort(key=lambda scan: (scan["keep"], scan.get("p_value") or 1))
    totals = Counter(tag for scan in scans for tag in scan[TAGS])
    slice_ids: dict[str, list[str]] = {}
    slices = slices_of([scan[VOLUME] for scan in scans[:_SCANS_WITH_PICTURES]])
    properties = dict(zip(slices[ID].to_pylist(), joined_properties(slices).to_pylist(), strict=True))
    for volume, name in zip(slices[VOLUME].to_pylist(), properties, strict=True):
        slice_ids.setdefault(volume, []).append(name)
    strips = {scan[VOLUME]: scan["slices"] for scan in trusted.scans} if trusted else {}

    units = []
    for scan in scans[:MOST_LISTED]:
        shown = _spread_out(slice_ids.get(scan[VOLUME], []), scan["most_atypical"])
        middle = properties[shown[len(shown) // 2]] if shown else None
        reason = scan["reason"] or ("oddest" if "oddest" in scan[TAGS] else None)
        if reason == "extent" and trusted and middle:
            reason = _extent_reason(slice_ids[scan[VOLUME]], middle, trusted.depth)
        unit = Unit(
            id=scan[VOLUME],
            tags=scan[TAGS],
            reason=reason,
            beats_all=_is_least(
                scan.get("p_value"), 1 / (trusted.patients_for(scan[CONTRAST]) + 1) if trusted else 0
            ),
            properties=middle,
            region=None if scan["reason"] in _OF_THE_WHOLE_SCAN else scan.get(REGION),
            p=scan.get("p_value"),
            score=scan["mean_score"],
            error=scan.get(ERROR),
            columns=[by[1].get(scan[VOLUME])] if by else [scan[PATIENT]],
            relation="nearest" if scan.get(NEAREST) else None,
            beside=scan.get(NEAREST),
            worst=shown.index(scan["most_atypical"]) if shown else None,
            images=_slices(OWN, shown),
            beside_images=_slices(OTHER, strips.get(scan.get(NEAREST), []) if shown else []),
        )
        units.append(unit)
    return Units(units, totals, [by[0] if by else PATIENT])


def _extent_reason(slice_ids: Sequence[str], properties: str, usual_depth: float) -> str:
    """Return whether a scan of an odd extent is `short` or `long`. If neither, its field of view is what differs."""
    first, last = (int(name.rpartition("=")[2]) for name in (slice_ids[0], slice_ids[-1]))
    ratio = (abs(last - first) + 1) * json.loads(properties).get("slice_spacing", math.nan) / usual_depth
    return "short" if ratio < 1 / _OTHER_DEPTH else "long" if ratio > _OTHER_DEPTH else "extent"


def _tags_of(scan: Mapping[str, Any]) -> Iterator[str]:
    yield "kept" if scan["keep"] else "dropped"
    if scan.get("is_outlier"):
        yield "flagged"
    if scan.get("is_oddest"):
        yield "oddest"
    if tag := {"failed": "failed", "copy": "copies", "leak": "leaks"}.get(scan["reason"]):
        yield tag


def _spread_out(slice_ids: list[str], worst: str | None) -> list[str]:
    """Return some evenly spaced slices in their order, with the worst among them."""
    chosen = {worst, *slice_ids[:: math.ceil(len(slice_ids) / _SLICES_SHOWN) or 1]}
    return [name for name in slice_ids if name in chosen]


def _slices(side: int, ids: Sequence[str]) -> list[Image]:
    return [Image(side, Named(None, name)) for name in ids]


def trusted_units(oddest: pa.Table, scans: TrustedScans | None) -> Units:
    """Return the oddest of a model's trusted images, or of its ``scans``, which stand beside an ordinary one."""
    strips = {scan[VOLUME]: scan["slices"] for scan in scans.scans} if scans else {}
    ordinary = min(strips.keys() - set(oddest[ID].to_pylist()), default=None)
    units = [
        Unit(
            id=row[ID],
            tags=["oddest", "kept"],
            row=row["row"],
            reason=row["reason"],
            defect=row[DEFECT],
            leads=bool(row[DEFECT]) or None,
            p=row["p_value"],
            relation=ordinary and "nearest",
            beside=ordinary,
            beside_images=_slices(OWN, strips[ordinary]) if ordinary else [],
            images=_slices(OWN, strips[row[ID]]) if scans else [Image(OWN, Named(row["row"], row[ID]))],
        )
        for row in oddest.to_pylist()
    ]
    return Units(units, Counter(oddest=len(units)))
