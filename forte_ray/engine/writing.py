"""A partition's work, from the rows that it still lacks to its files in the output.

Its chunks are saved as they finish, in any order and by any worker, and are then joined. A partition of one chunk
is written at once.
"""

import functools
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from forte_ray.columns import IMAGE, KEY, ROW, with_columns
from forte_ray.engine.chunks import Chunk
from forte_ray.errors import SourceChanged, Unreadable
from forte_ray.sources.formats.base import ROW_BYTES
from forte_ray.sources.formats.footers import open_parquet
from forte_ray.sources.rows import Partition, expanded, holds
from forte_ray.storage.parts import WriteStats, part_at, read_part
from forte_ray.storage.paths import File, Location
from forte_ray.storage.records import FOOTER_KEY, PartRecord, runs_of

_CHUNK_BYTES = 256 << 20  # of files, unless a single one is larger
_PART_ROWS = 65_536


def read_record(file: File) -> PartRecord:
    with open_parquet(file) as parquet:
        return PartRecord.parse(parquet.metadata.metadata[FOOTER_KEY.encode()])


def record_of(file: File) -> PartRecord | None:
    """Return a file's record. None if it is damaged or a stranger's, or if all its rows failed: the cause may be
    gone.
    """
    try:
        record = read_record(file)
    except Unreadable:
        return None
    return record if record.stats.failed < record.stats.read else None


class ChunkPlace(NamedTuple):
    """Where a chunk stands in its partition."""

    partition: int  # its key
    start: int
    number: int
    last: bool
    whole: bool  # it is all of the partition
    keys: np.ndarray
    ends: dict[int, int]


class Written(NamedTuple):
    """What the driver learns of a chunk."""

    place: ChunkPlace  # without keys
    stats: WriteStats
    saved: File | None  # None if it is empty, or is in the output already


@dataclass(frozen=True)
class Work:
    """A partition that is still to be done."""

    partition: Partition
    key: int
    saved: Sequence[File] = ()  # files that may hold some of its rows already

    def chunks(self, size: int, most: int) -> Iterator[Chunk]:
        """Yield the rows that are still to do. The last chunk, which may be empty, says that it is the last.

        A chunk has ``size`` rows. Where they are far smaller than was guessed, it has a multiple, up to ``most``.
        """
        records = [record for record in map(record_of, self.saved) if record]
        done = np.sort(np.concatenate([np.empty(0, np.int64), *(expanded(r.runs) for r in records)]))
        ends = {key: count for record in records for key, count in record.ends.items()}
        numbers = pa.schema([*self.partition.schema, (ROW, pa.int64()), (KEY, pa.int64())])
        pending = [numbers.empty_table()]
        count = 0
        filled = 0
        number = 0

        def chunk(table: pa.Table, last: bool) -> Chunk:
            whole = last and not number and not self.saved
            keys = table[KEY].to_numpy()
            place = ChunkPlace(self.key, self.partition.start, number, last, whole, keys, dict(ends))
            # The images are taken out one by one, so joining their pieces would be a copy for nothing.
            joined = {name: table[name].combine_chunks() for name in table.column_names if name != IMAGE}
            return Chunk(with_columns(table, joined).drop_columns(KEY), place)

        for table in self.partition.read_without(done, ends):
            while len(table):
                has_whole_steps = count % size == 0
                has_no_room = count + size > most
                # Only rows that are under a quarter of the guessed size are worth a larger chunk.
                has_enough_bytes = filled > size * ROW_BYTES / 4
                is_full = has_whole_steps and (has_no_room or has_enough_bytes)
                if count and (is_full or filled > _CHUNK_BYTES):
                    yield chunk(pa.concat_tables(pending), last=False)
                    pending = []
                    count = 0
                    filled = 0
                    number = number + 1
                pending.append(taken := table[: size - count % size])
                table = table[len(taken) :]
                count = count + len(taken)
                filled = filled + taken.nbytes
        yield chunk(pa.concat_tables(pending), last=True)


@dataclass(frozen=True)
class Output:
    folder: Location
    waiting: Location  # for chunks
    metadata: dict[bytes, bytes] | None
    numbered: bool  # the files keep ROW

    def _write(self, table: pa.Table, file: Location, record: PartRecord) -> None:
        """Write a table, with the same bytes whether or not its rows have been in another file meanwhile."""
        kinds = [pa.list_(kind.value_type) if pa.types.is_list(kind) else kind for kind in table.schema.types]
        schema = pa.schema(zip(table.column_names, kinds, strict=True), self.metadata)
        record.write(table.cast(schema).replace_schema_metadata(self.metadata).combine_chunks(), file)

    def save(self, table: pa.Table, place: ChunkPlace) -> Written:
        stats = WriteStats.of(table)
        saved = None
        if len(table):
            table = table if self.numbered else table.drop_columns(ROW)
            record = PartRecord(place.partition, int(place.whole), stats, runs_of(place.keys), place.ends)
            chunk = self.waiting / f"{place.partition}-{place.keys[0]}-{place.keys[-1]}-{len(table)}.chunk"
            self._write(table, part_at(self.folder, place.start) if place.whole else chunk, record)
            saved = None if place.whole else chunk.file()
        return Written(place._replace(keys=np.empty(0), ends=place.ends if place.last else {}), stats, saved)

    def join(self, work: Work, ends: Mapping[int, int]) -> WriteStats:
        """Write a partition's files from saved ones that hold all its rows."""
        saved_keys = {file: expanded(read_record(file).runs) for file in work.saved}
        keys = work.partition.keys(ends)
        stats = [WriteStats()]
        firsts = set(work.partition.units(ends)[:, 0].tolist())
        partition_ends = {key: ends[key] for key in ends if key in firsts}
        parts = math.ceil(len(keys) / _PART_ROWS)
        for number in range(parts):
            wanted = keys[number * _PART_ROWS :][:_PART_ROWS]
            ascending = np.sort(wanted)
            files = [file for file, file_keys in saved_keys.items() if holds(ascending, file_keys).any()]
            have = np.concatenate([np.empty(0, np.int64), *(saved_keys[file] for file in files)])
            order = np.argsort(have)
            if not holds(have[order], wanted).all():
                raise SourceChanged(f"The source, or the work in {self.waiting},")
            table = pa.concat_tables(read_part(file.location) for file in files)
            table = table.take(order[np.searchsorted(have[order], wanted)])
            stats.append(WriteStats.of(table))
            record = PartRecord(work.key, parts, stats[-1], runs_of(wanted), partition_ends)
            self._write(table, part_at(self.folder, work.partition.start + number), record)
        return functools.reduce(operator.add, stats)
