"""One pass over a source: read, decode, encode, a step such as the search, and write."""

import functools
import math
import operator
import pickle
import time
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import ray
from ray.data.exceptions import ExecutionTimeoutError

from forte_ray.columns import MEASURED_COLUMNS
from forte_ray.engine.chunks import Chunk
from forte_ray.engine.cluster import internals
from forte_ray.engine.cluster.faults import TASK_RETRIES, Stalled
from forte_ray.engine.cluster.plan import Plan
from forte_ray.engine.encoding import Finish, apply, encode
from forte_ray.engine.limits import FINISHING, Loads
from forte_ray.engine.progress import Progress, say
from forte_ray.engine.reading import ChunkStep, decoded, largest_chunk, read, sizes
from forte_ray.engine.resuming import take_stock
from forte_ray.engine.runs import Run
from forte_ray.engine.searching import Search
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
        name = self.label.lower()
        chunk, size = sizes(self.rows.count, run.specs, self.plan)
        partitions = self.rows.partitions(size, self.only)
        if (declared := self._declared) and not self.plan:
            schema = pa.schema(column for column in self.rows.schema if declared.needs(column.name))
            partitions = [replace(partition, schema=schema) for partition in partitions]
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
        joining: dict[ray.ObjectRef, Work] = {}
        tidying: list[ray.ObjectRef] = []

        def collect(most: int) -> Iterator[tuple[Work, WriteStats]]:
            while joining and (ready := ray.wait([*joining], timeout=None if len(joining) > most else 0)[0]):
                work = joining.pop(ready[0])
                stats = ray.get(ready[0])
                spent = [file for file in work.saved if file.location.name.startswith(f"{work.key}-")]
                tidying.append(_remove.remote(spent))
                yield work, stats

        with closing(self._written(left, output, chunk)) as chunks:
            for written in chunks:
                place = written.place
                of_partition = arrived[place.partition]
                of_partition[place.number] = written
                self.run.finished.add(hash(written.saved and written.saved.location.name))
                progress.advance(written.stats.read)
                if place.whole:
                    del arrived[place.partition]
                    yield by_key[place.partition], written.stats
                elif (last := of_partition.get(len(of_partition) - 1)) and last.place.last:
                    work = by_key[place.partition]
                    files = [*work.saved, *(w.saved for w in arrived.pop(work.key).values() if w.saved)]
                    work = replace(work, saved=list({file.location: file for file in files}.values()))
                    joining[_join.remote(output, work, last.place.ends)] = work
                    yield from collect(most=self.run.session.hardware.cpus)
        yield from collect(most=0)
        if tidying:
            ray.get(tidying)

    def _written(self, left: Sequence[Work], output: Output, chunk: int) -> Generator[Written, None, None]:
        session = self.run.session
        weights = [work.partition.weight for work in left]
        cpus = session.hardware.cpus
        lopsided = max(weights) > max(sum(weights) / cpus, 2 * chunk)
        most = largest_chunk(self.run.specs, self.plan) if self.plan and not self.rows.counted else chunk
        reads = [functools.partial(work.chunks, chunk, most) for work in left]
        streams = min(cpus, len(reads)) if lopsided else None
        dataset = read(
            reads, session.options.verbose, streams, self._decoding(self.plan) if self.plan else None
        )
        if plan := self.plan:
            chunks = sum(math.ceil(weight / chunk) for weight in weights) if self.rows.counted else math.inf
            plan = plan.for_job(self.rows.count, chunks)
            dataset = self._through_encoders(dataset, plan, output)
        else:
            dataset = apply(dataset, functools.partial(_finishing, self.step, output))
        watch = session.watch()
        actors = set[Any]()
        said = set[str]()
        loads = Loads()

        def on_step(now: list[Any]) -> None:
            actors.update(now)
            watch.check()

        internals.on_each_step(dataset, on_step)
        blocks: Any = iter(dataset.iter_batches(batch_format="pyarrow", batch_size=None, prefetch_batches=0))
        try:
            for block in blocks:
                watch.moved()
                yield from _unpack(block, said, loads)
            if plan:
                self.run.limit = loads.limit(plan)
        except ExecutionTimeoutError as error:
            raise Stalled from error
        finally:
            blocks.close()
            for actor in list(actors):  # they would linger, and hold the room that the next stage needs
                ray.kill(actor)

    def _decoding(self, plan: Plan) -> ChunkStep:
        declared = self._declared
        columns = list(filter(declared.needs, MEASURED_COLUMNS)) if declared else MEASURED_COLUMNS
        samplings = plan.pools[0].gpu_samplings
        return functools.partial(decoded, specs=self.run.specs, columns=columns, gpu_samplings=samplings)

    def _through_encoders(self, chunks: ray.data.Dataset, plan: Plan, output: Output) -> ray.data.Dataset:
        specs, precision = self.run.specs, self.run.session.options.precision
        if not plan.pools[-1].gpus:
            return encode(
                chunks, specs, plan.pools, precision, functools.partial(_finishing, self.step, output)
            )
        # A GPU would idle while its actor wrote. The writers reserve no CPU, so that decoders can't hold them up.
        chunks = encode(chunks, specs, plan.pools, precision, functools.partial(_finishing, self.step, None))
        return apply(chunks, functools.partial(_finishing, None, output), cpus=0)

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


def _finishing(step: Step | Search | None, output: Output | None, gpu: bool) -> Finish:
    """Return a function that applies the step to a chunk and saves it. One of the two may be left to another stage."""
    ready = step.load(gpu) if isinstance(step, Search) else step

    def finish(chunk: Chunk) -> pa.Table:
        started = time.monotonic()
        if ready and len(chunk.table):
            chunk = chunk._replace(table=ready(chunk.table))
        if not output:
            return chunk.after(FINISHING, started).as_block()
        written = output.save(chunk.table, chunk.about)
        seconds = chunk.after(FINISHING, started).seconds if ready else chunk.seconds
        return pa.table({"news": [pickle.dumps((written, chunk.remarks, seconds, chunk.busy_cores))]})

    return finish


def _unpack(block: pa.Table, said: set[str], loads: Loads) -> Iterator[Written]:
    """Yield what a block says of its written chunks. Add up their times, and warn once of each encoder's remark."""
    for written, remarks, seconds, busy_cores in map(pickle.loads, block["news"].to_pylist()):
        for remark in sorted(set(remarks) - said):
            said.add(remark)
            note("encoder_fallback", remark)
        loads.add(seconds, busy_cores)
        yield written


@ray.remote(num_cpus=0, max_retries=TASK_RETRIES)
def _join(output: Output, work: Work, ends: dict[int, int]) -> WriteStats:
    return output.join(work, ends)


@ray.remote(num_cpus=0, max_retries=TASK_RETRIES)
def _remove(files: Sequence[File]) -> None:
    for file in files:
        with suppress(FileNotFoundError):
            file.location.remove()
