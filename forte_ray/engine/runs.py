"""A command's run: its source, the lease on its output folder, and trying again."""

import copy
import functools
import itertools
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from forte_ray.columns import ID
from forte_ray.encoders.embedding import learning_defects
from forte_ray.encoders.kinds import require_checkpoints
from forte_ray.encoders.precisions import resolve_precision
from forte_ray.engine.cluster.plan import Hardware, Plan
from forte_ray.engine.jobs import run_jobs
from forte_ray.engine.session import MOST_ROWS, Session
from forte_ray.engine.writing import read_record
from forte_ray.errors import Unreadable
from forte_ray.notes import note
from forte_ray.options.shared import RunOptions
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.sources.bit_depth import common_bit_depth, sampled_images
from forte_ray.sources.files import Files
from forte_ray.sources.formats.base import RowReader, WiderColumns
from forte_ray.sources.formats.footers import Footer, open_parquet
from forte_ray.sources.formats.image_files import ImageFiles
from forte_ray.sources.formats.parquet import ParquetRows
from forte_ray.sources.mri.pseudonyms import new_secret
from forte_ray.sources.plan_reads import Job, plan_reads
from forte_ray.sources.rows import Rows
from forte_ray.sources.runs.manifest import SourceManifest
from forte_ray.sources.sampling import SampleRequest, drawn
from forte_ray.sources.source import Source
from forte_ray.storage.parts import parts_in
from forte_ray.storage.paths import File, LocalPath, Location, thread_map
from forte_ray.storage.repeats import repeats_among
from forte_ray.storage.run_folder import FINISHED, STARTED, RunFolder


def _may_repeat_ids(reader: RowReader) -> bool:
    """Return whether a reader's ids may repeat. Those that are made from a file's address and a row's number can't."""
    if isinstance(reader, ParquetRows):
        return ID in reader.schema.names
    return not (type(reader) is ImageFiles and isinstance(reader.files, Files))


def _ids_in(part: File) -> pa.ChunkedArray:
    with open_parquet(part) as parquet:
        return parquet.read([ID], use_threads=False)[ID]


def _written_ids(run: Location) -> Iterator[str]:
    parts = iter((parts_in(run) or parts_in(run / "scores")).values())
    while some := list(itertools.islice(parts, 16)):
        for ids in thread_map(_ids_in, some):
            yield from ids.to_pylist()


def run_identity(
    command: str, options: RunOptions, source: Source, passthrough: Sequence[str], **resolved: Any
) -> dict[str, Any]:
    """Return all that decides a run's result.

    ``resolved`` has what some options stand for, such as a model's fingerprint.
    """
    return {
        "command": command,
        "source": source.identity(),
        **options.identity(),
        "kept columns": passthrough,
        **resolved,
    }


class Run:
    """One command's work on a source, which can be resumed."""

    def __init__(
        self,
        folder: RunFolder,
        source: Source,
        specs: Sequence[EncoderSpec],
        options: RunOptions,
        model: Location | None = None,
        sample: SampleRequest | None = None,
        bit_depth: int | None = None,
        defects: bool = False,
    ) -> None:
        """Prepare the run, without starting a cluster. ``model`` is the manifest of the model that ``specs`` are
        from. With ``defects``, some damaged copies are embedded too.
        """
        self.folder = folder
        self.source = source
        self.specs = specs
        self.options = options
        self.finished: set[int] = set()  # a mark for each piece of work
        self.limit: str | None = None  # what held the embedding back, if this call did any
        self._count = False
        self._sample = sample
        self._bit_depth = bit_depth
        self._defects = defects
        configs = [LocalPath(s.checkpoint) / "config.json" for s in specs if os.path.isabs(s.checkpoint)]
        shared = [*source.first_file(), folder.location / STARTED, *configs, *filter(None, [model])]
        self._follows = model is not None
        if model:
            resolve_precision(specs, options.precision, None, follows_model=True)
        self.session = Session(options, shared)

    def beside(self, source: Source, specs: Sequence[EncoderSpec]) -> "Run":
        """Return a run over a second source, with this one's folder and cluster. ``specs`` must be resolved."""
        other = copy.copy(self)
        vars(other).pop("rows", None)
        other.source = source
        other.specs = specs
        other._follows = True
        return other

    def carry_out(self, work: Callable[[], None], marker: str = FINISHED) -> None:
        """Call ``work``, unless the file ``marker`` shows that it is done. After a transient fault, it is called
        again.
        """
        folder = self.folder
        with ExitStack() as held:
            if not folder.finished(marker) or folder.holds_work():
                held.enter_context(folder.leased())
            if folder.finished(marker):
                folder.clear_work()  # it may have been killed while it did that
                note(
                    "already_done",
                    f"{folder.location} already holds this very run, so nothing was done again.",
                )
                return None
            require_checkpoints(self.specs)
            held.enter_context(folder.writing())
            held.enter_context(self.session.held)
            try:
                with suppress(WiderColumns):
                    return self.session.carry_out(work, self.finished.__len__)
                note(
                    "retrying",
                    "A kept column has values of another type further on, so all rows are typed first.",
                )
                self._count = True
                del self.rows
                self.session.carry_out(work, self.finished.__len__)
            except OSError as error:
                error.add_note("The finished work is kept, and the same command goes on from there.")
                raise

    def finish(self, counts: dict[str, Any]) -> None:
        """Record which files the rows came from, and mark the folder as whole."""
        self.manifest().write(self.folder.location)
        self.folder.finish(counts, self.rows.file_counts)

    def manifest(self, embeddings: Location | None = None) -> SourceManifest:
        """Return the files that the rows came from, once they have all been read. ``embeddings`` is where to."""
        if self.source.same_rows_as:
            return SourceManifest.read(self.source.same_rows_as)
        folder = self.folder
        ends = dict[int, int]()
        if not self.rows.counted:  # the first stage's footers have what reading has counted
            parts = parts_in(embeddings or folder.embeddings) or parts_in(folder.location)
            for of_part in thread_map(lambda file: read_record(file).ends, parts.values()):
                ends |= of_part
        return SourceManifest.of(self.rows, ends)

    def check_ids(self) -> None:
        """Warn if ids repeat among the rows that were written."""
        ids = functools.partial(_written_ids, self.folder.location)
        may_repeat = any(map(_may_repeat_ids, self.rows.readers))
        if may_repeat and (warning := self.session.workers.submit(repeats_among, ids).result()):
            note("repeated_ids", warning)

    def plan(self, index_bytes: int = 0, shards: int = 1) -> Plan:
        """Resolve the encoders' precision and bit depth, and return the plan for their actors."""
        self.session.expect(index_bytes=index_bytes)
        hardware, asked = self.session.workers.hardware, self.options.precision
        self._compare_devices(hardware)
        if not self._follows:
            self.specs = self._as_before() or self._resolved_specs()
            self._chosen.write(json.dumps([spec.to_json() for spec in self.specs]).encode())
        elif hardware.gpus:  # asking a CPU what is fast would load torch into the driver
            resolve_precision(self.specs, asked, hardware.precisions, follows_model=True)
        return self.session.workers.plan(self.specs, index_bytes, shards)

    def _resolved_specs(self) -> list[EncoderSpec]:
        bit_depth = self._bit_depth or common_bit_depth(sampled_images(self.rows.readers))
        fastest, of_slices = self.session.workers.hardware.precisions, self.rows.of_slices
        specs = resolve_precision(
            self.specs, self.options.precision, fastest, follows_model=False, of_slices=of_slices
        )
        if self._defects and not of_slices:
            specs = learning_defects(specs, self.rows.estimate())
        return [replace(spec, bit_depth=bit_depth) for spec in specs]

    def secret(self) -> str:
        """Return a random secret that stays the same if the run is resumed, and goes with its work folder."""
        file = self.folder.work / "plan/secret.json"
        if not file.file():
            file.write(json.dumps(new_secret()).encode(), mode=0o600)
        return json.loads(file.read())

    @property
    def _chosen(self) -> Location:
        return self.folder.work / "plan/encoders.json"

    def _as_before(self) -> list[EncoderSpec] | None:
        """Return the specs that an earlier try chose. A run keeps its precision and its bit depth, whatever the
        hardware.
        """
        with suppress(ValueError, TypeError, Unreadable):
            if self._chosen.file():
                return [EncoderSpec.from_json(entry) for entry in json.loads(self._chosen.read())]
            for folder in (self.folder.location, self.folder.embeddings):
                for part in parts_in(folder).values():
                    made = Footer.read(part).record.specs
                    return [made.get(spec.name, spec) for spec in self.specs]
        return None

    def _compare_devices(self, hardware: Hardware) -> None:
        mark = self.folder.work / "plan/gpus.json"
        if hardware.gpus:
            mark.write(b"true")
        elif mark.file():
            note(
                "no_gpu",
                "This run began on GPUs, and goes on on CPUs. Its embeddings may be rounded differently.",
            )

    @functools.cached_property
    def rows(self) -> Rows:
        sizes = [size for _, size, _ in itertools.islice(self.source.listing(), MOST_ROWS + 1)]
        self.session.expect(len(sizes), sum(sizes))
        rows = plan_reads(self.source, self.run_jobs, self._count)
        if not self._sample:
            self.session.expect(rows.count)
            return rows
        if not (rows.counted or rows.of_slices):
            rows = plan_reads(self.source, self.run_jobs, count=True)
        return drawn(rows, self._sample, self.run_jobs)

    def run_jobs(self, label: str, jobs: Sequence[Job]) -> list[Any]:
        if not jobs:
            return []
        folder = self.folder.work / label.lower()
        return run_jobs(label, jobs, folder, self.session.workers, self.options, self.finished)
