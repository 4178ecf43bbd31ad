"""Distances and tests between two sets of vectors. docs/evaluation.md says how each is taken."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, stats
from sklearn.covariance import ledoit_wolf

from forte_ray.detection.prdc import prdc
from forte_ray.detection.space import unit_length

_TILE_ROWS = 2048
_CMMD_BANDWIDTH, _CMMD_SCALE = 10, 1000
_DIRECTIONS = 256
_DRAWS = 5000
_SIZES = 8
_LEVEL = 0.05


def frechet(a: np.ndarray, b: np.ndarray) -> float:
    """Return the Fréchet distance, which is squared, as is usual."""
    one, other = (np.atleast_2d(np.cov(x, rowvar=False)) for x in (a, b))
    values, vectors = np.linalg.eigh(one)
    root = vectors * np.sqrt(values.clip(0))
    shared = np.sqrt(np.linalg.eigvalsh(root.T @ other @ root).clip(0)).sum()
    return float(np.square(a.mean(axis=0) - b.mean(axis=0)).sum() + np.trace(one + other) - 2 * shared)


def frechet_at_infinity(a: np.ndarray, b: np.ndarray, random: np.random.Generator) -> float:
    """Extrapolate the Fréchet distance to 1/n = 0, by a line through subsamples. Its bias is close to linear in 1/n."""
    shares = 1 / np.linspace(1, 3, _SIZES)
    distances = [
        frechet(*(random.permutation(x)[: max(2, round(len(x) * share))] for x in (a, b))) for share in shares
    ]
    return float(stats.linregress(1 / shares, distances).intercept)


def cmmd(a: np.ndarray, b: np.ndarray) -> float:
    """Return the unbiased squared maximum mean discrepancy, on vectors of unit length."""

    def total(x: np.ndarray, y: np.ndarray) -> float:
        tiles = (
            (x[i : i + _TILE_ROWS], y[j : j + _TILE_ROWS])
            for i in range(0, len(x), _TILE_ROWS)
            for j in range(0, len(y), _TILE_ROWS)
        )
        return sum(np.exp((one @ other.T - 1) / _CMMD_BANDWIDTH**2).sum() for one, other in tiles)

    x, y = (unit_length(rows) for rows in (a, b))
    within = sum((total(z, z) - len(z)) / (len(z) * (len(z) - 1)) for z in (x, y))
    return float(_CMMD_SCALE * (within - 2 * total(x, y) / (len(x) * len(y))))


def set_prdc(a: np.ndarray, b: np.ndarray, k: int) -> dict[str, float]:
    """Return the sets' precision, recall, density and coverage, as Naeem and others define them. ``a`` is the real
    set.
    """
    of_b, of_a = prdc(a, b, k).mean(axis=0), prdc(b, a, k).mean(axis=0)
    return {"precision": of_b[0], "recall": of_a[0], "density": of_b[2], "coverage": of_a[3]}


class Gaussian(NamedTuple):
    mean: np.ndarray
    root: np.ndarray  # of the covariance, lower triangular

    @classmethod
    def fit(cls, x: np.ndarray) -> Self:
        """Fit with a shrunk covariance, since there are often fewer rows than columns."""
        covariance = ledoit_wolf(x)[0]
        floor = 1e-9 * (np.trace(covariance) / len(covariance) or 1)
        return cls(x.mean(axis=0), np.linalg.cholesky(covariance + floor * np.eye(len(covariance))))

    @property
    def half_log_determinant(self) -> float:
        return np.log(self.root.diagonal()).sum()

    def squared_length(self, columns: np.ndarray) -> np.ndarray:
        return np.square(linalg.solve_triangular(self.root, columns, lower=True)).sum(axis=0)

    def log_density(self, rows: np.ndarray) -> np.ndarray:
        """Return the log density, less a constant that depends on the width."""
        return -self.squared_length((rows - self.mean).T) / 2 - self.half_log_determinant


def gaussian_distances(a: np.ndarray, b: np.ndarray, random: np.random.Generator) -> dict[str, float]:
    """Return the distances in nats between a Gaussian fitted to each set."""
    p, q = Gaussian.fit(a), Gaussian.fit(b)
    gap = p.mean - q.mean
    between = Gaussian(gap, np.linalg.cholesky((p.root @ p.root.T + q.root @ q.root.T) / 2))
    squared = between.squared_length(gap)

    def towards_mixture(one: Gaussian, other: Gaussian) -> float:
        rows = one.mean + random.normal(size=(_DRAWS, len(gap))) @ one.root.T
        return np.log(2) - np.logaddexp(0, other.log_density(rows) - one.log_density(rows)).mean()

    spread = q.squared_length(p.root).sum() + q.squared_length(gap) - len(gap)
    return {
        "kl": spread / 2 + q.half_log_determinant - p.half_log_determinant,
        "jensen_shannon": max(0, (towards_mixture(p, q) + towards_mixture(q, p)) / 2),
        "bhattacharyya": squared / 8
        + between.half_log_determinant
        - (p.half_log_determinant + q.half_log_determinant) / 2,
        "mahalanobis": np.sqrt(squared),
    }


def sliced_wasserstein(a: np.ndarray, b: np.ndarray, random: np.random.Generator) -> float:
    directions = unit_length(random.normal(size=(_DIRECTIONS, a.shape[1])))
    return float(
        np.mean(
            [
                stats.wasserstein_distance(x, y)
                for x, y in zip(directions @ a.T, directions @ b.T, strict=True)
            ]
        )
    )


def two_sample_tests(a: np.ndarray, b: np.ndarray, random: np.random.Generator) -> dict[str, float]:
    """Test half of each set along the line between the other halves' means, so choosing it spoils no p-value."""
    (a_first, a_rest), (b_first, b_rest) = (np.array_split(random.permutation(x), 2) for x in (a, b))
    direction = b_first.mean(axis=0) - a_first.mean(axis=0)
    x, y = a_rest @ direction, b_rest @ direction
    ks = stats.ks_2samp(x, y)
    ranks = stats.mannwhitneyu(y, x)
    z = (y.mean() - x.mean()) / (np.hypot(stats.sem(x), stats.sem(y)) or np.inf)
    return {
        "kolmogorov_smirnov": ks.statistic,
        "kolmogorov_smirnov_p": ks.pvalue,
        "mann_whitney": ranks.statistic,
        "mann_whitney_p": ranks.pvalue,
        "z": z,
        "z_p": 2 * stats.norm.sf(abs(z)),
    }


def all_measures(a: np.ndarray, b: np.ndarray, k: int, seed: int) -> dict[str, float]:
    counts = set_prdc(a, b, k)
    random = np.random.default_rng(seed)
    a, b = a.astype(np.float64), b.astype(np.float64)
    measures = {
        "frechet": frechet(a, b),
        "frechet_infinity": frechet_at_infinity(a, b, random),
        "cmmd": cmmd(a, b),
        **counts,
        **gaussian_distances(a, b, random),
        "wasserstein": sliced_wasserstein(a, b, random),
        **two_sample_tests(a, b, random),
    }
    return {name: float(value) for name, value in measures.items()}


def dealt_again(a: np.ndarray, b: np.ndarray, seed: int) -> list[np.ndarray]:
    """Return two sets of the same sizes, dealt at random from the rows of both."""
    return np.split(np.random.default_rng([seed, 1]).permutation(np.vstack([a, b])), [len(a)])


def are_different(measures: Sequence[Mapping[str, float]]) -> bool:
    """Return whether any encoder's test finds a shift. Two samples of one source pass it 19 times in 20."""
    return min(of_encoder["kolmogorov_smirnov_p"] for of_encoder in measures) <= _LEVEL / len(measures)
