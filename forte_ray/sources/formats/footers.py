"""What a Parquet file holds, told from its footer and the types of its columns."""

import base64
import functools
import itertools
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from forte_ray.columns import EMBEDDING_PREFIX, ENCODER_RECORD, ID
from forte_ray.errors import Unreadable
from forte_ray.schema.embedding_record import EmbeddingRecord
from forte_ray.sources.access import parsing
from forte_ray.sources.formats.base import text_array
from forte_ray.storage.paths import File
from forte_ray.storage.records import FOOTER_KEY

_MAX_FOOTER_BYTES = 256 << 20


@contextmanager
def open_parquet(file: File, footer_bytes: int | None = None) -> Iterator[pq.ParquetFile]:
    """Open a file to be read page by page, so that a huge row group is never in memory whole.

    Left to itself, Arrow would fetch the last 64 KB of the file for any footer.
    """
    with parsing(file, "the Parquet file is damaged", buffered=False) as stream:
        if footer_bytes is None:
            stream.seek(-8, os.SEEK_END)
            footer_bytes = int.from_bytes(stream.read(4), "little")
        stream.seek(-min(footer_bytes + 8, _MAX_FOOTER_BYTES), os.SEEK_END)
        metadata = pq.read_metadata(pa.BufferReader(stream.read()))
        yield pq.ParquetFile(
            stream, metadata=metadata, buffer_size=4 << 20, pre_buffer=False, page_checksum_verification=True
        )


def _plain(kind: pa.DataType) -> pa.DataType:
    if kind in (pa.string_view(), pa.binary_view()):
        return pa.large_string() if kind == pa.string_view() else pa.large_binary()
    if "_view" not in str(kind):
        return kind
    fields = [kind.field(place).with_type(_plain(kind.field(place).type)) for place in range(kind.num_fields)]
    if pa.types.is_struct(kind):
        return pa.struct(fields)
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _plain(kind.value_type), kind.ordered)
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(fields[0], kind.list_size)
    if pa.types.is_map(kind):
        return pa.map_(*fields[0].type)
    return pa.large_list(fields[0]) if fields else kind


def plain_schema(schema: pa.Schema) -> pa.Schema:
    """Replace the view types, which Polars writes, with those that Arrow can take rows of."""
    return pa.schema([field.with_type(_plain(field.type)) for field in schema], schema.metadata)


def without_views(table: Any) -> Any:
    """Cast a table or a batch to its ``plain_schema``."""
    schema = plain_schema(table.schema)
    return table if schema == table.schema else table.cast(schema)


def _is_binary(kind: pa.DataType) -> bool:
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind)


def holds_images(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        # This is Hugging Face's struct<bytes, path>. Bytes that are all null may have no type.
        return any(f.name == "bytes" and (_is_binary(f.type) or pa.types.is_null(f.type)) for f in kind)
    return _is_binary(kind)


def holds_several_images(kind: pa.DataType) -> bool:
    return (
        not isinstance(kind, pa.DictionaryType)
        and hasattr(kind, "value_type")
        and holds_images(kind.value_type)
    )


def is_vector(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)  # a tensor extension is a list underneath
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return is_list and (pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type))


def as_vectors(column: pa.Array) -> pa.Array:
    """Return any column that holds embeddings as lists of float32."""
    return getattr(column, "storage", column).cast(pa.list_(pa.float32()), safe=False)


def _may_be_null(chunk: pq.ColumnChunkMetaData) -> bool:
    return chunk.statistics is None or chunk.statistics.null_count != 0


@dataclass(frozen=True)
class Footer:
    file: File
    schema: pa.Schema
    groups: dict[int, range]  # the rows in each row group
    linking: dict[str, list[int]]  # for each struct<bytes, path>, the row groups where some bytes may be null
    size: int  # in bytes
    written_by_run: bool

    @classmethod
    def read(cls, file: File) -> Self:
        with open_parquet(file) as parquet:
            groups = [parquet.metadata.row_group(i) for i in range(parquet.num_row_groups)]
            leaves = [parquet.schema.column(i).path for i in range(len(parquet.schema))]
            linking = {
                leaf.removesuffix(".bytes"): [
                    n for n, group in enumerate(groups) if _may_be_null(group.column(i))
                ]
                for i, leaf in enumerate(leaves)
                if leaf.endswith(".bytes") and leaf.removesuffix("bytes") + "path" in leaves
            }
            edges = itertools.pairwise(itertools.accumulate((group.num_rows for group in groups), initial=0))
            rows = dict(enumerate(itertools.starmap(range, edges)))
            written_by_run = FOOTER_KEY.encode() in (parquet.metadata.metadata or {})
            schema = plain_schema(parquet.schema_arrow)
            return cls(file, schema, rows, linking, parquet.metadata.serialized_size, written_by_run)

    @property
    def rows(self) -> int:
        return sum(map(len, self.groups.values()))

    def linked_paths(self, column: str) -> list[str]:
        """Return the paths that rows of this image column may be read from."""
        if not self.linking.get(column):
            return []
        with suppress(Unreadable), open_parquet(self.file) as parquet:
            cells = parquet.read_row_groups(self.linking[column], [f"{column}.path"], use_threads=False)
            return pc.struct_field(cells[column], "path").drop_null().to_pylist()
        return []

    @property
    def image_columns(self) -> list[str]:
        return [field.name for field in self.schema if holds_images(field.type) and field.name != ID]

    @property
    def encoders(self) -> list[str]:
        vectors = (field.name for field in self.schema if is_vector(field.type))
        return [name.removeprefix(EMBEDDING_PREFIX) for name in vectors if name.startswith(EMBEDDING_PREFIX)]

    @functools.cached_property
    def record(self) -> EmbeddingRecord:
        """The record of its embeddings. Another program may have dropped the footer's, or joined several files'
        rows.
        """
        if self.written_by_run or ENCODER_RECORD not in self.schema.names:
            return EmbeddingRecord.in_metadata(self.schema, self.file.location)
        with suppress(Unreadable), open_parquet(self.file, self.size) as parquet:
            groups = (
                parquet.read_row_group(number, [ENCODER_RECORD], use_threads=False)[0]
                for number in self.groups
            )
            distinct = pa.chunked_array(
                text_array(chunk.unique()) for group in groups for chunk in group.chunks
            )
            return EmbeddingRecord.in_column(distinct, self.file.location)
        return EmbeddingRecord()

    def has_vectors(self, name: str) -> bool:
        return name in self.schema.names and is_vector(self.schema.field(name).type)

    def width(self, name: str) -> int | None:
        """Return the length of most of this column's first vectors, or None if the file has none."""
        for spec in self.record.specs.values():
            if name in spec.columns:
                return spec.columns[name]
        if size := getattr(self.schema.field(name).type, "list_size", None):
            return size
        with suppress(Unreadable), open_parquet(self.file) as parquet:
            for batch in parquet.iter_batches(256, columns=[name], use_threads=False):
                if lengths := Counter(filter(None, pc.list_value_length(as_vectors(batch[0])).to_pylist())):
                    return lengths.most_common(1)[0][0]
        return None


def parquet_writer(draft: IO[bytes], schema: pa.Schema) -> pq.ParquetWriter:
    """Return a writer whose file is read with this schema. It takes no view types, which Arrow can't always write."""
    plain = plain_schema(schema)
    writer = pq.ParquetWriter(draft, plain, compression="zstd")
    if plain != schema:
        writer.add_key_value_metadata({"ARROW:schema": base64.b64encode(schema.serialize())})
    return writer
