"""The one rule for the columns `keep` and `reason`, in every command, for images and for scans."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def keep_and_reason(
    *,
    failed: np.ndarray,
    rule: np.ndarray | None = None,
    seen: np.ndarray | None = None,
    leak: np.ndarray | None = None,
    copy: np.ndarray | None = None,
    odd: np.ndarray,
    how_odd: pa.Array | pa.ChunkedArray,
) -> dict[str, pa.Array]:
    """Return both columns from a mask for each cause. A row's reason is the first cause that applies to it.

    ``how_odd`` has the reason that each row gets if it is dropped for its score, such as `content`.
    """
    causes = [
        (rule, "rule"),
        (failed, "failed"),
        (seen, "seen"),
        (leak, "leak"),
        (copy, "copy"),
        (odd, how_odd),
    ]
    masks, reasons = zip(*((mask, reason) for mask, reason in causes if mask is not None), strict=True)
    reason = pc.case_when(pc.make_struct(*masks), *reasons)
    return {"keep": pa.array(~np.any(masks, axis=0)), "reason": reason}
