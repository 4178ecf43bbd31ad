"""Baselines that need classes. The paper's use a trained classifier, and these a linear probe.

`mls` is minus the largest logit (Hendrycks et al. 2022; Vaze et al. 2022).
"""

import warnings
from collections.abc import Iterator

import numpy as np
from scipy.special import logsumexp
from sklearn.covariance import LedoitWolf
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from forte_ray.columns import in_blocks
from forte_ray.detection.space import unit_length
from forte_ray.errors import InputError
from forte_ray.index.shard import Vectors

LABELLED = ("mls", "vim", "nnguide", "rmds")

_PROBE_C = 100  # embeddings of unit length need large weights
_BLOCK_ROWS = 2048


def labelled_scores(
    trusted: Vectors, labels: np.ndarray, queries: Vectors, k: int
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the scores of each of ``LABELLED``, higher for odder rows. Trusted rows with no label are left out."""
    x, rows = (np.hstack(list(map(unit_length, views.values())), dtype=float) for views in (trusted, queries))
    known = np.array([label is not None for label in labels], bool)
    x = x[known]
    (names, classes) = np.unique(labels[known], return_inverse=True)
    if not 2 <= len(names) <= len(x) / 2:
        raise InputError(
            f"The label column has {len(names):,} class(es) in {len(x):,} trusted rows. It needs at least 2, with "
            "several rows in each."
        )
    weights, biases = probe(x, classes)
    yield "mls", -(rows @ weights + biases).max(axis=1)
    yield "vim", vim(x, rows, weights, biases)
    yield "nnguide", nnguide(x, rows, weights, biases, k)
    yield "rmds", rmds(x, classes, rows)


def probe(x: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit a linear probe, and return its (d, classes) weights and (classes,) biases."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fit = LogisticRegression(C=_PROBE_C, max_iter=300).fit(x, classes)
    if len(fit.coef_) == 1:  # two classes share one logit
        return fit.coef_.T * [-0.5, 0.5], fit.intercept_ * [-0.5, 0.5]
    return fit.coef_.T, fit.intercept_


def vim(x: np.ndarray, rows: np.ndarray, weights: np.ndarray, biases: np.ndarray) -> np.ndarray:
    """Wang et al. 2022: what lies outside the leading half of the directions, as a logit against the real ones."""
    origin = -np.linalg.pinv(weights.T, rcond=1e-6) @ biases
    minor = np.linalg.eigh((x - origin).T @ (x - origin))[1][:, : x.shape[1] - min(x.shape) // 2]
    trained, residuals = (np.linalg.norm((side - origin) @ minor, axis=1) for side in (x, rows))
    scale = (x @ weights + biases).max(axis=1).mean() / (trained.mean() or 1)
    return scale * residuals - logsumexp(rows @ weights + biases, axis=1)


def nnguide(x: np.ndarray, rows: np.ndarray, weights: np.ndarray, biases: np.ndarray, k: int) -> np.ndarray:
    """Park et al. 2023: the probe's confidence, times the similarity to the nearest confident trusted rows."""
    trained, confidence = (logsumexp(side @ weights + biases, axis=1) for side in (x, rows))
    bank = unit_length(x) * trained[:, None]
    k = min(k, len(x))
    blocks = in_blocks(unit_length(rows), _BLOCK_ROWS)
    guides = [np.partition(block @ bank.T, -k, axis=1)[:, -k:].mean(axis=1) for block in blocks]
    return -confidence * np.concatenate(guides)


def rmds(x: np.ndarray, classes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Ren et al. 2021: the squared Mahalanobis distance to the nearest class, less that to all rows as one."""

    def nearest(classes: np.ndarray) -> np.ndarray:
        means = np.array([x[classes == one].mean(axis=0) for one in range(classes.max() + 1)])
        shape = LedoitWolf(store_precision=False, assume_centered=True).fit(x - means[classes]).covariance_
        whitener = np.linalg.inv(np.linalg.cholesky(shape + 1e-12 * np.eye(len(shape)))).T
        points, centres = rows @ whitener, means @ whitener
        return np.square(points).sum(axis=1) + (np.square(centres).sum(axis=1) - 2 * points @ centres.T).min(
            axis=1
        )

    return nearest(classes) - nearest(np.zeros_like(classes))
