"""Single images and bulky requests wait apart, so that no upload holds up a small image for long."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from starlette.exceptions import HTTPException

from forte_ray.images.formats import LIMITS, Limits
from forte_ray.serving.guards import BUSY, QUEUE_HEADER, RETRY_AFTER

_MEMORY = 0.95  # for each row


class Busy(HTTPException):
    def __init__(self) -> None:
        super().__init__(429, BUSY, RETRY_AFTER | {QUEUE_HEADER: "full"})


class Backlog:
    """The rows that a gateway has at the encoders, and how long such rows have lately taken."""

    def __init__(self) -> None:
        self._rows = 0
        self._moved = 0.0
        self._seconds = 0.0
        self._done = 1.0

    @property
    def pace(self) -> float:
        """The seconds that a row has lately taken."""
        return self._seconds / self._done

    @contextmanager
    def holding(self, rows: int, deadline: float | None) -> Iterator[None]:
        """Count rows as being at the encoders. Raises ``Busy`` if the rows before them would make them late."""
        now = time.monotonic()
        if not self._rows:
            self._moved = now
        elif deadline and now + (self._rows + rows) * self.pace > deadline:
            raise Busy
        self._rows += rows
        try:
            yield
        finally:
            now = time.monotonic()
            fading = _MEMORY**rows
            self._seconds, self._done = fading * self._seconds + now - self._moved, fading * self._done + rows
            self._rows = self._rows - rows
            self._moved = now


class RequestQueue:
    """The requests of one kind, with their own decoders and their own share of the encoders."""

    def __init__(self, limits: Limits, requests: int, decoders: int, batches: int, timeout: float) -> None:
        """So many ``batches`` may be at the encoders. An ``interactive`` step waits only ``timeout`` seconds."""
        self._room = requests
        self._timeout = timeout
        self._batches = asyncio.Semaphore(batches)
        self._decoders = ThreadPoolExecutor(decoders, initializer=LIMITS.set, initargs=(limits,))

    @contextmanager
    def entered(self) -> Iterator[None]:
        if not self._room:
            raise Busy
        self._room -= 1
        try:
            yield
        finally:
            self._room += 1

    async def decode(self, function: Callable[..., Any], *args: Any, interactive: bool = False) -> Any:
        answer = asyncio.wrap_future(job := self._decoders.submit(function, *args))
        if interactive:
            await asyncio.wait([answer], timeout=self._timeout)
            if job.cancel():
                raise Busy
        return await answer

    @asynccontextmanager
    async def at_the_encoders(self, interactive: bool) -> AsyncIterator[None]:
        try:
            await asyncio.wait_for(self._batches.acquire(), self._timeout if interactive else None)
        except TimeoutError:
            raise Busy from None
        try:
            yield
        finally:
            self._batches.release()
