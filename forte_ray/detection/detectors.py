"""Detectors: from a row of statistics to one score, higher for more atypical rows.

Each is fitted on anchors alone, so no novel image and no calibration row shapes it. scikit-learn
fits; scoring is written out here, row by row and without BLAS, so that a detector is a few plain
arrays and a row's score doesn't depend on its batch.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from forte_ray.columns import in_blocks
from forte_ray.index.hits import MIN_DISTANCE

Arrays = dict[str, np.ndarray]

_CENTRAL, _UNUSUAL = -3, 1  # in standard deviations
_GMM_COMPONENTS = (1, 2, 4, 8, 16)
_GMM_ROWS_PER_COMPONENT = 20
# Counts tie. A sharp component would settle on the rows whose counts are all 0, and call them typical.
_GMM_VARIANCE_FLOOR = 0.3
_OCSVM_NU = 0.1
_SCORED_AT_ONCE = 512


def _far_and_isolated(margins: np.ndarray) -> np.ndarray:
    """Return a log distance for each encoder, then one log ratio for all, in which each counts as much as its
    distances.
    """
    distances = np.maximum(margins, MIN_DISTANCE)
    near, scale = (sum(np.square(distances[:, first::3]).T, np.zeros(len(margins))) for first in (1, 2))
    return np.log(np.column_stack([distances[:, 0::3], near / scale]))


def _score_margins(z: np.ndarray, arrays: Arrays) -> np.ndarray:
    """Add up the margins. The floor keeps a row in the gap between two clusters from hiding at the centre."""
    far, isolated = np.maximum(z[:, :-1], _CENTRAL), np.maximum(z[:, -1] - _UNUSUAL, 0)
    return sum(far.T, far.shape[1] * isolated)


def _fit_gmm(z: np.ndarray, seed: int) -> Arrays:
    """Fit a Gaussian mixture with full covariances, and choose the number of components by BIC."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    most = max(1, min(len(z) // _GMM_ROWS_PER_COMPONENT, len(np.unique(z, axis=0))))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # any fixed score calibrates
        fits = [
            GaussianMixture(count, reg_covar=_GMM_VARIANCE_FLOOR, random_state=seed % 2**32).fit(z)
            for count in _GMM_COMPONENTS
            if count <= most
        ]
    best = min(fits, key=lambda fit: fit.bic(z))
    whiteners = best.precisions_cholesky_
    log_peaks = np.log(np.diagonal(whiteners, axis1=1, axis2=2) / np.sqrt(2 * np.pi)).sum(axis=1)
    return {"centres": best.means_, "whiteners": whiteners, "log_weights": np.log(best.weights_) + log_peaks}


def _score_gmm(z: np.ndarray, arrays: Arrays) -> np.ndarray:
    """Return minus the log density."""
    gaps = z[:, None, :] - arrays["centres"]
    whitened = sum(gaps[:, :, i, None] * arrays["whiteners"][:, i] for i in range(z.shape[1]))
    return -_log_sum_exp(arrays["log_weights"] - np.square(whitened).sum(axis=2) / 2)


def _fit_kde(z: np.ndarray, seed: int) -> Arrays:
    """Fit Gaussian kernels by Scott's rule. On tied counts, cross-validation would drive the bandwidth to 0."""
    n, width = z.shape
    variance = n ** (-2 / (width + 4))
    centres, copies = np.unique(z, axis=0, return_counts=True)
    log_weights = np.log(copies / n) - width / 2 * np.log(2 * np.pi * variance)
    return {"centres": centres, "log_weights": log_weights, "gamma": np.array(1 / (2 * variance))}


def _fit_ocsvm(z: np.ndarray, seed: int) -> Arrays:
    from sklearn.svm import OneClassSVM

    gamma = 1 / z.shape[1]
    svm = OneClassSVM(nu=_OCSVM_NU, gamma=gamma).fit(z)
    log_weights = np.log(svm.dual_coef_[0])
    return {"centres": svm.support_vectors_, "log_weights": log_weights, "gamma": np.array(gamma)}


def _score_kernels(z: np.ndarray, arrays: Arrays) -> np.ndarray:
    """Return minus the log of a weighted sum of kernels. The log keeps far rows from tying at 0."""
    from scipy.spatial.distance import cdist

    return -_log_sum_exp(arrays["log_weights"] - arrays["gamma"] * cdist(z, arrays["centres"], "sqeuclidean"))


def _log_sum_exp(terms: np.ndarray) -> np.ndarray:
    return np.logaddexp.reduce(terms, axis=1)


class DetectorKind(NamedTuple):
    """How one kind of detector is fitted and scored."""

    on_margins: bool  # else on the paper's counts
    max_rows: int  # anchors to train on
    fit: Callable[[np.ndarray, int], Arrays]
    score: Callable[[np.ndarray, Arrays], np.ndarray]

    def inputs(self, features: np.ndarray) -> np.ndarray:
        return _far_and_isolated(features) if self.on_margins else features


DETECTORS = {
    "margin": DetectorKind(True, 20_000, lambda z, seed: {}, _score_margins),
    "gmm": DetectorKind(False, 20_000, _fit_gmm, _score_gmm),
    "kde": DetectorKind(False, 4_000, _fit_kde, _score_kernels),
    "ocsvm": DetectorKind(False, 4_000, _fit_ocsvm, _score_kernels),
}


@dataclass(frozen=True)
class Detector:
    name: str
    arrays: Arrays

    @classmethod
    def fit(cls, name: str, features: np.ndarray, seed: int) -> Self:
        """Fit on the (anchors, columns) ``features``. Each column is standardised on these rows."""
        features = DETECTORS[name].inputs(features)
        mean = features.mean(axis=0)
        spread = features.std(axis=0)
        scale = np.where(spread > 1e-12, spread, 1.0)
        return cls(
            name, {"mean": mean, "scale": scale, **DETECTORS[name].fit((features - mean) / scale, seed)}
        )

    def score(self, features: np.ndarray) -> np.ndarray:
        """Return (n,) scores. Rounding to float32 keeps ties tied between processors whose last bits differ."""
        z = (DETECTORS[self.name].inputs(features) - self.arrays["mean"]) / self.arrays["scale"]
        chunks = in_blocks(z, _SCORED_AT_ONCE)
        scores = np.concatenate([DETECTORS[self.name].score(chunk, self.arrays) for chunk in chunks])
        return scores.astype(np.float32).astype(np.float64)
