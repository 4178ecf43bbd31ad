"""Single images and bulky requests wait apart, so that no upload holds up a small image for long."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from starlette.exceptions import HTTPException

from forte_ray.images.formats import LIMITS, Limits
from forte_ray.serving.guards import BUSY, LANE_HEADER, RETRY_AFTER


class Busy(HTTPException):
    def __init__(self) -> None:
        super().__init__(429, BUSY, RETRY_AFTER | {LANE_HEADER: "full"})


class Lane:
    def __init__(self, limits: Limits, requests: int, decoders: int, batches: int, patience: float) -> None:
        """So many ``batches`` may be at the encoders. A ``hurried`` step waits only ``patience`` seconds."""
        self._room, self._patience, self._batches = requests, patience, asyncio.Semaphore(batches)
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

    async def decode(self, function: Callable[..., Any], *args: Any, hurried: bool = False) -> Any:
        answer = asyncio.wrap_future(job := self._decoders.submit(function, *args))
        if hurried:
            await asyncio.wait([answer], timeout=self._patience)
            if job.cancel():
                raise Busy
        return await answer

    @asynccontextmanager
    async def at_the_encoders(self, hurried: bool) -> AsyncIterator[None]:
        try:
            await asyncio.wait_for(self._batches.acquire(), self._patience if hurried else None)
        except TimeoutError:
            raise Busy from None
        try:
            yield
        finally:
            self._batches.release()
