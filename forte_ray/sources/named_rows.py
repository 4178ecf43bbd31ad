"""Find the rows of a source that have some ids, with as little read as the format allows."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from forte_ray.columns import ID
from forte_ray.sources.formats.base import UNCOUNTED, RowReader, key_of


def rows_named(reader: RowReader, ids: Collection[str], schema: pa.Schema) -> Iterator[pa.Table]:
    def are_named(table: pa.Table) -> np.ndarray:
        return np.array([name in ids for name in table[ID].to_pylist()], bool)

    if reader.count is None:
        return (table.filter(mask) for table in reader.read(schema) if (mask := are_named(table)).any())
    masks = map(are_named, reader.read(pa.schema([schema.field(ID)])))
    offsets = np.flatnonzero(np.concatenate([np.empty(0, bool), *masks]))
    return reader.select(offsets, schema) if len(offsets) else iter(())


@dataclass(frozen=True)
class NamedRows(RowReader):
    """Those rows of another reader that have some ids."""

    whole: RowReader
    ids: Callable[[], Collection[str]]  # which may be many, and so are shared between the readers
    purpose: int = 0  # a key that changes with the ids, and with what is made of their rows

    @property
    def count(self) -> None:
        return None

    @property
    def weight(self) -> int:
        return self.whole.weight

    def units(self) -> Iterable[tuple[int, int]]:
        return [(key_of(self.whole.version(), self.purpose), UNCOUNTED)]

    def split(self, rows: int) -> Iterable[RowReader]:
        return [replace(self, whole=part) for part in self.whole.split(rows)]

    def read(self, schema: pa.Schema) -> Iterator[pa.Table]:
        return rows_named(self.whole, self.ids(), schema)
