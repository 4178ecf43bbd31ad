"""The runs that some addresses stand for, where a command takes several, or a whole history."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from forte_ray.auditing.memory import Batch
from forte_ray.errors import InputError
from forte_ray.monitoring.history import is_history
from forte_ray.monitoring.recollection import recollect
from forte_ray.storage.paths import Location, accessing
from forte_ray.storage.run_folder import FINISHED


class NamedRun(NamedTuple):
    folder: Location | None  # None if it was an audit of a history, and has gone
    batch: Batch | None = None  # if it was named through its history


def runs_at(places: Sequence[Location]) -> Iterator[NamedRun]:
    """Yield each run, and each history's audits in their order, up to one that is not finished yet."""
    for place in places:
        with accessing(place):
            if not is_history(place):
                yield NamedRun(place)
                continue
            if not (batches := recollect(place).batches()):
                raise InputError(
                    f"The history {place} has no finished audit that can be found. Give the audits' folders."
                )
            for batch in batches:
                run = batch.run()
                if not run or (run / FINISHED).file():
                    yield NamedRun(run, batch)
