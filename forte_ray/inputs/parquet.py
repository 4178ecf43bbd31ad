"""A source of Parquet files, with images or with embeddings."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import ERROR, ID, IMAGE, PIXEL_HASH, ROW, embedding_column
from forte_ray.inputs.files import IMAGES_AT_ONCE
from forte_ray.inputs.footers import Footer, as_vectors, open_parquet
from forte_ray.inputs.source import Piece, Source
from forte_ray.storage.paths import Location

_EMBEDDINGS_AT_ONCE = 1024
# Readers that share a row group each skip from its start, so more of them means more wasted reading.
_MAX_READERS_PER_GROUP = 8


@dataclass(frozen=True)
class _ParquetPiece(Piece):
    location: Location
    row_groups: Sequence[int]
    skip: int  # rows of these groups that come before the piece
    row_in_file: int
    image_column: str | None
    encoders: Sequence[str]
    kept: Sequence[str]

    def read(self) -> Iterator[pa.Table]:
        content = [self.image_column] if self.image_column else list(map(embedding_column, self.encoders))
        optional = [ID] if self.image_column else [ID, ERROR, PIXEL_HASH]
        size = IMAGES_AT_ONCE if self.image_column else _EMBEDDINGS_AT_ONCE
        with open_parquet(self.location) as parquet:
            present = [name for name in optional if name in parquet.schema_arrow.names]
            columns = list(dict.fromkeys([*content, *present, *self.kept]))
            position = -self.skip
            for batch in parquet.iter_batches(size, self.row_groups, columns, use_threads=False):
                start, stop = max(position, 0), min(position + len(batch), self.rows)
                if start < stop:
                    yield self._rows(batch[start - position : stop - position], np.arange(start, stop))
                position += len(batch)
                if position >= self.rows:
                    return

    def _rows(self, batch: pa.RecordBatch, offsets: np.ndarray) -> pa.Table:
        nothing = pa.nulls(len(batch), pa.string())
        ids = _text(batch[ID]) if ID in batch.schema.names else nothing
        if ids.null_count:
            file = str(self.location)
            ids = pc.coalesce(ids, pa.array([_row_id(file, row) for row in self.row_in_file + offsets]))
        columns = {ROW: self.first_row + offsets, ID: ids, ERROR: nothing}
        if self.image_column:
            images = batch[self.image_column]
            images = pc.struct_field(images, "bytes") if pa.types.is_struct(images.type) else images
            columns[IMAGE] = images.cast(pa.large_binary())
        else:
            vectors = {name: as_vectors(batch[name]) for name in map(embedding_column, self.encoders)}
            if ERROR in batch.schema.names:  # why `embed` left a row without embeddings
                lacking = np.any([column.is_null().to_numpy(False) for column in vectors.values()], axis=0)
                columns[ERROR] = pc.if_else(lacking, _text(batch[ERROR]), nothing)
            columns[PIXEL_HASH] = _text(batch[PIXEL_HASH]) if PIXEL_HASH in batch.schema.names else nothing
            columns |= vectors
        return pa.table({name: _plain(batch[name]) for name in self.kept} | columns)


def _row_id(file: str, row: int) -> str:
    return f"{file}#{row}"


def _plain(column: pa.Array) -> pa.Array:
    """Categories as their values: each file has a dictionary of its own."""
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _text(column: pa.Array) -> pa.Array:
    if pa.types.is_string(column.type):
        return column
    return pa.array([None if value is None else _as_text(value) for value in column.to_pylist()], pa.string())


def _as_text(value: object) -> str:
    """Bytes are a name if they can be read as one, and otherwise a digest."""
    if not isinstance(value, bytes):
        return str(value)
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.hex()


@dataclass(frozen=True, kw_only=True)
class ParquetFiles(Source):
    footers: Sequence[Footer]

    def pieces(self, rows: int) -> list[Piece]:
        pieces: list[Piece] = []
        first_row = 0
        for footer in self.footers:
            row_in_file = 0
            for groups, size in _runs(footer.row_groups, rows):
                readers = min(max(size // rows, 1), _MAX_READERS_PER_GROUP)
                for start, stop in itertools.pairwise(size * i // readers for i in range(readers + 1)):
                    pieces.append(
                        _ParquetPiece(
                            first_row=first_row + start,
                            rows=stop - start,
                            location=footer.file.location,
                            row_groups=groups,
                            skip=start,
                            row_in_file=row_in_file + start,
                            image_column=self.image_column,
                            encoders=list(self.widths),
                            kept=self.kept,
                        )
                    )
                first_row += size
                row_in_file += size
        return pieces

    def take(self, rows: np.ndarray) -> Iterator[pa.Table]:
        for piece in self.pieces(_EMBEDDINGS_AT_ONCE):
            if len(own := piece.among(rows)):
                yield from piece.select(own)

    def ids(self) -> Iterator[str]:
        for footer in self.footers:
            file = str(footer.file.location)
            with open_parquet(footer.file.location) as parquet:
                own: Iterator[str | None] = itertools.repeat(None, sum(footer.row_groups))
                if ID in footer.schema.names:
                    batches = parquet.iter_batches(columns=[ID], use_threads=False)
                    own = (name for batch in batches for name in _text(batch[0]).to_pylist())
                yield from (_row_id(file, row) if name is None else name for row, name in enumerate(own))


def _runs(sizes: Sequence[int], rows: int) -> Iterator[tuple[list[int], int]]:
    """Join adjacent row groups until they have at least ``rows``. Yields the groups and their size."""
    groups, total = [], 0
    for group, size in enumerate(sizes):
        groups.append(group)
        total += size
        if total >= rows:
            yield groups, total
            groups, total = [], 0
    if total:
        yield groups, total
