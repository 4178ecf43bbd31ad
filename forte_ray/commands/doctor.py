"""``forte-ray doctor``."""

from dataclasses import dataclass, replace
from typing import Any

import ray
from ray.exceptions import RayError

from forte_ray.diagnostics import Check, Checkup, check_machine
from forte_ray.engine.cluster.connection import cluster
from forte_ray.engine.cluster.plan import DECODERS_PER_GPU
from forte_ray.engine.cluster.survey import run_on
from forte_ray.notes import Warned, with_warnings
from forte_ray.options.commands import DoctorOptions
from forte_ray.options.signatures import takes

_SECONDS = 600  # for all machines, which are tried at once


@dataclass(frozen=True)
class DoctorSummary(Warned):
    machines: list[Checkup]
    advice: list[str]  # about the cluster as a whole

    @property
    def passed(self) -> bool:
        return all(machine.passed for machine in self.machines)

    def __str__(self) -> str:
        parts = []
        for machine in self.machines:
            lines = [f"{machine.machine}: {machine.device}" if machine.device else machine.machine]
            for check in machine.checks:
                lines.append(
                    f"  {check.name.capitalize():9}{'ok' if check.passed else 'FAILED':8}{check.outcome}"
                )
            if machine.versions:
                lines.append(
                    "  " + ", ".join(f"{name} {version}" for name, version in machine.versions.items())
                )
            lines += [f"  Advice: {line}" for line in machine.advice]
            parts.append("\n".join(lines))
        failed = sum(not machine.passed for machine in self.machines)
        count = len(self.machines)
        outcome = f"{failed} of {count} machine(s) failed." if failed else f"All {count} machine(s) passed."
        return "\n\n".join([*parts, "\n".join([*(f"Advice: {line}" for line in self.advice), outcome])])


@takes(DoctorOptions)
@with_warnings
def doctor(options: DoctorOptions) -> DoctorSummary:
    """Try an encoder, a search and decoding on each machine of the cluster.

    Returns
    -------
    DoctorSummary
        Whether all ``passed``, and each machine's rates, versions and advice.

    Raises
    ------
    InputError
        If the cluster can't be joined.
    """
    with cluster(options):
        nodes = [node for node in ray.nodes() if node["Alive"]]
        gpus = [bool(node["Resources"].get("GPU")) and options.gpus_per_actor != 0 for node in nodes]
        tasks = [
            run_on(n["NodeID"], check_machine, gpu, gpus=0.01 if gpu else 0)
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
    for name in dict.fromkeys(name for machine in machines for name in machine.versions if name != "CUDA"):
        versions = {machine.versions[name].partition("+")[0] for machine in machines if machine.versions}
        if len(versions) > 1:
            advice.append(
                f"The machines have {name} {' and '.join(sorted(versions))}. Install one version on all."
            )
    cpus = resources.get("CPU", 0)
    wanted = DECODERS_PER_GPU * resources.get("GPU", 0)
    if cpus < wanted:
        advice.append(
            f"The GPUs may wait for files that they can't decode themselves, such as PNG: those take about "
            f"{wanted:g} CPUs, and there are {cpus:g}."
        )
    return advice
