"""Put scores of different kinds on one scale: minus the log of the share of ordinary rows that score higher."""

import numpy as np
from scipy import special

_LEVELS = np.array([0.01, 0.1, 0.3, 0.5, 0.7, 0.8, 0.9])
_TAILS = -np.log1p(-_LEVELS)
_TAIL_START, _STEEPNESS = 3, 4


def tail_of(scores: np.ndarray) -> np.ndarray:
    """Describe a distribution by its quantiles at ``_LEVELS``, made to rise, and the mean excess over the last."""
    knots = np.quantile(scores, _LEVELS)
    step = 1e-6 * (scores.std() or 1)
    excess = np.mean(scores[scores >= knots[-1]] - knots[-1])
    return np.append(knots + step * np.arange(len(knots)), max(excess, step))


def deviations_in(scores: np.ndarray, tail: np.ndarray) -> np.ndarray:
    """Return how many standard deviations each score is above the median, as told by the quantiles alone."""
    lower, median, upper = np.interp([0.1, 0.5, 0.9], _LEVELS, tail[:-1])
    return (scores - median) / (upper - lower) * 2 * special.ndtri(0.9)


def steepened(scores: np.ndarray) -> np.ndarray:
    """Let negative log survivals fall steeply among ordinary rows, where they would blur other views' ranking."""
    return np.minimum(scores, _TAIL_START + _STEEPNESS * (scores - _TAIL_START))


def neg_log_survival(scores: np.ndarray, tail: np.ndarray, shape: float = 0) -> np.ndarray:
    """Return about minus the log of the share of training rows that score higher.

    This rises strictly with the score. Beyond the last quantile the tail is taken to be Pareto's, of this ``shape``.
    """
    knots, scale = tail[:-1], tail[-1]
    above, below = np.maximum(scores - knots[-1], 0) / scale, np.maximum(knots[0] - scores, 0) / scale
    beyond = np.log1p(shape * above) / shape if shape else above
    return np.interp(scores, knots, _TAILS) + beyond - _TAILS[0] * below / (1 + below)
