"""A batch's copies, found wherever its rows are held, and looked up again by whoever scores them."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.cleaning.pages import Pages
from forte_ray.cleaning.units import DISTINCT, REPEATS, UNIT
from forte_ray.columns import ID, PIXEL_SIGNATURE, ROW, usable, with_columns
from forte_ray.dedup.clusters import (
    BUCKET,
    COPY,
    ORIGINAL,
    PERCEPTUAL_HASH,
    QUALITY,
    REPRESENTATIVE,
    clustering_steps,
    representative_places,
)
from forte_ray.dedup.confirmation import confirm, needs_signature, signatures_in
from forte_ray.executor import BlobStore, Blocks, Executor, Step

COPY_OF = "__copy_of"  # the id of the best file that this row counts as one with
CLUSTER = "__cluster"  # that file's row, or this one's own
_COMPARED = "__compared"


def find_clusters(executor: Executor, keys_of: Step, keys: Blocks, near: bool) -> Blocks:
    """Cluster the executor's rows. ``keys`` holds what ``keys_of`` gives of them, which is as ``with_keys`` has it.

    The keys gain the columns of ``Copies``, and each unit's rows end in one table. Signatures stay out of the shuffles
    that propose clusters. They are read in a second pass, for the proposed rows.
    """
    proposed = keys.shuffle(lambda table: table, COPY)
    for step, key in clustering_steps(near):
        proposed = proposed.shuffle(step, key)
    proposals = Pages.stored(proposed, _proposals, executor.blob_store("Proposals"))
    if len(proposals):
        evidence = functools.partial(_with_evidence, keys_of=keys_of, proposals=proposals)
        proposed = executor.store(evidence, "Confirming").shuffle(lambda table: table, REPRESENTATIVE)
    return proposed.shuffle(_described, UNIT)


def _proposals(table: pa.Table) -> pa.Table:
    _, cluster, sizes = np.unique(table[REPRESENTATIVE].to_numpy(), return_inverse=True, return_counts=True)
    table = table.append_column(_COMPARED, [needs_signature(table)])
    return table.select([ROW, REPRESENTATIVE, ORIGINAL, _COMPARED]).filter(sizes[cluster] > 1)


def _with_evidence(table: pa.Table, keys_of: Step, proposals: Pages) -> pa.Table:
    """Return the keys with their proposed clusters, and the signatures that must be compared."""
    alone = {
        ROW: table[ROW],
        REPRESENTATIVE: table[ROW],
        ORIGINAL: np.ones(len(table), bool),
        _COMPARED: np.zeros(len(table), bool),
    }
    proposed = proposals.in_place_of(pa.table(alone))
    nothing = pa.nulls(len(table), pa.string())
    evidence = {
        REPRESENTATIVE: proposed[REPRESENTATIVE],
        ORIGINAL: proposed[ORIGINAL],
        PIXEL_SIGNATURE: pc.if_else(proposed[_COMPARED], signatures_in(table), nothing),
    }
    return with_columns(keys_of(table), evidence)


def _described(proposed: pa.Table) -> pa.Table:
    """Confirm whole clusters, and add each row's place in its cluster.

    A copy that is in no group joins its representative's unit, so that what is learned from one leaves out the
    other.
    """
    table = confirm(proposed).sort_by(ROW)
    best = representative_places(table)
    is_best = best == np.arange(len(table))
    units = table[UNIT].to_numpy()
    added = {
        UNIT: np.where(units == table[COPY].to_numpy(), units[best], units),
        DISTINCT: usable(table) & is_best,
        REPEATS: np.bincount(best)[best] - 1,
        COPY_OF: table[ID].take(pa.array(best, mask=is_best)),
        CLUSTER: table[REPRESENTATIVE],
    }
    spent = {ID, REPRESENTATIVE, PERCEPTUAL_HASH, QUALITY, BUCKET} & {*table.column_names}
    return with_columns(table, added).drop_columns(list(spent))


_DESCRIPTION = (UNIT, DISTINCT, REPEATS, COPY_OF, CLUSTER)


def _repeated(table: pa.Table) -> pa.Table:
    return table.filter(pc.field(REPEATS) > 0).select([ROW, *_DESCRIPTION])


@dataclass(frozen=True)
class Copies:
    """The rows that are in a cluster of more than one."""

    pages: Pages

    @classmethod
    def stored(cls, described: Blocks, store: BlobStore) -> Self:
        """Store the copies among the rows that ``find_clusters`` has described."""
        return cls(Pages.stored(described, _repeated, store))

    def columns(self, keys: pa.Table) -> dict[str, pa.ChunkedArray]:
        """Return UNIT, DISTINCT, REPEATS, COPY_OF, CLUSTER, COPY and QUALITY for some rows of ``with_keys``."""
        alone = [
            keys[UNIT],
            usable(keys),
            np.zeros(len(keys), np.int64),
            pa.nulls(len(keys), pa.string()),
            keys[ROW],
        ]
        described = self.pages.in_place_of(pa.table([keys[ROW], *alone], [ROW, *_DESCRIPTION]))
        return {name: described[name] for name in _DESCRIPTION} | {
            name: keys[name] for name in (COPY, QUALITY)
        }
