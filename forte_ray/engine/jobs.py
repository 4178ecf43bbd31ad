"""Run the jobs that plan a source's reads as tasks, and save their results for a rerun."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import ray

from forte_ray.engine.cluster.faults import TASK_RETRIES
from forte_ray.sources.plan_reads import Job
from forte_ray.storage.paths import Location

_AT_ONCE = 4  # for each CPU


@ray.remote(max_retries=TASK_RETRIES)
def _run_job(job: Job | None, file: Location | None) -> bytes:
    if job is None:
        assert file
        return file.read()
    result = json.dumps(job.call()).encode()
    if file:
        file.write(result)
    return result


def run_jobs(jobs: Sequence[Job], folder: Location | None, cpus: int) -> Iterator[tuple[int, Any]]:
    """Yield each job's number and result as it finishes. Without a folder, none is saved."""
    saved = {file.location for file in folder.files()} if folder else set()
    running: dict[ray.ObjectRef, int] = {}
    for number, job in enumerate(jobs):
        file = folder and folder / f"{job.key}.json"
        running[_run_job.remote(None if file in saved else job, file)] = number
        while len(running) > (_AT_ONCE * cpus if number + 1 < len(jobs) else 0):
            (done,), _ = ray.wait(list(running))
            yield running.pop(done), json.loads(ray.get(done))
