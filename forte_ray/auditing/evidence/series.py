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

from forte_ray.auditing.evidence.bounds import Exceedances, each_of, orders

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
    partly_calibrated: bool = False  # it was compared with only a part of the calibration set


class Bounds(NamedTuple):
    batch: dict[str, float]  # on this batch, for each kind of evidence
    risks: dict[str, float]  # at which each of those was taken
    pooled: float = 0.0  # on the rows of the latest ``audits`` batches together
    audits: int = 0


def alone(exceedances: dict[str, Exceedances], risk: float) -> Bounds:
    """Return one audit's bounds. The kinds of evidence share the risk, so that the largest bound holds too.

    The verdicts on whole scans get half of it. They use every trusted patient, where slices use a third.
    """
    of_rows = [kind for kind in exceedances if kind != "scans"]
    risks = {"scans": risk / 2} if "scans" in exceedances else {}
    risks |= dict.fromkeys(of_rows, (risk - sum(risks.values())) / len(of_rows))
    return Bounds({kind: counts.bound(risks[kind]) for kind, counts in exceedances.items()}, risks)


def in_series(
    earlier: Sequence[Evidence], this: Evidence, number: int, risk: float, rankings: int = 1
) -> Bounds:
    """Return the bounds of audit ``number`` in a series. Numbers count from 1, and none is used twice.

    ``rankings`` is in how many ways the model can rank by distance. Each has ceilings of its own.
    """
    weight = number**-0.5 - (number + 1) ** -0.5  # these add up to 1
    if this.model:
        # The ceilings of the series' first model have used the share _CEILINGS of the risk. For a later model,
        # each audit pays for them with half of its own share.
        spare = for_ceilings = _OWN * weight / 2
    else:
        spare = _OWN * weight
        for_ceilings = _CEILINGS / rankings
    batch, risks, _, _ = alone(this.exceedances, spare * risk)
    if this.partly_calibrated:  # the ceilings hold for the whole calibration set
        return Bounds(batch, risks)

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

    batch["distance"] = max(batch["distance"], float(bounds[0]))
    if not bounds[1:].any():
        return Bounds(batch, risks)
    best = 1 + bounds[1:].argmax()
    return Bounds(batch, risks, float(bounds[best]), int(lengths[best]))


def _poolable(earlier: Sequence[Evidence], this: Evidence) -> list[Evidence]:
    """Return the audits that can be pooled with this one, the latest first.

    They reach back to the last alarm, to another model, mix or views, or to an audit whose units came again.
    """
    alike = (this.views, this.model, False, False)
    run = [
        this,
        *itertools.takewhile(
            lambda audit: (audit.views, audit.model, audit.drift, audit.partly_calibrated) == alike,
            reversed(earlier),
        ),
    ]
    sizes = np.array([len(audit.sketch) for audit in run])
    keys = np.concatenate([np.fromiter(audit.sketch, np.int64) for audit in run])
    owners = np.searchsorted(np.cumsum(sizes), np.unique(keys, return_index=True)[1], "right")
    again = sizes - np.bincount(owners, minlength=len(run))
    return run[: next(iter(np.flatnonzero(again > _MAX_OVERLAP * sizes)), len(run))]
