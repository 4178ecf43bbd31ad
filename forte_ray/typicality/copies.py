"""Families of copies: one picture, however often it was resized or compressed again.

A family's head is its largest picture, and of equals the first. Each row carries its head's number and hash, so a
family is never parted when rows are regrouped, and only heads are compared. In each round, heads are sorted by some
of their hashes' bits and meet their neighbours in that order. Time grows as n log n and memory as n.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import ROW
from forte_ray.images.near_hash import COARSE, FINE, SIZE

RULES = ("auto", "near", "exact")

COPY = "__copy"  # a hash of the exact image
LIKENESS = "__likeness"  # the bytes of a near hash, or null. Once in a family, its head's.
HEAD = "__head"  # the row that stands for this one
ORIGINAL = "__original"  # whether this is the first row with its exact image
BUCKET = "__bucket"

_BYTES = COARSE + FINE + SIZE
_COARSE_LIMIT, _FINE_LIMIT = 28, 32  # bits that may differ, of 256 each
_TINY, _TINY_FINE_LIMIT = 64**2, 72  # a picture with fewer pixels loses its fine detail to compression
_ROUNDS, _SORTS, _WINDOW = 8, 2, 6
_BUCKET_BITS = 10  # only heads that share these meet in a round, so the result doesn't depend on the tasks
_KEY_BITS = 40
_CROWD_SAMPLE, _CROWD_MARGIN, _CROWDED = 1000, 1.5, 0.2

Step = Callable[[pa.Table], pa.Table]


def likenesses(near_hashes: pa.ChunkedArray) -> pa.Array:
    """As bytes. Text that is no near hash counts as none."""
    sound = pc.match_substring_regex(near_hashes, f"^[0-9a-f]{{{2 * _BYTES}}}$").fill_null(False)
    texts = pc.if_else(sound, near_hashes, pa.scalar(None, pa.string())).to_pylist()
    return pa.array([text and bytes.fromhex(text) for text in texts], pa.large_binary())


class _Heads(NamedTuple):
    rows: np.ndarray  # (n,)
    words: np.ndarray  # (n, 8) uint64: the coarse bits, then the fine
    sizes: np.ndarray  # (n,)

    @classmethod
    def of(cls, table: pa.Table) -> Self:
        """``table`` has only rows with a hash."""
        column = table[LIKENESS].combine_chunks().cast(pa.binary(_BYTES))
        data = np.frombuffer(column.buffers()[1] or b"", np.uint8)[column.offset * _BYTES :]
        data = data[: len(table) * _BYTES].reshape(-1, _BYTES)
        words, sizes = data[:, :-SIZE].copy().view("<u8"), data[:, -SIZE:].copy().view(">u4")[:, 0]
        return cls(table[ROW].to_numpy(), words, sizes.astype(np.int64))

    def key(self, number: int, sort: int = 0) -> np.ndarray:
        """Some coarse bits. The highest are the same for all sorts of a round."""
        shared = np.random.RandomState(number).permutation(8 * COARSE)
        own = np.random.RandomState(sort).permutation(shared[_BUCKET_BITS:])
        key, words = np.zeros(len(self.rows), np.int64), self.words[:, :4].T.copy().view(np.int64)
        for bit in [*shared[:_BUCKET_BITS], *own[: _KEY_BITS - _BUCKET_BITS]]:
            key = key << 1 | words[bit // 64] >> int(bit % 64) & 1
        return key

    def select(self, which: np.ndarray | slice) -> Self:
        return type(self)(*(column[which] for column in self))

    def match(self, other: Self, margin: float = 1) -> np.ndarray:
        """Row by row."""
        differing = np.bitwise_count(self.words ^ other.words).astype(np.uint16)
        coarse, fine = (sum(differing.T[half]) for half in (slice(4), slice(4, 8)))
        limit = np.where(np.minimum(self.sizes, other.sizes) < _TINY, _TINY_FINE_LIMIT, _FINE_LIMIT)
        return (coarse <= margin * _COARSE_LIMIT) & (fine <= margin * limit)


def _is_head(table: pa.Table) -> np.ndarray:
    return (table[ROW].to_numpy() == table[HEAD].to_numpy()) & table[LIKENESS].is_valid().to_numpy()


def _with(table: pa.Table, columns: dict[str, np.ndarray | pa.ChunkedArray]) -> pa.Table:
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)


def _join_exact(table: pa.Table) -> pa.Table:
    rows, order = table[ROW].to_numpy(), np.argsort(table[ROW].to_numpy())
    _, first, family = np.unique(table[COPY].to_numpy()[order], return_index=True, return_inverse=True)
    places = np.empty_like(order)
    places[order] = order[first[family]]
    return _with(
        table, {HEAD: rows[places], ORIGINAL: rows[places] == rows, LIKENESS: table[LIKENESS].take(places)}
    )


def _absorb(heads: _Heads, ranks: np.ndarray, key: np.ndarray) -> np.ndarray:
    """The place of the head that each one joins, or its own. It joins only a head that it matches itself."""
    leaders, buckets = np.arange(len(key)), key >> _KEY_BITS - _BUCKET_BITS
    # Equal keys are shuffled. In order of rank, a pass would take only a window's worth of a large family.
    active = np.lexsort((heads.rows * 0x5851F42D4C957F2D, key))
    while len(active):
        own, best = heads.select(active), active.copy()
        matched = np.zeros(len(active), bool)
        for gap in range(1, min(_WINDOW + 1, len(active))):
            left = np.flatnonzero(own.select(slice(-gap)).match(own.select(slice(gap, None))))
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
        places = np.flatnonzero(_is_head(table))
        heads = _Heads.of(table.select([ROW, LIKENESS]).take(places))
        ranks = np.argsort(np.lexsort((heads.rows, -heads.sizes)))
        leaders = _absorb(heads, ranks, heads.key(number, sort))
        moved = np.flatnonzero(leaders != np.arange(len(leaders)))
        if len(moved):
            lost = pc.index_in(table[HEAD], pa.array(heads.rows[moved])).fill_null(-1).to_numpy()
            new = np.where(lost < 0, np.arange(len(table)), places[leaders[moved]][lost])
            table = _with(table, {name: table[name].take(new) for name in (HEAD, LIKENESS)})
    return table


def _then_bucket(table: pa.Table, step: Step, number: int) -> pa.Table:
    table = step(table)
    hashed, buckets = table[LIKENESS].is_valid().to_numpy(), table[HEAD].to_numpy().copy()
    key = _Heads.of(table.select([ROW, LIKENESS]).filter(hashed)).key(number)
    buckets[hashed] = key >> _KEY_BITS - _BUCKET_BITS
    return _with(table, {BUCKET: buckets})


def steps(near: bool) -> list[tuple[Step, str]]:
    """From rows brought together by COPY to rows with HEAD. After each step, they must be regrouped by its key."""
    joins: list[Step] = [
        _join_exact,
        *(functools.partial(_join_near, number=n) for n in range(_ROUNDS * near)),
    ]
    early = [functools.partial(_then_bucket, step=step, number=n) for n, step in enumerate(joins[:-1])]
    return [*((step, BUCKET) for step in early), (joins[-1], HEAD)]


def heads_in(keys: pa.Table, near: bool) -> np.ndarray:
    """For rows that are all here and ascend, the place of the one that stands for each."""
    table = functools.reduce(
        lambda table, step: step[0](table), steps(near), keys.select([ROW, COPY, LIKENESS])
    )
    return np.searchsorted(table[ROW].to_numpy(), table[HEAD].to_numpy())


def tells_apart(keys: pa.Table, heads: np.ndarray, fewest: int) -> bool:
    """Whether near hashes suit these images. Those of one fixed scene, or of digits, shade into each other."""
    distinct = keys.take(np.unique(heads))
    if len(distinct) < min(fewest, len(np.unique(keys[COPY].to_numpy()))):
        return False
    distinct = distinct.filter(distinct[LIKENESS].is_valid())
    sample = _Heads.of(distinct.take(np.random.default_rng(0).permutation(len(distinct))[:_CROWD_SAMPLE]))
    size = len(sample.rows)
    crowded = sum(sample.match(sample.select(slice(i, i + 1)), _CROWD_MARGIN).sum() > 1 for i in range(size))
    return crowded <= _CROWDED * size
