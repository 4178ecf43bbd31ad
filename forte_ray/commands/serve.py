"""``forte-ray serve``."""

import ipaddress
import logging
import math
import re
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

from ray import serve as ray_serve
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle

from forte_ray.detection.model_files import StoredModel
from forte_ray.detection.scorer import Scorer
from forte_ray.encoders.kinds import require_checkpoints
from forte_ray.encoders.precisions import resolve_precision
from forte_ray.engine.cluster.connection import cluster
from forte_ray.engine.cluster.plan import Hardware, index_room, make_plan
from forte_ray.engine.cluster.survey import require_shared, survey
from forte_ray.errors import InputError, first_line
from forte_ray.notes import note
from forte_ray.options.commands import ServeOptions
from forte_ray.options.shared import ServerOptions
from forte_ray.options.signatures import takes
from forte_ray.serving.application import build
from forte_ray.serving.guards import BODY_VARIABLE, TOKEN_VARIABLE, token_digest
from forte_ray.serving.listener import listening_socket
from forte_ray.serving.models import follow
from forte_ray.serving.settings import ServerSettings
from forte_ray.storage.addresses import locate

NAME = "forte-ray"
_INDEXES_HELD = 2  # while a new model rolls out


@takes(ServeOptions)
def serve(options: ServeOptions) -> None:
    """Score images over HTTP, until Ctrl-C or SIGTERM. docs/serving.md describes the server.

    Returns
    -------
    None
        Once it has been told to stop.

    Raises
    ------
    InputError
        If the model, an option or the address can't be used.
    """
    host, port = options.host, options.port
    if not (_is_loopback(host) or token_digest() or options.allow_no_token):
        raise InputError(
            f"On {host}, anyone could use the server. Set {TOKEN_VARIABLE}, or give --allow-no-token."
        )
    _require_free(host, port)
    model = StoredModel.of(follow(locate(options.model)))
    scorer = model.scorer
    specs = list(model.scorer.specs.values())
    scorer.check_alpha(options.alpha, of_slices=bool(scorer.scans))
    require_checkpoints(specs)
    resolve_precision(specs, options.precision, None, follows_model=True)

    arguments = options.shared_with(ServerOptions) | {
        "model": options.model,
        "precision": options.precision,
        "replicas": options.replicas or 1,
        "allow_no_token": True,  # the host is known only here, so that was checked here
    }
    with cluster(options), _ended_by_sigterm():
        _require_no_serve()
        require_shared([model.manifest_file])
        hardware = survey(options.gpus_per_actor != 0)
        settings = ServerSettings.checked(arguments | _layout(hardware, scorer, options))
        # A client has one address, so gateways on several machines need Serve's proxy before them.
        has_proxy = len(hardware.nodes) > 1 or hardware.autoscaling or not settings.together
        with _serve_instance(options, has_proxy), suppress(KeyboardInterrupt):
            gateway = _deploy(build(settings, None if has_proxy else (host, port)))
            _report(gateway, f"http://{f'[{host}]' if ':' in host else host}:{port}")


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _require_free(host: str, port: int) -> None:
    try:
        listening_socket(host, port).close()
    except OSError as error:
        raise InputError(
            f"Can't listen on {host}, port {port}: {first_line(error)}. Change --host or --port."
        ) from None


def _layout(hardware: Hardware, scorer: Scorer, options: ServeOptions) -> dict[str, Any]:
    """Return the server's settings by a batch job's plan. Replicas that the user asks for share what it would use.

    Each call between deployments takes milliseconds. So they are apart only for pools, or for a large index.
    """
    specs = list(scorer.specs.values())
    wants_pools = options.encoder_plan == "pools"
    pools = make_plan(
        hardware, specs, options if wants_pools else replace(options, encoder_plan="shared")
    ).pools
    pool = min(pools, key=lambda pool: pool.actors)
    count = options.replicas or pool.actors
    share = min(1, pool.actors / count)
    gpus = int(pool.gpus * share * 10_000) / 10_000
    settings = {
        "threads": max(1, int(pool.threads * share)),
        "gpus_per_actor": gpus,
        "batch_size": pool.batch_size,
    }
    room = min(index_room(hardware) / count, hardware.gpu_memory * gpus / 2 if gpus else math.inf)
    if not wants_pools and _INDEXES_HELD * scorer.index_bytes <= room:
        return settings | {"together": True, "replicas": count}
    return settings | {"encoder_pools": len(pools), "encoder_replicas": count}


def _require_no_serve() -> None:
    status = ray_serve.status()
    if status.proxies or status.applications:
        raise InputError(
            "Ray Serve is running on this cluster already, with a host and port of its own. "
            "Add forte_ray:application to its config, and use `serve deploy`."
        )


@contextmanager
def _serve_instance(options: ServeOptions, has_proxy: bool) -> Iterator[None]:
    variables = {
        "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": "forte_ray:proxy_middleware",
        BODY_VARIABLE: str(options.max_body_mb),
    }
    with ExitStack() as stack:
        if not options.verbose:
            logger = logging.getLogger("ray.serve")
            stack.callback(setattr, logger, "disabled", logger.disabled)
            logger.disabled = True
        stack.callback(ray_serve.shutdown)
        ray_serve.start(
            proxy_location="HeadOnly" if has_proxy else "Disabled",
            http_options={"host": options.host, "port": options.port},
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
                note("rollout_failed", f"The old model stays in service. {now.rollout_error}.")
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
