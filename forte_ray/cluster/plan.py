"""Fit encoder and shard actors into a cluster, or say why they don't fit.

Ray waits for ever for an actor that it can't place, and for a task when actors hold every CPU.
So the sums are done here first.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from forte_ray.cluster.options import Options
from forte_ray.encoders.embedding import default_batch_size
from forte_ray.errors import InputError

SHARD_BYTES = 512 << 20  # of vectors in one shard, unless the user sets the count
_MAX_THREADS = 4  # beyond this, more actors beat more threads
_MIN_GPU_SHARE = 0.01
_SHARDS_PER_GPU = 8  # each takes about a gigabyte of it, with its CUDA context
_DECODERS_PER_GPU = 12  # cores: see docs/sizing.md


@dataclass(frozen=True)
class Node:
    """What is free on one machine."""

    cpus: int
    gpus: int = 0


@dataclass(frozen=True)
class Hardware:
    nodes: Sequence[Node]
    torch_gpu: bool = False  # whether the installed builds can use the GPUs
    faiss_gpu: bool = False

    @property
    def cpus(self) -> int:
        return sum(node.cpus for node in self.nodes)

    @property
    def gpus(self) -> int:
        return sum(node.gpus for node in self.nodes)


@dataclass(frozen=True)
class Pool:
    encoders: tuple[str, ...]  # each of its actors holds all of these
    actors: int
    cpus: int  # reserved by each actor
    gpus: float
    threads: int
    batch_size: int


@dataclass(frozen=True)
class Plan:
    pools: Sequence[Pool]
    shard_gpus: float  # for each shard actor. They reserve no CPU: the task that asks them waits meanwhile.
    shard_threads: int
    decoders: int  # CPUs left for the tasks that read and decode
    decoders_wanted: int  # to keep the encoders' GPUs busy

    def __str__(self) -> str:
        parts = [
            f"{' + '.join(pool.encoders)} in {pool.actors} actor(s) with "
            + (f"{pool.gpus:g} GPU each" if pool.gpus else f"{pool.threads} CPU thread(s) each")
            for pool in self.pools
        ]
        if self.decoders < self.decoders_wanted:
            parts.append(
                f"{self.decoders} CPU(s) decode, and the GPUs may idle with fewer than {self.decoders_wanted}"
            )
        return "; ".join(parts)


def default_shards(rows: int, width: int) -> int:
    """``width`` is that of all encoders together. It depends on the data alone, as the model does."""
    return max(1, math.ceil(rows * width * 4 / SHARD_BYTES))


def make_plan(hardware: Hardware, encoders: Sequence[str], shards: int, options: Options) -> Plan:
    """A plan for these encoders and shards running at the same time."""
    if hardware.cpus < 1:
        raise InputError(
            "The cluster has no free CPU to read the source with. Wait for its other jobs, or add a worker."
        )
    share = options.gpus_per_actor
    on_gpu = hardware.torch_gpu and share != 0 and bool(encoders)
    tiled = hardware.torch_gpu and share is None and shards <= _SHARDS_PER_GPU * hardware.gpus
    gpu_shards = shards if tiled or (hardware.faiss_gpu and share != 0) else 0
    if share and encoders and not on_gpu:
        raise InputError(
            f"--gpus-per-actor is {share:g}, but the cluster has no free GPU that torch can use. "
            "Add one, or leave the option out."
        )

    if on_gpu or gpu_shards:
        # Every GPU actor takes the same share, so that Ray's packing leaves no unusable gaps.
        gpu_encoders = 0 if not on_gpu else 1 if options.encoder_plan == "shared" else len(encoders)
        share = share or _round_down(1 / (gpu_encoders + math.ceil(gpu_shards / hardware.gpus)))
        per_gpu = math.floor(1 / max(share, _MIN_GPU_SHARE) + 1e-9)
        if share < _MIN_GPU_SHARE or per_gpu * hardware.gpus < gpu_shards + on_gpu:
            raise InputError(
                f"{hardware.gpus} GPU(s) can't hold {gpu_shards} shard(s) and {int(on_gpu)} encoder actor(s) at "
                f"{share:g} GPU each. Lower --gpus-per-actor, add GPUs, or fit with fewer --shards."
            )
    if on_gpu:
        assert share
        # An actor mostly waits for its GPU, so decoders come first.
        roomy = all(
            node.cpus >= (per_gpu + _DECODERS_PER_GPU) * node.gpus for node in hardware.nodes if node.gpus
        )
        slots = per_gpu * hardware.gpus - gpu_shards
        actor = Pool((), 1, int(roomy), share, 1, options.batch_size or default_batch_size(gpu=True))
    else:
        slots, threads = _cpu_slots(hardware, len(encoders), options.encoder_plan)
        # Reserving one CPU fewer than it uses leaves room for the tasks that feed an actor.
        actor = Pool((), 1, threads - 1, 0, threads, options.batch_size or default_batch_size(gpu=False))

    largest = max(node.cpus for node in hardware.nodes)
    pools = _pools(encoders, slots, actor, options.encoder_plan)
    return Plan(
        pools,
        shard_gpus=(share or 0) if gpu_shards else 0,
        shard_threads=min(largest, math.ceil(hardware.cpus / max(shards, 1))),
        decoders=hardware.cpus - sum(pool.cpus * pool.actors for pool in pools),
        decoders_wanted=_DECODERS_PER_GPU * hardware.gpus if on_gpu else 0,
    )


def _round_down(share: float) -> float:
    return math.floor(share * 10_000) / 10_000  # Ray counts resources in ten-thousandths


def _cpu_slots(hardware: Hardware, encoders: int, encoder_plan: str) -> tuple[int, int]:
    """How many actors to run, and the threads of each, to keep the most cores busy."""
    layouts = [(sum(node.cpus // t for node in hardware.nodes), t) for t in range(_MAX_THREADS, 0, -1)]
    threaded = [(slots, threads) for slots, threads in layouts if slots and threads > 1]
    if encoder_plan != "shared":
        # A pool of single threads is only for those who insist: the slowest encoder would set the pace.
        choices = layouts if encoder_plan == "pools" else threaded
        if enough := [(slots, threads) for slots, threads in choices if slots >= encoders > 0]:
            return max(enough, key=lambda layout: layout[0] // encoders * layout[1])
        if encoder_plan == "pools":
            return layouts[-1]
    return max(threaded, key=lambda layout: layout[0] * layout[1], default=layouts[-1])


def _pools(encoders: Sequence[str], slots: int, actor: Pool, encoder_plan: str) -> list[Pool]:
    if not encoders:
        return []
    if encoder_plan == "pools" and slots < len(encoders):
        raise InputError(
            f"A pool for each of {len(encoders)} encoders can't be scheduled: the cluster has room for "
            f"{slots} actor(s). Leave out --encoder-plan, so that they share, or add resources."
        )
    shared = encoder_plan == "shared" or slots < len(encoders)
    groups = [tuple(encoders)] if shared else [(encoder,) for encoder in encoders]
    return [replace(actor, encoders=group, actors=slots // len(groups)) for group in groups]
