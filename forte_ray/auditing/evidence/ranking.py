"""A ranking learned from the mixture: a classifier of trusted rows against an unlabelled pool.

The pool holds batch rows and calibration rows, and nothing here can tell which is which. So ordinary
batch rows and calibration rows stay exchangeable, and their scores may be compared.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg

from forte_ray.auditing.evidence.bounds import slack
from forte_ray.columns import in_blocks

_BLOCK_ROWS = 1024
_PENALTY = 3.0  # in mean squared lengths of a standardised row
# Most of the pool is ordinary, so later rounds aim only at its most suspect rows, and push away
# the trusted rows that look like them. More rounds drift towards some ordinary class.
_ROUNDS = 3
_SUSPECT_SHARE = 0.3
_SOFTNESS = 0.2  # of that cut, in standard deviations: a hard one would split tied rows by their noise
_PUSH = 0.5


@dataclass(frozen=True)
class AcceptedRegion:
    """The rows whose nearest trusted image is one that the user accepted.

    No calibration row is like the accepted images, so a classifier would find more like them again. It is therefore
    kept out of this region, in the batch and in the calibration set alike. The region is fixed before either is
    seen, so the rows outside it stay exchangeable.
    """

    accepted: np.ndarray  # (a, d)
    others: np.ndarray  # (m, d): a sample of the other trusted rows that the model was fitted on

    def holds(self, rows: np.ndarray) -> np.ndarray:
        """Return a mask of the (n, d) rows that lie in it."""
        if not len(self.accepted) or not len(rows):
            return np.zeros(len(rows), bool)
        return _to_nearest(rows, self.accepted) < _to_nearest(rows, self.others)


def _to_nearest(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return each row's squared distance to its nearest point, less its own squared length."""
    lengths = np.einsum("ij,ij->i", points, points)
    blocks = in_blocks(rows, _BLOCK_ROWS)
    return np.concatenate([(lengths - 2 * block @ points.T).min(axis=1, initial=np.inf) for block in blocks])


@dataclass(frozen=True)
class Ranking:
    """Ridge regression. A unit that it was trained on is scored as if it had been left out."""

    mean: np.ndarray  # (d,)
    scale: np.ndarray  # (d,)
    weights: np.ndarray  # (d,)
    units: np.ndarray  # (pool,) ascending keys
    influences: np.ndarray  # (pool, d): what each of them added to the weights

    @classmethod
    def fit(cls, trusted: np.ndarray, pool: np.ndarray, units: np.ndarray) -> Self:
        """Learn to tell the ``pool`` from the ``trusted`` rows. ``units`` has a random key for each row of the pool."""
        order = np.argsort(units)
        size = len(pool)
        x = np.vstack([pool[order], trusted], dtype=np.float32)
        mean = x.mean(axis=0, dtype=np.float64).astype(np.float32)
        x -= mean
        spread = np.sqrt(np.einsum("ij,ij->j", x, x, dtype=np.float64) / len(x))
        scale = np.where(spread > 1e-12, spread, 1).astype(np.float32)
        x /= scale

        gram = (x.T @ x).astype(np.float64) + _PENALTY * x.shape[1] * np.eye(x.shape[1])
        directions = x @ linalg.inv(gram, assume_a="pos").astype(np.float32)
        leverage = np.einsum("ij,ij->i", x, directions)

        signs = np.repeat([1, -_PUSH * size / len(trusted)], [size, len(trusted)]).astype(np.float32)
        targets = (signs > 0).astype(np.float32)
        for _ in range(_ROUNDS):
            targets = (targets - targets.mean()) / (targets.std() or 1)
            weights = targets @ directions
            residuals = (targets - x @ weights) / (1 - leverage)
            left_out = targets - residuals
            excess = (left_out - np.quantile(left_out[:size], 1 - _SUSPECT_SHARE)) / (left_out.std() or 1)
            targets = signs * np.logaddexp(0, excess / _SOFTNESS)
        return cls(mean, scale, weights, units[order], directions[:size] * residuals[:size, None])

    def score(self, rows: np.ndarray, units: np.ndarray) -> np.ndarray:
        """Return (n,) scores, which are higher for rows that are more like the batch than like the reference."""
        place = np.minimum(np.searchsorted(self.units, units), len(self.units) - 1)
        weights = self.weights - self.influences[place] * (self.units[place] == units)[:, None]
        scores = np.einsum("ij,ij->i", (rows - self.mean) / self.scale, weights, dtype=np.float64)
        return scores.astype(np.float32).astype(np.float64)


@dataclass(frozen=True)
class Rule:
    """Of the thresholds on a ranking, the one that accepts the fewest rows at a false-positive level."""

    level: float  # the share of calibration rows that it rejects
    threshold: float
    tie_share: float  # the chance of rejecting a row that is exactly at the threshold

    @classmethod
    def at(cls, calibration: np.ndarray, level: float) -> Self:
        """Return the rule that rejects this share of the ascending calibration scores."""
        if not 0 <= level < 1:
            return cls(float(level > 0), -math.copysign(math.inf, level), 0)
        allowed = level * len(calibration)
        threshold = calibration[-1 - int(allowed)]
        above, tied = np.sum(calibration > threshold), np.sum(calibration == threshold)
        return cls(level, float(threshold), float((allowed - above) / tied))

    @classmethod
    def both(cls, calibration: np.ndarray, alpha: float, risk: float) -> dict[str, Self]:
        """Return the two rules. The strict one keeps the true rate within ``alpha``, and the slack one loses no
        power.
        """
        margin = slack(len(calibration), risk)
        return {"strict": cls.at(calibration, alpha - margin), "slack": cls.at(calibration, alpha + margin)}

    def rejects(self, scores: np.ndarray, lots: np.ndarray) -> np.ndarray:
        """Return a mask of the rejected rows. ``lots`` are uniform from 0 to 1, and break ties.

        A row without a score has minus infinity, and is never rejected.
        """
        tied = (scores == self.threshold) & np.isfinite(scores)
        return (scores > self.threshold) | (tied & (lots < self.tie_share))
