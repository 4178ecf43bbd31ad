"""Which rows are evidence: each distinct image once, and one image drawn from each group.

A unit is a group, or a distinct image that is in none. Its counted row stands for it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from forte_ray.columns import ERROR, ID, ROW, usable
from forte_ray.dedup.clusters import COPY, ORIGINAL, PERCEPTUAL_HASH, QUALITY
from forte_ray.detection.appearance import AppearanceSpec, appearances
from forte_ray.detection.row_keys import GROUP, row_keys
from forte_ray.detection.space import Space

UNIT = "__unit"  # a hash of its group, or else of the image
DISTINCT = "__distinct"  # the row stands for its cluster of copies
REPEATS = "__repeats"  # how many other rows that cluster has
EARLIER_ID = "__earlier_id"  # of a row that an earlier audit of the history had, and that this one looks like
IS_SEEN = "__is_seen"  # that one stands in for it
UNSEEN = "__unseen"  # the model judges appearance, and this row has none
UNHASHED = "__unhashed"  # it has no perceptual hash

SAMPLE_ROWS = 10_000  # the most that the ranking is trained on, from the pool and from trusted rows alike


def with_keys(
    table: pa.Table, space: Space, group_by: str | None, appearance_spec: AppearanceSpec | None
) -> pa.Table:
    """Return ROW, ID, ERROR, COPY, PERCEPTUAL_HASH, QUALITY, UNIT, UNSEEN and UNHASHED.

    A failed row's keys are its number.
    """
    keys = row_keys(table, space, group_by)
    good = usable(keys)
    rows = keys[ROW].to_numpy()
    copies, units = (np.where(good, keys[name].to_numpy(), rows) for name in (COPY, GROUP))
    seen = appearances(table, *appearance_spec)[0] if appearance_spec else good
    lacks = {UNSEEN: good & ~seen, UNHASHED: good & keys[PERCEPTUAL_HASH].is_null().to_numpy()}
    hashes = {COPY: copies, PERCEPTUAL_HASH: keys[PERCEPTUAL_HASH], QUALITY: keys[QUALITY], UNIT: units}
    return pa.table({ROW: rows, ID: table[ID], ERROR: keys[ERROR], **hashes, **lacks})


def firsts(among: np.ndarray, order: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """Return a mask of the rows ``among`` that are lowest in ``order`` for their keys."""
    rows = np.flatnonzero(among)
    rows = rows[np.lexsort([column[rows] for column in (order, *keys)])]
    mask = np.zeros(len(among), bool)
    mask[rows[:1]] = True
    mask[rows[1:][np.any([key[rows[1:]] != key[rows[:-1]] for key in keys], axis=0)]] = True
    return mask


def are_new(table: pa.Table) -> np.ndarray:
    """Return a mask of the rows that stand for their clusters, less those that an earlier audit has counted."""
    return table[DISTINCT].to_numpy() & table[EARLIER_ID].is_null().to_numpy()


def counted(table: pa.Table, *within: np.ndarray) -> np.ndarray:
    """Return a mask of one row for each unit. Its hash picks it, so the draw is random but repeatable."""
    return firsts(are_new(table), table[COPY].to_numpy(), table[UNIT].to_numpy(), *within)


@dataclass(frozen=True)
class DuplicateStats:
    """How many distinct images a batch has, with a random sample of its units."""

    distinct: int  # clusters of copies
    most_repeats: int  # of one image
    originals: int  # images that differ at all
    checksum: int  # of those, in any order
    scored: int  # rows that have not failed
    unseen: int
    unhashed: int
    seen: int  # rows that an earlier audit had
    new: int  # clusters that none had
    # (≤ SAMPLE_ROWS, 3): the lowest keys of units, ascending, with the COPY and the ROW of their counted rows
    lowest: np.ndarray

    @classmethod
    def of(cls, table: pa.Table) -> Self:
        copies = table[COPY].to_numpy()[table[ORIGINAL].to_numpy() & usable(table)]
        distinct, is_new = table[DISTINCT].to_numpy(), are_new(table)
        return cls(
            int(distinct.sum()),
            int(table[REPEATS].to_numpy().max(initial=0)),
            len(copies),
            int(copies.view(np.uint64).sum()),
            int(usable(table).sum()),
            int(table[UNSEEN].to_numpy().sum()),
            int(table[UNHASHED].to_numpy().sum()),
            len(table) - table[EARLIER_ID].null_count,
            int(is_new.sum()),
            _lowest(np.column_stack([table[name].to_numpy() for name in (UNIT, COPY, ROW)])[is_new]),
        )

    @property
    def fingerprint(self) -> str:
        return f"{self.checksum:016x}-{self.originals}"

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.distinct + other.distinct,
            max(self.most_repeats, other.most_repeats),
            self.originals + other.originals,
            (self.checksum + other.checksum) % 2**64,
            self.scored + other.scored,
            self.unseen + other.unseen,
            self.unhashed + other.unhashed,
            self.seen + other.seen,
            self.new + other.new,
            _lowest(np.vstack([self.lowest, other.lowest])),
        )


def _lowest(rows: np.ndarray) -> np.ndarray:
    rows = rows[np.lexsort((rows[:, 1], rows[:, 0]))]
    return rows[np.unique(rows[:, 0], return_index=True)[1][:SAMPLE_ROWS]]
