"""Run the jobs that plan a source's reads as tasks, and save their results for a rerun."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from forte_ray.engine.progress import progress_bar
from forte_ray.engine.workers import Workers
from forte_ray.options.shared import RunOptions
from forte_ray.sources.plan_reads import Job
from forte_ray.storage.paths import Location

_AT_ONCE = 4  # for each CPU


def _run_job(job: Job | None, file: Location | None) -> bytes:
    if job is None:
        assert file
        return file.read()
    result = json.dumps(job.call()).encode()
    if file:
        file.write(result)
    return result


def run_jobs(
    label: str,
    jobs: Sequence[Job],
    folder: Location | None,
    workers: Workers,
    options: RunOptions,
    finished: set[int],
) -> list[Any]:
    """Return the jobs' results in order, and add each one's key to ``finished``. Without a folder, none is saved."""
    results: list[Any] = [None] * len(jobs)
    with progress_bar(label, len(jobs), "jobs", options) as bar:
        for number, result in _as_they_finish(jobs, folder, workers):
            results[number] = result
            finished.add(jobs[number].key)
            bar.update()
    return results


def _as_they_finish(
    jobs: Sequence[Job], folder: Location | None, workers: Workers
) -> Iterator[tuple[int, Any]]:
    saved = {file.location for file in folder.files()} if folder else set()
    running: dict[Future[bytes], int] = {}
    most = _AT_ONCE * workers.cpus
    for number, job in enumerate(jobs):
        file = folder and folder / f"{job.key}.json"
        running[workers.submit(_run_job, None if file in saved else job, file)] = number
        while len(running) > (most if number + 1 < len(jobs) else 0):
            for done in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(done), json.loads(done.result())
