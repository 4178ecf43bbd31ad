"""Bring each picture of one set together with its nearest in another, or in its own, and have the pairs judged.

A small set is searched exactly, by every task. A large one is cut into cells of a fixed size, with one shuffle, and
pictures are compared only within cells. So the work for each picture doesn't grow with the set.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import faiss
import numpy as np
import pyarrow as pa

from forte_ray.cleaning.look_alikes import LOOK_ALIKES
from forte_ray.cleaning.phases import phase
from forte_ray.columns import ROW, in_blocks, list_array, to_matrix, with_columns
from forte_ray.executor import Blocks
from forte_ray.index.cells import PROBED, SAMPLED_PER_CELL, Cells, Projection
from forte_ray.inspection.pictures import VECTOR, ComparedPicture, PictureSet, pictures_in
from forte_ray.pages import Pages
from forte_ray.sources.rows import expanded

_FURTHEST = 0.4  # in cosine distance, that a candidate may be
_MOST_SEARCHED_EXACTLY = 20_000  # rows
_CELL_ROWS = 600  # whose nearest centre is one cell's, on average
_CROWDED = 8  # times the average. A larger cell is divided.
_QUERIES_AT_ONCE = 1024

_PART = "__part"  # of a cell: the rows that are compared with each other
_CELL, _CELLS = "__cell", "__cells"
_ASKS, _ANSWERS = "__asks", "__answers"  # the picture is a query; it is among those that are searched
_MATCHES = pa.schema(
    {
        ROW: pa.int64(),
        "rank": pa.float64(),
        "quality": pa.int64(),
        "other": pa.int64(),
        "is_exact": pa.bool_(),
        "item": LOOK_ALIKES.value_type,
    }
)


class Neighbour(NamedTuple):
    picture: ComparedPicture
    place: int  # among the query's nearest, from 0
    distance: float


class Match(NamedTuple):
    item: dict[str, Any]  # of LOOK_ALIKES
    rank: float  # the lowest is best, and of equals the better file
    is_exact: bool = False


@dataclass(frozen=True)
class Judge:
    nearest: int  # how many candidates a picture gets
    match: Callable[[ComparedPicture, Neighbour], Match | None]

    def __call__(self, queries: pa.Table, members: pa.Table, vectors: np.ndarray) -> Iterator[dict[str, Any]]:
        """Yield the matches among each query's nearest members, as _MATCHES. ``vectors`` are the members'."""
        if not (len(queries) and len(members)):
            return
        for places in in_blocks(np.arange(len(queries)), _QUERIES_AT_ONCE):
            block = queries.take(places)
            squares, nearest = faiss.knn(_vectors(block), vectors, min(self.nearest, len(members)))
            asking, ranks = np.nonzero(squares / 2 <= _FURTHEST)
            own, others = block.take(asking), members.take(nearest[asking, ranks])
            candidates = map(Neighbour, pictures_in(others), ranks.tolist(), squares[asking, ranks] / 2)
            pairs = zip(pictures_in(own), candidates, strict=True)
            for picture, candidate in itertools.compress(pairs, _is_due(own, others)):
                if match := self.match(picture, candidate):
                    other = candidate.picture
                    yield {ROW: picture.row, "quality": other.quality, "other": other.row, **match._asdict()}


def _vectors(pictures: pa.Table) -> np.ndarray:
    return to_matrix(pictures[VECTOR], len(pictures[VECTOR][0]) if len(pictures) else 0).astype(np.float32)


def _is_due(own: pa.Table, others: pa.Table) -> np.ndarray:
    """Return a mask of the pairs to judge here. Two pictures may share several cells, and are judged in the first."""
    if _CELL not in own.column_names:
        return np.ones(len(own), bool)
    own_cells, other_cells = (to_matrix(side[_CELLS], PROBED) for side in (own, others))
    is_shared = (own_cells[:, :, None] == other_cells[:, None, :]).any(axis=2) & (own_cells >= 0)
    return ~(is_shared & (own_cells < own[_CELL].to_numpy()[:, None])).any(axis=1)


@dataclass(frozen=True)
class Matches:
    pages: Pages

    @classmethod
    def find(
        cls, queries: PictureSet, members: PictureSet, judge: Judge, sample: pa.Table, label: str
    ) -> Self:
        """Judge each query with its nearest members, which may be the same set. ``sample`` has some queries' rows."""
        if members.executor.count <= _MOST_SEARCHED_EXACTLY:
            exactly = functools.partial(_exactly, queries, members, judge)
            return cls(phase(queries.executor, label, exactly, in_order=True))
        return cls(
            phase(
                queries.executor, label, functools.partial(_by_cells, queries, members, judge, sample, label)
            )
        )

    def of(self, table: pa.Table) -> list[list[Match]]:
        """Return the matches of each row, the best first."""
        order = [("rank", "ascending"), ("quality", "descending"), ("other", "ascending")]
        by_row: dict[int, list[Match]] = {row: [] for row in table[ROW].to_pylist()}
        for match in self.pages.along(table, _MATCHES).sort_by(order).to_pylist():
            by_row[match[ROW]].append(Match(*(match[name] for name in Match._fields)))
        return list(by_row.values())


def _without_repeats(pictures: pa.Table) -> pa.Table:
    return pictures.take(np.sort(np.unique(pictures["key"].to_numpy(), return_index=True)[1]))


def _exactly(queries: PictureSet, members: PictureSet, judge: Judge) -> Blocks:
    everyone = _without_repeats(pa.concat_tables(members.blocks().map_reduce(lambda table: [table])))
    vectors = _vectors(everyone)
    return queries.blocks().mapped(
        lambda table: pa.Table.from_pylist([*judge(table, everyone, vectors)], _MATCHES)
    )


def _by_cells(queries: PictureSet, members: PictureSet, judge: Judge, sample: pa.Table, label: str) -> Blocks:
    def entries(share: float = 1) -> Blocks:
        if members is queries:
            return queries.blocks(share).mapped(functools.partial(_in_roles, asks=True, answers=True))
        asking = queries.blocks(share).mapped(functools.partial(_in_roles, asks=True, answers=False))
        answering = members.blocks(share).mapped(_without_repeats)
        return asking + answering.mapped(functools.partial(_in_roles, asks=False, answers=True))

    (vectors,) = queries.space.vectors(sample)[1].values()
    projection = Projection.fit(vectors)
    drawn = entries(SAMPLED_PER_CELL / _CELL_ROWS).mapped(
        functools.partial(_projected, projection=projection)
    )
    fitted = drawn.shuffle(_PART, f"{label} sample").map_reduce(
        functools.partial(_Dealer.fit, projection=projection)
    )
    if not fitted:  # nearly all the rows have failed, or are copies
        return _exactly(queries, members, judge)
    size = PROBED * (queries.size + (members is not queries) * members.size)
    parts = entries().mapped(fitted[0]).shuffle(_PART, f"{label} into cells", size)
    return parts.mapped(functools.partial(_within_parts, judge=judge))


def _in_roles(pictures: pa.Table, asks: bool, answers: bool) -> pa.Table:
    return with_columns(
        pictures, {_ASKS: np.full(len(pictures), asks), _ANSWERS: np.full(len(pictures), answers)}
    )


def _projected(entries: pa.Table, projection: Projection) -> pa.Table:
    """Return what the cells are fitted on, all bound for one task."""
    vectors = projection(to_matrix(entries[VECTOR], len(projection.components)))
    columns = {VECTOR: list_array(vectors), _PART: np.zeros(len(entries), np.int64)}
    return with_columns(entries.select(["key", _ASKS, _ANSWERS]), columns)


@dataclass(frozen=True)
class _Dealer:
    """Sends each picture to a part of each of its cells.

    A crowded cell's pictures are divided into groups by their keys, so exact copies still meet. If a group has too
    many queries even so, they are divided again, and its members go to each of those parts.
    """

    projection: Projection
    cells: Cells
    groups: np.ndarray  # for each cell
    parts: np.ndarray  # for each cell, in each of its groups

    @classmethod
    def fit(cls, sample: pa.Table, projection: Projection) -> list[Self]:
        if not len(sample):
            return []
        vectors = _vectors(sample)
        cells = Cells.fit(vectors)
        nearest = cells.of(vectors)

        def crowding(cells_of_rows: np.ndarray) -> np.ndarray:
            rows = np.bincount(cells_of_rows[cells_of_rows >= 0], minlength=len(cells))
            return np.maximum(np.ceil(rows / (_CROWDED * PROBED * SAMPLED_PER_CELL)), 1).astype(np.int64)

        answers = np.flatnonzero(sample[_ANSWERS])
        distinct = answers[np.unique(sample["key"].to_numpy()[answers], return_index=True)[1]]
        groups = crowding(nearest[distinct])
        return [cls(projection, cells, groups, -(-crowding(nearest[sample[_ASKS].to_numpy()]) // groups))]

    def __call__(self, entries: pa.Table) -> pa.Table:
        nearest = self.cells.of(self.projection(to_matrix(entries[VECTOR], len(self.projection.components))))
        places, probes = np.nonzero(nearest >= 0)
        cells = nearest[places, probes]
        copies = np.where(entries[_ANSWERS].to_numpy()[places], self.parts[cells], 1)
        places, cells = np.repeat(places, copies), np.repeat(cells, copies)
        turns = expanded(np.column_stack([np.zeros_like(copies), copies]))

        dealt = entries.append_column(_CELLS, list_array(nearest)).take(places)
        group = dealt["key"].to_numpy() % self.groups[cells]
        part = (dealt["row"].to_numpy() + turns) % self.parts[cells]
        added = {
            _CELL: cells,
            _PART: cells + len(self.cells) * (group + self.groups[cells] * part),
            _ASKS: dealt[_ASKS].to_numpy() & (turns == 0),
        }
        return with_columns(dealt, added)


def _within_parts(dealt: pa.Table, judge: Judge) -> pa.Table:
    order = np.argsort(dealt[_PART].to_numpy(), kind="stable")
    dealt = dealt.combine_chunks()
    matches: list[dict[str, Any]] = []
    for places in np.split(order, np.flatnonzero(np.diff(dealt[_PART].to_numpy()[order])) + 1):
        part = dealt.take(places)
        members = _without_repeats(part.filter(part[_ANSWERS]))
        matches += judge(part.filter(part[_ASKS]), members, _vectors(members))
    return pa.Table.from_pylist(matches, _MATCHES)
