"""Simpler detectors on the same embeddings. Each is fitted on trusted rows, and gives higher scores to odder ones."""

import warnings
from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp
from sklearn.covariance import LedoitWolf
from sklearn.ensemble import IsolationForest
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors
from sklearn.svm import OneClassSVM

from forte_ray.columns import in_blocks
from forte_ray.detection.space import unit_length
from forte_ray.index.shard import Vectors

Score = Callable[[np.ndarray], np.ndarray]
_BLOCK_ROWS = 2048


def _neighbour(x: np.ndarray, k: int, seed: int) -> Score:
    search = NearestNeighbors(n_neighbors=k, algorithm="brute").fit(x)
    return lambda rows: search.kneighbors(rows)[0][:, -1]


def _mahalanobis(x: np.ndarray, k: int, seed: int) -> Score:
    shape = LedoitWolf(store_precision=False).fit(x.astype(np.float64))
    precision = np.linalg.inv(shape.covariance_ + 1e-12 * np.eye(x.shape[1]))
    return lambda rows: (((rows - shape.location_) @ precision) * (rows - shape.location_)).sum(axis=1)


def _lof(x: np.ndarray, k: int, seed: int) -> Score:
    factor = LocalOutlierFactor(min(20, len(x) - 1), algorithm="brute", novelty=True).fit(x)
    return lambda rows: -factor.score_samples(rows)


def _forest(x: np.ndarray, k: int, seed: int) -> Score:
    forest = IsolationForest(random_state=seed).fit(x)
    return lambda rows: -forest.score_samples(rows)


def _gmm(x: np.ndarray, k: int, seed: int) -> Score:
    x = x.astype(np.float64)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        counts = [count for count in (1, 4, 16) if count == 1 or 20 * count <= len(x)]
        fits = [
            GaussianMixture(n, covariance_type="diag", max_iter=20, random_state=seed).fit(x) for n in counts
        ]
    best = min(fits, key=lambda fit: fit.bic(x))
    return lambda rows: -best.score_samples(rows.astype(np.float64))


def _kde(x: np.ndarray, k: int, seed: int) -> Score:
    variance = (x.var(axis=0).mean() or 1) * len(x) ** (-2 / (x.shape[1] + 4))  # Scott's rule
    return lambda rows: -logsumexp(euclidean_distances(rows, x, squared=True) / (-2 * variance), axis=1)


def _ocsvm(x: np.ndarray, k: int, seed: int) -> Score:
    gamma = 1 / (x.var(axis=0).sum() or 1)
    svm = OneClassSVM(kernel="precomputed", nu=0.1).fit(np.exp(-gamma * euclidean_distances(x, squared=True)))
    support, weights = x[svm.support_], svm.dual_coef_[0]
    return lambda rows: (
        -logsumexp(-gamma * euclidean_distances(rows, support, squared=True), axis=1, b=weights)
    )


# Whether each takes embeddings of unit length, and how it is fitted.
BASELINES: dict[str, tuple[bool, Callable[[np.ndarray, int, int], Score]]] = {
    "nearest_neighbour": (True, _neighbour),
    "mahalanobis": (True, _mahalanobis),
    "local_outlier_factor": (True, _lof),
    "isolation_forest": (True, _forest),
    "raw_gmm": (False, _gmm),
    "raw_kde": (False, _kde),
    "raw_ocsvm": (False, _ocsvm),
}


def baseline_scores(name: str, trusted: Vectors, queries: Vectors, k: int, seed: int) -> np.ndarray:
    """Return a baseline's scores for the queries, with the encoders side by side."""
    scaled, fit = BASELINES[name]
    x, rows = (
        np.hstack([unit_length(m) if scaled else m for m in views.values()], dtype=np.float32)
        for views in (trusted, queries)
    )
    score = fit(x, k, seed)
    return np.concatenate([score(block) for block in in_blocks(rows, _BLOCK_ROWS)])
