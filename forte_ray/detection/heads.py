"""Linear heads, each of which tells examples of one kind from the trusted rows.

Distances from the trusted rows miss what moves an embedding only a little, such as a watermark. A head learns the
direction in which such images lie. No calibration row shapes it, so its score calibrates like any other.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg

from forte_ray.detection.detectors import Arrays
from forte_ray.detection.space import unit_length
from forte_ray.detection.tails import deviations_in, neg_log_survival, steepened, tail_of
from forte_ray.index.shard import Vectors

_RIDGE = 0.4  # in mean squared lengths of a standardised row
_EMBEDDING_WEIGHT = 2  # beside an appearance, which has several times as many values
_FOLDS = 10
_SURE_STRENGTH, _SURE_DEVIATIONS = 0.4, 3
_LEAST_TYPICAL = 0.25  # or a head that has learned next to nothing would magnify its noise


class HeadInputs(NamedTuple):
    """What a set of heads reads of a row."""

    encoders: list[str]
    appearance: bool

    def of(self, vectors: Vectors, appearances: np.ndarray) -> np.ndarray:
        """Return the embeddings at unit length side by side, and then the appearances if they are read."""
        embeddings = [unit_length(vectors[encoder]) for encoder in self.encoders]
        return np.hstack([*embeddings, appearances] if self.appearance else embeddings)


class TrainingSet(NamedTuple):
    ordinary: np.ndarray  # (n, d) trusted rows
    examples: np.ndarray  # (m, d)
    originals: (
        np.ndarray
    )  # (m,) the ordinary row that each is a damaged copy of, or any number if there is none
    targets: Mapping[str, np.ndarray]  # for each head, a mask of its examples
    embedding_width: int  # so many of the d values come before the appearance


@dataclass(frozen=True)
class Heads:
    inputs: HeadInputs
    names: list[str]
    arrays: Arrays

    @classmethod
    def fit(cls, inputs: HeadInputs, training: TrainingSet, shares: np.ndarray) -> tuple[Self, np.ndarray]:
        """Fit by ridge regression. Also return the ordinary rows' (n, heads) outputs, as if they had been left out.

        The heads divide their false alarms in proportion to ``shares``.
        """
        count = len(training.ordinary)
        mean = training.ordinary.mean(axis=0)
        spread = training.ordinary.std(axis=0)
        scale = np.where(spread > 1e-12, spread, 1)
        scale[: training.embedding_width] /= _EMBEDDING_WEIGHT
        rows = (np.vstack([training.ordinary, training.examples]) - mean) / scale
        is_example = np.column_stack(list(training.targets.values()))
        targets = np.vstack([np.zeros((count, is_example.shape[1])), is_example])

        # In the dual form, a constant in the kernel is an intercept.
        width = rows.shape[1]
        inverse = linalg.inv(rows @ rows.T + width + _RIDGE * width * np.eye(len(rows)), assume_a="pos")
        coefficients = inverse @ targets
        held_out = _held_out(inverse, coefficients, targets, np.append(np.arange(count), training.originals))

        weights = rows.T @ coefficients / scale[:, None]
        arrays = {
            "weights": weights,
            "intercepts": width * coefficients.sum(axis=0) - mean @ weights,
            "tails": np.array([tail_of(outputs) for outputs in held_out[:count].T]),
            "typical": (held_out[count:] * is_example).sum(axis=0) / is_example.sum(axis=0),
            "shares": shares / shares.sum(),
        }
        return cls(inputs, list(training.targets), arrays), held_out[:count]

    def outputs(self, vectors: Vectors, appearances: np.ndarray) -> np.ndarray:
        """Return (n, heads) outputs. They are near 0 for ordinary rows, and NaN where an appearance is."""
        return self.inputs.of(vectors, appearances) @ self.arrays["weights"] + self.arrays["intercepts"]

    def _neg_log_survivals(self, outputs: np.ndarray) -> np.ndarray:
        return np.column_stack(
            [neg_log_survival(*pair) for pair in zip(outputs.T, self.arrays["tails"], strict=True)]
        )

    def scores(self, outputs: np.ndarray) -> np.ndarray:
        """Return a soft maximum of the heads' negative log survivals, or minus infinity for outputs of NaN."""
        terms = np.nan_to_num(self._neg_log_survivals(outputs), nan=-np.inf) + np.log(self.arrays["shares"])
        return steepened(np.logaddexp.reduce(terms, axis=1))

    def likeliest(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the name of the head that fits each row best, and its output as a share of its own examples'.

        Of two heads with like outputs, the one that ordinary rows stir less is believed.
        """
        strengths = outputs / np.maximum(self.arrays["typical"], _LEAST_TYPICAL)
        best = (strengths * np.sqrt(np.maximum(self._neg_log_survivals(outputs), 0))).argmax(axis=1)
        return np.array(self.names, object)[best], strengths[np.arange(len(best)), best]

    def sure(self, outputs: np.ndarray) -> "SureDefects":
        return surely(
            self.names, outputs, self.arrays["tails"], np.maximum(self.arrays["typical"], _LEAST_TYPICAL)
        )


class SureDefects(NamedTuple):
    """Each has a value for each row."""

    names: np.ndarray  # of a head that it surely fits, or None
    strengths: np.ndarray  # that head's output as a share of its own examples', or 0


def surely(
    names: Sequence[str], outputs: np.ndarray, tails: np.ndarray, typical: np.ndarray | float
) -> SureDefects:
    """Name the rows whose (n, heads) outputs lie far from most rows'. So some junk among those hides nothing."""
    deviations = np.column_stack([deviations_in(*pair) for pair in zip(outputs.T, tails, strict=True)])
    strengths = outputs / typical
    strengths[(strengths < _SURE_STRENGTH) | (deviations < _SURE_DEVIATIONS)] = 0
    strengths = np.column_stack([np.zeros(len(outputs)), strengths])
    return SureDefects(np.array([None, *names])[strengths.argmax(axis=1)], strengths.max(axis=1))


def _held_out(
    inverse: np.ndarray, coefficients: np.ndarray, targets: np.ndarray, images: np.ndarray
) -> np.ndarray:
    """Return each row's outputs from a fit without its fold. An image and its damaged copy share a fold."""
    outputs = np.empty_like(targets)
    for fold in np.unique(images % _FOLDS):
        places = np.flatnonzero(images % _FOLDS == fold)
        residuals = np.linalg.solve(inverse[np.ix_(places, places)], coefficients[places])
        outputs[places] = targets[places] - residuals
    return outputs
