"""Sort an audit's suspects into groups that are odd in the same way.

Each row that might become a suspect gets a short sketch while its embeddings are at hand. A sample of the suspects'
sketches is clustered, and every suspect then joins the nearest cluster, if it is near enough to any.
"""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
from scipy import special
from scipy.cluster import hierarchy

from forte_ray.cleaning.shortlist import LABELS, ORDER, Lowest, labels_of
from forte_ray.columns import ID, ROW, VIEW, list_array, spread, to_matrix
from forte_ray.detection.scorer import Scorer
from forte_ray.detection.space import unit_length
from forte_ray.executor import Blocks
from forte_ray.index.shard import Vectors

SKETCH = "__sketch"
SAMPLED = 2000

_WIDTH = 256
# The appearance's share of a sketch, by the view that finds the row odder.
_APPEARANCE = {"appearance": 0.8, "rejected": 0.5, "content": 0.2, "detail": 0.5}
_DETAIL = 2  # beside a direction of length 1
_ALIKE = 0.15  # the least mean cosine between a group's parts
_FEWEST, _LEAST_SHARE, _MOST_GROUPS = 4, 0.01, 12
_TYPICAL = 6
_MOSTLY, _USUAL = 0.5, 0.8  # a source gives so much of a group, and less than so much of the batch
_BY_CHANCE = 0.005  # at most, that a group which was drawn at random is given a source

Mask = Callable[[pa.Table], np.ndarray]


def _across(rows: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return the rows' directions across the trusted centre. All novel rows have less of it, which makes them no
    group.
    """
    return unit_length(rows - (rows * centre).sum(axis=1, keepdims=True) * centre)


@functools.lru_cache(4)
def _projection(width: int) -> np.ndarray:
    return np.random.RandomState(0).standard_normal((width, _WIDTH))


@dataclass(frozen=True)
class Sketcher:
    centres: dict[str, np.ndarray]  # of the trusted rows' directions, for each encoder

    @classmethod
    def around(cls, trusted: Vectors) -> Self:
        return cls({encoder: unit_length(rows).mean(axis=0) for encoder, rows in trusted.items()})

    def __call__(
        self, table: pa.Table, scorer: Scorer, views: pa.ChunkedArray, wanted: np.ndarray
    ) -> pa.Array:
        """Return the direction in which each wanted row lies from the trusted ones. Other rows get null.

        If the table has no appearance, that part of the direction is zero.
        """
        table = table.filter(wanted)
        vectors = scorer.space.vectors(table)[1]
        rows = unit_length(
            np.hstack(
                [
                    _across(unit_length(matrix), unit_length(self.centres[encoder]))
                    for encoder, matrix in vectors.items()
                ]
            )
        )
        if scorer.appearance and scorer.uses_appearance:
            share = np.array([_APPEARANCE[view] for view in views.filter(wanted).to_pylist()])[:, None]
            appearance = unit_length(scorer.appearance.directions(table))
            rows = np.hstack([np.sqrt(1 - share) * rows, np.sqrt(share) * appearance])
        # What the rest of such a picture shows says nothing of its odd part, so they all share one direction.
        is_detail = views.filter(wanted).to_numpy() == "detail"
        rows = np.column_stack([rows, _DETAIL * is_detail])
        sketches = np.rint(np.clip(400 * unit_length(rows @ _projection(rows.shape[1])), -127, 127))
        return spread(list_array(sketches.astype(np.int8)), wanted)


def _sample(
    table: pa.Table, among: Mask, reasons: Callable[..., pa.Array], columns: Mapping[str, str]
) -> Lowest:
    suspects = Lowest.drawn(table.filter(among(table)), SAMPLED).table
    drawn = {name: suspects[name] for name in (ROW, ID, SKETCH, ORDER)}
    return Lowest(pa.table({**drawn, VIEW: reasons(suspects), LABELS: labels_of(suspects, columns)}), SAMPLED)


def _nearest(sketches: pa.ChunkedArray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each sketch's centre, counted from 1 or 0 for none, and its cosine to that centre."""
    rows = unit_length(to_matrix(sketches, _WIDTH))
    cosines = np.where(rows @ centres.T >= _ALIKE, rows @ unit_length(centres).T, -1)
    cosines = np.column_stack([np.zeros(len(rows)), cosines])
    return cosines.argmax(axis=1), cosines.max(axis=1)


def _sizes(table: pa.Table, among: Mask, centres: np.ndarray) -> Counter[int]:
    return Counter(_nearest(table[SKETCH].filter(among(table)), centres)[0].tolist())


@dataclass(frozen=True)
class SuspectGroups:
    centres: np.ndarray  # (groups, _WIDTH): the mean of each one's sketches, largest group first
    sizes: list[int]
    sample: pa.Table | None = None

    @classmethod
    def none(cls) -> Self:
        return cls(np.empty((0, _WIDTH)), [])

    @classmethod
    def find(
        cls, scored: Blocks, among: Mask, reasons: Callable[..., pa.Array], columns: Mapping[str, str]
    ) -> Self:
        sample = scored.map_reduce(
            functools.partial(_sample, among=among, reasons=reasons, columns=columns)
        ).table
        rows = unit_length(to_matrix(sample[SKETCH], _WIDTH))
        if len(rows) < _FEWEST:
            return cls.none()
        distances = np.maximum(1 - rows @ rows.T, 0)[np.triu_indices(len(rows), 1)]
        clusters = hierarchy.fcluster(hierarchy.linkage(distances, "average"), 1 - _ALIKE, "distance")
        fewest = max(_FEWEST, _LEAST_SHARE * len(rows))
        largest = Counter(clusters).most_common(_MOST_GROUPS)
        means = [rows[clusters == cluster].mean(axis=0) for cluster, size in largest if size >= fewest]
        if not means:
            return cls.none()
        sizes = scored.map_reduce(functools.partial(_sizes, among=among, centres=np.array(means)))
        order = sorted(sizes.keys() - {0}, key=lambda number: (-sizes[number], number))
        return cls(np.array([means[number - 1] for number in order]), [sizes[n] for n in order], sample)

    def of(self, table: pa.Table, suspects: np.ndarray) -> pa.Array:
        numbers = np.zeros(len(table), np.int64)
        if self.sizes:
            numbers[suspects] = _nearest(table[SKETCH].filter(suspects), self.centres)[0]
        return pa.array(numbers, mask=numbers == 0)

    def members(self) -> list[list[dict[str, Any]]]:
        """Return each group's sampled rows, the most typical first."""
        if self.sample is None:
            return []
        numbers, cosines = _nearest(self.sample[SKETCH], self.centres)
        rows = self.sample.drop_columns(SKETCH).to_pylist()
        order = np.argsort(-cosines.round(9), kind="stable")
        return [[rows[i] for i in order[numbers[order] == n]] for n in range(1, len(self.sizes) + 1)]

    def described(self, names: Sequence[str], usual: Sequence[Sequence[str | None]]) -> list[dict[str, Any]]:
        """Return the groups as `audit.json` has them. ``usual`` has the labels of rows drawn from the whole batch."""
        return [
            {
                "group": number,
                "size": size,
                "reason": Counter(row[VIEW] for row in rows).most_common(1)[0][0] if rows else "content",
                "typical": [{"row": row[ROW], ID: row[ID]} for row in rows[:_TYPICAL]],
                "sources": sources_of([row[LABELS] for row in rows], names, usual),
            }
            for number, (size, rows) in enumerate(zip(self.sizes, self.members(), strict=True), 1)
        ]


def sources_of(
    labels: Sequence[Sequence[str | None]], names: Sequence[str], usual: Sequence[Sequence[str | None]]
) -> list[dict[str, Any]]:
    """Return the folders and column values that most of some rows have, where chance doesn't explain that.

    ``usual`` has the labels of rows that were drawn from the whole batch.
    """
    sources = []
    for place, name in enumerate(names):
        in_batch = Counter(label[place] for label in usual)
        for value, count in Counter(label[place] for label in labels).most_common(1):
            share = (in_batch[value] + 1) / (len(usual) + 1)
            chance = special.bdtrc(count - 1, len(labels), share) * len(in_batch) * len(names)
            if value is not None and count > _MOSTLY * len(labels) and share < _USUAL and chance < _BY_CHANCE:
                sources.append({"column": name, "value": value, "share": round(count / len(labels), 2)})
    return sources
