"""A log of what was scored, as embeddings that ``audit`` reads."""

import asyncio
import uuid
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

import pyarrow as pa

from forte_ray.columns import DECODED_COLUMNS, ERROR, ID, VOLUME
from forte_ray.schema.embedding_record import EmbeddingRecord
from forte_ray.serving.engine import Served
from forte_ray.sources.formats.base import conformed
from forte_ray.sources.mri.volumes import TYPES
from forte_ray.storage.parts import as_parquet
from forte_ray.storage.paths import Location

FILE_ROWS = 4096
HELD_ROWS = 8 * FILE_ROWS  # while the storage fails. Beyond that the oldest are dropped.


class TrafficLog:
    def __init__(self, folder: Location, dropped: Callable[[int], None]) -> None:
        self._folder, self._dropped = folder, dropped
        self._waiting = deque[tuple[Served, pa.Table]]()
        self.rows = 0  # not yet written
        self._full = asyncio.Event()
        self._writing = asyncio.Lock()

    def add(self, served: Served, embeddings: pa.Table, scores: pa.Table, group: str | None) -> None:
        vectors = dict.fromkeys(served.scorer.vector_columns, pa.list_(pa.float32()))
        about = {"time": pa.timestamp("ms", "UTC"), "group": pa.string(), "p_value": pa.float64(), **TYPES}
        texts = dict.fromkeys((*DECODED_COLUMNS, ERROR), pa.string())
        schema = pa.schema({ID: pa.string(), **vectors, **texts, **about})
        columns = dict(zip(embeddings.column_names, embeddings.columns, strict=True))
        columns |= {ERROR: scores[ERROR], "p_value": scores["p_value"]}
        for name, value in (("time", datetime.now(UTC)), ("group", group)):
            columns[name] = pa.repeat(pa.scalar(value, about[name]), len(scores))
        self._waiting.append((served, conformed(columns, schema)))
        self.rows += len(scores)
        while self.rows > HELD_ROWS:
            lost = len(self._waiting.popleft()[1])
            self.rows -= lost
            self._dropped(lost)
        if self.rows >= FILE_ROWS:
            self._full.set()

    async def keep_writing(self, seconds: float) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._full.wait(), seconds)
            self._full.clear()
            try:
                await self.flush()
            except OSError:
                await asyncio.sleep(seconds)

    async def flush(self) -> None:
        async with self._writing:
            for _ in range(len({served for served, _ in self._waiting})):
                await self._write_oldest()

    async def _write_oldest(self) -> None:
        """Write the rows of the model that has waited longest. They go back in the queue if that fails."""
        if not self._waiting:
            return
        served = self._waiting[0][0]
        taken = [entry for entry in self._waiting if entry[0] is served]
        self._waiting = deque(entry for entry in self._waiting if entry[0] is not served)
        rows = sum(len(table) for _, table in taken)
        self.rows -= rows
        try:
            await asyncio.to_thread(self._write, served, pa.concat_tables(table for _, table in taken))
        except OSError:
            self._waiting.extendleft(reversed(taken))
            self.rows += rows
            raise

    def _write(self, served: Served, table: pa.Table) -> None:
        record = EmbeddingRecord(
            served.scorer.specs, table[VOLUME].null_count < len(table), served.scorer.provenance.slices
        )
        table = table.combine_chunks().replace_schema_metadata(record.as_metadata())
        name = f"{served.version.fingerprint[:12]}/{datetime.now(UTC):%Y-%m-%d/%H%M%S}-{uuid.uuid4().hex[:12]}.parquet"
        (self._folder / name).write(as_parquet(table))
