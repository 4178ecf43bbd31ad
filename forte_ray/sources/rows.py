"""A source's rows, in partitions that can be read anywhere."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from forte_ray.columns import CONTRAST, ERROR, ID, KEY, PATIENT, PROPERTIES, ROW, SLICE_COLUMNS
from forte_ray.errors import SourceChanged
from forte_ray.schema.input_schema import InputSchema
from forte_ray.sources.formats.base import UNCOUNTED, Reader, RowReader, key_of
from forte_ray.sources.mri.pseudonyms import Pseudonyms, Sealing, sealing_key
from forte_ray.sources.mri.volumes import Volumes
from forte_ray.sources.requirements import Requirement, applied, columns_for
from forte_ray.sources.source import Source
from forte_ray.storage.paths import File

_TAKEN_FROM = 1024  # rows in a partition, when only a few are wanted
_UNCOUNTED_STEP = 1_000_000  # between the starts of partitions whose rows have no numbers


def expanded(units: np.ndarray) -> np.ndarray:
    """Return each row's key, from (n, 2) first keys and counts."""
    firsts, counts = units.T
    return np.repeat(firsts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())


def holds(ascending: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return a mask of the keys that are among some ascending ones."""
    return np.searchsorted(ascending, keys, "right") > np.searchsorted(ascending, keys)


@dataclass(frozen=True)
class Partition:
    """Rows that one task reads."""

    start: int  # the number of its first row. If the source is not counted, starts only give the order.
    readers: Sequence[RowReader]
    schema: pa.Schema
    only: np.ndarray | None = None  # the ascending numbers of the wanted rows, if not all are
    # If a row's result depends on the whole source, a key of that. Rows are then known by their numbers.
    source_key: int | None = None
    pseudonyms: Pseudonyms | Sealing | None = None
    requirements: Sequence[Requirement] = ()

    @property
    def weight(self) -> int:
        return sum(reader.weight for reader in self.readers) if self.only is None else len(self.only)

    def _units(self, reader: RowReader, start: int, ends: Mapping[int, int]) -> np.ndarray:
        if self.source_key is not None:
            return np.array([[self.source_key + start, reader.count]], np.int64)
        units = np.array(list(reader.units()), np.int64).reshape(-1, 2)
        units[:, 0] ^= key_of(self.schema.names, self.schema.types)
        if reader.count is None:
            units[0, 1] = ends.get(int(units[0, 0]), UNCOUNTED)
        return units

    def units(self, ends: Mapping[int, int]) -> np.ndarray:
        """Return ``RowReader.units`` as an (n, 2) array. ``ends`` has, by key, the counts that only reading could
        tell.
        """
        starts = self.start + np.cumsum([0, *(reader.count or 0 for reader in self.readers[:-1])])
        return np.vstack([self._units(r, start, ends) for r, start in zip(self.readers, starts, strict=True)])

    def version(self) -> int:
        """Return a number that changes with the key of any of its rows."""
        if self.source_key is not None:
            return sum(reader.count or 0 for reader in self.readers)
        return key_of(self.schema.names, [reader.version() for reader in self.readers])

    def keys(self, ends: Mapping[int, int]) -> np.ndarray:
        """Return the keys of its wanted rows, in order."""
        keys = expanded(self.units(ends))
        return keys if self.only is None else keys[self.only - self.start]

    def read(self) -> Iterator[pa.Table]:
        """Yield small tables of the schema's columns and ROW."""
        return (table.drop_columns(KEY) for table in self.read_without(np.empty(0, np.int64), {}))

    def read_without(self, done: np.ndarray, ends: dict[int, int]) -> Iterator[pa.Table]:
        """Do as ``read`` does, with KEY, but skip the rows with the ascending keys ``done``. Counts are added to
        ``ends``.
        """
        tables = (applied(self.requirements, table) for table in self._read_without(done, ends))
        return map(self.pseudonyms, tables) if self.pseudonyms else tables

    def _read_without(self, done: np.ndarray, ends: dict[int, int]) -> Iterator[pa.Table]:
        start = self.start
        for reader in self.readers:
            units = self._units(reader, start, ends)
            if (count := int(units[:, 1].sum())) == UNCOUNTED:
                first = int(units[0, 0])
                count = 0
                for table in reader.read(self.schema):
                    offsets = count + np.arange(len(table))
                    count += len(table)
                    table = table.append_column(ROW, [start + offsets]).append_column(KEY, [first + offsets])
                    yield table.filter(~holds(done, first + offsets)) if len(done) else table
                ends[first] = count
            else:
                yield from self._select(reader, start, expanded(units), done)
            start += count

    def _select(
        self, reader: RowReader, start: int, keys: np.ndarray, done: np.ndarray
    ) -> Iterator[pa.Table]:
        wanted = np.flatnonzero(~holds(done, keys))
        if self.only is not None:
            wanted = wanted[holds(self.only, start + wanted)]
        for table in reader.select(wanted, self.schema) if len(wanted) else ():
            taken, wanted = wanted[: len(table)], wanted[len(table) :]
            yield table.append_column(ROW, [start + taken]).append_column(KEY, [keys[taken]])
        if len(wanted):
            raise SourceChanged(f"The source, near its row {start + wanted[0]:,},")


@dataclass(frozen=True)
class Rows:
    """All the rows of a source, which have yet to be read."""

    source: Source
    readers: Sequence[RowReader]
    schema: pa.Schema  # ID, ERROR, the carried columns, and IMAGE or the embedding columns
    of_slices: bool
    skipped: int  # DICOM objects that hold no image
    without_rows: Sequence[File] = ()  # the files that were looked into, and are not read
    drawn_from: int | None = None  # if they are a sample: how many rows, or scans, the source has
    pseudonyms: Pseudonyms | Sealing | None = None

    @property
    def file_counts(self) -> dict[str, int]:
        """What became of the listed files. The counts add up to the listing."""
        counts = self.source.file_counts
        passed_over = len(self.without_rows)
        return {
            "read": counts["read"] - passed_over,
            "side_files": counts["side_files"],
            "tables": counts["tables"],
            "left_out": counts["left_out"] + passed_over,
        }

    @property
    def counted(self) -> bool:
        """Whether the rows have numbers. Those of embeddings always do."""
        return all(reader.count is not None for reader in self.readers)

    @property
    def count(self) -> int:
        """The number of rows. It is a guess unless they are ``counted``."""
        return sum(reader.weight if reader.count is None else reader.count for reader in self.readers)

    def estimate(self) -> int:
        """Return about how many rows there are. One archive is gone through, to see how large their rows are."""
        uncounted = [reader for reader in self.readers if reader.count is None and isinstance(reader, Reader)]
        if not uncounted:
            return self.count
        sizes = [reader.file.size for reader in uncounted]
        first = uncounted[int(np.argsort(sizes)[len(sizes) // 2])]
        in_archives = first.count_rows([])["count"] * sum(sizes) // max(first.file.size, 1)
        return self.count - sum(reader.weight for reader in uncounted) + in_archives

    @property
    def passthrough(self) -> list[str]:
        """The columns that travel with each row."""
        return self.carried(self.source.passthrough)

    def carried(self, named: Sequence[str]) -> list[str]:
        return list(dict.fromkeys([*(SLICE_COLUMNS if self.of_slices else ()), *named]))

    def grouping(self, named: str | None) -> str | None:
        """Return the column whose equal values mark rows that depend on each other. Naming ``id`` says that none do."""
        return None if named == ID else named or (PATIENT if self.of_slices else None)

    def with_only(self, columns: Collection[str]) -> Self:
        """Return rows of which only these columns are read, besides ID and ERROR, and what its requirements need."""
        if requirements := self.source.requirements:
            columns = [*columns, PROPERTIES, *columns_for(requirements)]
        return replace(
            self, schema=pa.schema(field for field in self.schema if field.name in (ID, ERROR, *columns))
        )

    def with_pseudonyms(self, secret: str) -> Self:
        """Return rows whose patients are named with this secret."""
        if PATIENT not in self.schema.names or (self.source.raw_patients and not self.of_slices):
            return self
        schema = self.schema.set(self.schema.get_field_index(PATIENT), pa.field(PATIENT, pa.string()))
        return replace(self, schema=schema, pseudonyms=Pseudonyms(secret, not self.source.raw_patients))

    def with_sealed_patients(self) -> Self:
        """Return rows whose patients' hashes can't be checked against a guess. A user's own secret does that too."""
        if not self.of_slices or self.source.secret:
            return self
        return replace(self, pseudonyms=Sealing(sealing_key(create=True)))

    def described(self, group_by: str | None) -> InputSchema:
        """Return what a model must know of these rows. ``group_by`` is the column that the user named, if any."""
        return InputSchema(
            widths=None if self.source.holds_images else self.source.widths,
            record=self.source.record,
            appearances=self.source.appearances,
            of_slices=self.of_slices,
            contrasts={reader.about.get(CONTRAST) for reader in self.readers if isinstance(reader, Volumes)},
            grouped=bool(group_by or self.of_slices),
            independent=group_by == ID,
        )

    def _groups(self, size: int) -> Iterator[list[RowReader]]:
        group = []
        weight = 0
        for reader in (part for whole in self.readers for part in whole.split(size) if part.count != 0):
            group.append(reader)
            if (weight := weight + reader.weight) >= size:
                yield group
                group = []
                weight = 0
        if group:
            yield group

    def partitions(self, size: int, only: np.ndarray | None = None) -> list[Partition]:
        """Cover these ascending rows, or all, once. Each reaches over about ``size`` rows or more."""
        partitions = []
        start = 0
        counted = self.counted
        # An image has its properties only once it is decoded.
        requirements = [
            one for one in self.source.requirements if not (one.reads_properties and self.source.holds_images)
        ]
        for group in self._groups(size):
            stop = start + (sum(reader.count or 0 for reader in group) if counted else _UNCOUNTED_STEP)
            wanted = None if only is None else only[slice(*np.searchsorted(only, [start, stop]))]
            if wanted is None or len(wanted):
                partitions.append(
                    Partition(start, group, self.schema, wanted, None, self.pseudonyms, requirements)
                )
            start = stop
        return partitions

    def take(self, rows: np.ndarray | None = None) -> Iterator[pa.Table]:
        """Yield all rows, or some by their ascending numbers."""
        for partition in self.partitions(_TAKEN_FROM, rows):
            yield from partition.read()
