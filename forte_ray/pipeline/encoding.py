"""Pools of encoder actors."""

import socket
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import pyarrow as pa
import ray.data

from forte_ray.cluster.faults import TASK_RETRIES
from forte_ray.cluster.plan import Plan, Pool
from forte_ray.encoders.embedding import Embedder
from forte_ray.errors import InputError
from forte_ray.inputs.encoder_spec import EncoderSpec
from forte_ray.pipeline.reading import sealed, unsealed

Finish = Callable[[pa.Table], Iterator[pa.Table]]  # from a block of embedded chunks to their receipts

# Ray Data gives the first spare CPUs to reading. With fewer than this, no later task may run until all is read.
_SPARE_CPUS_TO_SHARE = 4


class Encode:
    """An actor of one pool."""

    def __init__(
        self, pool: Pool, specs: Sequence[EncoderSpec], precision: str, finish: Finish | None
    ) -> None:
        """``specs`` starts with this pool's encoders, and goes on with those of later pools."""
        import torch

        torch.set_num_threads(pool.threads)  # Ray would allow only as many as the CPUs reserved
        own, self._finish = len(pool.encoders), finish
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
            embedded = sealed(self._embed(table))
            yield from self._finish(embedded) if self._finish else [embedded]


def finished(dataset: ray.data.Dataset, finish: Finish) -> ray.data.Dataset:
    return dataset.map_batches(finish, batch_format="pyarrow", batch_size=None, max_retries=TASK_RETRIES)


@contextmanager
def through_pools(
    pixels: ray.data.Dataset,
    chunks: int,
    specs: Sequence[EncoderSpec],
    plan: Plan,
    precision: str,
    finish: Finish,
) -> Iterator[ray.data.Dataset]:
    """After a fault Ray Data lets its actors linger, and they would hold the room that the next try needs."""
    names: list[str] = []

    def named() -> dict[str, str]:
        names.append(f"encoder-{uuid.uuid4().hex}")
        return {"name": names[-1]}

    in_tasks = plan.decoders >= _SPARE_CPUS_TO_SHARE
    for pool in plan.pools:
        finishes = pool is plan.pools[-1] and not in_tasks
        pixels = pixels.map_batches(
            Encode,
            fn_constructor_args=(pool, specs, precision, finish if finishes else None),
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
        yield finished(pixels, finish) if in_tasks else pixels
    finally:
        for name in names:
            with suppress(ValueError):  # it is gone already
                ray.kill(ray.get_actor(name))
