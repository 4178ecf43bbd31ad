"""The volumes of one file or one DICOM series, as rows."""

import io
import itertools
import json
import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa

from forte_ray.columns import (
    ERROR,
    GEOMETRY,
    ID,
    IMAGE,
    PATIENT,
    PROPERTIES,
    SLICE,
    SLICE_COLUMNS,
    VOLUME,
    SliceGeometry,
)
from forte_ray.images.formats import DECODER_VERSION, OLDER_DECODER, require_rows
from forte_ray.sources.formats.base import ROW_BYTES, UNCOUNTED, Row, RowReader, key_of, tables_of
from forte_ray.sources.formats.image_files import InputFile
from forte_ray.sources.mri.slicing import Volume, slices
from forte_ray.storage.paths import File

TYPES = dict.fromkeys(SLICE_COLUMNS, pa.string()) | {SLICE: pa.int64(), GEOMETRY: pa.list_(pa.float32())}


@dataclass(frozen=True, kw_only=True)
class Volumes(RowReader):
    """Reads the volumes of one scan. Empty slices get no row, so the rows aren't known until each volume is decoded."""

    entries: Sequence[InputFile]
    patient: str
    about: Row = field(default_factory=dict)  # text from its path and its side files
    most_slices: int | None = None  # of each volume
    repeat: int = 0  # how many earlier scans have its name
    decoder: int = DECODER_VERSION  # of the model that it is read for
    counted: int | None = None

    @abstractmethod
    def rows_by_volume(self) -> Iterator[list[Row]]: ...

    @abstractmethod
    def stated_voxels(self) -> int:
        """Return the number of voxels from the headers alone, or 0 if they can't be read."""

    @property
    def files(self) -> list[File]:
        """All its files but the side files, also those that can't be read."""
        return [entry.file for entry in self.entries]

    def count_rows(self) -> int:
        total = 0
        for rows in self.rows_by_volume():
            require_rows(total := total + len(rows))
        return total

    def knowing(self, count: int) -> Self:
        return replace(self, counted=count)

    @property
    def count(self) -> int | None:
        return self.counted

    @property
    def weight(self) -> int:
        return sum(entry.file.size for entry in self.entries) // ROW_BYTES + 1

    def units(self) -> Iterable[tuple[int, int]]:
        key = key_of(
            self.patient, self.about, self.most_slices, self.repeat, [entry.key for entry in self.entries]
        )
        return [(key, UNCOUNTED if self.counted is None else self.counted)]

    @property
    def columns(self) -> Mapping[str, pa.DataType]:
        types = {**{name: pa.string() for name in self.about if name != PROPERTIES}, **self.entries[0].types}
        return {**types, **{name: kind for name, kind in TYPES.items() if name not in self.entries[0].values}}

    def read(self, schema: pa.Schema) -> Iterator[pa.Table]:
        return tables_of(itertools.chain.from_iterable(self.rows_by_volume()), schema)

    def row(self, entry: InputFile, volume: str, name: str, error: str | None = None) -> Row:
        volume += f"#repeat={self.repeat}" if self.repeat else ""
        return (
            self.about
            | {PATIENT: self.patient, VOLUME: volume, PROPERTIES: None}
            | entry.values
            | {ID: name, ERROR: error}
        )

    def slice_rows(self, volume: Volume, name: str, holders: Sequence[tuple[InputFile, str]]) -> list[Row]:
        """Return a row for each slice. ``holders`` has, for each stored slice, its file and the volume's name there."""
        from forte_ray.sources.mri.quality import quality_of  # so that only readers of scans import SciPy

        if self.decoder < volume.first_decoder:
            return [self.row(holders[0][0], name, name, OLDER_DECODER)]
        rows = []
        try:
            with np.errstate(all="ignore"):
                for number, stored, picture, geometry, matrix, is_measured in slices(
                    volume, self.most_slices
                ):
                    entry, place = holders[stored] if stored is not None else (holders[0][0], name)
                    picture.save(buffer := io.BytesIO(), "PPM")
                    row = self.row(entry, name, f"{place}#slice={number}")
                    row[PROPERTIES] = self._properties(
                        geometry, matrix, quality_of(picture) if is_measured else {}
                    )
                    rows.append({SLICE: number, **row, GEOMETRY: list(geometry), IMAGE: buffer.getvalue()})
                    require_rows(len(rows))
        except MemoryError:
            return [self.row(holders[0][0], name, name, "there is too little memory to read the volume")]
        return rows or [self.row(holders[0][0], name, name, "every slice of the volume is empty")]

    def _properties(
        self, geometry: SliceGeometry, matrix: tuple[int, int], quality: Mapping[str, float]
    ) -> str:
        """Return the properties that a slice has besides those of any picture."""
        spacings = {"pixel_spacing": geometry.pixel_spacing, "slice_spacing": geometry.slice_spacing}
        sizes = {name: round(float(length), 3) for name, length in spacings.items() if math.isfinite(length)}
        stated = json.loads(self.about.get(PROPERTIES) or "{}")
        return json.dumps({**stated, **sizes, **quality, "width": matrix[0], "height": matrix[1]})
