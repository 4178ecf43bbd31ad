"""Fit encoder and index actors into a cluster, or say why they don't fit.

Ray waits for ever for an actor that it can't place, and for a task when actors hold every CPU.
So the sums are done here first.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from forte_ray.encoders.embedding import default_batch_size
from forte_ray.encoders.kinds import costs_of, decoding_share
from forte_ray.encoders.precisions import fast_precisions
from forte_ray.errors import InputError
from forte_ray.notes import note
from forte_ray.options.shared import RunOptions
from forte_ray.schema.encoder_spec import EncoderSpec

_MAX_THREADS = 4  # beyond this, more actors beat more threads
_CALLS_PER_GPU = 3  # while one is in the encoders, the others are decoded or searched
# One process's Python can't keep a large GPU busy, so several actors share it where the cores allow.
_MOST_ACTORS_PER_GPU, _CORES_PER_ACTOR, _GPU_BYTES_PER_ACTOR = 3, 2, 12 << 30
DECODERS_PER_GPU = 12  # cores, for encoders that take so many operations for an image: see docs/clusters.md
_USUAL_COST = 80e9
_GPU_DECODING_GAIN = 8  # a core reads and checks so many files in the time that it decodes one
_MOST_DECODERS_PER_GPU = 48  # with more, the actor's own work on each row is the limit
_INDEX_SHARE = 0.5  # of the memory of a GPU or a machine
_SLOTS_PER_POOL = 4  # with fewer, pools can't be sized closely to their costs


@dataclass(frozen=True)
class Node:
    """What is free on one machine."""

    cpus: int
    gpus: int = 0
    memory: float = math.inf


@dataclass(frozen=True)
class Hardware:
    nodes: Sequence[Node]
    gpu_memory: int = 0  # of the smallest GPU. 0 if none can be used
    autoscaling: bool = False
    gpu_precisions: Sequence[str] = ()
    gpu_samplings: Sequence[str] = ()  # the kinds of JPEG file that all its GPUs can decode
    gpu_remark: str | None = None  # why they don't decode the other kinds

    def precisions(self) -> Sequence[str]:
        """Return the fast precisions, the fastest first.

        The workers' CPUs are taken to be like the driver's. If they aren't, that costs only speed.
        """
        return self.gpu_precisions if self.gpus else fast_precisions(gpu=False)

    @property
    def cpus(self) -> int:
        return sum(node.cpus for node in self.nodes)

    @property
    def gpus(self) -> int:
        return sum(node.gpus for node in self.nodes) if self.gpu_memory else 0


@dataclass(frozen=True)
class Pool:
    encoders: tuple[str, ...]  # each of its actors holds all of these
    actors: int
    cpus: int  # reserved by each actor
    gpus: float
    threads: int
    batch_size: int
    grows: bool = False  # beyond `actors`, as machines join
    gpu_samplings: Sequence[str] = ()  # the kinds of JPEG file that its actors decode themselves
    images: float = math.inf  # about how many each actor will embed

    @property
    def calls(self) -> int:
        """The chunks that an actor works on at once."""
        return _CALLS_PER_GPU if self.gpus else 1


@dataclass(frozen=True)
class IndexPlan:
    """Actors that hold an index. They reserve no CPU: the task that asks them waits meanwhile."""

    holders: int  # together they hold one copy
    replicas: int
    gpus: float  # of each
    threads: int

    def __str__(self) -> str:
        where = f"{self.gpus:g} GPU" if self.gpus else f"{self.threads} CPU thread(s)"
        return f"the index in {self.replicas} replica(s) of {self.holders} actor(s) with {where} each"


@dataclass(frozen=True)
class Plan:
    pools: Sequence[Pool]
    index: IndexPlan | None  # None if each actor of the last pool holds a copy
    decoders: int  # CPUs left for the tasks that read and decode
    decoders_wanted: int  # to keep the encoders' GPUs busy

    def for_job(self, rows: int, chunks: float) -> "Plan":
        """Return the plan for a job of about this size, with no more actors than it has chunks."""
        pools = [
            pool if pool.actors < chunks else replace(pool, actors=int(chunks), grows=False)
            for pool in self.pools
        ]
        return replace(self, pools=[replace(pool, images=rows / pool.actors) for pool in pools])

    def __str__(self) -> str:
        parts = [
            f"{' + '.join(pool.encoders)} in {pool.actors} actor(s) with "
            + (f"{pool.gpus:g} GPU each" if pool.gpus else f"{pool.threads} CPU thread(s) each")
            for pool in self.pools
        ]
        parts += ["the GPUs decode JPEG files"] if self.pools[0].gpu_samplings else []
        parts += [str(self.index)] if self.index else []
        if self.decoders < self.decoders_wanted:
            parts.append(
                f"{self.decoders} CPU(s) decode, and the GPUs may idle with fewer than {self.decoders_wanted}"
            )
        return "; ".join(parts)


def require_cpu(hardware: Hardware) -> None:
    if hardware.cpus < 1:
        raise InputError(
            "The cluster has no free CPU to read the source with. Wait for its other jobs, or add a worker."
        )


def index_room(hardware: Hardware) -> float:
    """Return the bytes that indexes may take in the memory of the cluster's machines."""
    return sum(node.memory for node in hardware.nodes if node.cpus) * _INDEX_SHARE


def plan_index(hardware: Hardware, size: int, shards: int, gpus: int, share: float = 1) -> IndexPlan:
    """Plan as many copies of an index of ``size`` bytes as fit on a share of each of some GPUs, or else on CPUs."""
    if gpus and share:
        least = max(1, math.ceil(size / (hardware.gpu_memory * share * _INDEX_SHARE)))
        holders = math.ceil(shards / (shards // least)) if least <= shards else math.inf
        if holders <= gpus:
            return IndexPlan(int(holders), gpus // int(holders), share, 1)
        note(
            "index_on_cpu",
            f"The index, of {size / 2**30:.1f} GiB in {shards} shard(s), doesn't fit on the GPUs that are free "
            "for it, so it is searched on CPUs, which is far slower. Add GPUs, or fit with more --shards.",
        )
    nodes = [node for node in hardware.nodes if node.cpus]
    slots = sum(max(1, node.cpus // _MAX_THREADS) for node in nodes)
    holders = min(shards, slots)
    room = index_room(hardware) / max(size, 1)
    replicas = max(1, int(min(slots // holders, room)))
    threads = min(max(node.cpus for node in nodes), math.ceil(hardware.cpus / (holders * replicas)))
    return IndexPlan(holders, replicas, 0, threads)


def make_plan(
    hardware: Hardware,
    specs: Sequence[EncoderSpec],
    options: RunOptions,
    index_bytes: int = 0,
    shards: int = 1,
    most_per_gpu: int = _MOST_ACTORS_PER_GPU,
) -> Plan:
    """Plan actors for these encoders, and for an index that is searched as they run.

    Raises ``InputError`` if what the options insist on doesn't fit the cluster.
    """
    require_cpu(hardware)
    if options.gpus_per_actor and not hardware.gpus:
        raise InputError(
            f"--gpus-per-actor is {options.gpus_per_actor:g}, but the cluster has no free GPU that torch can use. "
            "Add one, or leave the option out."
        )
    on_gpus = hardware.gpus and options.gpus_per_actor != 0
    if on_gpus:
        slots = _gpu_slots(hardware, specs, options, index_bytes, shards, most_per_gpu)
    else:
        slots = _cpu_slots(hardware, specs, options, index_bytes, shards)
    if slots.pooled and len(specs) > 1:
        pools = _by_cost(costs_of(specs), slots.count, slots.actor)
    else:
        pools = [replace(slots.actor, encoders=tuple(spec.name for spec in specs), actors=slots.count)]
    decoders = hardware.cpus - sum(pool.cpus * pool.actors for pool in pools)
    return Plan(pools, slots.index, decoders, slots.decoders_wanted)


@dataclass(frozen=True)
class _Slots:
    """The room for encoder actors, before it is shared out between the encoders."""

    count: int
    actor: Pool  # what each one reserves
    pooled: bool  # each encoder is to have a pool of its own
    index: IndexPlan | None
    decoders_wanted: int = 0


def _decoders_per_gpu(specs: Sequence[EncoderSpec]) -> int:
    """Return the cores that keep one GPU fed. Smaller encoders get through more images, and so need more."""
    wanted = round(DECODERS_PER_GPU * _USUAL_COST / sum(costs_of(specs).values()))
    return min(max(wanted, 1), _MOST_DECODERS_PER_GPU)


def _index_fits(hardware: Hardware, size: int, per_gpu: int, share: float) -> bool:
    """Return whether each of so many actors on a GPU, with this share of it, has room for a copy of the index."""
    on_machines = (node.memory / (node.gpus * per_gpu) for node in hardware.nodes if node.gpus)
    return size <= min(hardware.gpu_memory * share, *on_machines) * _INDEX_SHARE


def _actors_per_gpu(hardware: Hardware, index_bytes: int, most: int) -> int:
    cores = min(node.cpus // node.gpus for node in hardware.nodes if node.gpus)
    count = min(most, cores // _CORES_PER_ACTOR, hardware.gpu_memory // _GPU_BYTES_PER_ACTOR)
    return next((n for n in range(count, 1, -1) if _index_fits(hardware, index_bytes, n, 1 / n)), 1)


def _gpu_slots(
    hardware: Hardware,
    specs: Sequence[EncoderSpec],
    options: RunOptions,
    index_bytes: int,
    shards: int,
    most_per_gpu: int,
) -> _Slots:
    gpus = hardware.gpus
    pooled = options.encoder_plan == "pools"
    usual = math.ceil(len(specs) / gpus) if pooled else _actors_per_gpu(hardware, index_bytes, most_per_gpu)
    share = options.gpus_per_actor or _round_down(1 / usual)
    per_gpu = math.floor(1 / share + 1e-9)
    nodes = [node for node in hardware.nodes if node.gpus]

    index = None
    if not _index_fits(hardware, index_bytes, per_gpu, share):
        index = plan_index(hardware, index_bytes, shards, gpus - 1)
        if index.gpus:
            index = replace(index, replicas=max(1, gpus // 2 // index.holders))
            gpus -= index.holders * index.replicas
        elif gpus == 1:
            note(
                "index_on_cpu",
                "The index doesn't fit on the GPU beside the encoders, so it is searched on CPUs.",
            )

    # Pixels that one pool's GPU had decoded would have to travel on to the next pool.
    samplings = () if pooled and len(specs) > 1 else hardware.gpu_samplings
    decoders = math.ceil(_decoders_per_gpu(specs) / (_GPU_DECODING_GAIN if samplings else 1))
    # Decoders give way to an actor by their priority, so it reserves a CPU only if they have enough.
    has_spare_cpus = all(node.cpus >= (per_gpu + decoders) * node.gpus for node in nodes)
    # A pool that grew could take the GPU of an index actor, or another pool's, that is starting again.
    grows = not (index and index.gpus) and (hardware.autoscaling or not pooled)
    batch_size = options.batch_size or default_batch_size(gpu=True)
    actor = Pool((), 1, int(has_spare_cpus), share, 1, batch_size, grows, samplings)
    return _Slots(per_gpu * gpus, actor, pooled, index, decoders * gpus)


def _cpu_slots(
    hardware: Hardware, specs: Sequence[EncoderSpec], options: RunOptions, index_bytes: int, shards: int
) -> _Slots:
    count, threads = _cpu_layout(hardware, len(specs), options.encoder_plan)
    has_room_for_pools = count >= _SLOTS_PER_POOL * len(specs)
    pooled = options.encoder_plan == "pools" or (options.encoder_plan == "auto" and has_room_for_pools)
    room = min(node.memory / (node.cpus // threads) for node in hardware.nodes if node.cpus >= threads)
    index = plan_index(hardware, index_bytes, shards, 0) if index_bytes > room * _INDEX_SHARE else None
    batch_size = options.batch_size or default_batch_size(gpu=False)
    # Reserving fewer CPUs than it uses leaves room for the tasks that feed an actor.
    cpus = threads - math.ceil(threads * decoding_share(specs))
    actor = Pool((), 1, cpus, 0, threads, batch_size, grows=hardware.autoscaling and cpus > 0)
    return _Slots(count, actor, pooled, index)


def _round_down(share: float) -> float:
    return math.floor(share * 10_000) / 10_000  # Ray counts resources in ten-thousandths


def _cpu_layout(hardware: Hardware, encoders: int, encoder_plan: str) -> tuple[int, int]:
    """Return how many actors to run, and the threads of each, to keep the most cores busy."""
    layouts = [(sum(node.cpus // t for node in hardware.nodes), t) for t in range(_MAX_THREADS, 0, -1)]
    least = encoders if encoder_plan == "pools" else 1
    threaded = [(slots, threads) for slots, threads in layouts if slots >= least and threads > 1]
    return max(threaded, key=lambda layout: layout[0] * layout[1], default=layouts[-1])


def _by_cost(costs: Mapping[str, float], slots: int, actor: Pool) -> list[Pool]:
    """Share the slots out between the encoders. Each further actor goes to the pool that is slowest without it."""
    if slots < len(costs):
        raise InputError(
            f"A pool for each of {len(costs)} encoders can't be scheduled: the cluster has room for "
            f"{slots} actor(s). Leave out --encoder-plan, so that they share, or add resources."
        )
    actors = dict.fromkeys(costs, 1)
    for _ in range(slots - len(costs)):
        actors[max(costs, key=lambda name: costs[name] / actors[name])] += 1
    return [replace(actor, encoders=(name,), actors=count) for name, count in actors.items()]
