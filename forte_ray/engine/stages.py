"""One pass over a source: read, decode, encode, a step such as the search, and write."""

import functools
import math
import operator
import pickle
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from forte_ray.columns import MEASURED_COLUMNS, PROPERTIES
from forte_ray.engine.cluster.plan import Plan
from forte_ray.engine.limits import Loads
from forte_ray.engine.progress import Progress, say
from forte_ray.engine.reading import ChunkStep, decoded, largest_chunk, sizes
from forte_ray.engine.resuming import take_stock
from forte_ray.engine.runs import Run
from forte_ray.engine.searching import Search
from forte_ray.engine.workers import Encoding, Flow
from forte_ray.engine.writing import Output, Work, Written
from forte_ray.executor import Declared, Step
from forte_ray.notes import note
from forte_ray.sources.formats.base import key_of
from forte_ray.sources.plan_reads import no_rows
from forte_ray.sources.rows import Rows
from forte_ray.storage.parts import WriteStats, parts_in, read_part
from forte_ray.storage.paths import File, Location, thread_map
from forte_ray.storage.run_folder import FINISHED


@dataclass(frozen=True)
class Stage:
    """One pass over rows, whose results are written to a folder."""

    run: Run
    label: str
    rows: Rows
    step: Step | Search
    only: np.ndarray | None = None  # ascending row numbers, if not all are wanted
    plan: Plan | None = None  # of the encoders, if the rows are images
    metadata: dict[bytes, bytes] | None = None
    numbered: bool = True  # the files keep ROW
    alone: bool = False  # a row's result depends on no other row, so it outlasts a change of other files

    @property
    def _declared(self) -> Declared | None:
        step = self.step.step if isinstance(self.step, Search) else self.step
        return step if isinstance(step, Declared) else None

    def write(self, folder: Location) -> WriteStats:
        """Have workers write Parquet, and return the counts. Rows that are in the folder already are skipped."""
        run = self.run
        run.session.expect(self.rows.count)
        name = self.label.lower()
        chunk, size = sizes(self.rows.count, run.specs, self.plan)
        declared = self._declared
        rows = self.rows.with_only(declared.reads) if declared and not self.plan else self.rows
        partitions = rows.partitions(size, self.only)
        if not self.alone:
            source_key = key_of(run.folder.run["source"], self.rows.schema.types)
            partitions = [replace(partition, source_key=source_key) for partition in partitions]
        output = Output(folder, run.folder.work / f"{name}chunks", self.metadata, self.numbered)
        done, left, saved = take_stock(partitions, output)
        saved += sum(stats.read for stats in done.values())
        if left:
            run.session.start()
        with Progress(self.label, partitions, self.rows.counted, done, saved, run.options) as progress:
            if left and self.plan:
                say(f"Encoders: {self.plan}", run.options)
            for work, stats in self._joined(left, output, chunk, progress) if left else ():
                done[work.partition.start] = stats
                run.finished.add(hash((name, work.key)))
                progress.finished(work.partition)
        total = functools.reduce(operator.add, (done[partition.start] for partition in partitions))
        if not total.read:
            raise no_rows(self.rows.source)
        return total

    def _joined(
        self, left: Sequence[Work], output: Output, chunk: int, progress: Progress
    ) -> Iterator[tuple[Work, WriteStats]]:
        """Yield each partition once its files are in the output."""
        by_key = {work.key: work for work in left}
        arrived = defaultdict[int, dict[int, Written]](dict)
        workers = self.run.session.workers
        joining: dict[Future[WriteStats], Work] = {}
        tidying: list[Future[None]] = []

        def collect(most: int) -> Iterator[tuple[Work, WriteStats]]:
            while joining and (
                ready := wait(joining, None if len(joining) > most else 0, FIRST_COMPLETED).done
            ):
                work = joining.pop(joined := ready.pop())
                stats = joined.result()
                spent = [file for file in work.saved if file.location.name.startswith(f"{work.key}-")]
                tidying.append(workers.submit(_remove, spent, cpus=0))
                yield work, stats

        with closing(self._written(left, output, chunk)) as chunks:
            for written in chunks:
                place = written.place
                of_partition = arrived[place.partition]
                of_partition[place.number] = written
                self.run.finished.add(hash(written.saved and written.saved.location.name))
                progress.advance(written.stats.read)
                self.run.session.expect(progress.rows)
                if place.whole:
                    del arrived[place.partition]
                    yield by_key[place.partition], written.stats
                elif (last := of_partition.get(len(of_partition) - 1)) and last.place.last:
                    work = by_key[place.partition]
                    files = [*work.saved, *(w.saved for w in arrived.pop(work.key).values() if w.saved)]
                    work = replace(work, saved=list({file.location: file for file in files}.values()))
                    joining[workers.submit(Output.join, output, work, last.place.ends, cpus=0)] = work
                    yield from collect(most=workers.cpus)
        yield from collect(most=0)
        for removal in tidying:
            removal.result()

    def _written(self, left: Sequence[Work], output: Output, chunk: int) -> Generator[Written, None, None]:
        workers, specs = self.run.session.workers, self.run.specs
        weights = [work.partition.weight for work in left]
        lopsided = max(weights) > max(sum(weights) / workers.cpus, 2 * chunk)
        most = largest_chunk(specs, self.plan) if self.plan and not self.rows.counted else chunk
        reads = [functools.partial(work.chunks, chunk, most) for work in left]
        encoding = None
        if self.plan:
            chunks = sum(math.ceil(weight / chunk) for weight in weights) if self.rows.counted else math.inf
            encoding = Encoding(self._decoding(self.plan), specs, self.plan.for_job(self.rows.count, chunks))
        said = set[str]()
        loads = Loads()
        with closing(workers.carry(Flow(reads, lopsided, encoding, self.step, output))) as blocks:
            for block in blocks:
                yield from _unpack(block, said, loads)
        if encoding and not self.run.session.is_small:
            self.run.limit = loads.limit(encoding.plan)

    def _decoding(self, plan: Plan) -> ChunkStep:
        declared = self._declared
        columns = list(filter(declared.needs, MEASURED_COLUMNS)) if declared else MEASURED_COLUMNS
        samplings = plan.pools[0].gpu_samplings
        if requirements := [one for one in self.rows.source.requirements if one.reads_properties]:
            # A row must have its properties before it can reach a GPU.
            columns, samplings = list(dict.fromkeys([*columns, PROPERTIES])), ()
        specs = [replace(spec, bank=None) for spec in self.run.specs]  # or each task would be sent the bank
        return functools.partial(
            decoded, specs=specs, columns=columns, gpu_samplings=samplings, requirements=requirements
        )

    def store(self, folder: Location | None = None) -> Location:
        """Write to a folder, by default in the run's work, and return it.

        Once whole it is never touched, since later stages build on it.
        """
        folder = folder or self.run.folder.work / self.label.lower()
        if not (folder / FINISHED).file():
            self.write(folder)
            (folder / FINISHED).write(b"")
        return folder

    def gather(self) -> pa.Table:
        """Do as ``store`` does, and bring the result to the driver in row order."""
        return pa.concat_tables(
            thread_map(read_part, (file.location for file in parts_in(self.store()).values()))
        )


def _unpack(block: pa.Table, said: set[str], loads: Loads) -> Iterator[Written]:
    """Yield what a block says of its written chunks. Add up their times, and warn once of each encoder's remark."""
    for written, remarks, seconds, busy_cores in map(pickle.loads, block["news"].to_pylist()):
        for remark in sorted(set(remarks) - said):
            said.add(remark)
            note("encoder_fallback", remark)
        loads.add(seconds, busy_cores)
        yield written


def _remove(files: Sequence[File]) -> None:
    for file in files:
        with suppress(FileNotFoundError):
            file.location.remove()
