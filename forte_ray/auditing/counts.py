"""Sums over a scored batch. Their size depends on the calibration set, never on the batch."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from forte_ray.auditing.evidence.bounds import ranks
from forte_ray.cleaning.units import DISTINCT, REPEATS, counted
from forte_ray.columns import ROW

LEARNED = "learned_score"
TOP_ROWS = 24
_MOST_USUAL_REPEATS = 9

# Each kind of evidence, by name, with its column.
EVIDENCE = {"distance": "score", "learned": LEARNED}
Calibrations = dict[str, np.ndarray]  # ascending scores of the calibration units, for each kind in use


def scores_of(table: pa.Table, kind: str) -> np.ndarray:
    """Return the rows' scores by one kind of evidence. A row without a score is below every threshold."""
    return table[EVIDENCE[kind]].fill_null(-np.inf).to_numpy()


@dataclass(frozen=True)
class Repeats:
    """How often a batch's distinct images come again."""

    flagged_images: int
    of_flagged: int  # their repeats
    other_images: int
    of_others: int
    of_commonest_other: int

    @classmethod
    def of(cls, images: pa.Table) -> Self:
        """Count the repeats in a table that has a row for each distinct image."""
        flagged = images["is_outlier"].to_numpy().astype(bool)
        repeats = images[REPEATS].to_numpy()
        others = repeats[~flagged]
        return cls(
            int(flagged.sum()),
            int(repeats[flagged].sum()),
            len(others),
            int(others.sum()),
            int(others.max(initial=0)),
        )

    @property
    def suspicious(self) -> int:
        """The repeats of all flagged images, and of the commonest other image.

        A batch in which every image comes five times is sound, though some are flagged by chance. So a flagged
        image is allowed as many repeats as the other images have on average. But a source that repeats all its
        images more often than ``_MOST_USUAL_REPEATS`` is stuck.
        """
        usual = (self.of_others - self.of_commonest_other) / max(self.other_images - 1, 1)
        beyond = max(0, usual - _MOST_USUAL_REPEATS) * (self.other_images - 1)
        of_flagged = max(0, self.of_flagged - min(usual, _MOST_USUAL_REPEATS) * self.flagged_images)
        return round(of_flagged + beyond) + self.of_commonest_other

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.flagged_images + other.flagged_images,
            self.of_flagged + other.of_flagged,
            self.other_images + other.other_images,
            self.of_others + other.of_others,
            max(self.of_commonest_other, other.of_commonest_other),
        )


@dataclass(frozen=True)
class RankHistogram:
    """Where a batch's scores rank among the calibration scores, by each kind of evidence."""

    units: dict[str, np.ndarray]  # for each kind, (n + 1,): the units with each rank among calibration
    images: dict[str, np.ndarray]  # the same of distinct images
    top: dict[str, list[tuple[float, int]]]  # for each kind, minus the highest scores, with their rows
    repeats: Repeats

    @classmethod
    def of(cls, table: pa.Table, calibrations: Calibrations) -> Self:
        def histogram(rows: pa.Table, kind: str) -> np.ndarray:
            places = ranks(calibrations[kind], scores_of(rows, kind))
            return np.bincount(places, minlength=len(calibrations[kind]) + 1)

        def top(kind: str) -> list[tuple[float, int]]:
            negated = -scores_of(images, kind)
            rows = images[ROW].to_numpy()
            return [(float(negated[i]), int(rows[i])) for i in np.lexsort((rows, negated))[:TOP_ROWS]]

        units, images = table.filter(counted(table)), table.filter(table[DISTINCT])
        return cls(
            {kind: histogram(units, kind) for kind in calibrations},
            {kind: histogram(images, kind) for kind in calibrations},
            {kind: top(kind) for kind in calibrations},
            Repeats.of(images),
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(
            {kind: self.units[kind] + other.units[kind] for kind in self.units},
            {kind: self.images[kind] + other.images[kind] for kind in self.images},
            {kind: sorted(self.top[kind] + other.top[kind])[:TOP_ROWS] for kind in self.top},
            self.repeats + other.repeats,
        )
