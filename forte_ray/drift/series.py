"""Bounds for one audit of an unending series, such that all of them hold together.

The risk is spent in three ways. Each audit's own bounds get a shrinking share of the first part.
The second part is paid once, for a ceiling on each threshold's false-positive rate: this is where the
shared calibration set can err. Below those ceilings audits are independent, so the last part tests the
pooled counts of the latest 1, 2, 4, … audits, and catches what is too faint for any one of them.
"""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from forte_ray.drift.bounds import Exceedances, each_of, orders

SKETCH_KEYS = 256

_OWN, _CEILINGS, _POOLED = 0.5, 0.35, 0.15
_MAX_OVERLAP = 0.02  # a crawl's placeholder images come in every batch


@dataclass(frozen=True)
class Evidence:
    """What a history keeps of an audit in order to judge later ones."""

    exceedances: dict[str, Exceedances]  # for each kind
    sketch: Collection[int]  # the lowest keys of its units
    drift: bool = False
    views: tuple[str, ...] = ("content",)  # that its scores by distance were of
    model: str = ""  # its fingerprint, if the series began with another


class Bounds(NamedTuple):
    own: dict[str, float]  # on this batch, for each kind of evidence
    distance_risk: float  # at which the exact bound by distance was taken
    pooled: float = 0.0  # on the rows of the latest ``audits`` batches together
    audits: int = 0


def alone(exceedances: dict[str, Exceedances], risk: float) -> Bounds:
    """The kinds of evidence share the risk, so that the larger bound holds too."""
    share = risk / len(exceedances)
    return Bounds({kind: counts.bound(share) for kind, counts in exceedances.items()}, share)


def in_series(
    earlier: Sequence[Evidence], this: Evidence, number: int, risk: float, rankings: int = 1
) -> Bounds:
    """``number`` counts from 1, and is never used twice in a series.

    ``rankings`` is in how many ways the model can rank by distance. Each has ceilings of its own.
    """
    weight = number**-0.5 - (number + 1) ** -0.5  # these add up to 1
    # The first model has spent all that there was for ceilings. A later one's come out of each audit's own share.
    spare, for_ceilings = (_OWN * weight / 2,) * 2 if this.model else (_OWN * weight, _CEILINGS / rankings)
    own, distance_risk, _, _ = alone(this.exceedances, spare * risk)

    n = this.exceedances["distance"].calibration
    order = orders(n)
    ceilings = special.betainccinv(order, n + 1 - order, each_of(for_ceilings * risk, len(order)))
    run = [audit.exceedances["distance"] for audit in _poolable(earlier, this)]
    lengths = 2 ** np.arange(len(run).bit_length())
    above = np.cumsum([counts.above for counts in run], axis=0)[lengths - 1]
    sizes = np.cumsum([counts.batch for counts in run])[lengths - 1, None]
    level = _POOLED * weight * risk / (number.bit_length() * len(order))
    floors = np.where(above > 0, special.betaincinv(np.maximum(above, 1), sizes - above + 1, level), 0)
    bounds = np.maximum((floors - ceilings) / (1 - ceilings), 0).max(axis=1)

    own["distance"] = max(own["distance"], float(bounds[0]))
    if not bounds[1:].any():
        return Bounds(own, distance_risk)
    best = 1 + bounds[1:].argmax()
    return Bounds(own, distance_risk, float(bounds[best]), int(lengths[best]))


def _poolable(earlier: Sequence[Evidence], this: Evidence) -> list[Evidence]:
    """Latest first, back to the last alarm, another model or other views, or one whose units came again."""
    alike = (this.views, this.model, False)
    run = [
        this,
        *itertools.takewhile(lambda own: (own.views, own.model, own.drift) == alike, reversed(earlier)),
    ]
    sizes = np.array([len(audit.sketch) for audit in run])
    keys = np.concatenate([np.fromiter(audit.sketch, np.int64) for audit in run])
    owners = np.searchsorted(np.cumsum(sizes), np.unique(keys, return_index=True)[1], "right")
    again = sizes - np.bincount(owners, minlength=len(run))
    return run[: next(iter(np.flatnonzero(again > _MAX_OVERLAP * sizes)), len(run))]
