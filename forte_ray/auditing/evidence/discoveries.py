"""Name the images: Benjamini–Hochberg on conformal p-values, for each kind of evidence by itself."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.auditing.counts import Calibrations, scores_of
from forte_ray.auditing.evidence.bounds import ranks
from forte_ray.columns import VIEW, are_parts

COUNTED_AS = {"distance": "discoveries", "learned": "learned_discoveries"}

_MORE_LIKELY_THAN_NOT = 0.5  # as a false discovery rate
_TAIL_SHARES = 0.3, 0.05  # of the calibration scores, between which their tail is measured
_FAR_SHARE = 0.01  # of ordinary images, that would lie further out
_FEWEST_FAR = 2  # calibration images that such a share must amount to, or it can't be measured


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


@dataclass(frozen=True)
class OddRows:
    """Which rows an audit drops for their scores: the suspects, and some of the flagged.

    A clean batch has its share of flagged images too, and those are its rarest. So a flagged image goes only while the
    dropped ones are more likely novel than not, or if it lies far beyond the calibration scores.
    """

    discoveries: Discoveries
    threshold: float  # that a flagged image's score must be above

    @classmethod
    def among(cls, discoveries: Discoveries, histogram: np.ndarray, drop: str) -> Self:
        """``histogram`` has the batch's distinct images by their rank, and ``drop`` is the user's option."""
        calibration = discoveries.calibrations["distance"]
        likely = Discoveries.at({"distance": calibration}, {"distance": histogram}, _MORE_LIKELY_THAN_NOT)
        threshold = min(likely.thresholds["distance"], _far_beyond(calibration))
        return cls(discoveries, -np.inf if drop == "flagged" else threshold)

    def dropped(self, table: pa.Table) -> np.ndarray:
        """Return a mask of the dropped rows. A flagged part of a whole is always among them."""
        is_far = scores_of(table, "distance") > self.threshold
        flagged = table["is_outlier"].fill_null(False).to_numpy()
        return self.discoveries.suspects(table) | (flagged & (is_far | are_parts(table)))


def _far_beyond(calibration: np.ndarray) -> float:
    """Return the score that ordinary images would hardly reach, if the tail of theirs went on as it begins.

    No p-value is under 1 / (n + 1), so ranks alone can't tell rare junk from the rarest ordinary images. The tail is
    measured where it is well filled, so a few odd calibration images don't move the result.
    """
    inner, outer = np.quantile(calibration, [1 - share for share in _TAIL_SHARES])
    far_share = max(_FAR_SHARE, _FEWEST_FAR / (len(calibration) + 1))
    steps = np.log(_TAIL_SHARES[1] / far_share) / np.log(_TAIL_SHARES[0] / _TAIL_SHARES[1])
    return float(outer + steps * (outer - inner))
