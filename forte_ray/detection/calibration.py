"""Conformal p-values, from the scores of trusted rows that nothing was fitted on."""

import functools
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Calibration:
    by_row: np.ndarray  # (n,) scores, in the order of the calibration rows
    groups: int  # how many independent units the n rows come from
    chosen: np.ndarray | None = None  # (n,) a mask of the rows to go by, if not all

    @property
    def in_use(self) -> np.ndarray:
        return np.ones(len(self.by_row), bool) if self.chosen is None else self.chosen

    @functools.cached_property
    def scores(self) -> np.ndarray:
        """The calibration scores, in ascending order."""
        return np.sort(self.by_row[self.in_use])

    def p_values(self, scores: np.ndarray) -> np.ndarray:
        """Return (1 + the calibration scores at least as high) / (n + 1) for each score. Lower is more atypical."""
        n = len(self.scores)
        return (1 + n - np.searchsorted(self.scores, scores, side="left")) / (n + 1)

    def chance_rate(self, alpha: float) -> float:
        """Return the share of ordinary rows to expect flags for: the largest possible p-value up to alpha."""
        levels = np.arange(len(self.scores) + 2) / (len(self.scores) + 1)
        return float(levels[levels <= alpha][-1])

    @property
    def least_alpha(self) -> float:
        """The lowest p-value that any row can get."""
        return 1 / (len(self.scores) + 1)
