"""The numbers behind the report's charts."""

import math
from typing import Any

import numpy as np

from forte_ray.auditing.findings import Findings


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


def of_audit(findings: Findings, alpha: float) -> dict[str, Any]:
    """Return the distributions of an audit, with the score over which a row is flagged."""
    trusted = findings.reference_scores
    above = math.floor(
        alpha * (len(trusted) + 1) + 1e-9
    )  # a flagged row outscores all but fewer than so many
    cutoff = trusted[-above] if above else np.inf
    return distributions(findings.edges, findings.row_counts.histogram, trusted, cutoff)
