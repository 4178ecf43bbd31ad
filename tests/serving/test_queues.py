import asyncio
import threading
from types import SimpleNamespace

import pytest

from forte_ray.images.formats import Limits
from forte_ray.serving.gateway import Gateway
from forte_ray.serving.queues import Backlog, Busy, RequestQueue
from forte_ray.serving.replicas import Unavailable


def test_held_up_decoders_refuse_requests_and_fail_the_health_check():
    async def run():
        lane, free, ran = (
            RequestQueue(Limits(), 2, decoders=1, batches=1, timeout=0.05),
            threading.Event(),
            [],
        )
        gateway = SimpleNamespace(_single=lane, engine=SimpleNamespace(check=lambda: asyncio.sleep(0)))
        held = asyncio.create_task(lane.decode(free.wait))
        await asyncio.sleep(0)
        try:
            with pytest.raises(Busy):
                await lane.decode(ran.append, 1, interactive=True)
            with pytest.raises(Unavailable):
                await Gateway.check(gateway)
        finally:
            free.set()
        assert await held and await lane.decode(len, ran) == 0

    asyncio.run(run())


def test_rows_that_others_would_make_late_are_refused(monkeypatch):
    clock, backlog = [0.0], Backlog()
    monkeypatch.setattr("forte_ray.serving.queues.time", SimpleNamespace(monotonic=lambda: clock[0]))
    for _ in range(20):
        with backlog.holding(8, deadline=clock[0] + 1):  # alone, it is never refused
            clock[0] += 4
        clock[0] += 100
    assert backlog.pace == pytest.approx(0.5, rel=0.01)
    with backlog.holding(4, None), backlog.holding(1, clock[0] + 3), pytest.raises(Busy):
        backlog.holding(2, clock[0] + 3).__enter__()
