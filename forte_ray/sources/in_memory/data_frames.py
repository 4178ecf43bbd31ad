"""An Arrow table, a pandas frame or a Hugging Face Dataset, as what ``Model`` takes."""

import functools
import os
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from forte_ray.columns import (
    DAMAGE_KIND,
    EMBEDDING_PREFIX,
    ENCODER_RECORD,
    ERROR,
    ID,
    MEASURED_COLUMNS,
    ROW,
    appearance_column,
    damaged_column,
    embedding_column,
    patches_column,
)
from forte_ray.errors import InputError, listed
from forte_ray.schema.embedding_record import EmbeddingRecord
from forte_ray.sources.formats.base import conformed, text_array
from forte_ray.sources.formats.footers import as_vectors, is_vector
from forte_ray.sources.formats.path_lists import path_column
from forte_ray.sources.in_memory.lazy_images import LazyImage, require_images
from forte_ray.sources.mri.volumes import TYPES as SLICE_TYPES


def _is(data: object, module: str, name: str) -> bool:
    """Check an object's type without importing the library. Whoever has such an object has imported it."""
    return isinstance(data, getattr(sys.modules.get(module), name, ()))


@dataclass(frozen=True)
class Frame:
    columns: Mapping[str, Any]  # Arrow's, or pandas's, whose cells may be any objects
    rows: int
    metadata: EmbeddingRecord  # what its schema records

    @classmethod
    def of(cls, data: object) -> Self | None:
        """Return the table's columns, or None if ``data`` is no table."""
        frame: Any = data
        if _is(data, "datasets", "DatasetDict"):
            raise InputError(
                f"data has the splits {listed(frame)}. Give one of them, as in data[{next(iter(frame), '')!r}]."
            )
        if _is(data, "datasets", "IterableDataset") or _is(data, "ray.data", "Dataset"):
            raise InputError(
                "data is a stream. Give a Dataset that is in memory or on disk, or use score_dataset."
            )
        if _is(data, "pandas", "DataFrame"):
            return cls({str(name): column for name, column in frame.items()}, len(frame), EmbeddingRecord())
        if _is(data, "datasets", "Dataset"):
            frame = frame.with_format("arrow")[:]
        if not isinstance(frame, pa.Table | pa.RecordBatch):
            return None
        table = pa.table(frame)
        return cls(
            dict(zip(table.column_names, table.columns, strict=True)),
            len(table),
            EmbeddingRecord.in_metadata(table.schema, "data"),
        )

    def _column(self, name: str) -> Any:
        if name not in self.columns:
            raise InputError(f"data has no column {name}. It has: {listed(self.columns)}.")
        return self.columns[name]

    def _arrow(self, name: str) -> pa.ChunkedArray:
        if isinstance(column := self._column(name), pa.ChunkedArray):
            return column
        try:
            array = pa.array(column, from_pandas=True)
        except (pa.ArrowException, TypeError, ValueError):
            raise InputError(
                f"The column {name} holds values of several kinds, or of one that can't be used."
            ) from None
        return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])

    def _has_values(self, name: str) -> bool:
        return name in self.columns and not pa.types.is_null(self._arrow(name).type)

    def values(self, name: str) -> list[Any]:
        column = self._column(name)
        if isinstance(column, pa.ChunkedArray):
            return column.to_pylist()
        return [None if lacks else value for value, lacks in zip(column, column.isna(), strict=True)]

    @functools.cached_property
    def record(self) -> EmbeddingRecord:
        """The record of the embeddings. The column's comes first, since a joined table has only one part's metadata."""
        if ENCODER_RECORD in self.columns and self.rows:
            return EmbeddingRecord.in_column(self._arrow(ENCODER_RECORD), "data")
        return self.metadata

    @property
    def encoders(self) -> list[str]:
        return [
            name.removeprefix(EMBEDDING_PREFIX) for name in self.columns if name.startswith(EMBEDDING_PREFIX)
        ]

    def embeddings(self, encoders: Collection[str]) -> tuple[pa.Table, dict[str, int]]:
        """Return a table like that of ``embedding_rows``, with any appearance, hashes and slices, and each column's
        width.
        """
        rows = pa.array(np.arange(self.rows))
        columns, widths = {ROW: rows, ID: rows.cast(pa.string()), ERROR: pa.nulls(self.rows, pa.string())}, {}
        further = [
            column(encoder)
            for encoder in encoders
            for column in (appearance_column, damaged_column, patches_column)
        ]
        for name in (*map(embedding_column, encoders), *filter(self._has_values, further)):
            if not is_vector((column := self._arrow(name)).type):
                raise InputError(f"The column {name} holds {column.type}, not lists of numbers.")
            columns[name] = pa.chunked_array(map(as_vectors, column.chunks), pa.list_(pa.float32()))
            lengths = pc.list_value_length(columns[name]).drop_null().to_numpy()
            widths[name] = int(np.bincount(lengths, minlength=1).argmax())
        for name in (name for name in (*MEASURED_COLUMNS, DAMAGE_KIND, ERROR) if name in self.columns):
            columns[name] = text_array(self._arrow(name).combine_chunks())
        if all(name in self.columns for name in SLICE_TYPES):
            slices = {name: self._arrow(name).combine_chunks() for name in SLICE_TYPES}
            slices_table = conformed({ID: rows, **slices}, pa.schema(SLICE_TYPES))
            columns |= dict(zip(slices_table.column_names, slices_table.columns, strict=True))
        lacking = columns[embedding_column(next(iter(encoders)))].is_null()  # `embed` says why
        columns[ERROR] = pc.if_else(lacking, columns[ERROR], pa.scalar(None, pa.string()))
        return pa.table(columns), widths

    def images(self, chosen: str | None) -> Sequence[Any]:
        """Return the cells of the column of images or paths, in a form that ``image_rows`` takes."""
        name = chosen or self._image_column()
        column = self._column(name)
        if isinstance(column, pa.ChunkedArray) and not (
            pa.types.is_string(kind := column.type) or pa.types.is_large_string(kind)
        ):
            require_images(kind, name)
            return list(map(LazyImage, column))
        cells = self.values(name)
        if not any(map(_may_be_image, cells)) and any(cell is not None for cell in cells):
            raise InputError(f"The column {name} holds no images or paths. Name another with image_column.")
        return [LazyImage(cell) if isinstance(cell, dict | list) else cell for cell in cells]

    @property
    def image_columns(self) -> list[str]:
        def holds(column: Any) -> bool:
            tensors = isinstance(column, pa.ChunkedArray) and len(getattr(column.type, "shape", ())) > 1
            return tensors or _is_image(_first(column))

        return [name for name, column in self.columns.items() if name != ID and holds(column)]

    @property
    def path_column(self) -> str | None:
        firsts = {name: _first(column) for name, column in self.columns.items()}
        texts = pa.table({name: [cell] for name, cell in firsts.items() if isinstance(cell, str)})
        return path_column(texts, None, "data")

    def _image_column(self) -> str:
        candidates = self.image_columns
        if not candidates and (name := self.path_column):
            return name
        vectors = (name for name, column in self.columns.items() if np.ndim(_first(column)) == 1)
        if not candidates and (name := next(vectors, None)):
            raise InputError(
                f"data has no images. If {name} holds embeddings, call it {embedding_column('NAME')}, with any name."
            )
        if len(candidates) != 1:
            raise InputError(
                f"data has {'several' if candidates else 'no'} columns of images. Its columns are: "
                f"{listed(self.columns)}. Name one with image_column."
            )
        return candidates[0]


def _first(column: Any) -> Any:
    cells: Iterable[Any] = (
        column[:50].to_pylist() if isinstance(column, pa.ChunkedArray) else column.iloc[:50].dropna()
    )
    return next(
        (str(cell) if isinstance(cell, os.PathLike) else cell for cell in cells if cell is not None), None
    )


def _is_image(cell: Any) -> bool:
    if isinstance(cell, np.ndarray):
        return cell.dtype == np.uint8 and cell.ndim in (2, 3)
    return isinstance(cell, bytes | Image.Image) or (isinstance(cell, dict) and "bytes" in cell)


def _may_be_image(cell: Any) -> bool:
    return isinstance(cell, str | os.PathLike | list | np.ndarray) or _is_image(cell)
