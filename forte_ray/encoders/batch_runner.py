"""Forward passes, shared out between a CPU's threads.

Threads that each run a pass of their own never wait for each other. Threads that share one meet after every
operation, so all of them stall whenever another process takes a core.
"""

import math
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from forte_ray.encoders.base import Encoder


class BatchRunner:
    """Runs several encoders. Calls from several threads take turns, so that a device holds one batch's activations."""

    def __init__(self, encoders: Sequence[Encoder], batch_size: int, threads: int | None) -> None:
        self._encoders = encoders
        self._batch_size = batch_size
        self._turn = threading.Lock()
        self._threads = self._set_threads(threads)
        self._workers = ThreadPoolExecutor(self._threads)
        started = threading.Barrier(self._threads)

        def keep_to_one_core(_: int) -> None:
            self._set_threads(1)
            started.wait()

        if self._threads > 1:
            list(self._workers.map(keep_to_one_core, range(self._threads)))
            self._set_threads(self._threads)  # for threads that start later

    def _set_threads(self, count: int | None) -> int:
        return max(encoder.threads(count) for encoder in self._encoders)

    def __call__(
        self, encoders: Sequence[Encoder], images: Sequence[Sequence[np.ndarray]]
    ) -> list[np.ndarray]:
        """Return a matrix for each encoder. ``images`` has a list for each encoder, in its geometry."""
        pairs = list(zip(encoders, images, strict=True))
        count = max(map(len, images))
        if not 1 < self._threads <= count * len(pairs):
            with self._turn:
                return [encoder(pixels, self._batch_size) for encoder, pixels in pairs]
        step = min(self._batch_size, math.ceil(count / self._threads))
        jobs = [
            [
                self._workers.submit(encoder, pixels[start : start + step], step)
                for start in range(0, max(1, len(pixels)), step)
            ]
            for encoder, pixels in pairs
        ]
        try:
            return [np.vstack([job.result() for job in encoder_jobs]) for encoder_jobs in jobs]
        finally:
            for job in (job for encoder_jobs in jobs for job in encoder_jobs):
                job.cancel()
