"""The trusted images that are least like the others. Junk among them hides the same junk in a batch."""

import math

import numpy as np
import pyarrow as pa

from forte_ray.columns import DEFECT, ID
from forte_ray.detection.views import Combined
from forte_ray.index.sharded import ShardedIndex

SHARE = 0.15  # of the trusted images
MOST = 10_000
_LEADING = 0.4  # of those, the most that are shown for their defects. Junk of other kinds needs the rest.
SCHEMA = pa.schema(
    {ID: pa.string(), "row": pa.int64(), "p_value": pa.float64(), "reason": pa.string(), DEFECT: pa.string()}
)


def _share_as_high(values: np.ndarray) -> np.ndarray:
    return 1 - np.searchsorted(np.sort(values), values) / len(values)


def oddest_rows(
    rows: np.ndarray, sides: np.ndarray, combined: Combined, rarities: list[np.ndarray], index: ShardedIndex
) -> pa.Table:
    """Return the oddest of some trusted rows, which were scored as if they had been left out. The oddest is first.

    Each row is ranked among those on its side of the split, since a row that was fitted on still has its group there.
    Junk of one kind vouches for itself, so a row that ranks higher by one of the ``rarities`` takes that rank.
    Heads know their defects whatever the trusted set holds, so the rows that most surely have one come first.
    """
    by_score = np.empty(len(rows))
    for side in np.unique(sides):
        by_score[sides == side] = _share_as_high(combined.joint[sides == side])
    best_shares = np.min([_share_as_high(values) for values in rarities], axis=0)
    by_rarity = _share_as_high(-best_shares)
    p_values = np.minimum(by_score, by_rarity)
    reasons = np.where(by_rarity < by_score, "content", combined.views)
    count = min(MOST, math.ceil(SHARE * len(rows)))
    leads = np.isin(
        np.arange(len(rows)), np.argsort(-combined.strengths, kind="stable")[: math.ceil(_LEADING * count)]
    )
    leads &= combined.strengths > 0
    reasons[leads & (combined.views != "detail")] = "appearance"
    defects = np.full(len(rows), None)
    defects[leads] = combined.sure_defects[leads]
    places = np.lexsort([rows, -combined.joint, p_values, -combined.strengths * leads])[:count]
    names = index.names(rows[places])
    ids = [names[row] for row in rows[places].tolist()]
    columns = [ids, rows[places], p_values[places], reasons[places], defects[places]]
    return pa.table(dict(zip(SCHEMA.names, columns, strict=True)), SCHEMA)
