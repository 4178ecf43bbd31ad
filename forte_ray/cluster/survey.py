"""What a cluster has to offer, and what its machines can see."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError

from forte_ray.cluster import internals
from forte_ray.cluster.plan import Hardware, Node
from forte_ray.errors import InputError, MachineFault, first_line, note
from forte_ray.hardware import fast_precisions, gpu_memory
from forte_ray.storage.paths import Location, Outage

ARRIVAL_SECONDS = 600  # for a machine to join
_PROBE_SECONDS = 120
_WINDING_DOWN_SECONDS = 20
_SETTLING_SECONDS = 3  # for the actors of the last job to hand their resources back


def run_on(node: str, function: Callable[..., Any], *args: Any, gpus: float = 0) -> ray.ObjectRef:
    placed = ray.remote(function).options(num_cpus=0, num_gpus=gpus, label_selector={"ray.io/node-id": node})
    return placed.remote(*args)


def _settle(seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        free, total = ray.available_resources(), ray.cluster_resources()
        if all(free.get(kind) == total.get(kind) for kind in ("CPU", "GPU")):
            return
        time.sleep(0.1)


def _await(kind: str) -> bool:
    """Whether one comes free in time. The waiting task is what makes an autoscaler add a machine."""
    if ray.available_resources().get(kind, 0) >= 1:
        return True
    note(f"Waiting up to {ARRIVAL_SECONDS // 60} minutes for a worker with a free {kind}.")
    task = ray.remote(lambda: None).options(num_cpus=int(kind == "CPU"), num_gpus=int(kind == "GPU")).remote()
    came, _ = ray.wait([task], timeout=ARRIVAL_SECONDS)
    if not came:  # cancelling a task just as it ends can abort Ray's driver
        ray.cancel(task)
    _settle(_SETTLING_SECONDS)
    return bool(came)


def survey(gpus: bool = True, had: Hardware | None = None) -> Hardware:
    """What is free now, after a wait for machines that are missing. ``had`` is what an earlier try found."""
    _settle(_WINDING_DOWN_SECONDS if had else _SETTLING_SECONDS)
    offered = internals.on_offer()
    if gpus and had and had.gpu_memory and not _await("GPU"):
        raise MachineFault(
            "The cluster has lost its GPUs, and none has come back. Add one, or go on with CPUs by giving "
            "--gpus-per-actor 0."
        )
    if gpus and "GPU" in offered:
        _await("GPU")
    if had or offered or not ray.cluster_resources().get("CPU"):
        _await("CPU")
    return _hardware(internals.free_by_node(), gpus)


def whole_cluster(gpus: bool = True) -> Hardware:
    """``survey``, for work that will start later: what is busy now counts too."""
    if gpus and "GPU" in internals.on_offer() and not ray.cluster_resources().get("GPU"):
        _await("GPU")
    return _hardware({node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}, gpus)


def _hardware(resources: dict[str, dict[str, float]], gpus: bool) -> Hardware:
    nodes = {
        name: Node(int(own.get("CPU", 0)), int(own.get("GPU", 0)), int(own.get("memory", 0)))
        for name, own in resources.items()
    }
    offered, gpu = internals.on_offer(), Gpu()
    if gpus and (with_gpus := [name for name, node in nodes.items() if node.gpus]):
        gpu = smallest_gpu(with_gpus)
    elif gpus and ("GPU" in offered or ray.cluster_resources().get("GPU")):
        note("None of the cluster's GPUs is free, so this runs on CPUs.")
    return Hardware(list(nodes.values()), gpu.memory, bool(offered), gpu.precisions)


class Gpu(NamedTuple):
    memory: int = 0
    precisions: Sequence[str] = ()


def _probe() -> Gpu | str:
    try:
        return Gpu(gpu_memory(), fast_precisions(gpu=True))
    except MachineFault as fault:
        return str(fault)


def smallest_gpu(nodes: Sequence[str]) -> Gpu:
    """What the GPUs of all these machines have. Nothing, with a note, if none of them can use its own."""
    probes = [run_on(node, _probe, gpus=0.01) for node in nodes]
    answered, late = ray.wait(probes, num_returns=len(probes), timeout=_PROBE_SECONDS)
    for probe in late:
        ray.cancel(probe)
    answers = []
    for probe in answered:
        with suppress(RayError):  # the machine has gone
            answers.append(ray.get(probe))
    faults, found = [a for a in answers if isinstance(a, str)], [a for a in answers if isinstance(a, Gpu)]
    if faults and found:  # Ray would put actors there all the same
        raise MachineFault(faults[0])
    if not found:
        note(f"The cluster's GPUs can't be used, so this runs on CPUs. {next(iter(faults), 'All are busy.')}")
        return Gpu()
    return Gpu(min(gpu.memory for gpu in found), min((gpu.precisions for gpu in found), key=len))


def _first_unseen(files: Sequence[Location]) -> str | None:
    for file in files:
        try:
            if not file.file():
                return f"{file} is not there"
        except Outage:
            raise
        except OSError as error:
            return f"{file}: {first_line(error)}"
    return None


def require_shared(files: Sequence[Location]) -> None:
    """Refuse paths that only the driver can see, before results are scattered over other machines' disks."""
    here = ray.get_runtime_context().get_node_id()
    nodes = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    problems = ray.get([run_on(node["NodeID"], _first_unseen, files) for node in nodes])
    for node, problem in zip(nodes, problems, strict=True):
        if problem:
            raise InputError(
                f"The cluster's machine {node['NodeManagerAddress']} can't see what the driver sees: {problem}. "
                "Use a disk that all of them mount, or S3 with credentials on every machine."
            )
