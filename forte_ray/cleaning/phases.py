"""A phase of work whose result is a table about some of the rows. A run that is resumed skips a finished one."""

import functools
import itertools
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from forte_ray.columns import ROW
from forte_ray.executor import Arrays, BlobStore, Blocks, Executor
from forte_ray.pages import Pages, span_of

_PAGE = "__page"
_PAGE_BITS = 16  # so many consecutive rows share a page


def phase(executor: Executor, label: str, work: Callable[[], Blocks | None], in_order: bool = False) -> Pages:
    """Store the rows that ``work`` gives, if any. Unless they are ``in_order`` already, that takes a shuffle."""
    store = executor.blob_store(label)

    def stored() -> Arrays:
        blocks = work()
        if blocks and not in_order:
            blocks = blocks.mapped(_with_pages).shuffle(_PAGE, label)
        spans = blocks.map_reduce(functools.partial(_store_pages, store=store)) if blocks else []
        return {"spans": np.array(sorted(spans), np.int64).reshape(-1, 3)}

    return Pages(store, executor.once(stored, label)["spans"])


def _with_pages(table: pa.Table) -> pa.Table:
    return table.append_column(_PAGE, [table[ROW].to_numpy() >> _PAGE_BITS])


def _store_pages(table: pa.Table, store: BlobStore) -> list[tuple[int, int, int]]:
    table = table.select([name for name in table.column_names if name != _PAGE]).sort_by(ROW)
    starts = np.unique(table[ROW].to_numpy() >> _PAGE_BITS, return_index=True)[1]
    pages = [table[start:stop] for start, stop in itertools.pairwise([*starts, len(table)])]
    for page in pages:
        store[page[ROW][0].as_py()] = page
    return list(map(span_of, pages))
