"""The second view of an image, and the one score that it makes together with content.

All of it is fixed before a calibration row is seen, so that score calibrates like any other.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import appearance_column, to_matrix
from forte_ray.index.hits import MAX_VALUE
from forte_ray.inputs.encoder_spec import AppearanceParts
from forte_ray.typicality.centres import centres_of, to_nearest
from forte_ray.typicality.detectors import Arrays

TRAINING_ROWS = 4096

Early = tuple[str, AppearanceParts]  # the encoder that gives the appearance, and its form

_SHARES = {"token": 0.55, "mean": 0.1, "spread": 0.1, "peaks": 0.25}  # of the view's false alarms
_NOISY, _PLAIN = ("spread", "peaks"), 3  # below that surprise, these parts say next to nothing
_RIDGE = 0.3  # in mean variances. With less, the encoder's precision shows in the scores.
_LEVELS = np.array([0.01, 0.1, 0.3, 0.5, 0.7, 0.8, 0.9])
_TAILS = -np.log1p(-_LEVELS)
_HEAVY = 0.2  # the Pareto shape of a part's tail: a few trusted drawings lie very far out in every one


def _tail_of(scores: np.ndarray) -> np.ndarray:
    """The quantiles at ``_LEVELS``, made to rise, and then the mean excess over the last."""
    knots, step = np.quantile(scores, _LEVELS), 1e-6 * (scores.std() or 1)
    excess = np.mean(scores[scores >= knots[-1]] - knots[-1])
    return np.append(knots + step * np.arange(len(knots)), max(excess, step))


def _surprise(scores: np.ndarray, tail: np.ndarray, shape: float = 0) -> np.ndarray:
    """About minus the log of the share of training rows that score higher. It rises strictly."""
    knots, scale = tail[:-1], tail[-1]
    above, below = np.maximum(scores - knots[-1], 0) / scale, np.maximum(knots[0] - scores, 0) / scale
    beyond = np.log1p(shape * above) / shape if shape else above
    return np.interp(scores, knots, _TAILS) + beyond - _TAILS[0] * below / (1 + below)


def appearances(table: pa.Table, encoder: str, width: int) -> tuple[np.ndarray, np.ndarray]:
    """A mask of the rows that have a sound appearance, and theirs as a matrix."""
    name = appearance_column(encoder)
    if name not in table.column_names:
        return np.zeros(len(table), bool), np.empty((0, width), np.float32)
    present = pc.list_value_length(table[name]).fill_null(-1).to_numpy() == width
    matrix = to_matrix(table[name] if present.all() else table[name].filter(present), width)
    sound = np.abs(matrix).max(axis=1) <= MAX_VALUE
    present[present] = sound
    return present, matrix if sound.all() else matrix[sound]


def _columns(parts: AppearanceParts) -> Iterator[tuple[str, slice]]:
    for name, width, stop in zip(parts._fields, parts, np.cumsum(parts), strict=True):
        if width:
            yield name, slice(stop - width, stop)


@dataclass(frozen=True)
class Appearance:
    encoder: str
    parts: AppearanceParts
    arrays: Arrays

    @classmethod
    def fit(cls, encoder: str, parts: AppearanceParts, rows: np.ndarray) -> Self:
        """``rows`` are (n, width). The tails are those of each row, had it been left out."""
        centre, arrays, distances = rows.mean(axis=0, dtype=np.float64), Arrays(), Arrays()
        for name, columns in _columns(parts):
            offsets = rows[:, columns] - centre[columns]
            spread = np.where((spread := offsets.std(axis=0)) > 1e-12, spread, 1)
            scatter = (offsets / spread).T @ (offsets / spread) + _RIDGE * len(rows) * np.eye(len(spread))
            whitener = (np.linalg.inv(np.linalg.cholesky(scatter)).T / spread[:, None]).astype(np.float32)
            leverage = np.square(offsets @ whitener).sum(axis=1)
            distances[name] = _logarithm(leverage / np.maximum(1 - leverage - 1 / len(rows), 1e-6))
            arrays |= {f"{name}-whitener": whitener, f"{name}-tail": _tail_of(distances[name])}
        return cls(encoder, parts, {**arrays, "centre": centre, "tail": _tail_of(_oddest(distances, arrays))})

    def accepting(self, rows: np.ndarray) -> Self:
        """With the clusters of these picked rows as further centres."""
        centres = centres_of(rows, np.hstack(list(self._whitened(rows).values())))
        return type(self)(self.encoder, self.parts, {**self.arrays, "accepted": centres})

    def with_content(self, scores: np.ndarray) -> Self:
        """Ready to ``join``, given the content scores of training rows."""
        return type(self)(self.encoder, self.parts, {**self.arrays, "content-tail": _tail_of(scores)})

    def _whitened(self, rows: np.ndarray, names: Collection[str] = _SHARES) -> Arrays:
        offsets = rows - self.arrays["centre"]
        return {
            name: offsets[:, columns] @ self.arrays[f"{name}-whitener"]
            for name, columns in _columns(self.parts)
            if name in names
        }

    def directions(self, table: pa.Table) -> np.ndarray:
        """How rows that all have an appearance differ from the trusted ones, in the parts that are not noisy."""
        rows = appearances(table, self.encoder, sum(self.parts))[1]
        return np.hstack([np.zeros((len(rows), 0)), *self._whitened(rows, _SHARES.keys() - _NOISY).values()])

    def _oddness(self, rows: np.ndarray, fitted: np.ndarray | None) -> np.ndarray:
        distances, others = Arrays(), self._whitened(self.arrays.get("accepted", rows[:0]))
        for name, whitened in self._whitened(rows).items():
            leverage = to_nearest(whitened, others[name])
            if fitted is not None:
                leverage /= np.where(fitted, np.maximum(1 - leverage, 1e-6), 1)
            distances[name] = _logarithm(leverage)
        return _oddest(distances, self.arrays)

    def among(self, rows: np.ndarray, fitted: np.ndarray) -> Self:
        """With surprises that are relative to all these rows, of which it was ``fitted`` on only some."""
        return type(self)(
            self.encoder, self.parts, {**self.arrays, "tail": _tail_of(self._oddness(rows, fitted))}
        )

    def surprises(self, table: pa.Table, fitted: np.ndarray | None = None) -> np.ndarray:
        """(n,), and NaN for a row that has no appearance. ``fitted`` masks the rows to take as if left out."""
        present, rows = appearances(table, self.encoder, sum(self.parts))
        found = np.full(len(table), np.nan)
        found[present] = _surprise(
            self._oddness(rows, None if fitted is None else fitted[present]), self.arrays["tail"]
        )
        return found

    def join(
        self, content_scores: np.ndarray, surprises: np.ndarray, handicap: float = 3.8, blend: float = 0.3
    ) -> tuple[np.ndarray, np.ndarray]:
        """One score for each row, and a mask of those whose appearance is odder than their content.

        Content counts little among mild rows and double among extreme ones. So a plainly novel image outranks
        the trusted ones that only look unusual, and slight faults of both kinds add up.
        """
        content = _surprise(content_scores, self.arrays["content-tail"])
        scores = np.logaddexp(2 * content - handicap, surprises + blend * content)
        return scores.astype(np.float32).astype(np.float64), surprises > content


def _logarithm(leverage: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(leverage, 1e-12))


def _oddest(distances: Arrays, arrays: Arrays) -> np.ndarray:
    """A soft maximum over the parts."""
    terms = []
    for name, own in distances.items():
        surprise = _surprise(own, arrays[f"{name}-tail"], _HEAVY)
        hushed = 3 * np.maximum(_PLAIN - surprise, 0) if name in _NOISY else 0
        terms.append(surprise - hushed + np.log(_SHARES[name]))
    return np.logaddexp.reduce(terms, axis=0)
