"""A source's rows, numbered from 0, in pieces that can be read anywhere."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from forte_ray.columns import ID, PATIENT, ROW, SLICE_COLUMNS
from forte_ray.errors import SourceChanged
from forte_ray.inputs.readers.base import RowReader
from forte_ray.inputs.source import Source

_TAKEN_FROM = 1024  # rows in a piece, when only a few are wanted


@dataclass(frozen=True)
class Partition:
    rows: range
    spans: Sequence[RowReader]
    schema: pa.Schema

    def among(self, rows: np.ndarray | None) -> np.ndarray:
        """Those of these ascending rows that are in this piece. None means all."""
        if rows is None:
            return np.arange(self.rows.start, self.rows.stop)
        return rows[slice(*np.searchsorted(rows, [self.rows.start, self.rows.stop]))]

    def read(self, rows: np.ndarray | None = None) -> Iterator[pa.Table]:
        """Small tables of the schema's columns and ROW, for these ascending rows or for all."""
        wanted, start = self.among(rows), self.rows.start
        for span in self.spans:
            own = wanted[slice(*np.searchsorted(wanted, [start, start + len(span)]))]
            for table in span.select(own - start, self.schema) if len(own) else ():
                yield table.append_column(ROW, [own[: len(table)]])
                own = own[len(table) :]
            if len(own):
                raise SourceChanged(f"The source, near its row {own[0]:,},")
            start += len(span)


@dataclass(frozen=True)
class Rows:
    source: Source
    spans: Sequence[RowReader]
    schema: pa.Schema  # ID, ERROR, the carried columns, and IMAGE or the embedding columns
    count: int
    of_slices: bool
    skipped: int  # DICOM objects that hold no image

    @property
    def kept(self) -> list[str]:
        """The columns that travel with each row."""
        return self.carried(self.source.kept)

    def carried(self, named: Sequence[str]) -> list[str]:
        return list(dict.fromkeys([*(SLICE_COLUMNS if self.of_slices else ()), *named]))

    def grouping(self, named: str | None) -> str | None:
        """The column whose rows depend on each other. Naming ``id`` says that none do."""
        return None if named == ID else named or (PATIENT if self.of_slices else None)

    def pieces(self, size: int) -> list[Partition]:
        """Cover the rows once, with pieces of at least about this size."""
        pieces, spans, start, stop = [], [], 0, 0
        for part in (part for span in self.spans for part in span.split(size) if len(part)):
            spans.append(part)
            stop += len(part)
            if stop - start >= size or stop == self.count:
                pieces.append(Partition(range(start, stop), spans, self.schema))
                spans, start = [], stop
        return pieces

    def take(self, rows: np.ndarray) -> Iterator[pa.Table]:
        """A few rows, by their ascending numbers."""
        for piece in self.pieces(_TAKEN_FROM):
            yield from piece.read(rows)

    def ids(self) -> Iterator[str]:
        """Every row's id, in order, with as little read as the format allows."""
        for span in self.spans:
            for table in span.read(pa.schema({ID: pa.string()})):
                yield from table[ID].to_pylist()
