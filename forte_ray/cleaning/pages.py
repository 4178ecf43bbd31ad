"""Some of a batch's rows, stored so that any process can fetch them by their numbers."""

import functools
from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import ROW
from forte_ray.executor import BlobStore, Blocks, Step

_PAGE = "__page"
_PAGE_BITS = 16  # so many consecutive rows share a table in the blob store


def _paged(table: pa.Table, step: Step) -> pa.Table:
    table = step(table)
    return table.append_column(_PAGE, [table[ROW].to_numpy() >> _PAGE_BITS])


def _store_pages(table: pa.Table, store: BlobStore) -> Counter[int]:
    table = table.sort_by(ROW)
    pages, starts, counts = np.unique(table[_PAGE].to_numpy(), return_index=True, return_counts=True)
    for page, start, count in zip(pages.tolist(), starts, counts, strict=True):
        store[page] = table.slice(start, count).drop_columns(_PAGE)
    return Counter(dict(zip(pages.tolist(), counts.tolist(), strict=True)))


@dataclass(frozen=True)
class Pages:
    store: BlobStore
    counts: Counter[int]  # of the rows on each page

    @classmethod
    def stored(cls, blocks: Blocks, step: Step, store: BlobStore) -> Self:
        """Store the rows that ``step`` leaves of each table."""
        paged = blocks.shuffle(functools.partial(_paged, step=step), _PAGE)
        return cls(store, paged.map_reduce(functools.partial(_store_pages, store=store)))

    def __len__(self) -> int:
        return self.counts.total()

    def between(self, start: int, stop: int) -> list[pa.Table]:
        """Return the stored rows with these numbers, in order."""
        pages = (page for page in sorted(self.counts) if start >> _PAGE_BITS <= page <= stop >> _PAGE_BITS)
        return [self.store[page].filter((pc.field(ROW) >= start) & (pc.field(ROW) < stop)) for page in pages]

    def in_place_of(self, defaults: pa.Table) -> pa.Table:
        """Return the table with the stored rows in the place of those with their numbers."""
        pages = self.counts.keys() & np.unique(defaults[ROW].to_numpy() >> _PAGE_BITS).tolist()
        known = pa.concat_tables([*(self.store[page] for page in pages), defaults])
        return known.take(pc.index_in(defaults[ROW], known[ROW].combine_chunks()))
