"""Reach a cluster."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import ray
import ray.data
from ray.exceptions import RayError

from forte_ray.encoders.gpu_probe import probing_early
from forte_ray.engine.cluster.embedded import embedded_cluster, environment
from forte_ray.errors import InputError, first_line
from forte_ray.hardware import has_gpu_driver
from forte_ray.options.shared import RunOptions

_CONNECT_SECONDS = 15


@contextmanager
def cluster(options: RunOptions) -> Iterator[None]:
    """Use the cluster that this process is already on, or else the one that the user names, or else a new one."""
    address = options.address or os.environ.get("RAY_ADDRESS") or "local"
    level = logging.INFO if options.verbose else logging.CRITICAL
    init: dict[str, Any] = {"log_to_driver": options.verbose, "logging_level": level}
    with ExitStack() as stack:
        if not options.verbose:
            stack.enter_context(_without_ray_data_logs())
        if not ray.is_initialized():
            with nullcontext() if options.verbose else _without_native_logs():
                if address == "local":
                    if options.gpus_per_actor != 0 and has_gpu_driver():
                        stack.enter_context(probing_early())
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
    """Silence Ray's C++ half, which takes its log level when it starts, and announces that on descriptor 2."""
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
