"""What a Parquet file holds, told from its footer and the types of its columns."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from forte_ray.columns import EMBEDDING_PREFIX, ID, embedding_column
from forte_ray.encoders.spec import EncoderSpec
from forte_ray.errors import InputError, first_line
from forte_ray.inputs.source import Origin
from forte_ray.storage.paths import File, Location

_RECORD_KEY = b"forte_ray"
_RECORD_VERSION = 1


def encoder_record(specs: Sequence[EncoderSpec], images: Origin | None) -> dict[bytes, bytes]:
    """Schema metadata that says how embeddings were made. Each file carries it, so it survives a move."""
    record = {
        "format_version": _RECORD_VERSION,
        "encoders": [spec.to_json() for spec in specs],
        "images": images,
    }
    return {_RECORD_KEY: json.dumps(record).encode()}


@contextmanager
def open_parquet(location: Location) -> Iterator[pq.ParquetFile]:
    """Reads page by page, so that a huge row group is never in memory whole."""
    with location.open() as stream:
        try:
            yield pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            raise InputError(
                f"Can't read {location} as Parquet: {first_line(error)}. Replace the file, or leave it out."
            ) from error


def _is_binary(kind: pa.DataType) -> bool:
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind)


def _is_image(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):  # Hugging Face's struct<bytes, path>
        return any(field.name == "bytes" and _is_binary(field.type) for field in kind)
    return _is_binary(kind)


def _is_vector(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)  # a tensor extension is a list underneath
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return is_list and (pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type))


def as_vectors(column: pa.Array) -> pa.Array:
    """Any column that holds embeddings, as lists of float32."""
    return getattr(column, "storage", column).cast(pa.list_(pa.float32()), safe=False)


@dataclass(frozen=True)
class Footer:
    file: File
    schema: pa.Schema
    row_groups: list[int]  # the rows in each

    @classmethod
    def read(cls, file: File) -> Self:
        with open_parquet(file.location) as parquet:
            groups = [parquet.metadata.row_group(i).num_rows for i in range(parquet.num_row_groups)]
            return cls(file, parquet.schema_arrow, groups)

    @property
    def image_columns(self) -> list[str]:
        return [field.name for field in self.schema if _is_image(field.type) and field.name != ID]

    @property
    def encoders(self) -> list[str]:
        vectors = (field.name for field in self.schema if _is_vector(field.type))
        return [name.removeprefix(EMBEDDING_PREFIX) for name in vectors if name.startswith(EMBEDDING_PREFIX)]

    @property
    def _record(self) -> dict[str, Any]:
        record = json.loads((self.schema.metadata or {}).get(_RECORD_KEY) or "{}")
        if record and record["format_version"] != _RECORD_VERSION:
            raise InputError(f"{self.file.location} was written by a later release. Upgrade forte-ray.")
        return record

    @property
    def specs(self) -> dict[str, EncoderSpec]:
        return {entry["name"]: EncoderSpec.from_json(entry) for entry in self._record.get("encoders", [])}

    @property
    def made_from(self) -> Origin | None:
        return self._record.get("images")

    def width(self, encoder: str) -> int | None:
        """The length of most of this encoder's first embeddings, or None if the file has none."""
        if spec := self.specs.get(encoder):
            return spec.width
        name = embedding_column(encoder)
        if size := getattr(self.schema.field(name).type, "list_size", None):
            return size
        with open_parquet(self.file.location) as parquet:
            for batch in parquet.iter_batches(256, columns=[name], use_threads=False):
                if lengths := Counter(filter(None, pc.list_value_length(as_vectors(batch[0])).to_pylist())):
                    return lengths.most_common(1)[0][0]
        return None
