"""A bounded random sample of a set's embeddings, in memory."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from forte_ray.columns import ERROR, ID, usable
from forte_ray.errors import InputError
from forte_ray.index.shard import Vectors
from forte_ray.inputs.readers.base import text_array
from forte_ray.inputs.rows import Rows
from forte_ray.typicality.appearance import appearances
from forte_ray.typicality.copies import COPY
from forte_ray.typicality.fitting import Early
from forte_ray.typicality.space import Space
from forte_ray.typicality.splits import GROUP, row_keys


def rows_of(vectors: Vectors, which: np.ndarray | slice) -> dict[str, np.ndarray]:
    return {encoder: matrix[which] for encoder, matrix in vectors.items()}


def stacked(*sets: Vectors) -> dict[str, np.ndarray]:
    return {encoder: np.vstack([vectors[encoder] for vectors in sets]) for encoder in sets[0]}


def unit_length(matrix: np.ndarray) -> np.ndarray:
    return (matrix / np.linalg.norm(matrix.astype(np.float64), axis=1, keepdims=True)).astype(np.float32)


@dataclass(frozen=True)
class Sample:
    """Distinct images that have not failed."""

    name: str
    vectors: Vectors
    groups: np.ndarray  # (n,) equal for rows that depend on each other
    read: int = 0  # in the whole set
    failed: int = 0  # in the sample
    labels: np.ndarray | None = None  # (n,) each row's class as text, or None
    early: Early | None = None  # the form of the appearances, if every row has one
    appearances: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.groups)

    @classmethod
    def draw(cls, name: str, rows: Rows, group_by: str | None, most: int, label: str | None = None) -> Self:
        chosen = np.sort(np.random.default_rng(0).choice(rows.count, min(rows.count, most), replace=False))
        table = pa.concat_tables(rows.take(chosen))
        keys = row_keys(table, Space(rows.source.widths, unit_length=True), rows.grouping(group_by))
        good = np.flatnonzero(usable(keys))
        if not len(good):
            raise InputError(f"Every row of {name} failed. The first is {keys[ID][0]}: {keys[ERROR][0]}.")
        kept = good[np.sort(np.unique(keys[COPY].to_numpy()[good], return_index=True)[1])]
        own, early = table.take(kept), next(iter(rows.source.appearances.items()), None)
        _, vectors = Space(rows.source.widths, unit_length=False).vectors(own)
        labels = np.array(text_array(own[label]).to_pylist(), object) if label else None
        sample = cls(name, vectors, keys[GROUP].to_numpy()[kept], rows.count, len(table) - len(good), labels)
        if early:
            present, matrix = appearances(own, early[0], sum(early[1]))
            return replace(sample, early=early, appearances=matrix) if present.all() else sample
        return sample

    def about(self) -> dict[str, str | int]:
        return {"name": self.name, "read": self.read, "used": len(self), "failed": self.failed}

    def deal(self, parts: int, seed: int) -> list[np.ndarray]:
        """The rows of each of some random parts, with whole groups in each."""
        groups, group = np.unique(self.groups, return_inverse=True)
        if len(groups) < parts:
            raise InputError(
                f"{self.name} has {len(groups)} image(s) or group(s), too few to split in {parts}."
            )
        sides = (np.random.default_rng([seed, parts]).permutation(len(groups)) % parts)[group]
        return [np.flatnonzero(sides == side) for side in range(parts)]
