"""A batch's copies, found wherever its rows are held, and looked up again by whoever scores them."""

import functools
from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.auditing.labels import Classes, conflict
from forte_ray.auditing.shortlist import KIND, Shortlist
from forte_ray.auditing.units import DISTINCT, REPEATS, UNIT
from forte_ray.columns import ID, PIXEL_SIGNATURE, ROW, usable, with_columns
from forte_ray.dedup.clusters import (
    BUCKET,
    COPY,
    ORIGINAL,
    PERCEPTUAL_HASH,
    QUALITY,
    REPRESENTATIVE,
    best_first,
    clustering_steps,
    representative_places,
)
from forte_ray.dedup.confirmation import CONFIRMED, REPEATED, confirm, needs_signature, signatures_in
from forte_ray.executor import BlobStore, Blocks, Executor, Step
from forte_ray.notes import note

COPY_OF = "__copy_of"  # the id of the best file with this row's picture
COPY_KIND = "__copy_kind"  # one of COPY_KINDS, or null for a row that is no copy
# Only the first kind is dropped. The second is filed under another class, and the third may be another picture.
COPY_KINDS = ("copy", "conflict", "unconfirmed")
COPY_SPLIT = "__copy_split"  # the split that the best file is in
_CLASS = "__class"
_SPLIT = "__split"
_COMPARED = "__compared"
_PAGE_BITS = 16  # so many consecutive rows share a table in the blob store


def find_clusters(executor: Executor, keys_of: Step, keys: Blocks, near: bool, classes: Classes) -> Blocks:
    """Cluster the executor's rows. ``keys`` holds what ``keys_of`` gives of them, which is as ``with_keys`` has it.

    The keys gain the columns of ``Copies``, and each unit's rows end in one table. Signatures and
    classes stay out of the shuffles that propose clusters. They are read in a second pass, for the proposed rows.
    """
    proposed = keys.shuffle(lambda table: table, COPY)
    for step, key in clustering_steps(near):
        proposed = proposed.shuffle(step, key)
    proposals = _Pages.stored(proposed, _proposals, executor.blob_store("Proposals"))
    if proposals.numbers:
        evidence = functools.partial(_with_evidence, keys_of=keys_of, proposals=proposals, classes=classes)
        proposed = executor.store(evidence, "Confirming").shuffle(lambda table: table, REPRESENTATIVE)
    return proposed.shuffle(_described, UNIT)


def _proposals(table: pa.Table) -> pa.Table:
    _, cluster, sizes = np.unique(table[REPRESENTATIVE].to_numpy(), return_inverse=True, return_counts=True)
    table = table.append_column(_COMPARED, [needs_signature(table)])
    return table.select([ROW, REPRESENTATIVE, ORIGINAL, _COMPARED]).filter(sizes[cluster] > 1)


def _with_evidence(table: pa.Table, keys_of: Step, proposals: "_Pages", classes: Classes) -> pa.Table:
    """Return the keys with their proposed clusters, their classes, and the signatures that must be compared."""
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
        _CLASS: classes.of(table),
        _SPLIT: classes.splits_of(table),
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
    repeated = np.searchsorted(table[ROW].to_numpy(), table[REPEATED].to_numpy())
    units = table[UNIT].to_numpy()
    splits = table[_SPLIT] if _SPLIT in table.column_names else pa.nulls(len(table), pa.string())
    added = {
        UNIT: np.where(units == table[COPY].to_numpy(), units[best], units),
        DISTINCT: usable(table) & is_best,
        REPEATS: np.bincount(best)[best] - 1,
        COPY_OF: table[ID].take(pa.array(repeated, mask=is_best)),
        COPY_KIND: _kinds(table, repeated),
        COPY_SPLIT: splits.take(pa.array(repeated, mask=is_best)),
    }
    spent = {ID, REPRESENTATIVE, PERCEPTUAL_HASH, QUALITY, BUCKET, REPEATED, CONFIRMED, _CLASS, _SPLIT} & {
        *table.column_names
    }
    return with_columns(table, added).drop_columns(list(spent))


def _kinds(table: pa.Table, best: np.ndarray) -> pa.Array:
    """Return each row's COPY_KIND. Of the copies in a conflicting class, the best one is kept."""
    kinds: list[str | None] = [None] * len(table)
    order = best_first(table)
    copies = order[best[order] != order]
    classes = table[_CLASS].to_pylist() if len(copies) else []
    confirmed = table[CONFIRMED].to_numpy()
    conflicts = set()
    for place in copies:
        filing = best[place], classes[place]
        if not confirmed[place]:
            kinds[place] = "unconfirmed"
        elif conflict(classes[place], classes[best[place]]) and filing not in conflicts:
            kinds[place] = "conflict"
            conflicts.add(filing)
        else:
            kinds[place] = "copy"
    return pa.array(kinds, pa.string())


def copy_flags(table: pa.Table) -> dict[str, np.ndarray]:
    """Return a mask of the rows of each of COPY_KINDS."""
    return {kind: pc.equal(table[COPY_KIND], kind).fill_null(False).to_numpy() for kind in COPY_KINDS}


def warn_of_kept_copies(counts: Counter[str], shortlist: Shortlist) -> None:
    """Warn of the copies that are not dropped. ``counts`` has each of COPY_KINDS."""
    for row in shortlist.notable.filter(pc.field(KIND) == "conflict")[:1].to_pylist():
        note(
            "label_conflicts",
            f"{counts['conflict']:,} picture(s) are filed under another class as well, such as {row[ID]} and "
            f"{row['copy_of']}. Neither is dropped as a copy. If these are no classes, give --ignore-labels.",
        )
    if counts["unconfirmed"]:
        note(
            "unconfirmed_copies",
            f"{counts['unconfirmed']:,} row(s) look like copies, and count once. They are not dropped: either they "
            "are pages of print, which may differ in one digit, or their embeddings have no pixel_signature. The "
            "column copy_of names the file that each looks like.",
        )


def _paged(table: pa.Table, step: Step) -> pa.Table:
    table = step(table)
    return table.append_column(BUCKET, [table[ROW].to_numpy() >> _PAGE_BITS])


def _store_pages(table: pa.Table, store: BlobStore) -> Counter[int]:
    table = table.sort_by(ROW)
    pages, starts, counts = np.unique(table[BUCKET].to_numpy(), return_index=True, return_counts=True)
    for page, start, count in zip(pages.tolist(), starts, counts, strict=True):
        store[page] = table.slice(start, count).drop_columns(BUCKET)
    return Counter(pages.tolist())


@dataclass(frozen=True)
class _Pages:
    """Some of a batch's rows, stored so that any process can fetch them by their numbers."""

    store: BlobStore
    numbers: frozenset[int]

    @classmethod
    def stored(cls, blocks: Blocks, step: Step, store: BlobStore) -> Self:
        """Store the rows that ``step`` leaves of each table."""
        paged = blocks.shuffle(functools.partial(_paged, step=step), BUCKET)
        return cls(store, frozenset(paged.map_reduce(functools.partial(_store_pages, store=store))))

    def in_place_of(self, defaults: pa.Table) -> pa.Table:
        """Return the table with the stored rows in the place of those with their numbers."""
        pages = self.numbers.intersection(np.unique(defaults[ROW].to_numpy() >> _PAGE_BITS).tolist())
        known = pa.concat_tables([*(self.store[page] for page in pages), defaults])
        return known.take(pc.index_in(defaults[ROW], known[ROW].combine_chunks()))


_DESCRIPTION = (UNIT, DISTINCT, REPEATS, COPY_OF, COPY_KIND, COPY_SPLIT)


def _repeated(table: pa.Table) -> pa.Table:
    return table.filter(pc.field(REPEATS) > 0).select([ROW, *_DESCRIPTION])


@dataclass(frozen=True)
class Copies:
    """The rows that are in a cluster of more than one."""

    pages: _Pages

    @classmethod
    def stored(cls, described: Blocks, store: BlobStore) -> Self:
        """Store the copies among the rows that ``find_clusters`` has described."""
        return cls(_Pages.stored(described, _repeated, store))

    def columns(self, keys: pa.Table) -> dict[str, pa.ChunkedArray]:
        """Return UNIT, DISTINCT, REPEATS, COPY_OF, COPY_KIND and COPY_SPLIT for some rows of ``with_keys``."""
        nothing = pa.nulls(len(keys), pa.string())
        alone = [
            keys[ROW],
            keys[UNIT],
            usable(keys),
            np.zeros(len(keys), np.int64),
            nothing,
            nothing,
            nothing,
        ]
        described = self.pages.in_place_of(pa.table(alone, [ROW, *_DESCRIPTION]))
        return {name: described[name] for name in _DESCRIPTION}
