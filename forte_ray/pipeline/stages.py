"""A stage: rows are read, pass through a step, and are written. Chunks that are there already are skipped."""

import functools
import json
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass

import numpy as np
import pyarrow as pa
from ray.data import Dataset
from ray.util.annotations import RayDeprecationWarning

from forte_ray.cluster.faults import Watch
from forte_ray.cluster.plan import Plan
from forte_ray.columns import ROW
from forte_ray.errors import Unreadable
from forte_ray.inputs.readers.footers import open_parquet
from forte_ray.inputs.rows import Rows
from forte_ray.pipeline.encoding import Finish, finished, through_pools
from forte_ray.pipeline.progress import progress_bar, say
from forte_ray.pipeline.reading import Read, dataset_of, reads_of, sealed, unsealed
from forte_ray.pipeline.runs import Run
from forte_ray.storage.parts import WriteStats, parts_in, read_part, write_part
from forte_ray.storage.paths import File, Location
from forte_ray.storage.run_folder import FINISHED

Step = Callable[[pa.Table], pa.Table]

_THREADS = 16  # hide S3's latency


@dataclass(frozen=True)
class Stage:
    run: Run
    label: str
    rows: Rows
    step: Step
    only: np.ndarray | None = None  # ascending row numbers, if not all are wanted
    plan: Plan | None = None  # of the encoders, if the rows are images
    metadata: dict[bytes, bytes] | None = None
    numbered: bool = True  # the files keep ROW

    def write(self, folder: Location) -> WriteStats:
        """Workers write Parquet, and the driver gets only counts."""
        specs = self.run.specs if self.plan else ()
        reads = reads_of(self.rows, specs, self.only)
        sizes = {int(chunk[0]): len(chunk) for read in reads for chunk in read.chunks}
        receipts = _earlier(folder, sizes)
        left = [
            Read(read.piece, [chunk for chunk in read.chunks if chunk[0] not in receipts]) for read in reads
        ]
        done, total = sum(sizes[first] for first in receipts), sum(sizes.values())
        if done:
            say(f"{self.label}: {done:,} of {total:,} rows are done already.", self.run.options)
        if done < total:
            if self.plan:
                say(f"Encoders: {self.plan}", self.run.options)
            with progress_bar(self.label, total, "rows", self.run.options, done) as bar:
                for first, receipt in self._execute([read for read in left if read.chunks], folder):
                    receipts[first] = receipt
                    self.run.finished.add((self.label, first))
                    bar.update(receipt.read)
        if {first: receipt.read for first, receipt in receipts.items()} != sizes:
            raise RuntimeError(f"{self.label}: the rows that came out are not those that went in.")
        return functools.reduce(operator.add, (receipts[first] for first in sizes))

    def _dataset(self, reads: Sequence[Read], folder: Location, watch: Watch, actors: ExitStack) -> Dataset:
        options, specs = self.run.options, self.run.specs if self.plan else ()
        dataset = dataset_of(reads, specs, options.verbose)
        watch.attach(dataset.context)
        if not self.plan:
            return finished(dataset, self._writer(folder))
        chunks = sum(len(read.chunks) for read in reads)
        return actors.enter_context(
            through_pools(dataset, chunks, specs, self.plan, options.precision, self._writer(folder))
        )

    def _writer(self, folder: Location) -> Finish:
        write = functools.partial(write_part, folder=folder, metadata=self.metadata, numbered=self.numbered)
        return _writer(self.step, write)

    def _execute(self, reads: Sequence[Read], folder: Location) -> Iterator[tuple[int, WriteStats]]:
        if self.run.in_process:
            for table in (table for read in reads for table in read.tables()):
                yield from _receipts(next(self._writer(folder)(sealed(table))))
            return
        watch = self.run.watch()
        with ExitStack() as held:
            # This Ray deprecates its only way to limit retries.
            with warnings.catch_warnings(action="ignore", category=RayDeprecationWarning):
                outputs = self._dataset(reads, folder, watch, held)
            blocks = iter(outputs.iter_batches(batch_format="pyarrow", batch_size=None, prefetch_batches=0))
            held.enter_context(closing(blocks))  # type: ignore[type-var]
            for block in blocks:
                watch.moved()
                yield from _receipts(block)

    def store(self) -> Location:
        """``write``, to the run's work folder. Once whole it is never touched, since later stages build on it."""
        folder = self.run.folder.work / self.label.lower()
        if not (folder / FINISHED).file():
            self.write(folder)
            (folder / FINISHED).write(b"")
        return folder

    def gather(self) -> pa.Table:
        """``store``, and bring the result to the driver in row order."""
        with ThreadPoolExecutor(_THREADS) as pool:
            return pa.concat_tables(
                pool.map(read_part, (file.location for file in parts_in(self.store()).values()))
            )


def _writer(step: Step, write: Callable[[pa.Table], None]) -> Finish:
    def finish(block: pa.Table) -> Iterator[pa.Table]:
        for table in map(step, unsealed(block)):
            write(table)
            yield pa.table({"receipt": [json.dumps([table[ROW][0].as_py(), asdict(WriteStats.of(table))])]})

    return finish


def _receipts(block: pa.Table) -> Iterator[tuple[int, WriteStats]]:
    for first, receipt in map(json.loads, block["receipt"].to_pylist()):
        yield first, WriteStats(**receipt)


def _earlier(folder: Location, sizes: dict[int, int]) -> dict[int, WriteStats]:
    """The chunks that need no more work. One whose rows all failed is tried again: the cause may be gone."""

    def check(first: int, file: File) -> WriteStats | None:
        try:
            with open_parquet(file) as parquet:
                receipt = WriteStats.of(parquet.read(list(WriteStats.COLUMNS), use_threads=False))
            if receipt.failed < receipt.read == sizes.get(first):
                return receipt
        except Unreadable:
            pass
        if first not in sizes:
            file.location.remove()
        return None

    parts = parts_in(folder)
    with ThreadPoolExecutor(_THREADS) as pool:
        receipts = zip(parts, pool.map(check, parts, parts.values()), strict=True)
    return {first: receipt for first, receipt in receipts if receipt}
