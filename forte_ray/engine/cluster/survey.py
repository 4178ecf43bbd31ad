"""What a cluster has to offer, and what its machines can see."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayError, WorkerCrashedError

from forte_ray.encoders.gpu_probe import Gpu, early_probe, probe_gpu
from forte_ray.engine.cluster import internals
from forte_ray.engine.cluster.faults import TASK_RETRIES
from forte_ray.engine.cluster.plan import Hardware, Node
from forte_ray.errors import InputError, MachineFault, first_line
from forte_ray.notes import note
from forte_ray.storage.paths import Location, Outage

ARRIVAL_SECONDS = 600  # for a machine to join
_AUTOSCALER_SECONDS = 15  # it looks at the demand every 5
_PROBE_SECONDS = 120
_WINDING_DOWN_SECONDS = 20
_SETTLING_SECONDS = 3  # for the actors of the last job to hand their resources back


def run_on(
    node: str, function: Callable[..., Any], *args: Any, gpus: float = 0, retries: int = TASK_RETRIES
) -> ray.ObjectRef:
    placed = ray.remote(function).options(
        num_cpus=0, num_gpus=gpus, max_retries=retries, label_selector={"ray.io/node-id": node}
    )
    return placed.remote(*args)


def _settle(seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        free = ray.available_resources()
        total = ray.cluster_resources()
        if all(free.get(kind) == total.get(kind) for kind in ("CPU", "GPU")):
            return
        time.sleep(0.1)


def _await(kind: str, if_offered: bool = False) -> bool:
    """Return whether a CPU or a GPU comes free in time. The waiting task is what makes an autoscaler add a machine.

    With ``if_offered``, the wait is short unless an autoscaler starts a machine.
    """
    if ray.available_resources().get(kind, 0) >= 1:
        return True
    task = ray.remote(lambda: None).options(num_cpus=int(kind == "CPU"), num_gpus=int(kind == "GPU")).remote()
    if not if_offered or _is_offered(kind, task):
        note(
            "waiting",
            f"Waiting up to {ARRIVAL_SECONDS // 60} minutes for a worker with a free {kind}.",
        )
        if not ray.wait([task], timeout=ARRIVAL_SECONDS)[0] and if_offered and kind == "GPU":
            note("no_gpu", "The autoscaler's GPU worker did not come in time, so this runs on CPUs.")
    if not ray.wait([task], timeout=0)[0]:  # cancelling a task just as it ends can abort Ray's driver
        ray.cancel(task)
        return False
    _settle(_SETTLING_SECONDS)
    return kind in ray.cluster_resources()


def _is_offered(kind: str, task: ray.ObjectRef) -> bool:
    """Return whether an autoscaler takes up a waiting task. Ray publishes no list of what one could add."""
    deadline = time.monotonic() + _AUTOSCALER_SECONDS
    while time.monotonic() < deadline and not ray.wait([task], timeout=0.25)[0]:
        demand = internals.demand_for(kind)
        if demand.refused or demand.launching:
            return not demand.refused
    return False


def survey(gpus: bool = True, earlier: Hardware | None = None) -> Hardware:
    """Return what is free now, after a wait for missing machines. ``earlier`` is what the last try had."""
    _settle(_WINDING_DOWN_SECONDS if earlier else _SETTLING_SECONDS)
    if gpus and earlier and earlier.gpu_memory and not _await("GPU"):
        raise MachineFault(
            "The cluster has lost its GPUs, and none has come back. Add one, or go on with CPUs by giving "
            "--gpus-per-actor 0."
        )
    if gpus and not (earlier or internals.started_here()):
        _await("GPU", if_offered=True)
    if earlier or not ray.cluster_resources().get("CPU"):
        _await("CPU")
    elif not internals.started_here():
        _await("CPU", if_offered=True)
    return _hardware(internals.free_by_node(), gpus)


def whole_cluster(gpus: bool = True) -> Hardware:
    """Do as ``survey`` does, for work that will start later. What is busy now counts too."""
    if gpus and not internals.started_here() and not ray.cluster_resources().get("GPU"):
        _await("GPU", if_offered=True)
    return _hardware({node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}, gpus)


def _hardware(resources: dict[str, dict[str, float]], gpus: bool) -> Hardware:
    nodes = {
        name: Node(int(free.get("CPU", 0)), int(free.get("GPU", 0)), int(free.get("memory", 0)))
        for name, free in resources.items()
    }
    gpu = Gpu()
    if gpus and (with_gpus := [name for name, node in nodes.items() if node.gpus]):
        gpu = smallest_gpu(with_gpus)
    elif gpus and ray.cluster_resources().get("GPU"):
        note("no_gpu", "None of the cluster's GPUs is free, so this runs on CPUs.")
    return Hardware(
        list(nodes.values()),
        gpu.memory,
        internals.has_managed_machines(),
        gpu.precisions,
        gpu.samplings,
        gpu.remark,
    )


def smallest_gpu(nodes: Sequence[str]) -> Gpu:
    """Return what the GPUs of all these machines have. If none can use its GPU, that is nothing, with a warning."""
    early = early_probe() if len(nodes) == 1 else None
    answers = [early] if early else _probed(nodes)
    faults = [answer for answer in answers if isinstance(answer, str)]
    usable = [answer for answer in answers if isinstance(answer, Gpu)]
    if faults and usable:  # Ray would put actors there all the same
        raise MachineFault(faults[0])
    if not usable:
        note(
            "no_gpu",
            f"The cluster's GPUs can't be used, so this runs on CPUs. {next(iter(faults), 'All are busy.')}",
        )
        return Gpu()
    return Gpu.least_of(usable)


def _probed(nodes: Sequence[str], decoder: bool = True) -> list[Gpu | str]:
    """Return the answers that come in time. Where a probe's process dies, it is tried without the GPU's decoder."""
    probes = {run_on(node, probe_gpu, decoder, gpus=0.01, retries=0): node for node in nodes}
    answered, late = ray.wait(list(probes), num_returns=len(probes), timeout=_PROBE_SECONDS)
    for probe in late:
        ray.cancel(probe)
    answers = []
    crashed = []
    for probe in answered:
        with suppress(RayError):  # the machine has gone
            try:
                answers.append(ray.get(probe))
            except WorkerCrashedError:
                crashed.append(probes[probe])
    return answers + (_probed(crashed, decoder=False) if crashed and decoder else [])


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
                "Use a disk that all of them mount, or a bucket with credentials on every machine."
            )
