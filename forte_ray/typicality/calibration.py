"""Conformal p-values, from the scores of trusted rows that nothing was fitted on."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from forte_ray.errors import note, require_share


@dataclass(frozen=True)
class Calibration:
    by_row: np.ndarray  # (n,) scores, in the order of the calibration rows
    groups: int  # how many independent units the n rows come from

    @functools.cached_property
    def scores(self) -> np.ndarray:
        """Ascending."""
        return np.sort(self.by_row)

    def p_values(self, scores: np.ndarray) -> np.ndarray:
        """(1 + the calibration scores at least as high) / (n + 1). Lower is more atypical."""
        n = len(self.scores)
        return (1 + n - np.searchsorted(self.scores, scores, side="left")) / (n + 1)

    def chance_rate(self, alpha: float) -> float:
        """The share of ordinary rows to expect flags for: the largest possible p-value up to alpha."""
        levels = np.arange(len(self.scores) + 2) / (len(self.scores) + 1)
        return float(levels[levels <= alpha][-1])

    def check_level(self, alpha: float, remark: str = "") -> None:
        """Refuse an alpha that is no probability, and say so if this calibration set can't give it."""
        require_share("alpha", alpha)
        n, needed = len(self.scores), math.ceil(1 / alpha) - 1
        if alpha < 1 / (n + 1):
            note(
                f"Nothing can be flagged at alpha {alpha:g}: with {n:,} calibration rows, no p-value is below "
                f"{1 / (n + 1):.3g}. Raise alpha, or fit on at least {3 * needed:,} distinct images.{remark}"
            )
        elif self.groups < needed:
            note(
                f"The calibration rows come from only {self.groups:,} group(s), so the share of ordinary rows "
                f"flagged may be far from alpha {alpha:g}. Fit on at least {3 * needed:,} groups.{remark}"
            )
