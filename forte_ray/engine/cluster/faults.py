"""Which faults are worth another try, and for how long."""

import errno
import functools
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import ParamSpec, TypeVar

import ray
from ray import exceptions

from forte_ray.engine.cluster import internals
from forte_ray.errors import InputError, first_line
from forte_ray.notes import note
from forte_ray.sources.formats.base import WiderColumns
from forte_ray.storage.paths import Outage, Unreachable

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

TASK_RETRIES = 3
PAUSES = (0, 2, 5, 15, 30, 60, 120, 300)  # seconds, before each try in a row that brings no progress
STALL_SECONDS = 15


class MachineLost(Exception):
    """The plan was made for a machine that is gone."""


class Stalled(Exception):
    """A stage has made no progress for a long time."""


class KeepsDying(Exception):
    """A task has lost its process too often."""


def limit_attempts() -> None:
    """From within a task, end it if it keeps killing its process. Ray Data would try it for ever."""
    if internals.earlier_attempts() > TASK_RETRIES:
        raise KeepsDying(f"A task's process died {TASK_RETRIES + 1} times in a row.")


_TRANSIENT = (
    KeepsDying,
    Stalled,
    Outage,
    MachineLost,
    exceptions.RayActorError,
    exceptions.WorkerCrashedError,
    exceptions.NodeDiedError,
    exceptions.LocalRayletDiedError,
    exceptions.TaskUnschedulableError,  # it was meant for a machine that has gone
    exceptions.ObjectLostError,
    exceptions.OutOfMemoryError,
)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = getattr(error, "cause", None) or error.__cause__


def root_cause(error: BaseException) -> BaseException:
    """Return the bad input, failing storage or lost process that Ray has wrapped. Any other error is returned
    itself.
    """
    for cause in _causes(error):
        if isinstance(cause, exceptions.OutOfDiskError):
            return OSError(errno.ENOSPC, "No space left for Ray's temporary files")
        if internals.lost_its_task(cause):
            return exceptions.WorkerCrashedError()
        if isinstance(cause, (InputError, OSError, WiderColumns, *_TRANSIENT)) and not isinstance(
            cause, exceptions.RayTaskError
        ):
            return cause
    return error


def retry(
    action: Callable[[], Result],
    progress: Callable[[], int] = int,
    is_transient: Callable[[BaseException], bool] = lambda error: isinstance(error, _TRANSIENT),
) -> Result:
    """Call ``action`` again after each transient fault, until too many in a row have left ``progress`` as it was."""
    pauses = iter(PAUSES)
    reached = progress()
    while True:
        try:
            return action()
        except Exception as error:
            cause = root_cause(error)
            if cause is error and not is_transient(cause):
                raise
        if not is_transient(cause):
            raise cause
        if progress() > reached:
            pauses = iter(PAUSES)
            reached = progress()
        if (pause := next(pauses, None)) is None:
            raise OSError(
                f"Gave up after {len(PAUSES) + 1} tries with no progress. {_describe(cause)}."
            ) from cause
        note(
            "retrying",
            f"{_describe(cause)}. Going on from the finished work" + (f" in {pause} s." if pause else "."),
        )
        time.sleep(pause)


def _describe(fault: BaseException) -> str:
    if isinstance(fault, Outage | MachineLost):
        return first_line(fault)
    if isinstance(fault, Stalled):
        return "The work has stalled"
    if isinstance(fault, exceptions.OutOfMemoryError):
        return "A machine ran out of memory"
    return "A worker process died or was lost"


def retry_storage(command: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Ride out storage that is busy before or after the work. If it can't be reached then, the address is blamed."""

    def is_busy(error: BaseException) -> bool:
        return isinstance(error, Outage) and not isinstance(error, Unreachable)

    @functools.wraps(command)
    def with_retries(*args: Arguments.args, **options: Arguments.kwargs) -> Result:
        try:
            return retry(functools.partial(command, *args, **options), is_transient=is_busy)
        except Unreachable as error:
            raise InputError(
                f"Can't reach {first_line(error)}. Check the address and the network."
            ) from error

    return with_retries


def live_machines() -> set[str]:
    return {node["NodeID"] for node in ray.nodes() if node["Alive"]}


@dataclass
class StallWatch:
    """Ends a stage that has lost a machine and stalls. Ray would wait for ever for actors that no longer fit."""

    machines: Collection[str]
    _quiet_since: float = field(default_factory=time.monotonic)

    def moved(self) -> None:
        self._quiet_since = time.monotonic()

    def check(self) -> None:
        if time.monotonic() > self._quiet_since + STALL_SECONDS:
            if not live_machines().issuperset(self.machines):
                raise MachineLost("A machine has left the cluster")
            self._quiet_since = time.monotonic() - STALL_SECONDS + 2
