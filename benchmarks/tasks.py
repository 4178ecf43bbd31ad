"""The evaluation tasks, read from the folder that FORTE_RAY_DATA names."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from sklearn.metrics import roc_auc_score

ENCODERS = ("dinov2_base", "siglip")
# Fit on, ordinary test rows, novel test rows.
TASKS = {
    "cifar": ("cifar10-reference", "cifar10-fresh", "cifar100"),
    "cifake": ("cifake-reference", "cifake-fresh", "cifake-generated"),
}


def load_task(data: Path, task: str) -> list[Mapping[str, np.ndarray]]:
    tables = (pq.read_table(data / "embeddings" / f"{name}.parquet") for name in TASKS[task])
    return [{name: np.stack(table[f"embedding_{name}"].to_numpy()) for name in ENCODERS} for table in tables]


def auroc(ordinary: np.ndarray, novel: np.ndarray) -> float:
    """In percent, for scores that are higher when more atypical."""
    labels = np.repeat([0, 1], [len(ordinary), len(novel)])
    return 100 * roc_auc_score(labels, np.concatenate([ordinary, novel]))
