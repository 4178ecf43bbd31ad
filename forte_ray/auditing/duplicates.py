"""A batch's copies, found wherever its rows are held, and looked up again by whoever scores them."""

import functools
from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.auditing.units import DISTINCT, REPEATS, UNIT
from forte_ray.columns import ID, ROW, usable
from forte_ray.dedup.clusters import BUCKET, COPY, PERCEPTUAL_HASH, REPRESENTATIVE, clustering_steps
from forte_ray.executor import BlobStore, Blocks

COPY_OF = "__copy_of"

_PAGE_BITS = 16  # so many consecutive rows share a table in the blob store


def find_clusters(keys: Blocks, near: bool) -> Blocks:
    """Cluster the rows of ``with_keys``. They gain DISTINCT, REPEATS and COPY_OF, and each unit's rows end in one
    table.
    """
    tables = keys.shuffle(lambda table: table, COPY)
    for step, key in clustering_steps(near):
        tables = tables.shuffle(step, key)
    return tables.shuffle(_described, UNIT)


def _described(table: pa.Table) -> pa.Table:
    """Add each row's place in its cluster.

    A copy that is in no group joins its representative's unit, so that what is learned from one leaves out the
    other.
    """
    table = table.drop_columns(
        [name for name in (PERCEPTUAL_HASH, BUCKET) if name in table.column_names]
    ).sort_by(ROW)
    rows, representatives, units = (table[name].to_numpy() for name in (ROW, REPRESENTATIVE, UNIT))
    _, first, cluster, sizes = np.unique(
        representatives, return_index=True, return_inverse=True, return_counts=True
    )
    added = {
        UNIT: [
            np.where(units == table[COPY].to_numpy(), units[np.searchsorted(rows, representatives)], units)
        ],
        DISTINCT: [usable(table) & (rows == representatives)],
        REPEATS: [sizes[cluster] - 1],
        COPY_OF: table[ID].take(pa.array(first[cluster], mask=first[cluster] == np.arange(len(rows)))),
    }
    table = table.drop_columns([ID, REPRESENTATIVE, UNIT])
    for name, column in added.items():
        table = table.append_column(name, column)
    return table


def _paged(table: pa.Table) -> pa.Table:
    table = table.filter(pc.field(REPEATS) > 0).select([ROW, UNIT, DISTINCT, REPEATS, COPY_OF])
    return table.append_column(BUCKET, [table[ROW].to_numpy() >> _PAGE_BITS])


def _store_pages(table: pa.Table, store: BlobStore) -> Counter[int]:
    table = table.sort_by(ROW)
    pages, starts, counts = np.unique(table[BUCKET].to_numpy(), return_index=True, return_counts=True)
    for page, start, count in zip(pages.tolist(), starts, counts, strict=True):
        store[page] = table.slice(start, count).drop_columns(BUCKET)
    return Counter(pages.tolist())


@dataclass(frozen=True)
class Copies:
    """The rows that are in a cluster of more than one, stored in pages that any process can fetch."""

    store: BlobStore
    pages: frozenset[int]

    @classmethod
    def stored(cls, described: Blocks, store: BlobStore) -> Self:
        """Store the copies among the rows that ``find_clusters`` has described."""
        pages = described.shuffle(_paged, BUCKET).map_reduce(functools.partial(_store_pages, store=store))
        return cls(store, frozenset(pages))

    def columns(self, keys: pa.Table) -> dict[str, pa.ChunkedArray]:
        """Return UNIT, DISTINCT, REPEATS and COPY_OF for some rows of ``with_keys``."""
        alone = pa.table(
            {
                ROW: keys[ROW],
                UNIT: keys[UNIT],
                DISTINCT: usable(keys),
                REPEATS: np.zeros(len(keys), np.int64),
                COPY_OF: pa.nulls(len(keys), pa.string()),
            }
        )
        pages = self.pages.intersection(np.unique(keys[ROW].to_numpy() >> _PAGE_BITS).tolist())
        known = pa.concat_tables([*(self.store[page] for page in pages), alone])
        matched = known.take(pc.index_in(keys[ROW], known[ROW].combine_chunks()))
        return {name: matched[name] for name in (UNIT, DISTINCT, REPEATS, COPY_OF)}
