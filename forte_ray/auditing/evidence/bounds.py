"""Lower confidence bounds on the novel fraction π of a batch drawn from (1 − π)·P₀ + π·P₁.

A threshold that accepts a share A₀ of ordinary rows and A of the batch shows that π ≥ 1 − A/A₀.
The thresholds are calibration scores, and a row is above one only if strictly so: ties can only
lower a bound. ``risk`` is the chance that a bound exceeds π. docs/audit-method.md has the reasoning.
"""

import bisect
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from forte_ray.errors import InputError, require_share

POWER = 0.9  # how surely a share must be found, to be called detectable

_NORMAL_SCORES = np.linspace(-9, 9, 241)
_WEIGHTS = special.softmax(-np.square(_NORMAL_SCORES) / 2)


def orders(calibration: int) -> np.ndarray:
    """Return the j for which the j-th largest calibration score is a threshold: 1, 2, 4, … up to half of them."""
    return 2 ** np.arange(max(calibration // 2, 1).bit_length())


def ranks(calibration: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return how many of the ascending calibration scores are at least as high as each of ``scores``."""
    return len(calibration) - np.searchsorted(calibration, scores, side="left")


def each_of(risk: float, thresholds: int) -> float:
    """Return Šidák's share of the risk. It holds because a count that is high at one threshold lifts the others."""
    return -math.expm1(math.log1p(-min(risk, 1 - 1e-15)) / thresholds)


@dataclass(frozen=True)
class Exceedances:
    """All that the exact bound needs to know of a batch."""

    calibration: int  # independent calibration rows
    batch: int  # independent batch rows
    above: tuple[int, ...]  # batch rows above each threshold of ``orders``
    order: int | None = None  # if there is just one threshold, at this calibration score from the top

    @classmethod
    def of(cls, histogram: np.ndarray) -> Self:
        """Count from an (n + 1,) histogram of the batch rows with each rank among n calibration scores."""
        n = len(histogram) - 1
        return cls(n, int(histogram.sum()), tuple(np.cumsum(histogram)[orders(n) - 1].tolist()))

    @property
    def _orders(self) -> np.ndarray:
        return orders(self.calibration) if self.order is None else np.array([self.order])

    def bound(self, risk: float) -> float:
        """Return the largest novel fraction that some threshold proves at this risk."""
        level = each_of(risk, len(self.above))
        best = 0.0
        for order, count in zip(self._orders, self.above, strict=True):
            if count:
                best = _reaches(self._tail(order, count), level, best)
        return math.floor(best * 1e9) / 1e9  # rounding error is no evidence

    def detectable(self, risk: float, tolerance: float = 0) -> float | None:
        """Return the share of plainly novel rows that lifts the bound over ``tolerance`` with the chance POWER.

        A plainly novel row is above every ordinary one. None if even a whole batch of them wouldn't.
        """
        level = each_of(risk, len(self.above))

        def convincing(count: int) -> bool:
            return self._tail(self._orders[0], count)(tolerance + 1e-8) < level

        if not self.batch or not convincing(self.batch):
            return None
        fewest = bisect.bisect_left(range(self.batch + 1), True, lo=1, key=convincing)
        return float(special.betaincinv(fewest, self.batch + 1 - fewest, POWER))

    def _tail(self, order: int, count: int) -> Callable[[float], float]:
        """Return a function from π to the chance that ``count`` or more are above a threshold, if all novel rows
        are.

        That is P(A ≥ (1 − π)·A₀), for independent A₀ ~ Beta(n + 1 − order, order) and
        A ~ Beta(N + 1 − count, count). Summing over the narrower of the two keeps the terms smooth.
        """
        ordinary, batch = (self.calibration + 1 - order, order), (self.batch + 1 - count, count)
        if _log_variance(*ordinary) < _log_variance(*batch):
            points = _quantiles(*ordinary)
            return lambda pi: float(_WEIGHTS @ special.betainc(*batch[::-1], 1 - (1 - pi) * points))
        points = _quantiles(*batch)
        return lambda pi: float(
            _WEIGHTS @ special.betainc(*ordinary, np.minimum(points / max(1 - pi, 1e-300), 1))
        )


def _log_variance(a: int, b: int) -> float:
    return b / a / (a + b)  # near enough, of the logarithm of a Beta(a, b)


@functools.lru_cache(8192)
def _quantiles(a: int, b: int) -> np.ndarray:
    tails = special.ndtr(-np.abs(_NORMAL_SCORES))
    lower = _NORMAL_SCORES < 0
    return np.append(special.betaincinv(a, b, tails[lower]), 1 - special.betaincinv(b, a, tails[~lower]))


def _reaches(rising: Callable[[float], float], level: float, start: float) -> float:
    """Return the first point from ``start`` to 1 where a rising function is at ``level``."""
    if rising(start) >= level:
        return start
    return float(optimize.brentq(lambda pi: rising(pi) - level, start, 1, xtol=1e-10))


def enough_for_a_verdict(calibration: int | None, risk: float) -> int:
    """Return the fewest batch rows that can give a bound above 0. With None, the calibration set has as many."""

    def enough(batch: int) -> bool:
        n = calibration or batch
        all_above = math.exp(special.betaln(n + 1, batch + 1)) * (n + batch + 1)  # 1 / C(n + batch, batch)
        return all_above * (1 + 1e-6) < each_of(risk, len(orders(n)))

    return bisect.bisect_left(range(1 << 30), True, lo=1, key=enough)


def slack(rows: int, risk: float) -> float:
    """Return how far a share may err in one direction, at all thresholds at once (Dvoretzky–Kiefer–Wolfowitz)."""
    return math.sqrt(math.log(1 / risk) / (2 * rows))


def uniform_slack_bound(calibration: np.ndarray, histogram: np.ndarray, risk: float) -> float:
    """Return Blanchard, Lee and Scott's bound, over all thresholds. ``calibration`` is ascending."""
    n = len(calibration)
    size = histogram.sum()
    if not size:
        return 0.0
    ordinary = np.searchsorted(calibration, calibration, side="right") / n - slack(n, risk / 2)
    batch = 1 - np.cumsum(histogram)[n - 1 :: -1] / size + slack(size, risk / 2)
    return float(1 - np.min(batch[ordinary > 0] / ordinary[ordinary > 0], initial=1))


def novel_fraction_bound(
    calibration_scores: ArrayLike, batch_scores: ArrayLike, confidence: float = 0.95
) -> float:
    """At least what share of a batch is novel. 0 means that nothing was shown, not that nothing is there.

    Parameters
    ----------
    calibration_scores : array-like of shape (n,)
        Of independent ordinary rows that the scoring was not fitted on. Higher is more atypical. Ties are allowed.
    batch_scores : array-like of shape (N,)
        Of the batch's independent rows.
    confidence : float, default=0.95
        The chance, over both samples, that the bound is at most the true fraction.

    Returns
    -------
    float
        From 0 to 1.

    Raises
    ------
    InputError
        If either array is empty or holds NaN, or ``confidence`` is not between 0 and 1.
    """
    require_share("confidence", confidence)
    calibration = np.sort(_checked("calibration_scores", calibration_scores))
    places = ranks(calibration, _checked("batch_scores", batch_scores))
    return Exceedances.of(np.bincount(places, minlength=len(calibration) + 1)).bound(1 - confidence)


def _checked(name: str, values: ArrayLike) -> np.ndarray:
    array = np.asarray(values)
    if array.ndim != 1 or not array.size or array.dtype.kind not in "fiub":
        raise InputError(
            f"{name} must be a 1-D array of at least one number, not {array.dtype} of shape {array.shape}."
        )
    if np.isnan(array).any():
        raise InputError(f"{name} holds NaN. Leave out the rows that failed.")
    return array
