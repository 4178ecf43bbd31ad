"""What the verdicts on a batch's scans add up to."""

import math
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from forte_ray.auditing.evidence.bounds import Exceedances
from forte_ray.columns import CONTRAST, PATIENT, VOLUME
from forte_ray.detection.mri.scan_model import TrustedScans
from forte_ray.detection.mri.scan_summaries import GROUP_VALUE, VALUE
from forte_ray.detection.scorer import Scorer

_LEVEL = 0.05  # a scan counts as evidence at this p-value, whatever the user's alpha
_FULL_POOL = 19  # trusted patients, which that level needs


def scan_counts(judged: pa.Table, scorer: Scorer) -> dict[str, Any]:
    """Count a table with a row for each scan. ``flagged`` is None if the model can't judge scans."""
    return {
        "scans": len(judged),
        "patients": len(judged[PATIENT].unique()),
        "flagged": judged["is_outlier"].to_pylist().count(True) if scorer.scans else None,
        "failed": judged["reason"].to_pylist().count("failed"),
        "trusted_patients": scorer.scans.patients if scorer.scans else None,
    }


def scan_exceedances(judged: pa.Table, trusted: TrustedScans) -> Exceedances:
    """Count the patients whose scan outranks nearly all the trusted ones.

    One scan is drawn for each patient, or for each of the audit's groups, so that the counted scans are independent.
    The threshold is set for the contrast with the fewest trusted patients, which errs on the safe side for the others.
    A scan of a contrast with too few counts as ordinary.
    """
    scans = judged.filter(judged["p_value"].is_valid()).sort_by(VOLUME)
    scans = scans.take(np.random.default_rng(0).permutation(len(scans))).to_pylist()
    drawn = {scan[GROUP_VALUE] or scan[VOLUME]: scan for scan in scans}.values()
    fewest = min(_FULL_POOL, trusted.patients)
    ranked = [scan for scan in drawn if trusted.patients_for(scan[CONTRAST]) >= fewest]
    patients = min((trusted.patients_for(scan[CONTRAST]) for scan in ranked), default=fewest)
    order = max(1, math.floor(_LEVEL * (patients + 1) + 1e-9))
    above = sum(scan["p_value"] * (patients + 1) <= order + 1e-9 for scan in ranked)
    return Exceedances(patients, len(drawn), (above,), order)


def with_scans(breakdown: dict[str, Any], judged: pa.Table) -> dict[str, Any]:
    """Add the numbers of scans and of flagged scans to each row of a breakdown."""
    scans = Counter(judged[VALUE].to_pylist())
    flagged = Counter(judged[VALUE].filter(judged["is_outlier"]).to_pylist())
    rows = [
        row | {"scans": scans[row["value"]], "scans_flagged": flagged[row["value"]]}
        for row in breakdown["rows"]
    ]
    return breakdown | {"rows": rows}
