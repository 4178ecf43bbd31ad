"""Run a command on a cluster of two machines, and kill -9 a part of it."""

import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import ray
from ray._private import state
from ray._private.node import Node
from ray._private.parameter import RayParams

_ACTORS = {"encoder": "Encode", "shard": "IndexHolder"}


class Outcome(NamedTuple):
    killed: bool  # if not, the command ended first
    messages: str


@contextmanager
def second_machine(cpus: int, gpus: int = 0) -> Iterator[Node]:
    """Made as Ray's own tests make one: `ray start` won't join a cluster that keeps to loopback."""
    address = ray.get_runtime_context().gcs_address
    ports = {"min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0}
    settings = RayParams(
        gcs_address=address, num_cpus=cpus, num_gpus=gpus, object_store_memory=300 << 20, **ports
    )
    node = Node(settings, head=False, shutdown_at_exit=False, spawn_reaper=True)
    try:
        yield node
    finally:
        _kill(_processes(node))
        node.kill_all_processes(check_alive=False, wait=True)
        while any(known["Alive"] and known["NodeID"] == node.node_id for known in ray.nodes()):
            time.sleep(0.1)


def _processes(node: Node) -> list[psutil.Process]:
    found = []
    for started in (entry for entries in node.all_processes.values() for entry in entries):
        if started.process.poll() is None:
            parent = psutil.Process(started.process.pid)
            found += [parent, *parent.children(recursive=True)]
    return found


def _kill(processes: Sequence[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def actors(kind: str) -> list[psutil.Process]:
    found = []
    for actor in state.actors(actor_state_name="ALIVE").values():
        with suppress(psutil.NoSuchProcess):
            found += [psutil.Process(actor["Pid"])] if _ACTORS[kind] in actor["ActorClassName"] else []
    return found


def _victims(victim: str, driver: int, node: Node | None) -> list[psutil.Process]:
    if victim == "driver":
        return [psutil.Process(driver)]
    return _processes(node) if victim == "node" and node else actors(victim)[:1]


def run(
    arguments: Sequence[object],
    victim: str | None = None,
    when: Callable[[], bool] = lambda: True,
    node: Node | None = None,
) -> Outcome:
    """Kill the ``driver``, an ``encoder``, a ``shard`` or the ``node``. Only a killed driver is started again."""
    while actors("encoder") or actors("shard"):  # the last command's
        time.sleep(0.1)
    address = ray.get_runtime_context().gcs_address
    command, killed = [sys.executable, "-m", "forte_ray", *map(str, arguments), "--address", address], False
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            while victim and not killed and process.poll() is None:
                if when() and (victims := _victims(victim, process.pid, node)):
                    _kill(victims)
                    killed = True
                time.sleep(0.01)
            messages, _ = process.communicate(timeout=600)
        finally:
            process.kill()
    if killed and victim == "driver":
        return Outcome(True, run(arguments).messages)
    if process.returncode:
        raise RuntimeError(messages)
    return Outcome(killed, messages)


def written(folder: Path) -> dict[str, bytes]:
    """Every file, less the time of an audit and the folder's own address, whose length is in the marker's bytes."""
    files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    varying = rb"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d)?|" + re.escape(bytes(folder))
    if "report.html" in files and "_SUCCESS" in files:
        files["_SUCCESS"] = re.sub(rb'"bytes": \d+', b"", files["_SUCCESS"])
    return {name: re.sub(varying, b"", data) for name, data in files.items()}
