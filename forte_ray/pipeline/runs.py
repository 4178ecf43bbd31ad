"""A command's run: its source, its claimed output folder, and trying again."""

import functools
import itertools
import json
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from forte_ray.cluster.faults import retry
from forte_ray.cluster.options import Options
from forte_ray.cluster.plan import Hardware, Plan
from forte_ray.cluster.session import Session
from forte_ray.columns import ID
from forte_ray.encoders.kinds import require_checkpoints
from forte_ray.encoders.precisions import check_following, check_speed, settled
from forte_ray.errors import Note, Unreadable, note
from forte_ray.inputs.encoder_spec import EncoderSpec
from forte_ray.inputs.files import Files
from forte_ray.inputs.ledger import Ledger
from forte_ray.inputs.readers.base import RowReader, WiderColumns
from forte_ray.inputs.readers.footers import Footer, open_parquet
from forte_ray.inputs.readers.image_files import ImageFiles
from forte_ray.inputs.readers.parquet import ParquetRows
from forte_ray.inputs.rows import Rows
from forte_ray.inputs.sampling import Sample, drawn
from forte_ray.inputs.scanning import Job, scan
from forte_ray.inputs.source import Source
from forte_ray.pipeline.jobs import run_jobs
from forte_ray.pipeline.progress import progress_bar
from forte_ray.pipeline.writing import read_record
from forte_ray.storage.parts import parts_in
from forte_ray.storage.paths import File, LocalPath, Location, each
from forte_ray.storage.repeats import note_repeats
from forte_ray.storage.run_folder import FINISHED, STARTED, RunFolder


def _may_repeat_ids(reader: RowReader) -> bool:
    """Those that are made from a file's address and a row's number can't."""
    if isinstance(reader, ParquetRows):
        return ID in reader.schema.names
    return not (isinstance(reader, ImageFiles) and isinstance(reader.files, Files))


def _ids_in(part: File) -> pa.ChunkedArray:
    with open_parquet(part) as parquet:
        return parquet.read([ID], use_threads=False)[ID]


class Run:
    def __init__(
        self,
        folder: RunFolder,
        source: Source,
        specs: Sequence[EncoderSpec],
        options: Options,
        model: Location | None = None,
        sample: Sample | None = None,
    ) -> None:
        """``model`` is the manifest of the one that ``specs`` are from, if any."""
        self.folder, self.source, self.specs, self.options = folder, source, specs, options
        self.finished: set[int] = set()  # a mark for each piece of work
        self._count, self._sample = False, sample
        configs = [LocalPath(s.checkpoint) / "config.json" for s in specs if os.path.isabs(s.checkpoint)]
        shared = [*source.first_file(), folder.location / STARTED, *configs, *filter(None, [model])]
        self._follows = model is not None
        if model:
            check_following(specs, options.precision)
        self.session = Session(options, shared, ExitStack(), self._compare_devices)

    def carry_out(self, work: Callable[[], None], marker: str = FINISHED) -> None:
        """Unless ``marker`` shows that it is done. After a passing fault, ``work`` is called again."""

        def attempt() -> None:
            self.session.start_over()
            work()

        folder = self.folder
        with ExitStack() as held:
            if not folder.finished(marker) or folder.holds_work():
                held.enter_context(folder.claimed())
            if folder.finished(marker):
                folder.clear_work()  # it may have been killed while it did that
                note(f"{folder.location} already holds this very run, so nothing was done again.")
                return None
            require_checkpoints(self.specs)
            held.enter_context(folder.writing())
            held.enter_context(self.session.held)
            try:
                with suppress(WiderColumns):
                    return retry(attempt, self.finished.__len__)
                note("A kept column has values of another type further on, so all rows are typed first.")
                self._count = True
                del self.rows
                retry(attempt, self.finished.__len__)
            except OSError as error:
                error.add_note("The finished work is kept, and the same command goes on from there.")
                raise

    def finish(self, counts: dict[str, Any]) -> None:
        """Record which files the rows came from, and mark the folder as whole."""
        folder, ends = self.folder, dict[int, int]()
        if not self.rows.counted:  # the first stage's footers have what reading has counted
            parts = parts_in(folder.work / "embedding") or parts_in(folder.location)
            for own in each(lambda file: read_record(file).ends, parts.values()):
                ends |= own
        Ledger.of(self.rows, ends).write(folder.location)
        if any(map(_may_repeat_ids, self.rows.readers)):
            note_repeats(self._written_ids)
        folder.finish(counts)

    def _written_ids(self) -> Iterator[str]:
        parts = iter((parts_in(self.folder.location) or parts_in(self.folder.location / "scores")).values())
        while some := list(itertools.islice(parts, 16)):
            for ids in each(_ids_in, some):
                yield from ids.to_pylist()

    def plan(self, index_bytes: int = 0, shards: int = 1) -> Plan:
        """For its encoders, whose precision is settled by now."""
        fastest = self.session.hardware.precisions
        if not self._follows:
            self.specs = self._as_before() or settled(self.specs, self.options.precision, fastest)
            self._chosen.write(json.dumps([spec.precision for spec in self.specs]).encode())
        if self.session.hardware.gpus or not self._follows:  # asking the CPU would load torch into the driver
            check_speed(self.specs, fastest)
        return self.session.plan(self.specs, index_bytes, shards)

    @property
    def _chosen(self) -> Location:
        return self.folder.work / "plan/precisions.json"

    def _as_before(self) -> list[EncoderSpec] | None:
        """A run that goes on keeps its precision, whatever the hardware is now."""
        with suppress(ValueError, Unreadable):
            if self._chosen.file():
                chosen = json.loads(self._chosen.read())
                return [replace(spec, precision=own) for spec, own in zip(self.specs, chosen, strict=True)]
            for folder in (self.folder.location, self.folder.work / "embedding"):
                for part in parts_in(folder).values():
                    made = Footer.read(part).specs
                    return [
                        replace(spec, precision=made.get(spec.name, spec).precision) for spec in self.specs
                    ]
        return None

    def _compare_devices(self, hardware: Hardware) -> None:
        mark = self.folder.work / "plan/gpus.json"
        if hardware.gpus:
            mark.write(b"true")
        elif mark.file():
            note("This run began on GPUs, and goes on on CPUs. Its embeddings may be rounded differently.")

    @functools.cached_property
    def rows(self) -> Rows:
        rows = scan(self.source, self._run_jobs, self._count)
        if not self._sample:
            return rows
        if not (rows.counted or rows.of_slices):
            with warnings.catch_warnings(action="ignore", category=Note):  # all has just been said
                rows = scan(self.source, self._run_jobs, count=True)
        return drawn(rows, self._sample, self._run_jobs)

    def _run_jobs(self, label: str, jobs: Sequence[Job]) -> list[Any]:
        results: list[Any] = [None] * len(jobs)
        if jobs:
            finishing = run_jobs(jobs, self.folder.work / label.lower(), self.session.hardware.cpus)
            with progress_bar(label, len(jobs), "jobs", self.options) as bar:
                for number, results[number] in finishing:
                    self.finished.add(jobs[number].key)
                    bar.update()
        return results
