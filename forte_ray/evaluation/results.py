"""AUROC and FPR95 over seeds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve

from forte_ray.evaluation.protocols import MethodScores, Trial


def _labelled(scores: MethodScores) -> tuple[np.ndarray, np.ndarray]:
    labels = np.repeat([0, 1], [len(scores.ordinary), len(scores.novel)])
    return labels, np.concatenate([scores.ordinary, scores.novel])


def roc(scores: MethodScores) -> tuple[np.ndarray, np.ndarray]:
    """Return the shares of ordinary and of novel rows that each threshold flags."""
    return roc_curve(*_labelled(scores), drop_intermediate=False)[:2]


def figures(scores: MethodScores) -> dict[str, float]:
    """Return AUROC and FPR95 in percent. FPR95 is at the highest threshold that flags at least 95% of novel rows."""
    ordinary, novel = roc(scores)
    return {
        "auroc": 100 * roc_auc_score(*_labelled(scores)),
        "fpr95": 100 * ordinary[np.argmax(novel >= 0.95)],
    }


def tabulate(trials: Sequence[Trial]) -> list[dict[str, Any]]:
    """Return a row for each novel set, method and subset, with the mean and standard deviation over the seeds."""
    seeds: dict[tuple[str, str, tuple[str, ...]], list[dict[str, float]]] = {}
    for scores in (scores for trial in trials for scores in trial.scores):
        seeds.setdefault((scores.novel_set, scores.method, scores.encoders), []).append(figures(scores))
    rows = []
    for (novel, method, encoders), by_seed in seeds.items():
        row: dict[str, Any] = {"novel": novel, "method": method, "encoders": list(encoders)}
        for name in ("auroc", "fpr95"):
            values = [float(of_seed[name]) for of_seed in by_seed]
            spread = float(np.std(values, ddof=1)) if len(values) > 1 else 0.0
            row |= {name: float(np.mean(values)), f"{name}_spread": spread, f"{name}_by_seed": values}
        rows.append(row)
    return rows
