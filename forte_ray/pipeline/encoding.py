"""Pools of encoder actors."""

import socket
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import pyarrow as pa
import ray.data

from forte_ray.encoders.embedding import Embedder
from forte_ray.encoders.spec import EncoderSpec
from forte_ray.errors import InputError
from forte_ray.pipeline.faults import TASK_RETRIES
from forte_ray.pipeline.plan import Plan, Pool
from forte_ray.pipeline.reading import sealed, unsealed


class Encode:
    """An actor of one pool."""

    def __init__(self, pool: Pool, specs: Sequence[EncoderSpec], precision: str) -> None:
        """``specs`` starts with this pool's encoders, and goes on with those of later pools."""
        import torch

        torch.set_num_threads(pool.threads)  # Ray would allow only as many as the CPUs reserved
        own = len(pool.encoders)
        self._embed: Embedder | InputError
        try:
            self._embed = Embedder(
                specs[:own], specs[own:], gpu=pool.gpus > 0, precision=precision, batch_size=pool.batch_size
            )
        except InputError as error:  # raised from here, it would reach the driver only as a dead actor
            self._embed = InputError(f"On {socket.gethostname()}: {error}")

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        if isinstance(self._embed, InputError):
            raise self._embed
        for table in unsealed(block):
            yield sealed(self._embed(table))


@contextmanager
def through_pools(
    pixels: ray.data.Dataset, chunks: int, specs: Sequence[EncoderSpec], plan: Plan, precision: str
) -> Iterator[ray.data.Dataset]:
    """After a fault Ray Data lets its actors linger, and they would hold the room that the next try needs."""
    names: list[str] = []

    def named() -> dict[str, str]:
        names.append(f"encoder-{uuid.uuid4().hex}")
        return {"name": names[-1]}

    for pool in plan.pools:
        pixels = pixels.map_batches(
            Encode,
            fn_constructor_args=(pool, specs, precision),
            batch_format="pyarrow",
            batch_size=1,  # a row is a whole chunk
            compute=ray.data.ActorPoolStrategy(size=min(pool.actors, chunks)),
            num_cpus=pool.cpus,
            num_gpus=pool.gpus,
            max_task_retries=TASK_RETRIES,
            ray_remote_args_fn=named,
        )
        specs = specs[len(pool.encoders) :]
    try:
        yield pixels
    finally:
        for name in names:
            with suppress(ValueError):  # it is gone already
                ray.kill(ray.get_actor(name))
