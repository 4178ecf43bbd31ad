"""A bounded random sample of a set's embeddings, in memory."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from forte_ray.columns import ERROR, ID, usable
from forte_ray.dedup.clusters import COPY
from forte_ray.detection.appearance import AppearanceSpec, appearances, first_appearance
from forte_ray.detection.row_keys import GROUP, row_keys
from forte_ray.detection.space import Space
from forte_ray.errors import InputError
from forte_ray.index.shard import Vectors
from forte_ray.notes import note
from forte_ray.sources.formats.base import text_array
from forte_ray.sources.rows import Rows


def rows_of(vectors: Vectors, which: np.ndarray | slice) -> dict[str, np.ndarray]:
    return {encoder: matrix[which] for encoder, matrix in vectors.items()}


def stacked(*sets: Vectors) -> dict[str, np.ndarray]:
    return {encoder: np.vstack([vectors[encoder] for vectors in sets]) for encoder in sets[0]}


@dataclass(frozen=True)
class SetSample:
    """Distinct images that have not failed."""

    name: str
    vectors: Vectors
    groups: np.ndarray  # (n,) equal for rows that depend on each other
    read: int = 0  # in the whole set
    failed: int = 0  # in the sample
    labels: np.ndarray | None = None  # (n,) each row's class as text, or None
    appearance_spec: AppearanceSpec | None = None  # the form of the appearances, if every row has one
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
        firsts = good[np.sort(np.unique(keys[COPY].to_numpy()[good], return_index=True)[1])]
        distinct = table.take(firsts)
        appearance_spec = first_appearance(rows.source.appearances)
        _, vectors = Space(rows.source.widths, unit_length=False).vectors(distinct)
        labels = np.array(text_array(distinct[label]).to_pylist(), object) if label else None
        sample = cls(
            name, vectors, keys[GROUP].to_numpy()[firsts], rows.count, len(table) - len(good), labels
        )
        if appearance_spec:
            present, matrix = appearances(distinct, *appearance_spec)
            return (
                replace(sample, appearance_spec=appearance_spec, appearances=matrix)
                if present.all()
                else sample
            )
        return sample

    def independent(self, seed: int) -> Self:
        """Return the embeddings of one random row of each group, since two-sample tests need independent rows."""
        order = np.random.default_rng(seed).permutation(len(self))
        drawn = np.sort(order[np.unique(self.groups[order], return_index=True)[1]])
        if len(drawn) < len(self):
            note(
                "one_row_per_group",
                "Slices of one patient depend on each other, so one of each patient is used.",
            )
        return type(self)(self.name, rows_of(self.vectors, drawn), self.groups[drawn], self.read, self.failed)

    def about(self) -> dict[str, str | int]:
        return {"name": self.name, "read": self.read, "used": len(self), "failed": self.failed}

    def deal(self, parts: int, seed: int) -> list[np.ndarray]:
        """Return the rows of each of some random parts, with whole groups in each."""
        groups, group = np.unique(self.groups, return_inverse=True)
        if len(groups) < parts:
            raise InputError(
                f"{self.name} has {len(groups)} image(s) or group(s), too few to split in {parts}."
            )
        sides = (np.random.default_rng([seed, parts]).permutation(len(groups)) % parts)[group]
        return [np.flatnonzero(sides == side) for side in range(parts)]
