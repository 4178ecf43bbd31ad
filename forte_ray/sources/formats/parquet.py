"""Parquet files, with images or with embeddings."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import APPEARANCE_PREFIX, ERROR, ID, IMAGE
from forte_ray.errors import Unreadable
from forte_ray.images.formats import require_size
from forte_ray.sources.access import look_up, read_file
from forte_ray.sources.formats.base import (
    IMAGES_AT_ONCE,
    RowReader,
    conformed,
    key_of,
    text_array,
    version_of,
)
from forte_ray.sources.formats.footers import (
    as_vectors,
    is_vector,
    open_parquet,
    without_views,
)
from forte_ray.sources.formats.path_lists import resolve_path
from forte_ray.storage.paths import File, Location

_EMBEDDINGS_AT_ONCE = 1024
_DOWNLOAD = ("status", "error_message")  # img2dataset's account of a row


@dataclass(frozen=True)
class ParquetRows(RowReader):
    file: File
    schema: pa.Schema
    groups: Mapping[int, range]  # for each of its row groups, the positions in the file of that group's rows
    image_column: str | None
    vector_columns: Sequence[str]
    root: Location  # where relative paths start
    footer_bytes: int
    linked: int = 0  # a key of the files that its rows name
    aliases: Mapping[str, str] = field(default_factory=dict)  # what it calls the columns that the user keeps

    @property
    def count(self) -> int:
        return sum(map(len, self.groups.values()))

    def units(self) -> Iterable[tuple[int, int]]:
        about = version_of(self.file), self.image_column, self.root.address, self.linked
        return [(key_of(about, number), len(group)) for number, group in self.groups.items()]

    @property
    def columns(self) -> Mapping[str, pa.DataType]:
        types = dict(zip(self.schema.names, self.schema.types, strict=True))
        return types | {name: types[called] for name, called in self.aliases.items()}

    def split(self, rows: int) -> Iterator[RowReader]:
        """Cut between row groups, and join the small ones."""
        groups = {}
        size = 0
        for number, group in self.groups.items():
            groups[number] = group
            if (size := size + len(group)) >= rows:
                yield replace(self, groups=groups)
                groups = {}
                size = 0
        if groups:
            yield replace(self, groups=groups)

    def read(self, schema: pa.Schema) -> Iterator[pa.Table]:
        return self._read(schema, None)

    def select(self, offsets: np.ndarray, schema: pa.Schema) -> Iterator[pa.Table]:
        """Read some rows. Only the row groups that hold them are fetched, and only the files that they name."""
        rows = offsets + min(group.start for group in self.groups.values())
        cuts = {
            n: slice(*np.searchsorted(rows, [group.start, group.stop])) for n, group in self.groups.items()
        }
        needed = {number: group for number, group in self.groups.items() if len(rows[cuts[number]])}
        return replace(self, groups=needed)._read(schema, rows)

    def _read(self, schema: pa.Schema, only: np.ndarray | None) -> Iterator[pa.Table]:
        """Read all rows, or those at the ascending positions ``only``. After a damaged page, the rest of its group
        fails.
        """
        images = [self.image_column] if self.image_column and IMAGE in schema.names else []
        wanted = [*images, *(_DOWNLOAD if images else []), *(self.aliases.get(n, n) for n in schema.names)]
        columns = [name for name in dict.fromkeys(wanted) if name in self.schema.names]
        size = IMAGES_AT_ONCE if images else _EMBEDDINGS_AT_ONCE
        for start, stop, batch in self._batches(columns, size):
            positions = (
                np.arange(start, stop) if only is None else only[slice(*np.searchsorted(only, [start, stop]))]
            )
            if isinstance(batch, str):
                for first in range(0, len(positions), _EMBEDDINGS_AT_ONCE):
                    lost = positions[first : first + _EMBEDDINGS_AT_ONCE]
                    yield conformed({ID: self._positions(lost), ERROR: pa.repeat(batch, len(lost))}, schema)
            elif len(positions):
                yield self._table(
                    batch if len(positions) == len(batch) else batch.take(positions - start),
                    positions,
                    schema,
                )

    def _batches(self, columns: list[str], size: int) -> Iterator[tuple[int, int, pa.RecordBatch | str]]:
        """Yield each range of positions in the file with its batch, or with the reason that there is none."""
        groups = [(number, group) for number, group in self.groups.items() if group]
        stop = 0
        while groups:
            try:
                with open_parquet(self.file, self.footer_bytes) as parquet:
                    while groups:
                        number, group = groups[0]
                        stop = group.start
                        for batch in parquet.iter_batches(size, [number], columns, use_threads=False):
                            stop += len(batch)
                            yield stop - len(batch), stop, without_views(batch)
                        if stop != group.stop:
                            raise ValueError("a row group has fewer rows than its footer says")
                        del groups[0]
            except Unreadable as error:
                _, group = groups.pop(0)
                yield max(stop, group.start), group.stop, str(error)

    def _positions(self, rows: np.ndarray) -> pa.Array:
        file = str(self.file.location)
        return pa.array([f"{file}#{row}" for row in rows.tolist()], pa.string())

    def _table(self, batch: pa.RecordBatch, rows: np.ndarray, schema: pa.Schema) -> pa.Table:
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        columns |= {name: columns[called] for name, called in self.aliases.items() if called in columns}
        nothing = pa.nulls(len(rows), pa.string())
        ids, errors = text_array(columns.get(ID, nothing)), text_array(columns.pop(ERROR, nothing))
        columns[ID] = pc.coalesce(ids, self._positions(rows)) if ids.null_count else ids
        if IMAGE in schema.names:
            columns[IMAGE], columns[ERROR] = self._images(batch)
        for name in set(self.vector_columns) & set(columns):
            columns[name] = as_vectors(columns[name])
            # Why `embed` left a row without embeddings.
            columns[ERROR] = pc.if_else(columns[name].is_null(), errors, columns.get(ERROR, nothing))
        for name in columns:
            if name.startswith(APPEARANCE_PREFIX) and is_vector(columns[name].type) and not self.image_column:
                columns[name] = as_vectors(columns[name])
        return conformed(columns, schema)

    def _images(self, batch: pa.RecordBatch) -> tuple[pa.Array, pa.Array]:
        images, errors = [], []
        downloads = batch.select([name for name in _DOWNLOAD if name in batch.schema.names])
        for row, cell in enumerate(batch[self.image_column].to_pylist()):
            data, path = (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, None)
            try:
                if data is None and path:
                    data = read_file(look_up([resolve_path(path, self.root)])[0])
                elif data is None and downloads.num_columns == len(_DOWNLOAD):
                    status, message = (column[row].as_py() for column in downloads.columns)
                    raise Unreadable(f"the crawler has no image for this row: {status}, {message}")
                require_size(len(data or b""))
                error = None
            except Unreadable as cause:
                data = None
                error = str(cause)
            images.append(data)
            errors.append(error)
        return pa.array(images, pa.large_binary()), pa.array(errors, pa.string())
