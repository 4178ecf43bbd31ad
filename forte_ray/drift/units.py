"""Which rows are evidence: each distinct image once, and one image drawn from each group.

A unit is a group, or a distinct image that is in none. Its counted row stands for it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from forte_ray.columns import ROW, usable
from forte_ray.drift.tables import Tables
from forte_ray.index.shard import Split
from forte_ray.index.sharded import ShardedIndex
from forte_ray.typicality.calibration import Calibration
from forte_ray.typicality.space import Space
from forte_ray.typicality.splits import row_keys

COPY = "__copy"  # a hash of the image
UNIT = "__unit"  # a hash of its group, or else of the image
DISTINCT = "__distinct"

SAMPLE_ROWS = 10_000  # the most that the ranking is trained on, from the pool and from trusted rows alike


def with_keys(table: pa.Table, space: Space, group_by: str | None) -> pa.Table:
    """ROW, COPY, UNIT, ERROR, and the ids of failed rows."""
    keys = row_keys(table, space, group_by)
    good, rows = usable(keys), keys[ROW].to_numpy()
    for name, source in ((COPY, "copy"), (UNIT, "group")):  # failed rows spread out by their numbers
        keys = keys.append_column(name, [np.where(good, keys[source].to_numpy(), rows)]).drop_columns(source)
    return keys


def firsts(among: np.ndarray, order: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """A mask of the rows ``among`` that are lowest in ``order`` for their keys."""
    rows = np.flatnonzero(among)
    rows = rows[np.lexsort([column[rows] for column in (order, *keys)])]
    mask = np.zeros(len(among), bool)
    mask[rows[:1]] = True
    mask[rows[1:][np.any([key[rows[1:]] != key[rows[:-1]] for key in keys], axis=0)]] = True
    return mask


def _mark_distinct(table: pa.Table) -> pa.Table:
    return table.append_column(
        DISTINCT, [firsts(usable(table), table[ROW].to_numpy(), table[COPY].to_numpy())]
    )


def by_unit(tables: Tables, columns: list[str]) -> Tables:
    """These columns and DISTINCT, with each unit's rows in one table. A copy belongs where it first stands."""
    return tables.regroup(lambda table: table.select(columns), COPY).regroup(_mark_distinct, UNIT)


def counted(table: pa.Table, *within: np.ndarray) -> np.ndarray:
    """A mask of one row for each unit. Its hash picks it, so the draw is random but repeatable."""
    return firsts(table[DISTINCT].to_numpy(), table[COPY].to_numpy(), table[UNIT].to_numpy(), *within)


@dataclass(frozen=True)
class Census:
    distinct: int
    checksum: int  # of the distinct images, in any order
    units: int
    lowest: (
        np.ndarray
    )  # (≤ SAMPLE_ROWS, 2): the units with the lowest keys, ascending, and their counted rows

    @classmethod
    def of(cls, table: pa.Table) -> Self:
        copies, units = table[COPY].filter(table[DISTINCT]).to_numpy(), table.filter(counted(table))
        pairs = np.column_stack([units[UNIT].to_numpy(), units[ROW].to_numpy()])
        return cls(len(copies), int(copies.view(np.uint64).sum()), len(units), _lowest(pairs))

    @property
    def fingerprint(self) -> str:
        return f"{self.checksum:016x}-{self.distinct}"

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.distinct + other.distinct,
            (self.checksum + other.checksum) % 2**64,
            self.units + other.units,
            _lowest(np.vstack([self.lowest, other.lowest])),
        )


def _lowest(pairs: np.ndarray) -> np.ndarray:
    return pairs[np.argsort(pairs[:, 0])[:SAMPLE_ROWS]]


@dataclass(frozen=True)
class TrustedUnits:
    """The model's side of an audit. Rows are positions in the source that it was fitted on."""

    rows: np.ndarray  # (n,) ascending: one drawn from each calibration group
    keys: np.ndarray  # (n,) random, as a batch's units have
    scores: np.ndarray  # (n,) theirs, ascending
    others: np.ndarray  # (≤ SAMPLE_ROWS,) reference rows and anchors, in a random order

    @classmethod
    def draw(cls, index: ShardedIndex, calibration: Calibration) -> Self:
        members, random = index.members(), np.random.default_rng(0)
        held_out = members.select(members.sides == Split.CALIBRATION)
        keys = random.integers(-(2**63), 2**63, len(held_out.rows))
        drawn = firsts(np.ones(len(keys), bool), random.random(len(keys)), held_out.groups)
        others = random.permutation(members.rows[members.sides != Split.CALIBRATION])[:SAMPLE_ROWS]
        return cls(held_out.rows[drawn], keys[drawn], np.sort(calibration.by_row[drawn]), others)
