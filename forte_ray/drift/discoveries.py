"""Name the images: Benjamini–Hochberg on conformal p-values, for each kind of evidence by itself."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from forte_ray.drift.bounds import ranks
from forte_ray.drift.tally import Calibrations, scores_of

COUNTED_AS = {"distance": "discoveries", "learned": "learned_discoveries"}


def last_discovered_rank(histogram: np.ndarray, fdr: float) -> int:
    """From the rows with each rank, where rank r has the p-value (r + 1) / (n + 1). -1 for no discovery."""
    p_values, so_far = np.arange(1, len(histogram) + 1) / len(histogram), np.cumsum(histogram)
    passing = (histogram > 0) & (p_values * so_far[-1] <= fdr * so_far * (1 + 1e-12))
    return int(np.max(np.flatnonzero(passing), initial=-1))


@dataclass(frozen=True)
class Discoveries:
    calibrations: Calibrations
    thresholds: dict[str, float]  # for each kind, the score that a discovery is above

    @classmethod
    def at(cls, calibrations: Calibrations, histograms: Mapping[str, np.ndarray], fdr: float) -> Self:
        def threshold(kind: str) -> float:
            last = last_discovered_rank(histograms[kind], fdr)
            return float(calibrations[kind][-1 - last]) if last >= 0 else np.inf

        return cls(calibrations, {kind: threshold(kind) for kind in calibrations})

    def among(self, table: pa.Table) -> dict[str, np.ndarray]:
        """A mask for each kind of evidence in use."""
        return {kind: scores_of(table, kind) > threshold for kind, threshold in self.thresholds.items()}

    def p_values(self, table: pa.Table, kind: str) -> np.ndarray:
        calibration = self.calibrations[kind]
        return (1 + ranks(calibration, scores_of(table, kind))) / (1 + len(calibration))
