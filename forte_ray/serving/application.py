"""The application builder, for ``serve deploy`` and KubeRay."""

from collections.abc import Mapping
from typing import Any

from ray import serve
from ray.serve.config import BackpressureConfig

from forte_ray.detection.model_files import StoredModel
from forte_ray.errors import InputError
from forte_ray.serving.backends import Encoders, Shards
from forte_ray.serving.gateway import Gateway
from forte_ray.serving.guards import TOKEN_VARIABLE, token_digest
from forte_ray.serving.models import follow
from forte_ray.serving.settings import ServerSettings
from forte_ray.sources.mri.pseudonyms import patient_secret
from forte_ray.storage.addresses import locate
from forte_ray.storage.paths import Location, accessing
from forte_ray.storage.run_folder import WRITABLE

_SPARE_REQUESTS = 64  # beyond those admitted: for refusals, health checks and metrics
_UNBOUNDED = 10_000  # gateways bound what the deployments behind them get


def application(args: Mapping[str, Any]) -> serve.Application:
    """Build the Ray Serve application. docs/serving.md lists the keys of ``args``.

    Parameters
    ----------
    args : mapping
        ``model``, and any other settings.

    Returns
    -------
    ray.serve.Application
        For ``serve.run``, ``serve deploy`` or KubeRay.

    Raises
    ------
    InputError
        If a setting or the model can't be used, or the server would have no token.
    """
    return build(ServerSettings.checked(args))


def build(settings: ServerSettings, address: tuple[str, int] | None = None) -> serve.Application:
    """Build the application. With a host and a port, the gateways listen there themselves, and need no proxy."""
    token = token_digest()
    if not (token or settings.allow_no_token):
        raise InputError(
            f"The server would be open to anyone who can reach it. Set {TOKEN_VARIABLE} in the environment of "
            "the cluster's machines, or give allow_no_token."
        )
    path = locate(settings.model)
    log = locate(settings.log) if settings.log is not None else None
    scorer = StoredModel.of(follow(path)).scorer
    scorer.check_alpha(settings.alpha, of_slices=bool(scorer.scans))
    if log:
        with accessing(log):
            (log / WRITABLE).write(b"")
    return _bind(settings, path, log, token, address, settings.shards or scorer.shards)


def _bind(
    settings: ServerSettings,
    path: Location,
    log: Location | None,
    token: bytes | None,
    address: tuple[str, int] | None,
    count: int,
) -> serve.Application:
    """Connect a gateway to its pools of encoders, and to ``count`` deployments of shards, unless it holds them."""

    def deployment(kind: type, name: str, **options: Any) -> serve.Deployment:
        usual: dict[str, Any] = {
            "num_replicas": settings.replicas,
            "ray_actor_options": {"num_cpus": 0},
            "max_ongoing_requests": _UNBOUNDED,
            "max_surge_percent": 100,  # an update starts new replicas before it stops old ones
            "max_constructor_retry_count": 3,
            "health_check_period_s": 5,
            "graceful_shutdown_wait_loop_s": 0.5,
            "logging_config": {"enable_access_log": False},
        }
        return serve.deployment(name=name, **usual | options)(kind)

    def gateway(pools: list[Any], shards: list[Any], **options: Any) -> serve.Application:
        return deployment(
            serve.ingress()(Gateway),
            "Gateway",
            max_ongoing_requests=settings.admitted + _SPARE_REQUESTS,
            max_queued_requests=settings.admitted + _SPARE_REQUESTS,
            backpressure_config=BackpressureConfig(status_code=429, retry_after_s=1),
            **options,
        ).bind(path, log, settings, token, patient_secret(), address, pools, shards)

    encoder = {
        "num_replicas": settings.encoder_replicas or settings.replicas,
        "ray_actor_options": {"num_cpus": settings.threads - 1, "num_gpus": settings.gpus_per_actor},
    }
    if settings.together:
        return gateway([], [], **encoder)
    searcher = {"ray_actor_options": {"num_cpus": 0, "num_gpus": settings.gpus_per_shard}}
    pools = [
        deployment(Encoders, f"Encoders-{n}", **encoder).bind(path, settings, n)
        for n in range(settings.encoder_pools)
    ]
    shards = [
        deployment(Shards, f"Shards-{n}", **searcher).bind(path, n, count, settings.gpus_per_shard)
        for n in range(count)
    ]
    return gateway(pools, shards)
