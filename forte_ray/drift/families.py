"""A batch's copies, found wherever its rows are held, and looked up again by whoever scores them."""

import functools
from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import ID, ROW, usable
from forte_ray.drift.tables import Shelf, Tables
from forte_ray.drift.units import DISTINCT, REPEATS, UNIT
from forte_ray.typicality.copies import BUCKET, COPY, HEAD, LIKENESS, steps

COPY_OF = "__copy_of"

_PAGE_BITS = 16  # so many consecutive rows share a table on the shelf


def families(keys: Tables, near: bool) -> Tables:
    """``with_keys``'s rows with DISTINCT, REPEATS and COPY_OF, and each unit's rows in one table."""
    tables = keys.regroup(lambda table: table, COPY)
    for step, key in steps(near):
        tables = tables.regroup(step, key)
    return tables.regroup(_described, UNIT)


def _described(table: pa.Table) -> pa.Table:
    """A copy that is in no group joins its head's unit, so that what is learned from one leaves out the other."""
    table = table.drop_columns([name for name in (LIKENESS, BUCKET) if name in table.column_names]).sort_by(
        ROW
    )
    rows, heads, units = (table[name].to_numpy() for name in (ROW, HEAD, UNIT))
    _, first, family, sizes = np.unique(heads, return_index=True, return_inverse=True, return_counts=True)
    added = {
        UNIT: [np.where(units == table[COPY].to_numpy(), units[np.searchsorted(rows, heads)], units)],
        DISTINCT: [usable(table) & (rows == heads)],
        REPEATS: [sizes[family] - 1],
        COPY_OF: table[ID].take(pa.array(first[family], mask=first[family] == np.arange(len(rows)))),
    }
    table = table.drop_columns([ID, HEAD, UNIT])
    for name, column in added.items():
        table = table.append_column(name, column)
    return table


def _paged(table: pa.Table) -> pa.Table:
    table = table.filter(pc.field(REPEATS) > 0).select([ROW, UNIT, DISTINCT, COPY_OF])
    return table.append_column(BUCKET, [table[ROW].to_numpy() >> _PAGE_BITS])


def _shelved(table: pa.Table, shelf: Shelf) -> Counter[int]:
    table = table.sort_by(ROW)
    pages, starts, counts = np.unique(table[BUCKET].to_numpy(), return_index=True, return_counts=True)
    for page, start, count in zip(pages.tolist(), starts, counts, strict=True):
        shelf[page] = table.slice(start, count).drop_columns(BUCKET)
    return Counter(pages.tolist())


@dataclass(frozen=True)
class Copies:
    """The rows that are in a family of more than one."""

    shelf: Shelf
    pages: frozenset[int]

    @classmethod
    def shelve(cls, described: Tables, shelf: Shelf) -> Self:
        pages = described.regroup(_paged, BUCKET).total(functools.partial(_shelved, shelf=shelf))
        return cls(shelf, frozenset(pages))

    def columns(self, keys: pa.Table) -> dict[str, pa.ChunkedArray]:
        """UNIT, DISTINCT and COPY_OF for some of ``with_keys``'s rows."""
        alone = pa.table(
            {
                ROW: keys[ROW],
                UNIT: keys[UNIT],
                DISTINCT: usable(keys),
                COPY_OF: pa.nulls(len(keys), pa.string()),
            }
        )
        pages = self.pages.intersection(np.unique(keys[ROW].to_numpy() >> _PAGE_BITS).tolist())
        known = pa.concat_tables([*(self.shelf[page] for page in pages), alone])
        found = known.take(pc.index_in(keys[ROW], known[ROW].combine_chunks()))
        return {name: found[name] for name in (UNIT, DISTINCT, COPY_OF)}
