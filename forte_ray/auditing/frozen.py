"""Tell a source that is stuck on one frame. Noise makes its images distinct files, and each looks ordinary."""

import numpy as np

from forte_ray.auditing.unit_samples import Samples

_MOST_ROWS, _CENTRES = 2000, 100
_FEWEST_ROWS = 20
_RADIUS = 0.5  # of the usual distance between a trusted image and its nearest
_LEAST_SHARE = 0.1
_BEYOND_TRUSTED = 4  # times the share that the trusted images have in one such spot


def frozen_share(samples: Samples) -> float:
    """Return the share of the batch's units that lie on one spot, or 0 unless trusted images lie far more apart."""
    batch, held_out, fitted = (
        rows[:_MOST_ROWS] for rows in (samples.batch.features, samples.held_out.features, samples.fitted)
    )
    if min(len(batch), len(held_out), len(fitted)) < _FEWEST_ROWS:
        return 0
    radius = _RADIUS * np.median(_distances(held_out, fitted).min(axis=1))

    def on_one_spot(rows: np.ndarray) -> int:
        return int((_distances(rows[:_CENTRES], rows) <= radius).sum(axis=1).max())

    count = on_one_spot(batch)
    share = count / len(batch)
    is_unusual = share > max(_LEAST_SHARE, _BEYOND_TRUSTED * on_one_spot(held_out) / len(held_out))
    return share if is_unusual and count >= _FEWEST_ROWS else 0


def _distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    squares = np.square(rows).sum(axis=1)[:, None] + np.square(others).sum(axis=1) - 2 * rows @ others.T
    return np.sqrt(squares.clip(0))
