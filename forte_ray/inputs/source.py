"""What every kind of source offers: a count, a description, and pieces that can be read anywhere."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np
import pyarrow as pa

from forte_ray.columns import ROW
from forte_ray.encoders.spec import EncoderSpec
from forte_ray.storage.paths import File, Location


class Origin(TypedDict):
    """Where the images behind a model or embeddings were read from."""

    source: str
    image_column: str | None


@dataclass(frozen=True)
class Piece(ABC):
    """Consecutive rows of a source."""

    first_row: int
    rows: int

    @abstractmethod
    def read(self) -> Iterator[pa.Table]:
        """Small tables with ROW, ID, ERROR, the kept columns, and IMAGE or the embedding columns."""

    def among(self, rows: np.ndarray) -> np.ndarray:
        """Those of these ascending rows that are in this piece."""
        return rows[slice(*np.searchsorted(rows, [self.first_row, self.first_row + self.rows]))]

    def select(self, rows: np.ndarray) -> Iterator[pa.Table]:
        """``read``, for some of this piece's rows, which ascend."""
        for table in self.read():
            numbers = table[ROW].to_numpy()
            if len(chosen := table.filter(np.isin(numbers, rows))):
                yield chosen
            if numbers[-1] >= rows[-1]:
                return


@dataclass(frozen=True, kw_only=True)
class Source(ABC):
    location: Location
    files: Sequence[File]
    rows: int
    kept: Sequence[str]  # columns that travel with each row
    image_column: str | None = None
    widths: dict[str, int] = field(default_factory=dict)  # for each encoder, if the rows are embeddings
    specs: dict[str, EncoderSpec] = field(default_factory=dict)  # how those were made, where recorded
    made_from: Origin | None = None

    @property
    def holds_images(self) -> bool:
        return not self.widths

    @property
    def origin(self) -> Origin | None:
        if self.holds_images:
            return Origin(source=self.location.address, image_column=self.image_column)
        return self.made_from

    def identity(self) -> dict[str, str | int | None]:
        """Changes when a file is added, removed or rewritten."""
        whole = hashlib.sha256()
        for file in self.files:
            whole.update(os.fsencode(f"{file.location.address}\0{file.size}\0{file.stamp}\0"))
        return {"files": len(self.files), "checksum": whole.hexdigest(), "image_column": self.image_column}

    @abstractmethod
    def pieces(self, rows: int) -> list[Piece]:
        """Cover the source once, with pieces of about this many rows."""

    @abstractmethod
    def take(self, rows: np.ndarray) -> Iterator[pa.Table]:
        """A few rows, by their ascending numbers, as a piece would give them."""

    @abstractmethod
    def ids(self) -> Iterator[str]:
        """Every row's id, in order, without reading its content."""
