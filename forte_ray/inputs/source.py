"""What every kind of source offers: a count, a description, and pieces that can be read anywhere."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from forte_ray.encoders.spec import EncoderSpec
from forte_ray.storage.paths import File, Location


@dataclass(frozen=True)
class Piece(ABC):
    """Consecutive rows of a source."""

    first_row: int
    rows: int

    @abstractmethod
    def read(self) -> Iterator[pa.Table]:
        """Small tables with ROW, ID, ERROR, the kept columns, and IMAGE or the embedding columns."""


@dataclass(frozen=True, kw_only=True)
class Source(ABC):
    location: Location
    files: Sequence[File]
    rows: int
    kept: Sequence[str]  # columns that travel with each row
    image_column: str | None = None
    widths: dict[str, int] = field(default_factory=dict)  # for each encoder, if the rows are embeddings
    specs: dict[str, EncoderSpec] = field(default_factory=dict)  # how those were made, where recorded

    @property
    def holds_images(self) -> bool:
        return not self.widths

    def identity(self) -> dict[str, str | int | None]:
        """Changes when a file is added, removed or rewritten."""
        whole = hashlib.sha256()
        for file in self.files:
            whole.update(os.fsencode(f"{file.location.address}\0{file.size}\0{file.stamp}\0"))
        return {"files": len(self.files), "checksum": whole.hexdigest(), "image_column": self.image_column}

    @abstractmethod
    def pieces(self, rows: int) -> list[Piece]:
        """Cover the source once, with pieces of about this many rows."""
