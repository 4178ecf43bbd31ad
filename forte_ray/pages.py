"""Rows that are stored in the order of their numbers, so that any process can fetch some of them."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import ROW


class Tables(Protocol):
    def __getitem__(self, number: int, /) -> pa.Table: ...


@dataclass(frozen=True)
class Pages:
    tables: Tables  # by the number of each one's first row
    spans: np.ndarray  # (pages, 3), ascending: each one's first row, last row and length
    # Steps go through the rows in order, and ask for one page many times.
    _latest: dict[int, pa.Table] = field(default_factory=dict, init=False, compare=False)

    def __len__(self) -> int:
        return int(self.spans[:, 2].sum())

    def _page(self, first: int) -> pa.Table:
        if (page := self._latest.get(first)) is None:
            self._latest.clear()
            page = self._latest[first] = self.tables[first]
        return page

    def between(self, start: int, stop: int) -> list[pa.Table]:
        """Return the stored rows with these numbers, in order."""
        firsts, lasts, _ = self.spans.T
        tables = []
        for first in firsts[np.searchsorted(lasts, start) : np.searchsorted(firsts, stop)].tolist():
            page = self._page(first)
            tables.append(page[slice(*np.searchsorted(page[ROW].to_numpy(), [start, stop]))])
        return tables

    def along(self, table: pa.Table, schema: pa.Schema | None = None) -> pa.Table:
        """Return the stored rows from a table's first row to its last. If there may be none, give their ``schema``."""
        rows = table[ROW].to_numpy()
        stored = self.between(rows[0], rows[-1] + 1) if len(rows) else []
        return pa.concat_tables([*stored, *([schema.empty_table()] if schema else [])])

    def of(self, table: pa.Table) -> pa.Table:
        """Return the stored row for each row of a table."""
        return in_order_of(table, self.along(table))

    def in_place_of(self, defaults: pa.Table) -> pa.Table:
        """Return the table with the stored rows in the place of those with their numbers."""
        return in_order_of(defaults, pa.concat_tables([self.along(defaults, defaults.schema), defaults]))


def in_order_of(table: pa.Table, known: pa.Table) -> pa.Table:
    """Return the first of the ``known`` rows with each number that a table has, or else nulls."""
    return known.take(pc.index_in(table[ROW], known[ROW].combine_chunks()))


def span_of(page: pa.Table) -> tuple[int, int, int]:
    return page[ROW][0].as_py(), page[ROW][-1].as_py(), len(page)
