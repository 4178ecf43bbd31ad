"""What a history remembers of the pictures that its audits have had: their hashes, their ids, and which were kept.

Each batch has a folder, whose marker is written last. docs/outputs.md describes the files.
"""

import functools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.cleaning.shortlist import FILED_AS
from forte_ray.columns import ID, ROW
from forte_ray.dedup.clusters import COPY, PERCEPTUAL_HASH, QUALITY
from forte_ray.sources.runs.scored_runs import record_in
from forte_ray.storage.addresses import locate
from forte_ray.storage.model_folder import digest
from forte_ray.storage.parts import PART, as_parquet, part_at, read_part
from forte_ray.storage.paths import File, Location
from forte_ray.validation import parsing_stored, require_version

FORMAT_VERSION = 1
BATCH = "batch"  # the name of the folder that a row is from
# From the names in the files to those in an audit's tables.
_COLUMNS = {
    "row": ROW,
    "id": ID,
    "copy": COPY,
    "hash": PERCEPTUAL_HASH,
    "quality": QUALITY,
    "class": FILED_AS,
}

_MARKER = "batch.json"
_JOINED = 8  # files, or earlier joins, make one file in the cache
_MOST_JOINED_BYTES = 128 << 20


def key_of_run(run: Location) -> str:
    """Return what a run is known by. Its folder may hold another one later."""
    return digest(record_in(run))[:12]


class Batch(NamedTuple):
    """One remembered batch."""

    folder: Location
    parts: Sequence[File]

    @property
    def number(self) -> int:
        return int(self.folder.name.split("-")[0])

    @property
    def contents(self) -> str:
        """A key of its ids and its pictures."""
        return self.folder.name.split("-")[1]

    @property
    def run_key(self) -> str:
        return self.folder.name.split("-")[2]

    def run(self) -> Location | None:
        """Return the folder of its audit, if that still holds it."""
        with parsing_stored(
            marker := self.folder / _MARKER, "Restore it from a copy, or start a new history"
        ):
            about = json.loads(marker.read())
            require_version(about["format_version"], FORMAT_VERSION, marker)
            run = self.folder.parent.parent / about["run"] if about["in_history"] else locate(about["run"])
        return run if key_of_run(run) == self.run_key else None

    def kept_ids(self) -> list[str]:
        return [
            name
            for part in self.parts
            for name in read_part(part.location).filter(pc.field("kept"))[ID].to_pylist()
        ]

    def write(self, table: pa.Table, kept: pa.Array) -> None:
        """Add some consecutive rows. Any process may call this."""
        if len(table):
            rows = pa.table({**{name: table[column] for name, column in _COLUMNS.items()}, "kept": kept})
            part_at(self.folder, table[ROW][0].as_py()).write(as_parquet(rows))

    def close(self, run: Location) -> None:
        history = self.folder.parent.parent
        is_inside = run.address.startswith(f"{history.address}/")  # so the history can be moved
        place = run.relative_to(history) if is_inside else run.address
        about = {"format_version": FORMAT_VERSION, "run": place, "in_history": is_inside}
        (self.folder / _MARKER).write(json.dumps(about).encode())


@dataclass(frozen=True)
class Memory:
    history: Location

    @property
    def folder(self) -> Location:
        return self.history / "memory"

    def batches(self) -> list[Batch]:
        """Return the batches that are whole, the oldest first."""
        files: dict[str, list[File]] = {}
        for file in self.folder.files():
            files.setdefault(file.location.parent.name, []).append(file)
        return [
            Batch(self.folder / name, [file for file in own if PART.fullmatch(file.location.name)])
            for name, own in sorted(files.items())
            if re.fullmatch(r"\d+-\w+-\w+", name) and any(file.location.name == _MARKER for file in own)
        ]

    def before(self, contents: str, run: Location) -> tuple[list[Batch], Batch | None]:
        """Return the batches that came before this one, and where to remember it, unless it is remembered already."""
        batches = self.batches()
        for place, batch in enumerate(batches):
            if batch.contents == contents:
                return batches[:place], None
        number = batches[-1].number + 1 if batches else 1
        return batches, Batch(self.folder / f"{number:06d}-{contents}-{key_of_run(run)}", [])

    def readers(self, batches: Sequence[Batch]) -> list[Callable[[], pa.Table]]:
        """Return functions that each read some rows, with BATCH. They are far fewer than the files."""
        parts = [part for batch in batches for part in batch.parts]
        return [functools.partial(self._read, span) for span in _spans(parts, len(parts))]

    def _read(self, parts: Sequence[File]) -> pa.Table:
        if len(parts) == 1:
            rows = read_part(parts[0].location)
            names = pa.repeat(parts[0].location.parent.name, len(rows))
            return rows.rename_columns(_COLUMNS).append_column(BATCH, names)
        with suppress(OSError, pa.ArrowException):
            return read_part(self._cached(parts))
        smaller = list(_spans(parts, len(parts) - 1))
        table = pa.concat_tables(map(self._read, smaller))
        with suppress(OSError):  # the cache only saves time
            self._cached(parts).write(as_parquet(table))
            for span in (span for span in smaller if len(span) > 1):
                self._cached(span).remove()
        return table

    def _cached(self, parts: Sequence[File]) -> Location:
        names = [(part.location.relative_to(self.folder), part.size) for part in parts]
        return self.history / f"cache/memory-{digest(names)[:16]}"

    def record_export(self, run: Location, export: dict[str, Any]) -> None:
        """Note the ``folder`` that a run's kept rows went to, the ``root`` that it stands for, and the ids ``gone``."""
        (self.history / f"exports/{key_of_run(run)}.json").write(json.dumps(export).encode())

    def export_of(self, batch: Batch) -> dict[str, Any] | None:
        file = self.history / f"exports/{batch.run_key}.json"
        with parsing_stored(file, "Delete it"):
            return json.loads(file.read()) if file.file() else None


def _spans(parts: Sequence[File], most: int) -> Iterator[Sequence[File]]:
    """Cut files into spans of up to ``most``, each a power of _JOINED. Further files leave the earlier spans alone."""
    size = 1
    while size * _JOINED <= most:
        size *= _JOINED
    for start in range(0, len(parts), size):
        span = parts[start : start + size]
        if len(span) == 1 or (len(span) == size and sum(part.size for part in span) <= _MOST_JOINED_BYTES):
            yield span
        else:
            yield from _spans(span, size - 1)
