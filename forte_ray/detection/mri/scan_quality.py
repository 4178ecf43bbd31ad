"""Compare scans by plain measures of quality, each of which names a cause that a radiographer can act on."""

from typing import NamedTuple

import numpy as np

from forte_ray.schema.properties import QUALITY

CONTRAST_MEASURE = "tissue_contrast"

_MAD_TO_DEVIATION = 1.48


class Measure(NamedTuple):
    reason: str
    worse: int  # 1 if higher values are worse, -1 if lower ones are, and 0 if both are
    usual_spread: float  # between good scans. A few scans tell their own spread poorly, so both count.
    weight: float  # beside a scan's other views


MEASURES = {
    "tissue_sharpness": Measure("blur", -1, 0.09, 1.2),
    "background_noise": Measure("noise", 1, 0.5, 0.9),
    "ghosting": Measure("ghosting", 1, 0.35, 1.6),
    "shading_down": Measure("shading", 0, 0.14, 1.1),
    "shading_across": Measure("shading", 0, 0.14, 1.1),
    CONTRAST_MEASURE: Measure("contrast", 0, 0.06, 1.1),
}


def quality_scores(totals: np.ndarray, counts: np.ndarray) -> dict[str, np.ndarray]:
    """Return how far each scan is from the median in each measure, in standard deviations. One that lacks it gets 0.

    Both arguments are (scans, QUALITY), and their ratio is a scan's mean over its measured slices.
    """
    scores = {}
    for name, total, count in zip(QUALITY, totals.T, counts.T, strict=True):
        is_known = count > 0
        if is_known.mean() > 0.5:
            measure = MEASURES[name]
            values = total[is_known] / count[is_known]
            offsets = values - np.median(values)
            spread = np.hypot(_MAD_TO_DEVIATION * np.median(np.abs(offsets)), measure.usual_spread) / np.sqrt(
                2
            )
            scores[name] = np.zeros(len(count))
            scores[name][is_known] = (measure.worse * offsets if measure.worse else np.abs(offsets)) / spread
    return scores
