"""The record of how a table's embeddings were made.

It is stored twice. A Parquet footer has it, so that a command can check a source without reading rows. Each row has
it too, in a column, since pandas and Ray Data drop a footer.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypedDict

import numpy as np
import pyarrow as pa

from forte_ray.columns import embedding_column
from forte_ray.errors import InputError
from forte_ray.notes import note
from forte_ray.precision import Precision, same_precision
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.schema.origin import Origin
from forte_ray.storage.migrations import upgrade_embedding_record
from forte_ray.validation import parsing_stored, require_version, validate

FORMAT_VERSION = 5

_FOOTER_KEY = b"forte_ray"


class _Stored(TypedDict):
    images: Origin | None
    slices: bool
    most_slices: int | None
    chosen_by_score: bool
    class_names: dict[str, list[str]]


@dataclass(frozen=True)
class EmbeddingRecord:
    """How a table's embeddings were made. An empty record says that nothing is known."""

    specs: Mapping[str, EncoderSpec] = field(default_factory=dict)
    of_slices: bool = False
    most_slices: int | None = None  # of each scan. None stands for all.
    chosen_by_score: bool = False  # the images are what an earlier run kept, and so no fair sample
    images: Origin | None = None
    class_names: Mapping[str, list[str]] = field(default_factory=dict)  # for kept columns of classes' numbers

    def mixes_precisions(self, encoder: str) -> bool:
        return encoder in self.specs and self.specs[encoder].precision == Precision.MIXED

    def _as_json(self) -> str:
        return json.dumps(
            {
                "format_version": FORMAT_VERSION,
                "encoders": [spec.to_json() for spec in self.specs.values()],
                "images": self.images,
                "slices": self.of_slices,
                "most_slices": self.most_slices,
                "chosen_by_score": self.chosen_by_score,
                "class_names": self.class_names,
            }
        )

    def as_metadata(self) -> dict[bytes, bytes]:
        """Return it as the metadata of an Arrow schema."""
        return {_FOOTER_KEY: self._as_json().encode()}

    def as_column(self, rows: int) -> pa.Array:
        """Return it once for each row, without addresses and classes. The text is held only once."""
        text = replace(self, images=None, class_names={})._as_json()
        return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [text])

    @classmethod
    def parse(cls, text: str | bytes | None, name: object) -> Self:
        """Read a record of any format version. ``name`` is what an error calls its table."""
        if not text:
            return cls()
        with parsing_stored(f"The record of encoders in {name}"):
            content = dict(json.loads(text))
            require_version(content["format_version"], FORMAT_VERSION, name)
            content = upgrade_embedding_record(content)
            validate(content, _Stored)
            specs = [EncoderSpec.from_json(entry) for entry in content["encoders"]]
            for spec in specs:
                validate(spec, EncoderSpec)
                validate(spec.appearance or (), list[int])
        return cls(
            specs={spec.name: spec for spec in specs},
            of_slices=content["slices"],
            most_slices=content["most_slices"],
            chosen_by_score=content["chosen_by_score"],
            images=content["images"],
            class_names=content["class_names"],
        )

    @classmethod
    def in_metadata(cls, schema: pa.Schema, name: object) -> Self:
        return cls.parse((schema.metadata or {}).get(_FOOTER_KEY), name)

    @classmethod
    def in_column(cls, column: pa.ChunkedArray, name: object) -> "EmbeddingRecord":
        """Return what holds for all the rows, which may have come from several tables."""
        texts: dict[Any, None] = {}
        with parsing_stored(f"The record of encoders in {name}"):
            for chunk in column.chunks:
                texts |= dict.fromkeys(chunk.unique().to_pylist())
        if len(texts) == 1:
            return cls.parse(next(iter(texts)), name)
        return common_record(
            {f"part {number} of {name}": cls.parse(text, name) for number, text in enumerate(texts, 1)}
        )


def common_record(
    records: Mapping[Any, EmbeddingRecord], encoders: list[str] | None = None
) -> EmbeddingRecord:
    """Return what holds for all of several tables, which are the keys of ``records``.

    Only ``encoders`` are compared, or by default all. Raises ``InputError`` if the tables can't be used together.
    """
    if encoders is None:
        encoders = list(dict.fromkeys(encoder for record in records.values() for encoder in record.specs))
    specs = {encoder: _common_spec(records, encoder) for encoder in encoders}
    return EmbeddingRecord(
        specs={encoder: spec for encoder, spec in specs.items() if spec},
        of_slices=any(record.of_slices for record in records.values()),
        most_slices=_common_slices(records),
        chosen_by_score=any(record.chosen_by_score for record in records.values()),
        class_names=next((record.class_names for record in records.values()), {}),
        images=_common_origin([record.images for record in records.values() if record.images]),
    )


def _common_spec(records: Mapping[Any, EmbeddingRecord], encoder: str) -> EncoderSpec | None:
    """Return None unless every table records this encoder."""
    known = {table: record.specs[encoder] for table, record in records.items() if encoder in record.specs}
    if not known:
        return None
    first_table, first = next(iter(known.items()))
    for table, spec in known.items():
        if difference := spec.difference(first, records[table].of_slices):
            raise InputError(
                f"{embedding_column(encoder)} in {table} was made with another {difference} than in "
                f"{first_table}. Embed them all the same way."
            )
    if unknown := [table for table in records if table not in known]:
        note(
            "embed_again",
            f"There is no record of how {embedding_column(encoder)} in {unknown[0]} was made, though other rows "
            "have one. All of them are treated as having none.",
        )
        return None
    recorded = next((spec for spec in known.values() if spec.precision), first)
    if any(spec.bank != recorded.bank for spec in known.values()):
        recorded = replace(recorded, bank=None)
    if all(same_precision(recorded.precision, spec.precision) for spec in known.values()):
        return recorded
    note(
        "embed_again",
        f"The embeddings by {encoder} were made in different precisions, so their appearance is not used. "
        "Embed them all with one --precision.",
    )
    return replace(recorded, precision=Precision.MIXED)


def _common_slices(records: Mapping[Any, EmbeddingRecord]) -> int | None:
    tables = {record.most_slices: table for table, record in records.items() if record.of_slices}
    if len(tables) > 1:
        expected, other = list(tables)[:2]
        raise InputError(
            f"{tables[other]} has embeddings of {other or 'all'} slices of each scan, not {expected or 'all'}. "
            "Embed them with the same --slices."
        )
    return next(iter(tables), None)


def _common_origin(origins: list[Origin]) -> Origin | None:
    """Images that would be read in another way than the first table's are left out."""
    if not origins:
        return None
    alike = [origin for origin in origins if origin | {"source": []} == origins[0] | {"source": []}]
    return origins[0] | {
        "source": list(dict.fromkeys(place for origin in alike for place in origin["source"]))
    }
