"""What held a job back."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from forte_ray.engine.cluster.plan import Plan, Pool

READING, DECODING, GPU_DECODING = "reading", "decoding", "decoding on the GPUs"
FINISHING = "searching and writing"

_CURES = {
    READING: "read from faster storage",
    DECODING: "add CPUs",
    GPU_DECODING: "add GPUs",
    FINISHING: "try --index approximate in fit",
}
_FULL = 0.9  # of a machine's cores


def encoding_stage(pool: Pool) -> str:
    return f"encoding with {' and '.join(pool.encoders)}"


class BusyClock:
    """Counts the time in which a device has work. Calls that wait for each other count that time once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls = 0
        self._counted_until = 0.0
        self._seconds = 0.0

    def _change(self, calls: int) -> None:
        with self._lock:
            now = time.monotonic()
            self._seconds += now - self._counted_until if self._calls else 0
            self._counted_until = now
            self._calls += calls

    @contextmanager
    def running(self) -> Iterator[None]:
        self._change(+1)
        try:
            yield
        finally:
            self._change(-1)

    def take(self) -> float:
        """Return the seconds since it was last asked."""
        with self._lock:
            seconds, self._seconds = self._seconds, 0.0
        return seconds


class Loads:
    """Adds up what the chunks of a job say of their way through it."""

    def __init__(self) -> None:
        self._seconds = defaultdict[str, float](float)
        self._chunks = 0
        self._on_full_machines = 0

    def add(self, seconds: Iterable[tuple[str, float]], busy_cores: float = 0) -> None:
        """``busy_cores`` is the share of the cores that were busy on the machine of the chunk's encoder."""
        for stage, spent in seconds:
            self._seconds[stage] += spent
        self._chunks += 1
        self._on_full_machines += busy_cores >= _FULL

    def limit(self, plan: Plan) -> str:
        """Name the stage whose workers had most to do, and what would help."""
        last = plan.pools[-1]
        # An actor that waits for a core makes its GPU look busy.
        if last.gpus and 2 * self._on_full_machines > self._chunks:
            return "CPUs  (the cores beside the GPUs were full; to go faster, add CPUs)"
        workers = {
            **dict.fromkeys([READING, DECODING], max(plan.decoders, 1)),
            GPU_DECODING: last.actors,
            **{encoding_stage(pool): pool.actors for pool in plan.pools},
            FINISHING: last.actors * last.calls,
        }
        loads = {stage: self._seconds[stage] / count for stage, count in workers.items()}
        first, second, *_ = sorted(loads, key=loads.__getitem__, reverse=True)
        cure = _CURES.get(first, "add GPUs" if last.gpus else "add GPUs or CPUs")
        share = loads[second] / loads[first]
        return f"{first}  (next is {second}, with {share:.0%} as much to do; to go faster, {cure})"
