"""Where a batch's rows are filed: each one's class and split, from a column or from the set's layout."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa

from forte_ray.annotations.layout import Census, Layout, Place, folder_of, split_named
from forte_ray.columns import ID, ROW, are_parts
from forte_ray.sources.files import texts_of
from forte_ray.sources.formats.base import text_array
from forte_ray.sources.runs.manifest import SourceManifest


@dataclass(frozen=True)
class Classes:
    column: str | None = None  # of classes
    split_column: str | None = None
    level: int | None = None  # of the folders that are labels
    layout: Layout = field(default_factory=Layout)
    # For ids that are no addresses: where stretches of rows stop, and the folder or the table that holds each.
    stops: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    holders: Sequence[str | None] = ()

    def in_files(self, manifest: SourceManifest) -> Self:
        """Return it for the rows of these files."""
        is_container = manifest.of_kind("archive") | manifest.of_kind("table")
        addresses = zip(texts_of(manifest.table["address"]), is_container, strict=True)
        holders = np.array([folder_of(address + "#" * bool(flag)) for address, flag in addresses], object)
        is_last = np.append(holders[1:] != holders[:-1], True)[: len(holders)]
        return replace(self, stops=np.cumsum(manifest.counts)[is_last], holders=holders[is_last].tolist())

    def census_of(self, table: pa.Table) -> Census:
        """Return what these rows tell of the set's layout."""
        pairs = zip(self.folders_of(table), table[ID].to_pylist(), strict=True)
        return Census.of(
            (folder, name[len(folder) :] if name and name.startswith(folder) else "")
            for folder, name in pairs
            if folder
        )

    def knowing(self, census: Census) -> Self:
        """Return it with the layout of all the rows."""
        return replace(self, layout=Layout.of(census, self.level))

    def folders_of(self, table: pa.Table) -> list[str | None]:
        holders = np.array([*self.holders, None], object)[np.searchsorted(self.stops, table[ROW], "right")]
        return [
            folder_of(name or "") or holder
            for name, holder in zip(table[ID].to_pylist(), holders, strict=True)
        ]

    def places_of(self, table: pa.Table) -> list[Place]:
        if not self.layout.places:
            return [Place()] * len(table)
        return [self.layout[folder] for folder in self.folders_of(table)]

    def of(self, table: pa.Table) -> pa.Array:
        """Return each row's class as the user knows it. A part of a whole has none."""
        if self.column:
            return text_array(table[self.column].combine_chunks())
        classes = [place.label for place in self.places_of(table)]
        return pa.array(classes, pa.string(), mask=are_parts(table))

    def splits_of(self, table: pa.Table) -> pa.Array:
        """Return `train`, `val`, `test` or null for each row. A column comes before the layout."""
        stated = (
            text_array(table[self.split_column].combine_chunks()).to_pylist() if self.split_column else None
        )
        pairs = zip(stated or [None] * len(table), self.places_of(table), strict=True)
        return pa.array([split_named(value or "") or place.split for value, place in pairs], pa.string())


def named_class(label: str, class_names: Sequence[str]) -> str | None:
    """Return the name of a class that may be given by its number. Hugging Face gives -1 to a row without one."""
    if class_names and label == "-1":
        return None
    return class_names[int(label)] if label.isdecimal() and int(label) < len(class_names) else label
