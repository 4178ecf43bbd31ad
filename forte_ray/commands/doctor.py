"""``forte-ray doctor``."""

from dataclasses import dataclass, replace
from typing import Any, Unpack

import ray
from ray.exceptions import RayError

from forte_ray.checkup import Check, Checkup, check_machine
from forte_ray.cluster.connection import cluster
from forte_ray.cluster.options import Options, RunOptions
from forte_ray.cluster.plan import DECODERS_PER_GPU
from forte_ray.cluster.survey import run_on
from forte_ray.forms import typed

_SECONDS = 600  # for all machines, which are tried at once


@dataclass(frozen=True)
class DoctorSummary:
    machines: list[Checkup]
    advice: list[str]  # about the cluster as a whole

    @property
    def passed(self) -> bool:
        return all(machine.passed for machine in self.machines)

    def __str__(self) -> str:
        parts = []
        for own in self.machines:
            lines = [f"{own.machine}: {own.device}" if own.device else own.machine]
            lines += [
                f"  {c.name.capitalize():9}{'ok' if c.passed else 'FAILED':8}{c.found}" for c in own.checks
            ]
            lines += [f"  {', '.join(' '.join(pair) for pair in own.versions.items())}"] * bool(own.versions)
            parts.append("\n".join([*lines, *(f"  Advice: {line}" for line in own.advice)]))
        failed, count = sum(not own.passed for own in self.machines), len(self.machines)
        outcome = f"{failed} of {count} machine(s) failed." if failed else f"All {count} machine(s) passed."
        return "\n\n".join([*parts, "\n".join([*(f"Advice: {line}" for line in self.advice), outcome])])


@typed
def doctor(**run_options: Unpack[RunOptions]) -> DoctorSummary:
    """On each machine of a cluster, run a matrix product, an encoder and a search, and check their results.

    Parameters
    ----------
    **run_options
        ``address``, ``verbose``, and ``gpus_per_actor``, where 0 tries CPUs alone. The others have no effect.

    Returns
    -------
    DoctorSummary
        Whether all ``passed``, and each machine's rates, versions and advice.

    Raises
    ------
    InputError
        If the cluster can't be joined.
    """
    options = Options(**run_options)
    with cluster(options):
        nodes = [node for node in ray.nodes() if node["Alive"]]
        gpus = [bool(node["Resources"].get("GPU")) and options.gpus_per_actor != 0 for node in nodes]
        tasks = [
            run_on(n["NodeID"], check_machine, gpu, gpus=0.01 * gpu)
            for n, gpu in zip(nodes, gpus, strict=True)
        ]
        _, late = ray.wait(tasks, num_returns=len(tasks), timeout=_SECONDS)
        machines = [_outcome(node, task, task in late) for node, task in zip(nodes, tasks, strict=True)]
        return DoctorSummary(machines, _advice(machines, ray.cluster_resources()))


def _outcome(node: dict[str, Any], task: ray.ObjectRef, late: bool) -> Checkup:
    name = f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
    if late:
        ray.cancel(task)
        why = f"no answer in {_SECONDS // 60} minutes. Other jobs may hold all of its GPUs"
    else:
        try:
            return replace(ray.get(task), machine=name)
        except RayError as error:
            cause = getattr(error, "cause", None) or "its process died"
            why = f"{cause}. Install the same forte-ray there as here"
    return Checkup(name, checks=[Check("start", False, why)])


def _advice(machines: list[Checkup], resources: dict[str, float]) -> list[str]:
    advice = []
    for name in dict.fromkeys(name for own in machines for name in own.versions if name != "CUDA"):
        if len(found := {own.versions[name].partition("+")[0] for own in machines if own.versions}) > 1:
            advice.append(
                f"The machines have {name} {' and '.join(sorted(found))}. Install one version on all."
            )
    cpus, wanted = resources.get("CPU", 0), DECODERS_PER_GPU * resources.get("GPU", 0)
    if cpus < wanted:
        advice.append(
            f"The GPUs may wait for decoding: it takes about {wanted:g} CPUs, and there are {cpus:g}."
        )
    return advice
