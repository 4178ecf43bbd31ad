"""The volumes of one NIfTI file or one DICOM series, as rows."""

import io
import itertools
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from forte_ray.columns import ERROR, ID, IMAGE, PATIENT, SLICE, VOLUME
from forte_ray.images.formats import require_rows
from forte_ray.inputs.mri.slicing import Volume, slices
from forte_ray.inputs.readers.base import MAX_READERS, Row, RowReader, tables_of
from forte_ray.inputs.readers.image_files import InputFile

TYPES = {PATIENT: pa.string(), VOLUME: pa.string(), SLICE: pa.int64()}


@dataclass(frozen=True, kw_only=True)
class Volumes(RowReader):
    """Empty slices get no row, so the rows aren't known until ``survey`` has decoded each volume."""

    entries: Sequence[InputFile]
    patient: str
    first: int = 0
    counts: Sequence[int] = ()  # of rows, for the volumes from ``first`` on

    @abstractmethod
    def rows_by_volume(self, first: int) -> Iterator[list[Row]]: ...

    def survey(self) -> list[int]:
        counts, total = [], 0
        for rows in self.rows_by_volume(0):
            counts.append(len(rows))
            require_rows(total := total + len(rows))
        return counts

    def surveyed(self, counts: Sequence[int]) -> Self:
        return replace(self, counts=counts)

    def __len__(self) -> int:
        return sum(self.counts)

    @property
    def columns(self) -> Mapping[str, pa.DataType]:
        types = self.entries[0].types
        return {**types, **{name: kind for name, kind in TYPES.items() if name not in self.entries[0].values}}

    def split(self, rows: int) -> Iterator[RowReader]:
        readers = min(max(len(self) // rows, 1), MAX_READERS, len(self.counts))
        for start, stop in itertools.pairwise(len(self.counts) * i // readers for i in range(readers + 1)):
            yield replace(self, first=self.first + start, counts=self.counts[start:stop])

    def read(self, schema: pa.Schema) -> Iterator[pa.Table]:
        volumes = itertools.islice(self.rows_by_volume(self.first), len(self.counts))
        return tables_of(itertools.chain.from_iterable(volumes), schema)

    def row(self, entry: InputFile, volume: str, name: str, error: str | None = None) -> Row:
        return {PATIENT: self.patient, VOLUME: volume} | entry.values | {ID: name, ERROR: error}

    def slice_rows(self, volume: Volume, name: str, holders: Sequence[tuple[InputFile, str]]) -> list[Row]:
        """``holders`` has, for each stored slice, its file and what the volume is called there."""
        rows = []
        with np.errstate(all="ignore"):
            for number, stored, picture in slices(volume):
                entry, place = holders[stored] if stored is not None else (holders[0][0], name)
                picture.save(buffer := io.BytesIO(), "PPM")
                row = self.row(entry, name, f"{place}#slice={number}")
                rows.append({SLICE: number, **row, IMAGE: buffer.getvalue()})
        return rows or [self.row(holders[0][0], name, name, "every slice of the volume is empty")]
