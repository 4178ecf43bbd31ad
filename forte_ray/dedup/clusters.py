"""Propose duplicate clusters by their hashes. ``confirmation`` then decides which rows really show one picture.

A cluster's representative is its best file, and of equals the first. Only representatives are compared. In each round,
they are sorted by some of their hashes' bits and meet their neighbours in that order. Time grows as n log n, and
memory as n.
"""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import ROW, with_columns
from forte_ray.images.perceptual_hash import COARSE, FINE, SIZE

COPY = "__copy"  # a hash of the exact image
PERCEPTUAL_HASH = "__perceptual_hash"  # as bytes, or null. In a cluster, it is the representative's.
QUALITY = "__quality"  # higher for the better of two copies
REPRESENTATIVE = "__representative"  # the row that stands for this one
ORIGINAL = "__original"  # whether this is the best row with its exact image
BUCKET = "__bucket"

_KEYS = [ROW, COPY, PERCEPTUAL_HASH, QUALITY]
_BYTES = COARSE + FINE + SIZE
_COARSE_LIMIT, _FINE_LIMIT = 28, 32  # bits that may differ, of 256 each
_TINY, _TINY_FINE_LIMIT = 64**2, 72  # a picture with fewer pixels loses its fine detail to compression
_ROUNDS, _SORTS, _WINDOW = 8, 2, 6
_BUCKET_BITS = 10  # only rows that share these meet in a round
_BANDS = 4
_BUCKET_ROWS = 1 << 18  # on average, at most
_KEY_BITS = 40
_MOST_TRIED, _GLANCE_LIMIT = 8, 24  # rows that agree in a piece; and bits that may differ, of 64 fine ones
_CROWD_SAMPLE, _CROWD_MARGIN, _CROWDED = 1000, 1.5, 0.2


def perceptual_hashes(near_hashes: pa.ChunkedArray) -> pa.Array:
    """Return the hashes as bytes. Text that is no perceptual hash becomes null."""
    is_hash = pc.match_substring_regex(near_hashes, f"^[0-9a-f]{{{2 * _BYTES}}}$").fill_null(False)
    texts = pc.if_else(is_hash, near_hashes, pa.scalar(None, pa.string())).to_pylist()
    return pa.array([text and bytes.fromhex(text) for text in texts], pa.large_binary())


def best_first(table: pa.Table) -> np.ndarray:
    """Return the order of a table's rows from the best file to the worst."""
    return np.lexsort((table[ROW].to_numpy(), -table[QUALITY].to_numpy()))


class _Hashes(NamedTuple):
    """The perceptual hashes of some rows, as arrays."""

    rows: np.ndarray  # (n,)
    words: np.ndarray  # (n, 8) uint64: the coarse bits, then the fine
    sizes: np.ndarray  # (n,)

    @classmethod
    def of(cls, table: pa.Table) -> Self:
        """Unpack the hashes of a table, whose rows must all have one."""
        column = table[PERCEPTUAL_HASH].combine_chunks().cast(pa.binary(_BYTES))
        data = np.frombuffer(column.buffers()[1] or b"", np.uint8)[column.offset * _BYTES :]
        data = data[: len(table) * _BYTES].reshape(-1, _BYTES)
        words = data[:, :-SIZE].copy().view("<u8")
        sizes = data[:, -SIZE:].copy().view(">u4")[:, 0]
        return cls(table[ROW].to_numpy(), words, sizes.astype(np.int64))

    def key(self, number: int, sort: int = 0) -> np.ndarray:
        """Return a sort key from some coarse bits. The highest bits are the same for all sorts of round ``number``."""
        shared = np.random.RandomState(number).permutation(8 * COARSE)
        for_this_sort = np.random.RandomState(sort).permutation(shared[_BUCKET_BITS:])
        key = np.zeros(len(self.rows), np.int64)
        words = self.words[:, :4].T.copy().view(np.int64)
        for bit in [*shared[:_BUCKET_BITS], *for_this_sort[: _KEY_BITS - _BUCKET_BITS]]:
            key = key << 1 | words[bit // 64] >> int(bit % 64) & 1
        return key

    def select(self, which: np.ndarray | slice) -> Self:
        return type(self)(*(column[which] for column in self))

    def match(self, other: Self, margin: float = 1) -> np.ndarray:
        """Return a mask of the rows whose hashes are close to those of ``other``, row by row."""
        differing = np.bitwise_count(self.words ^ other.words).astype(np.uint16)
        coarse, fine = (sum(differing.T[half]) for half in (slice(4), slice(4, 8)))
        limit = np.where(np.minimum(self.sizes, other.sizes) < _TINY, _TINY_FINE_LIMIT, _FINE_LIMIT)
        return (coarse <= margin * _COARSE_LIMIT) & (fine <= margin * limit)


def _is_representative(table: pa.Table) -> np.ndarray:
    return (table[ROW].to_numpy() == table[REPRESENTATIVE].to_numpy()) & table[
        PERCEPTUAL_HASH
    ].is_valid().to_numpy()


def original_places(table: pa.Table) -> np.ndarray:
    """Return for each row the place of the best row with its exact image."""
    order = best_first(table)
    _, first, image = np.unique(table[COPY].to_numpy()[order], return_index=True, return_inverse=True)
    places = np.empty_like(order)
    places[order] = order[first[image]]
    return places


def _join_exact(table: pa.Table) -> pa.Table:
    rows = table[ROW].to_numpy()
    places = original_places(table)
    columns = {
        REPRESENTATIVE: rows[places],
        ORIGINAL: rows[places] == rows,
        PERCEPTUAL_HASH: table[PERCEPTUAL_HASH].take(places),
    }
    return with_columns(table, columns)


def _absorb(hashes: _Hashes, ranks: np.ndarray, key: np.ndarray) -> np.ndarray:
    """Return for each representative the place of the one that it joins, or its own.

    It joins only one that it matches itself.
    """
    leaders = np.arange(len(key))
    buckets = key >> _KEY_BITS - _BUCKET_BITS
    # Equal keys are shuffled. In order of rank, a pass would take only a window's worth of a large cluster.
    active = np.lexsort((hashes.rows * 0x5851F42D4C957F2D, key))
    while len(active):
        active_hashes = hashes.select(active)
        best = active.copy()
        matched = np.zeros(len(active), bool)
        for gap in range(1, min(_WINDOW + 1, len(active))):
            left = np.flatnonzero(
                active_hashes.select(slice(-gap)).match(active_hashes.select(slice(gap, None)))
            )
            left = left[buckets[active[left]] == buckets[active[left + gap]]]
            for this, that in ((left, left + gap), (left + gap, left)):
                best[this] = np.where(ranks[active[that]] < ranks[best[this]], active[that], best[this])
                matched[this] = True
        stays = np.zeros(len(key), bool)
        stays[active[best == active]] = True
        joins = (best != active) & stays[best]
        leaders[active[joins]] = best[joins]
        active = active[matched & ~joins]
    while not np.array_equal(further := leaders[leaders], leaders):
        leaders = further
    return leaders


def _join_near(table: pa.Table, number: int) -> pa.Table:
    for sort in range(_SORTS):
        places = np.flatnonzero(_is_representative(table))
        representatives = table.select([ROW, PERCEPTUAL_HASH, QUALITY]).take(places)
        hashes = _Hashes.of(representatives)
        ranks = np.argsort(best_first(representatives))
        leaders = _absorb(hashes, ranks, hashes.key(number, sort))
        moved = np.flatnonzero(leaders != np.arange(len(leaders)))
        if len(moved):
            lost = pc.index_in(table[REPRESENTATIVE], pa.array(hashes.rows[moved])).fill_null(-1).to_numpy()
            new = np.where(lost < 0, np.arange(len(table)), places[leaders[moved]][lost])
            table = with_columns(
                table, {name: table[name].take(new) for name in (REPRESENTATIVE, PERCEPTUAL_HASH)}
            )
    return table


def _joined(table: pa.Table, rounds: Iterable[int]) -> pa.Table:
    return functools.reduce(_join_near, rounds, _join_exact(table))


def propose(keys: pa.Table, near: bool) -> pa.Table:
    """Return the rows with their REPRESENTATIVE and ORIGINAL, if all of them are in this table.

    Unless ``near`` is set, only exact copies are joined.
    """
    return _joined(keys.select(_KEYS), range(_ROUNDS if near else 0))


@dataclass(frozen=True)
class Bands:
    """Proposes clusters among rows that no task could hold, with one shuffle.

    A row goes to one bucket in each band, by a few bits of its hash, and each band does some of the rounds. A further
    band joins exact copies. A small set is one bucket, which does them all.
    """

    rows: int
    near: bool

    @property
    def _bits(self) -> int:
        return ((self.rows - 1) // _BUCKET_ROWS).bit_length()

    def dealt(self, keys: pa.Table) -> pa.Table:
        """Return each row once for each BUCKET that it is in."""
        keys = keys.select(_KEYS)
        if not self._bits:
            return with_columns(keys, {BUCKET: np.zeros(len(keys), np.int64)})
        by_copy = keys[COPY].to_numpy() % (1 << self._bits)
        bands = [
            with_columns(keys, {PERCEPTUAL_HASH: pa.nulls(len(keys), pa.large_binary()), BUCKET: by_copy})
        ]
        hashed = keys.filter(keys[PERCEPTUAL_HASH].is_valid())
        for band in range(1, _BANDS + 1) if self.near else ():
            bits = _Hashes.of(hashed).key(_rounds_of(band)[0]) >> _KEY_BITS - self._bits
            bands.append(with_columns(hashed, {BUCKET: band << self._bits | bits}))
        return pa.concat_tables(bands)

    def proposed(self, dealt: pa.Table) -> Iterator[pa.Table]:
        """Yield the rows of each bucket, with their REPRESENTATIVE and ORIGINAL there."""
        for bucket in dealt[BUCKET].unique().to_pylist():
            rows = dealt.filter(pc.field(BUCKET) == bucket).combine_chunks()
            yield _joined(rows, _rounds_of(bucket >> self._bits)) if self._bits else propose(rows, self.near)


def _rounds_of(band: int) -> range:
    """Band 0 is that of exact copies."""
    each = _ROUNDS // _BANDS
    return range((band - 1) * each, band * each) if band else range(0)


def alike_pairs(few: pa.Table, many: pa.Table, near: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the places in two tables of the pairs that are exact copies, and if ``near`` is set, whose hashes match.

    A pair is tried if it agrees in one of the 16 pieces of the coarse bits, as all that differ in under 16 bits do.
    """
    places = [
        pa.table({COPY: table[COPY], name: np.arange(len(table))})
        for name, table in (("a", few), ("b", many))
    ]
    exact = (
        places[1]
        .filter(pc.is_in(many[COPY], few[COPY].combine_chunks()))
        .join(places[0], COPY, use_threads=False)
    )
    pairs = [np.stack([exact["a"].to_numpy(), exact["b"].to_numpy()])]
    hashed = [np.flatnonzero(table[PERCEPTUAL_HASH].is_valid()) for table in (few, many)]
    if near and all(map(len, hashed)):
        ours, theirs = (_Hashes.of(table.select([ROW, PERCEPTUAL_HASH]).drop_null()) for table in (few, many))
        for own, other in zip(
            *(hashes.words.view(np.uint16)[:, : COARSE // 2].T for hashes in (ours, theirs)), strict=True
        ):
            order = np.argsort(own, kind="stable")
            counts = np.bincount(own, minlength=1 << 16)
            starts = np.cumsum(counts) - counts
            there = np.flatnonzero((counts > 0)[other])
            for turn in range(_MOST_TRIED):
                there = there[counts[other[there]] > turn]
                here = order[starts[other[there]] + turn]
                # One word rules out nearly all pairs, for an eighth of the work.
                near_enough = np.bitwise_count(ours.words[here, 4] ^ theirs.words[there, 4]) <= _GLANCE_LIMIT
                tried = here[near_enough], there[near_enough]
                is_match = ours.select(tried[0]).match(theirs.select(tried[1]))
                pairs.append(
                    np.stack([side[found[is_match]] for side, found in zip(hashed, tried, strict=True)])
                )
    here, there = np.unique(np.hstack(pairs), axis=1)
    return here, there


def representative_places(clusters: pa.Table) -> np.ndarray:
    """Return the place of each row's representative, in a table of whole clusters whose rows ascend."""
    return np.searchsorted(clusters[ROW].to_numpy(), clusters[REPRESENTATIVE].to_numpy())


def tells_apart(keys: pa.Table, representatives: np.ndarray, fewest: int) -> bool:
    """Return whether perceptual hashes suit these images. Those of one scene, or of digits, shade into each other."""
    distinct = keys.take(np.unique(representatives))
    if len(distinct) < min(fewest, len(np.unique(keys[COPY].to_numpy()))):
        return False
    distinct = distinct.filter(distinct[PERCEPTUAL_HASH].is_valid())
    sample = _Hashes.of(distinct.take(np.random.default_rng(0).permutation(len(distinct))[:_CROWD_SAMPLE]))
    size = len(sample.rows)
    crowded = sum(sample.match(sample.select(slice(i, i + 1)), _CROWD_MARGIN).sum() > 1 for i in range(size))
    return crowded <= _CROWDED * size
