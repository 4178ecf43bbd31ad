"""Deal the trusted rows to the reference, anchor and calibration sides."""

import numpy as np
import pyarrow as pa

from forte_ray.columns import ROW
from forte_ray.dedup.clusters import (
    COPY,
)
from forte_ray.detection.row_keys import GROUP, PICKED, SEEN, SIDE
from forte_ray.errors import DeadEnd
from forte_ray.index.shard import Side, TrustedRows
from forte_ray.notes import note

STORED_VOLUME = "__volume"  # the scan that a model's own row is a slice of
STORED_LABEL = "__label"
# The rows of a model that is being extended come with these. New rows have nulls.
EARLIER_SIDES = pa.schema(
    {
        SIDE: pa.int64(),
        COPY: pa.int64(),
        GROUP: pa.int64(),
        PICKED: pa.bool_(),
        STORED_VOLUME: pa.string(),
        STORED_LABEL: pa.string(),
    }
)


def deal(
    rows: np.ndarray,
    representatives: np.ndarray,
    groups: np.ndarray,
    k: int,
    seed: int,
    chosen: np.ndarray | None = None,
) -> TrustedRows:
    """Deal whole groups to the three sides in turn, in a random order.

    Copies of one image count once, in the group of their representative. Repeats would shrink the radii around
    them, and promise smaller p-values than the distinct calibration images can back. Only a side with
    too few distinct images for k keeps its copies.

    Args:
        rows: (n,) ascending row numbers.
        representatives: (n,) the place of the row that stands for each.
        groups: (n,) equal within a group.
        chosen: (n,) true for rows that were chosen by their scores. A group with no other row doesn't calibrate.
    """
    units, unit = np.unique(_first_occurrence(groups[representatives]), return_inverse=True)
    turns = np.random.default_rng(seed).permutation(len(units))
    dealt = turns % len(Side)
    if chosen is not None:
        is_fair = np.isin(np.arange(len(units)), unit[~chosen])
        dealt[is_fair] = np.argsort(np.argsort(turns[is_fair])) % len(Side)
        dealt[~is_fair] = turns[~is_fair] % 2
    sides = dealt[unit]
    distinct = representatives == np.arange(len(rows))
    keep = distinct.copy()
    for side in (Side.REFERENCE, Side.ANCHORS):
        if np.count_nonzero(distinct[sides == side]) <= k:
            keep[sides == side] = True

    members = TrustedRows(rows, sides, unit).select(keep)
    if not _is_enough(members, k):
        grouped = f", in {len(units):,} group(s)" if len(units) < distinct.sum() else ""
        raise _too_small(k, f"{len(rows):,} usable rows, {distinct.sum():,} of them distinct{grouped}")
    return members


def deal_further(keys: pa.Table, representatives: np.ndarray, fair: bool, k: int, seed: int) -> TrustedRows:
    """Add rows to a model's sides. New groups are dealt in turn, and to calibration only if they are ``fair``.

    The model's rows keep their sides. A new row that is a copy of an old one is left out. One in an old group
    follows that group, so that nothing is fitted on a calibration group.
    """
    sides = keys[SIDE].fill_null(-1).to_numpy()
    old = sides >= 0
    keep = old | ((representatives == np.arange(len(keys))) & ~np.isin(representatives, representatives[old]))
    keep &= old | ~np.isin(keys[SEEN].to_numpy(), keys[COPY].to_numpy()[old])
    units, unit = np.unique(_first_occurrence(keys[GROUP].to_numpy()), return_inverse=True)
    dealt = np.zeros(len(units), np.int64)
    new = np.setdiff1d(unit[keep], unit[old])
    dealt[new] = np.random.default_rng(seed).permutation(len(new)) % (3 if fair else 2)
    dealt[unit[old]] = sides[old]
    sides = np.where(old, sides, dealt[unit])
    if not fair and (barred := keep & ~old & (sides == Side.CALIBRATION)).any():
        note(
            "accepted_images",
            f"{barred.sum():,} image(s) are left out: their group is one that the model holds back for its p-values.",
        )
        keep &= ~barred
    members = TrustedRows(keys[ROW].to_numpy(), sides, unit).select(keep)
    if not _is_enough(members, k):
        raise _too_small(k, f"{len(members.rows):,} rows left")
    return members


def _is_enough(members: TrustedRows, k: int) -> bool:
    sizes = np.bincount(members.sides, minlength=len(Side))
    return sizes[Side.CALIBRATION] > 0 and min(sizes[Side.REFERENCE], sizes[Side.ANCHORS]) > k


def require_enough(rows: int, k: int) -> None:
    """Refuse, before it is read, a source that is too small to be dealt."""
    if rows < 2 * (k + 1) + 1:
        raise _too_small(k, f"{rows:,} rows")


def _too_small(k: int, has: str) -> DeadEnd:
    return DeadEnd(
        f"The reference is too small for k={k}: it has {has}. It is split in three, so it needs at least "
        f"{3 * k + 2} distinct images, and at least 3 groups if it is grouped. Add images, or lower k."
    )


def _first_occurrence(keys: np.ndarray) -> np.ndarray:
    """Name each key by where it first stands, so that the dealing doesn't depend on what the keys are."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first[inverse]
