"""A card for each scan that must be looked at."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import ERROR, ID, PATIENT, VOLUME
from forte_ray.detection.mri.scan_model import NEAREST, evenly
from forte_ray.detection.scorer import Scorer
from forte_ray.report.rows import Named

_MOST_CARDS, _WITH_PICTURES = 1000, 30  # these keep the page's size bounded


@dataclass(frozen=True)
class Card:
    volume: str
    patient: str
    reason: str
    p_value: float | None
    error: str | None
    slices: list[Named]
    worst: str | None  # the id of one of them
    nearest: str | None
    nearest_slices: list[Named]


def cards_of(volumes: pa.Table, scorer: Scorer, slices_of: Callable[[Sequence[str]], pa.Table]) -> list[Card]:
    """Return the cards, with the lowest p-values first, and among equals the highest mean score."""
    scans = volumes.filter(pc.invert(volumes["keep"])).sort_by("p_value")[:_MOST_CARDS].to_pylist()
    shown = [scan[VOLUME] for scan in scans[:_WITH_PICTURES]]
    ids: dict[str, list[str]] = {}
    for row in slices_of(shown).to_pylist() if shown else ():
        ids.setdefault(row[VOLUME], []).append(row[ID])
    trusted = {scan[VOLUME]: scan["slices"] for scan in scorer.scans.scans} if scorer.scans else {}

    cards = []
    for scan in scans:
        slice_ids = ids.get(scan[VOLUME], [])
        worst = scan["most_atypical"]
        strip = evenly(slice_ids)
        if slice_ids:  # the worst takes the place of the one nearest to it
            strip[
                min(range(len(strip)), key=lambda i: abs(slice_ids.index(strip[i]) - slice_ids.index(worst)))
            ] = worst
        beside = trusted.get(scan[NEAREST], []) if slice_ids else []
        about = scan[VOLUME], scan[PATIENT], scan["reason"], scan["p_value"], scan[ERROR]
        cards.append(Card(*about, _named(strip), worst, scan[NEAREST], _named(beside)))
    return cards


def _named(ids: list[str]) -> list[Named]:
    """Name slices by their ids alone, since their rows are not known here."""
    return [Named(None, name) for name in ids]
