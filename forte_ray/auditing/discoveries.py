"""Name the images: Benjamini–Hochberg on conformal p-values, for each kind of evidence by itself."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.auditing.bounds import ranks
from forte_ray.auditing.counts import Calibrations, scores_of
from forte_ray.columns import VIEW

COUNTED_AS = {"distance": "discoveries", "learned": "learned_discoveries"}


def last_discovered_rank(histogram: np.ndarray, fdr: float) -> int:
    """Return the last rank that Benjamini–Hochberg accepts, or -1. Rank r has the p-value (r + 1) / (n + 1)."""
    p_values = np.arange(1, len(histogram) + 1) / len(histogram)
    so_far = np.cumsum(histogram)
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
        """Return a mask of the discovered rows, for each kind of evidence in use."""
        return {kind: scores_of(table, kind) > threshold for kind, threshold in self.thresholds.items()}

    def suspects(self, table: pa.Table) -> np.ndarray:
        """Return a mask of the rows that any kind of evidence names."""
        return np.any(list(self.among(table).values()), axis=0)

    def reasons(self, table: pa.Table) -> pa.Array:
        """Return why each row is not kept, or null."""
        named = self.among(table)
        far = table["is_outlier"].fill_null(True).to_numpy() | named["distance"]
        learned = named.get("learned", np.zeros(len(table), bool))
        return pc.if_else(
            far, table[VIEW], pa.array(np.full(len(table), "learned"), pa.string(), mask=~learned)
        )

    def p_values(self, table: pa.Table, kind: str) -> np.ndarray:
        calibration = self.calibrations[kind]
        return (1 + ranks(calibration, scores_of(table, kind))) / (1 + len(calibration))
