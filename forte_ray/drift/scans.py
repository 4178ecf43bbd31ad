"""Counts of a batch's scans, from a row for each."""

from collections import Counter
from typing import Any

import pyarrow as pa

from forte_ray.columns import PATIENT
from forte_ray.typicality.scan_summaries import VALUE
from forte_ray.typicality.scorer import Scorer


def scan_counts(volumes: pa.Table, scorer: Scorer) -> dict[str, Any]:
    """``flagged`` is None if the model can't judge scans."""
    return {
        "scans": len(volumes),
        "patients": len(volumes[PATIENT].unique()),
        "flagged": volumes["is_outlier"].to_pylist().count(True) if scorer.scans else None,
        "failed": volumes["reason"].to_pylist().count("failed"),
        "trusted_patients": scorer.scans.patients if scorer.scans else None,
    }


def with_scans(breakdown: dict[str, Any], volumes: pa.Table) -> dict[str, Any]:
    scans, flagged = (
        Counter(own[VALUE].to_pylist()) for own in (volumes, volumes.filter(volumes["is_outlier"]))
    )
    rows = [
        row | {"scans": scans[row["value"]], "scans_flagged": flagged[row["value"]]}
        for row in breakdown["rows"]
    ]
    return breakdown | {"rows": rows}


def in_words(counts: dict[str, Any]) -> str:
    scans = f"{counts['scans']:,} scan(s) of {counts['patients']:,} patient(s)"
    if counts["flagged"] is None:
        return f"The batch has {scans}."
    failed = f", and {counts['failed']:,} failed to be read whole" if counts["failed"] else ""
    return f"Of {scans}, {counts['flagged']:,} {'is' if counts['flagged'] == 1 else 'are'} flagged{failed}."
