"""Reach a cluster, and find out what it has to offer."""

import logging
import os
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import ray
import ray.data
from ray._private.state import available_resources_per_node
from ray.exceptions import RayError

from forte_ray.cluster.embedded import embedded_cluster, environment
from forte_ray.cluster.options import Options
from forte_ray.cluster.plan import Hardware, Node
from forte_ray.errors import InputError, first_line, note
from forte_ray.storage.paths import Location, Outage

_CONNECT_SECONDS = 15
_REPLACEMENT_SECONDS = 600
_WINDING_DOWN_SECONDS = 20
_SETTLING_SECONDS = 3  # for the actors of the last job to hand their resources back


@contextmanager
def cluster(options: Options) -> Iterator[None]:
    """The cluster that this process is already on, else the one that the user names, else a new one."""
    address = options.address or os.environ.get("RAY_ADDRESS") or "local"
    level = logging.INFO if options.verbose else logging.CRITICAL
    init: dict[str, Any] = {"log_to_driver": options.verbose, "logging_level": level}
    with ExitStack() as stack:
        if not options.verbose:
            stack.enter_context(_without_ray_data_logs())
        if not ray.is_initialized():
            with nullcontext() if options.verbose else _without_native_logs():
                if address == "local":
                    stack.enter_context(embedded_cluster(keep_logs=options.verbose, **init))
                else:
                    stack.callback(ray.shutdown)
                    _connect(address, init)
        yield


def _connect(address: str, init: dict[str, Any]) -> None:
    if "://" in address:
        raise InputError(
            f"Ray Data can't run through {address}. Use `ray job submit`, or run on one of the cluster's "
            "machines with its head's HOST:PORT or `auto`."
        )
    try:
        host, _, port = address.rpartition(":")
        if host:  # Ray would keep trying a dead address for minutes
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        ray.init(address, **init)
    except (OSError, OverflowError, ValueError, RayError) as error:
        raise InputError(
            f"Can't join the Ray cluster at {address}: {first_line(error)}. "
            "Check --address or RAY_ADDRESS, or leave both out to run on this machine."
        ) from error


@contextmanager
def _without_native_logs() -> Iterator[None]:
    """Ray's C++ half takes its log level when it starts, and announces that on descriptor 2."""
    standard_error = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere, environment({"RAY_BACKEND_LOG_LEVEL": "fatal"}):
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        os.dup2(standard_error, 2)
        os.close(standard_error)


@contextmanager
def _without_ray_data_logs() -> Iterator[None]:
    consoles = [handler for handler in logging.getLogger("ray.data").handlers if handler.name == "console"]

    def drop(record: logging.LogRecord) -> bool:
        return False

    for handler in consoles:
        handler.addFilter(drop)
    try:
        yield
    finally:
        for handler in consoles:
            handler.removeFilter(drop)


def _run_on(node: str, function: Callable[..., Any], *args: Any, gpus: float = 0) -> ray.ObjectRef:
    placed = ray.remote(function).options(num_cpus=0, num_gpus=gpus, label_selector={"ray.io/node-id": node})
    return placed.remote(*args)


def _gpu_support() -> tuple[bool, bool]:
    import faiss
    import torch

    return torch.cuda.is_available(), faiss.get_num_gpus() > 0


def _wait(seconds: float, done: Callable[[], object]) -> None:
    deadline = time.monotonic() + seconds
    while not done() and time.monotonic() < deadline:
        time.sleep(0.1)


def _all_free() -> bool:
    free, total = ray.available_resources(), ray.cluster_resources()
    return all(free.get(kind) == total.get(kind) for kind in ("CPU", "GPU"))


def await_workers() -> None:
    """After a fault: for lost workers to be replaced if none is left, and for the last try's tasks to end."""
    _wait(_REPLACEMENT_SECONDS, lambda: ray.available_resources().get("CPU"))
    _wait(_WINDING_DOWN_SECONDS, _all_free)


def survey() -> Hardware:
    """What is free now. GPU support is asked of a machine with a GPU: the driver's may have none."""
    _wait(_SETTLING_SECONDS, _all_free)
    nodes = {
        node: Node(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))
        for node, resources in available_resources_per_node().items()
    }
    with_gpus = [name for name, node in nodes.items() if node.gpus]
    if not with_gpus:
        return Hardware(list(nodes.values()))
    torch_gpu, faiss_gpu = ray.get(_run_on(with_gpus[0], _gpu_support, gpus=1))
    if not torch_gpu:
        note("The cluster has GPUs, but its torch can't use them, so encoders run on CPUs.")
    return Hardware(list(nodes.values()), torch_gpu, faiss_gpu)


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
    problems = ray.get([_run_on(node["NodeID"], _first_unseen, files) for node in nodes])
    for node, problem in zip(nodes, problems, strict=True):
        if problem:
            raise InputError(
                f"The cluster's machine {node['NodeManagerAddress']} can't see what the driver sees: {problem}. "
                "Use a disk that all of them mount, or S3 with credentials on every machine."
            )
