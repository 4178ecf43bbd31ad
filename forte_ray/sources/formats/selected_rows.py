"""Some of the rows of a tar or a table."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from forte_ray.sources.formats.base import RowReader, key_of


@dataclass(frozen=True)
class SelectedRows(RowReader):
    """Reads the rows at some offsets of another reader."""

    whole: RowReader
    offsets: np.ndarray  # ascending

    @property
    def count(self) -> int:
        return len(self.offsets)

    def units(self) -> Iterable[tuple[int, int]]:
        return [(key_of(self.whole.version(), self.offsets.tobytes()), self.count)]

    @property
    def columns(self) -> Mapping[str, pa.DataType] | None:
        return self.whole.columns

    def read(self, schema: pa.Schema) -> Iterator[pa.Table]:
        return self.whole.select(self.offsets, schema)

    def select(self, offsets: np.ndarray, schema: pa.Schema) -> Iterator[pa.Table]:
        return self.whole.select(self.offsets[offsets], schema)
