"""``forte-ray serve``."""

import ipaddress
import logging
import os
import re
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Unpack

from ray import serve as ray_serve
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle

from forte_ray.cluster.connection import cluster
from forte_ray.cluster.options import Options, RunOptions
from forte_ray.cluster.plan import Hardware, make_plan
from forte_ray.cluster.survey import require_shared, survey
from forte_ray.encoders.kinds import require_checkpoints
from forte_ray.encoders.precisions import check_following
from forte_ray.errors import InputError, first_line, note
from forte_ray.forms import typed
from forte_ray.serving.application import application
from forte_ray.serving.guards import BODY_VARIABLE, TOKEN_VARIABLE, token_digest
from forte_ray.serving.models import follow
from forte_ray.serving.settings import Settings
from forte_ray.storage.addresses import locate
from forte_ray.storage.model_folder import MANIFEST
from forte_ray.storage.paths import PathLike
from forte_ray.typicality.scorer import Scorer

NAME = "forte-ray"
_SHARD_SHARE = 0.25


@typed
def serve(
    model: PathLike,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    alpha: float = 0.05,
    allow_no_token: bool = False,
    replicas: int | None = None,
    log: PathLike | None = None,
    log_seconds: float | None = None,
    max_body_mb: int | None = None,
    max_files: int | None = None,
    max_pixels: int | None = None,
    max_requests: int | None = None,
    **run_options: Unpack[RunOptions],
) -> None:
    """Score images over HTTP, until Ctrl-C or SIGTERM. docs/serving.md describes the options.

    Parameters
    ----------
    model : str or path
        The folder that ``fit`` wrote.
    host : str, default="127.0.0.1"
        The address to listen on.
    port : int, default=8000
        The port to listen on.
    alpha : float, default=0.05
        The share of ordinary images that may be flagged.
    allow_no_token : bool, default=False
        Listen beyond loopback although no token is set.
    replicas : int, optional
        Of each deployment.
    log : str or path, optional
        A folder for the scores of all traffic.
    log_seconds : float, optional
        The longest that a score waits to be logged.
    max_body_mb : int, optional
        The largest request.
    max_files : int, optional
        The most files in a request.
    max_pixels : int, optional
        The largest image.
    max_requests : int, optional
        The most requests at once in each gateway.
    **run_options
        ``address``, ``batch_size``, ``precision``, ``encoder_plan``, ``gpus_per_actor``, ``progress`` and
        ``verbose``. docs/commands.md describes them.

    Returns
    -------
    None
        Once it has been told to stop.

    Raises
    ------
    InputError
        If the model, an option or the address can't be used.
    """
    options = Options(**run_options)
    given = {
        "model": os.fspath(model),
        "alpha": alpha,
        "allow_no_token": True,  # the host is known here, so it is checked here
        "replicas": replicas,
        "log": None if log is None else os.fspath(log),
        "log_seconds": log_seconds,
        "max_body_mb": max_body_mb,
        "max_files": max_files,
        "max_pixels": max_pixels,
        "max_requests": max_requests,
        "precision": options.precision,
    }
    arguments = {name: value for name, value in given.items() if value is not None}
    settings = Settings.checked(arguments)
    if not (_is_loopback(host) or token_digest() or allow_no_token):
        raise InputError(
            f"On {host}, anyone could use the server. Set {TOKEN_VARIABLE}, or give --allow-no-token."
        )
    _require_free(host, port)
    reader = follow(locate(model))
    scorer = Scorer.load(reader)
    scorer.check_level(alpha)
    require_checkpoints(scorer.specs.values())
    check_following(list(scorer.specs.values()), options.precision)

    with cluster(options), _ended_by_sigterm(), _serve_instance(host, port, settings, options):
        require_shared([reader.location / MANIFEST])
        hardware = survey(options.gpus_per_actor != 0)
        gateway = _deploy(application(arguments | _layout(hardware, scorer, replicas, options)))
        with suppress(KeyboardInterrupt):
            _report(gateway, f"http://{f'[{host}]' if ':' in host else host}:{port}")


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _require_free(host: str, port: int) -> None:
    if not 0 < port < 1 << 16:
        raise InputError(f"port must be from 1 to 65535, not {port}.")
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise InputError(
            f"Can't listen on {host}, port {port}: {first_line(error)}. Change --host or --port."
        ) from None


def _layout(hardware: Hardware, scorer: Scorer, replicas: int | None, options: Options) -> dict[str, Any]:
    """The batch job's plan. A number of replicas that the user gives shares out what that plan would use."""
    pools = make_plan(hardware, list(scorer.specs.values()), options).pools
    pool = min(pools, key=lambda pool: pool.actors)
    count, gpus, searching = replicas or pool.actors, pool.gpus, dict[str, Any]()
    share, fits = min(1, pool.actors / count), scorer.index_bytes < hardware.gpu_memory * _SHARD_SHARE / 2
    if gpus == share == 1 and fits and not options.gpus_per_actor:  # a copy of the index beside the encoders
        gpus, searching = 1 - _SHARD_SHARE, {"shards": 1, "gpus_per_shard": _SHARD_SHARE}
    return searching | {
        "encoder_pools": len(pools),
        "encoder_replicas": count,
        "threads": max(1, int(pool.threads * share)),
        "gpus_per_actor": int(gpus * share * 10_000) / 10_000,
        "batch_size": pool.batch_size,
    }


@contextmanager
def _serve_instance(host: str, port: int, settings: Settings, options: Options) -> Iterator[None]:
    if ray_serve.status().proxies:
        raise InputError(
            "Ray Serve is running on this cluster already, with a host and port of its own. "
            "Add forte_ray:application to its config, and use `serve deploy`."
        )
    variables = {
        "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": "forte_ray:proxy_middleware",
        BODY_VARIABLE: str(settings.max_body_mb),
    }
    with ExitStack() as stack:
        if not options.verbose:
            logger = logging.getLogger("ray.serve")
            stack.callback(setattr, logger, "disabled", logger.disabled)
            logger.disabled = True
        stack.callback(ray_serve.shutdown)
        ray_serve.start(
            proxy_location="HeadOnly",
            http_options={"host": host, "port": port},
            logging_config={"enable_access_log": False},
            controller_options={"runtime_env": {"env_vars": variables}},
        )
        yield


def _deploy(app: ray_serve.Application) -> DeploymentHandle:
    try:
        return ray_serve.run(app, name=NAME)
    except RuntimeError:
        deployments = ray_serve.status().applications[NAME].deployments.values()
        tracebacks = "\n".join(deployment.message for deployment in deployments)  # all that Serve passes on
        if causes := re.findall(r"(?:InputError|MachineFault): (.*)", tracebacks):
            raise InputError(causes[-1]) from None
        raise RuntimeError(f"The server can't start. {tracebacks}") from None


def _report(gateway: DeploymentHandle, url: str) -> None:
    fingerprint, problem = None, None
    while True:
        with suppress(RayError, RayServeException, TimeoutError):  # Serve replaces a gateway that has died
            now = gateway.describe.remote().result(timeout_s=10)
            if now.fingerprint != fingerprint:
                print(f"Serving the model {now.fingerprint[:12]} at {url} (see {url}/docs).", file=sys.stderr)
            if now.rollout_error not in (None, problem):
                note(f"The old model stays in service. {now.rollout_error}.")
            fingerprint, problem = now.fingerprint, now.rollout_error
        time.sleep(2)


@contextmanager
def _ended_by_sigterm() -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(
                signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler)
            )
        yield
