"""The numbers behind the report's charts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from forte_ray.auditing.status import STATUSES
from forte_ray.auditing.verdict import Verdict


def distributions(
    edges: np.ndarray, batch: np.ndarray, trusted: np.ndarray | None, cutoff: float
) -> dict[str, Any]:
    """Return the shares in each bar. ``batch`` is a histogram, and ``trusted`` are scores. The end bars hold all
    beyond.
    """
    counts = {"batch": batch}
    if trusted is not None:
        counts["trusted"] = np.histogram(np.clip(trusted, edges[0], edges[-1]), edges)[0]
    return {
        "edges": edges.tolist(),
        "cutoff": None if cutoff == np.inf else float(np.clip(cutoff, edges[0], edges[-1])),
        **{name: (100 * histogram / histogram.sum()).round(2).tolist() for name, histogram in counts.items()},
    }


def timeline(series: Sequence[Verdict]) -> list[dict[str, Any]]:
    return [
        {
            "number": audit.history["number"],
            "created": audit.created,
            "status": STATUSES[audit.status],
            "bound": audit.novel_fraction_lower_bound,
            "pooled": audit.pooled_bound,
            "changed": audit.history.get("model_changed", False),
        }
        for audit in series
        if audit.history
    ]
