"""What every command does around its own work: the cluster, the output folder, the scan, and trying again."""

import functools
import itertools
import json
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, TypeVar

import ray

from forte_ray.cluster.connection import await_workers, cluster, require_shared, survey
from forte_ray.cluster.faults import TASK_RETRIES, Watch, live_machines, retry
from forte_ray.cluster.options import Options
from forte_ray.cluster.plan import Hardware, Plan, make_plan
from forte_ray.errors import note
from forte_ray.inputs.encoder_spec import EncoderSpec
from forte_ray.inputs.rows import Rows
from forte_ray.inputs.scanning import Job, scan
from forte_ray.inputs.source import Source
from forte_ray.pipeline.progress import progress_bar
from forte_ray.storage.paths import LocalPath, Location
from forte_ray.storage.run_folder import FINISHED, STARTED, RunFolder

Result = TypeVar("Result")

_JOBS_AT_ONCE = 4  # for each CPU


def already_done(folder: RunFolder, marker: str = FINISHED) -> bool:
    done = folder.finished(marker)
    if done:
        folder.clear_work()  # it may have been killed while it did that
        note(f"{folder.location} already holds this very run, so nothing was done again.")
    return done


@dataclass
class Run:
    """The cluster starts when it is first needed, so that what can be refused without one is refused at once."""

    folder: RunFolder
    source: Source
    specs: Sequence[EncoderSpec]
    options: Options
    also_read: Sequence[Location] = ()
    finished: set[tuple[str, int]] = field(default_factory=set)  # chunks and jobs, by their stage
    in_process: bool = False
    _held: ExitStack = field(default_factory=ExitStack)
    _started: bool = False
    _found: tuple[Hardware, set[str]] | None = None  # by this try: what was free, and on which machines

    def carry_out(self, work: Callable[[], Result]) -> Result:
        """``work`` is called again after a passing fault, so it must skip what it has finished."""

        def attempt() -> Result:
            self._found = None
            return work()

        with self._held:
            try:
                return retry(attempt, self.finished.__len__)
            except OSError as error:
                if self._started:
                    error.add_note("The finished work is kept, and the same command goes on from there.")
                raise

    def do_without_cluster(self) -> bool:
        """Run stages in this process from now on, unless a cluster is named or is there already."""
        if not (
            self._started or self.options.address or os.environ.get("RAY_ADDRESS") or ray.is_initialized()
        ):
            self._held.enter_context(self.folder.writing())
            self._started = self.in_process = True
        return self.in_process

    def _cluster(self) -> tuple[Hardware, set[str]]:
        if not self._found:
            if self._started:
                await_workers()
            else:
                self._held.enter_context(cluster(self.options))
                self._held.enter_context(self.folder.writing())
                self._started = True
            folders = (LocalPath(spec.checkpoint) for spec in self.specs if os.path.isabs(spec.checkpoint))
            first = itertools.islice((file.location for file in self.source.files if file.stamp), 1)
            claim, machines = self.folder.location / STARTED, live_machines()
            require_shared([*first, claim, *(folder / "config.json" for folder in folders), *self.also_read])
            self._found = survey(), machines
        return self._found

    def plan(self, specs: Sequence[EncoderSpec] = (), shards: int = 0) -> Plan:
        return make_plan(self._cluster()[0], [spec.name for spec in specs], shards, self.options)

    def watch(self) -> Watch:
        return Watch(self._cluster()[1])

    @functools.cached_property
    def rows(self) -> Rows:
        return scan(self.source, self._run_jobs)

    def _run_jobs(self, label: str, jobs: Sequence[Job]) -> list[Any]:
        if not jobs:
            return []
        self.plan()
        folder, task = (
            self.folder.work / label.lower(),
            ray.remote(_run_job).options(max_retries=TASK_RETRIES),
        )
        saved, room = {file.location for file in folder.files()}, _JOBS_AT_ONCE * self._cluster()[0].cpus
        results: list[Any] = [None] * len(jobs)
        running: dict[ray.ObjectRef, int] = {}
        with progress_bar(label, len(jobs), "jobs", self.options) as bar:

            def collect() -> None:
                (done,), _ = ray.wait(list(running))
                number = running.pop(done)
                results[number] = json.loads(ray.get(done))
                self.finished.add((label, number))
                bar.update()

            for number, job in enumerate(jobs):
                file = folder / f"{number}.json"
                running[task.remote(None if file in saved else job, file)] = number
                if len(running) >= room:
                    collect()
            while running:
                collect()
        return results


def _run_job(job: Job | None, file: Location) -> bytes:
    if job is None:
        return file.read()
    result = json.dumps(job()).encode()
    file.write(result)
    return result
