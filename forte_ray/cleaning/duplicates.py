"""A batch's copies, found wherever its rows are held, and looked up again by whoever needs them.

One shuffle of all the rows' hashes proposes clusters. Only the rows in those are moved again, with their signatures.
"""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.cleaning.phases import phase
from forte_ray.cleaning.units import DISTINCT, EARLIER_ID, IS_SEEN, REPEATS, UNIT
from forte_ray.columns import ID, PIXEL_SIGNATURE, ROW, usable, with_columns
from forte_ray.dedup.clusters import (
    BUCKET,
    COPY,
    ORIGINAL,
    QUALITY,
    REPRESENTATIVE,
    Bands,
    best_first,
    original_places,
    representative_places,
)
from forte_ray.dedup.confirmation import confirm, needs_signature, signatures_in
from forte_ray.executor import Blocks, Executor, Stored
from forte_ray.index.hits import ranks
from forte_ray.pages import Pages, in_order_of

COPY_OF = "__copy_of"  # the id of the best file that this row counts as one with
CLUSTER = "__cluster"  # that file's row, or this one's own
COMPARED = "__compared"  # this row stands for its exact image, which must be compared with another

_MOST_FILES = 2000  # that are read again for one cluster. Its other pictures are kept.
_PROPOSALS = pa.schema(
    {ROW: pa.int64(), REPRESENTATIVE: pa.int64(), QUALITY: pa.int64(), COMPARED: pa.bool_()}
)
DESCRIPTION = (UNIT, DISTINCT, REPEATS, COPY_OF, CLUSTER, ORIGINAL, COMPARED)


@dataclass(frozen=True)
class Copies:
    """The rows that are in a cluster of more than one."""

    keys: Pages  # of all the rows
    pages: Pages
    repeats: Pages | None = None  # EARLIER_ID and IS_SEEN of the rows that a history remembers

    @classmethod
    def find(cls, executor: Executor, keys: Stored, near: bool) -> Self:
        """Cluster the executor's rows. ``keys`` has the columns of ``with_keys`` for each."""
        bands = Bands(executor.count, near)

        def proposed() -> Blocks:
            buckets = keys.blocks.mapped(bands.dealt).shuffle(BUCKET, "Hashes")
            return buckets.mapped(functools.partial(_proposals, bands=bands))

        def confirmed() -> Blocks | None:
            proposals = phase(executor, "Proposals", proposed)
            if not len(proposals):
                return None
            evidence = functools.partial(_with_evidence, keys=keys.pages, proposals=proposals)
            rows = executor.blocks([PIXEL_SIGNATURE] if near else []).mapped(evidence)
            return rows.shuffle(REPRESENTATIVE, "Signatures").mapped(_described)

        return cls(keys.pages, phase(executor, "Copies", confirmed))

    def of(self, table: pa.Table) -> pa.Table:
        """Return the keys of any rows, as ``added_to`` gives them."""
        return self.added_to(self.keys.of(table))

    def are_distinct(self, table: pa.Table) -> np.ndarray:
        return self.of(table)[DISTINCT].to_numpy()

    def added_to(self, keys: pa.Table) -> pa.Table:
        """Add to some rows of ``with_keys`` their final UNIT, and their place in their cluster."""
        count = len(keys)
        alone = {
            ROW: keys[ROW],
            UNIT: keys[UNIT],
            DISTINCT: usable(keys),
            REPEATS: np.zeros(count, np.int64),
            COPY_OF: pa.nulls(count, pa.string()),
            CLUSTER: keys[ROW],
            ORIGINAL: np.ones(count, bool),
            COMPARED: np.zeros(count, bool),
        }
        described = self.pages.in_place_of(pa.table(alone))
        repeats = pa.table(
            {ROW: keys[ROW], EARLIER_ID: pa.nulls(count, pa.string()), IS_SEEN: np.zeros(count, bool)}
        )
        if self.repeats:
            repeats = self.repeats.in_place_of(repeats)
        added = {name: described[name] for name in DESCRIPTION} | {
            name: repeats[name] for name in (EARLIER_ID, IS_SEEN)
        }
        return with_columns(keys, added)


def _proposals(dealt: pa.Table, bands: Bands) -> pa.Table:
    """Return the rows of whole buckets that are in a cluster there, with the QUALITY of its representative."""
    proposals = [_PROPOSALS.empty_table()]
    for table in bands.proposed(dealt):
        best = pc.index_in(table[REPRESENTATIVE], table[ROW].combine_chunks()).to_numpy()
        columns = [table[ROW], table[REPRESENTATIVE], table[QUALITY].take(best), needs_signature(table)]
        proposals.append(pa.table(columns, _PROPOSALS).filter(np.bincount(best)[best] > 1))
    return pa.concat_tables(proposals)


def _with_evidence(table: pa.Table, keys: Pages, proposals: Pages) -> pa.Table:
    """Return the keys of the proposed rows, with the best of each one's representatives, and signatures to compare."""
    proposed = proposals.along(table, _PROPOSALS).sort_by(
        [(QUALITY, "descending"), (REPRESENTATIVE, "ascending")]
    )
    is_compared = pc.is_in(table[ROW], proposed[ROW].filter(proposed[COMPARED]).combine_chunks())
    evidence = {
        REPRESENTATIVE: in_order_of(table, proposed)[REPRESENTATIVE],
        PIXEL_SIGNATURE: pc.if_else(is_compared, signatures_in(table), pa.scalar(None, pa.string())),
    }
    rows = with_columns(keys.of(table).select([ROW, ID, COPY, QUALITY, UNIT]), evidence)
    return rows.filter(rows[REPRESENTATIVE].is_valid())


def among_first(groups: np.ndarray) -> np.ndarray:
    """Return a mask of as many of each group's first members as are read again for it."""
    order = np.argsort(groups, kind="stable")
    mask = np.empty(len(groups), bool)
    mask[order] = ranks(groups[order]) < _MOST_FILES
    return mask


def _described(proposed: pa.Table) -> pa.Table:
    """Confirm whole clusters, and describe the rows that still have copies.

    A copy that is in no group joins its representative's unit, so that what is learned from one leaves out the
    other.
    """
    table = proposed.sort_by(ROW)
    rows, order = table[ROW].to_numpy(), best_first(table)
    # A representative may itself have joined a better one, in a band that its own cluster is not in.
    places = pc.index_in(table[REPRESENTATIVE], table[REPRESENTATIVE].take(order).combine_chunks()).to_numpy()
    is_original = original_places(table) == np.arange(len(table))
    table = confirm(with_columns(table, {REPRESENTATIVE: rows[order[places]], ORIGINAL: is_original}))

    best = representative_places(table)
    is_best = best == np.arange(len(table))
    units = table[UNIT].to_numpy()
    compared = order[needs_signature(table)[order]]
    added = {
        UNIT: np.where(units == table[COPY].to_numpy(), units[best], units),
        DISTINCT: is_best,
        REPEATS: np.bincount(best)[best] - 1,
        COPY_OF: table[ID].take(pa.array(best, mask=is_best)),
        CLUSTER: table[REPRESENTATIVE],
        COMPARED: np.isin(np.arange(len(table)), compared[among_first(best[compared])]),
    }
    return with_columns(table, added).select([ROW, *DESCRIPTION]).filter(pc.field(REPEATS) > 0)
