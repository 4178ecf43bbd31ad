"""Clusters of the rows that a user has accepted. A single Gaussian would leave them at its rim."""

import numpy as np
from scipy.cluster import hierarchy

MOST_CLUSTERED = 2000

_FEWEST_ALIKE, _MOST_CENTRES = 8, 48


def centres_of(rows: np.ndarray, placed: np.ndarray) -> np.ndarray:
    """Return the rows' means in the clusters at the top of a hierarchy, the mean of all rows first.

    ``placed`` has the same rows in the space where they are clustered.
    """
    if len(rows) < _FEWEST_ALIKE:
        return np.empty((0, rows.shape[1]))
    nodes = hierarchy.to_tree(hierarchy.linkage(placed, "ward"), rd=True)[1]
    large = [node for node in reversed(nodes) if node.count >= _FEWEST_ALIKE][:_MOST_CENTRES]
    return np.array([rows[node.pre_order()].mean(axis=0, dtype=np.float64) for node in large])


def to_nearest(whitened: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return each row's squared distance from the origin, or from one of the ``others`` if that is nearer."""
    nearest = np.square(whitened).sum(axis=1)
    for other in others:
        nearest = np.minimum(nearest, np.square(whitened - other).sum(axis=1))
    return nearest
