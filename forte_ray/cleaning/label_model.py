"""Find wrong labels, by a classifier that judges each row as if it had been left out.

It is linear discriminant analysis. The classes' means are sums over all rows, and their shared covariance comes from a
sample, so time is linear in the rows and memory doesn't grow with them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import optimize, special

from forte_ray.columns import in_blocks

FEWEST_IN_CLASS = 3  # with fewer, a class is neither judged nor suggested
SUSPECT = 0.85  # the score from which another label is suggested

_GRID = 2.0**20  # sums are of whole numbers, so that no order of adding changes them
_RIDGE = 3.0  # in mean variances
_WRONG_SHARE = 0.05  # of labels, as the fit of the temperature assumes
_TEMPERATURE_ROWS, _TEMPERATURE_CLASSES = 2000, 30
_BLOCK_VALUES = 1 << 21


@dataclass
class ClassSums:
    """For each label, its rows' sum, with their number as the last value. Adding changes the left side."""

    by_label: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, labels: Sequence[str], rows: np.ndarray) -> Self:
        names, classes = np.unique(np.array(labels, object), return_inverse=True)
        sums = np.zeros((len(names), rows.shape[1] + 1), np.int64)
        np.add.at(
            sums, classes, np.column_stack([np.rint(rows * _GRID), np.ones(len(rows))]).astype(np.int64)
        )
        return cls(dict(zip(names, sums, strict=True)))

    def __add__(self, other: Self) -> Self:
        for label, sums in other.by_label.items():
            self.by_label[label] = self.by_label.get(label, 0) + sums
        return self


class Judged(NamedTuple):
    """Each has a value for each row. A row whose class is not judged has NaN and None."""

    scores: np.ndarray  # from 0 to 1: how much likelier the likeliest class is than the given one
    suggestions: np.ndarray  # that class, where the score is over SUSPECT
    fits: np.ndarray  # higher where the row is nearer to its own class's mean


@dataclass(frozen=True)
class LabelModel:
    names: np.ndarray  # (classes,) ascending
    counts: np.ndarray  # (classes,)
    whitener: np.ndarray  # (d, d)
    means: np.ndarray  # (classes, d), whitened
    temperature: float = 1

    @classmethod
    def fit(cls, sums: ClassSums, labels: Sequence[str | None], sample: np.ndarray) -> Self | None:
        """Fit on the sums of all distinct rows, and a sample of those. None if under two classes are large enough."""
        names = np.array(
            sorted(name for name, row in sums.by_label.items() if row[-1] >= FEWEST_IN_CLASS), object
        )
        if len(names) < 2:
            return None
        totals = np.array([sums.by_label[name] for name in names], np.float64)
        means = totals[:, :-1] / _GRID / totals[:, -1:]
        classes = _numbers(names, labels)
        sample, classes = sample[classes >= 0], classes[classes >= 0]
        residuals = sample - means[classes]
        scatter = residuals.T @ residuals
        ridge = _RIDGE * np.trace(scatter) / len(scatter) or 1
        whitener = np.linalg.inv(np.linalg.cholesky(scatter + ridge * np.eye(len(scatter)))).T
        model = cls(names, totals[:, -1], whitener, means @ whitener)
        step = len(sample) // _TEMPERATURE_ROWS + 1
        return replace(model, temperature=model._temperature(sample[::step], classes[::step]))

    def _distances(
        self, rows: np.ndarray, classes: np.ndarray, summed: np.ndarray, sampled: np.ndarray
    ) -> np.ndarray:
        """Return (n, classes) squared distances. The masks say which rows are in the means and in the covariance."""
        places = np.arange(len(rows))
        whitened = rows @ self.whitener
        residuals = whitened - self.means[classes]
        stretch = self.counts[classes] / (
            self.counts[classes] - summed
        )  # of a residual, if its row leaves the mean
        leverage = np.square(residuals).sum(axis=1)
        distances = (
            np.square(whitened).sum(axis=1)[:, None]
            - 2 * whitened @ self.means.T
            + np.square(self.means).sum(1)
        )
        distances[places, classes] = stretch**2 * leverage
        if sampled.any():  # Sherman and Morrison's formula takes a row out of the covariance
            along = (residuals * whitened).sum(axis=1)[:, None] - residuals @ self.means.T
            along[places, classes] = stretch * leverage
            distances += (sampled * stretch / np.maximum(1 - stretch * leverage, 0.05))[:, None] * np.square(
                along
            )
        # A mean of few rows is itself some way off.
        counts = np.tile(self.counts, (len(rows), 1))
        counts[places, classes] -= summed
        return distances / (1 + 1 / counts)

    def _blocks(self, count: int) -> list[np.ndarray]:
        return in_blocks(np.arange(count), max(1, _BLOCK_VALUES // len(self.names)))

    def _temperature(self, sample: np.ndarray, classes: np.ndarray) -> float:
        """Return the factor on distances that makes the sample's labels likeliest, if some of them are wrong."""
        if not len(sample):
            return 1
        gaps, priors, given = [], [], []
        for block in self._blocks(len(sample)):
            everywhere = np.ones(len(block), bool)
            distances = self._distances(sample[block], classes[block], everywhere, everywhere)
            nearest = np.argsort(distances, axis=1)[:, :_TEMPERATURE_CLASSES]
            gaps.append(np.take_along_axis(distances, nearest, axis=1) - distances.min(axis=1, keepdims=True))
            priors.append(np.log(self.counts[nearest]))
            given.append(nearest == classes[block, None])
        gap, prior, is_given = map(np.vstack, (gaps, priors, given))
        unit = np.median(gap[:, 1]) or 1
        # A wrong label is as often the runner-up as it is any other class.
        if_wrong = (is_given[:, 1] + 1 / len(self.names)) / 2

        def loss(logarithm: float) -> float:
            if_right = (special.softmax(prior - gap / unit * np.exp(logarithm), axis=1) * is_given).sum(
                axis=1
            )
            return -np.log((1 - _WRONG_SHARE) * if_right + _WRONG_SHARE * if_wrong).mean()

        best = optimize.minimize_scalar(loss, bounds=(-4, 3), method="bounded").x
        return float(np.exp(round(best, 2)) / unit)

    def judge(
        self, labels: Sequence[str | None], rows: np.ndarray, summed: np.ndarray, sampled: np.ndarray
    ) -> Judged:
        """Judge (n, d) rows. The masks say which of them were in the sums, and in the sample."""
        judged = Judged(np.full(len(rows), np.nan), np.full(len(rows), None), np.full(len(rows), np.nan))
        classes = _numbers(self.names, labels)
        known = np.flatnonzero(classes >= 0)
        for block in (known[places] for places in self._blocks(len(known))):
            given = np.arange(len(block)), classes[block]
            distances = self._distances(rows[block], classes[block], summed[block], sampled[block])
            chances = special.softmax(np.log(self.counts) - self.temperature * distances, axis=1)
            judged.scores[block] = (chances.max(axis=1) - chances[given]).round(6)
            judged.suggestions[block] = np.where(
                judged.scores[block] > SUSPECT, self.names[chances.argmax(1)], None
            )
            judged.fits[block] = -distances[given].astype(np.float32)
        return judged


def _numbers(names: np.ndarray, labels: Sequence[str | None]) -> np.ndarray:
    """Return each label's place among the names, or -1."""
    places = pc.index_in(pa.array(labels, pa.string()), pa.array(names, pa.string()))
    return places.fill_null(-1).to_numpy()
