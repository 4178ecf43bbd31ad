"""Every use of what Ray doesn't promise to keep. tests/engine/cluster/test_internals.py has a test for each."""

import ipaddress
import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import ray
from ray._private import node, ray_constants, state, utils, worker
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]
from ray.core.generated import autoscaler_pb2
from ray.experimental import internal_kv

if TYPE_CHECKING:  # a second of imports, which index actors do without
    from ray.data import Dataset


@contextmanager
def rereading_environment() -> Iterator[None]:
    """Make Ray read its token and these settings again. It keeps them from when it was imported."""
    with ExitStack() as stack:
        for constant in ("ENABLE_RAY_CLUSTER", "RAY_ENABLE_UV_RUN_RUNTIME_ENV"):
            stack.callback(setattr, ray_constants, constant, getattr(ray_constants, constant))
            setattr(ray_constants, constant, False)
        tokens = AuthenticationTokenLoader.instance()
        tokens.reset_cache()
        stack.callback(tokens.reset_cache)
        yield


def start_local(folder: str, for_workers: Callable[[], AbstractContextManager[None]], **init: Any) -> None:
    """Start a new cluster, whose files all lie in this folder. What starts its workers is started ``for_workers``.

    It lacks the processes that it has no use for, which would be a third of the wait: the dashboard's, which runs
    even with no dashboard, the autoscaler, and the one that passes on logs that nobody asked for.
    """
    start_raylet = node.Node.start_raylet

    def start_raylet_for_workers(*args: Any, **options: Any) -> None:
        with for_workers():
            start_raylet(*args, **options)

    unused = [
        "start_api_server",
        "start_monitor",
        *([] if init.get("log_to_driver", True) else ["start_log_monitor"]),
    ]
    steps = dict.fromkeys(unused, lambda *args, **options: None) | {"start_raylet": start_raylet_for_workers}
    with ExitStack() as stack:
        for name, step in steps.items():
            stack.callback(setattr, node.Node, name, getattr(node.Node, name))
            setattr(node.Node, name, step)
        ray.init("local", include_dashboard=False, _temp_dir=folder, **init)


def free_by_node() -> dict[str, dict[str, float]]:
    return state.available_resources_per_node()


def started_here() -> bool:
    """Return whether this process started the cluster, which then has no autoscaler."""
    return worker._global_node.is_head()  # type: ignore[attr-defined]


def _cluster_status() -> Any:
    reply = worker.global_worker.gcs_client.get_cluster_status()  # type: ignore[attr-defined]
    return autoscaler_pb2.GetClusterStatusReply.FromString(reply)  # type: ignore[attr-defined]


def has_managed_machines() -> bool:
    """Return whether an autoscaler or KubeRay started some of the machines, so that more may come."""
    return any(machine.ray_node_type_name for machine in _cluster_status().cluster_resource_state.node_states)


class Demand(NamedTuple):
    """What the autoscaler last said of a resource that a task is waiting for."""

    refused: bool  # no machine that it may add has any
    launching: bool  # it is adding a machine


def demand_for(resource: str) -> Demand:
    """Ask the autoscaler about a resource. Ray has two, and the older one reports its launches only to `ray status`."""
    scaling = _cluster_status().autoscaling_state
    status = json.loads(internal_kv._internal_kv_get(ray_constants.DEBUG_AUTOSCALING_STATUS) or "{}")
    report = status.get("autoscaler_report") or {}
    launches = [
        scaling.pending_instance_requests,
        scaling.pending_instances,
        report.get("pending_launches"),
        report.get("pending_nodes"),
    ]
    return Demand(
        refused=any(resource in request.resources_bundle for request in scaling.infeasible_resource_requests),
        launching=any(launches),
    )


def cpus_here() -> int:
    """Return the CPUs that a cluster on this machine would have. In a container, those may be few of its cores."""
    return max(1, int(utils.get_num_cpus(override_docker_cpu_warning=True)))


def earlier_attempts() -> int:
    """Return how often the running task was tried before. Outside a task, that is 0."""
    if not ray.is_initialized() or worker.global_worker.mode != ray.WORKER_MODE:
        return 0
    return worker.global_worker.core_worker.get_current_task_attempt_number()  # type: ignore[attr-defined]


def with_own_context(dataset: "Dataset") -> "Dataset":
    """Return a copy that doesn't share its settings with the datasets that it was made from."""
    return type(dataset).copy(dataset, _deep_copy=True)


def on_each_step(dataset: "Dataset", call: Callable[[list[Any]], None]) -> None:
    """Have a dataset's executor keep calling ``call`` with its pools' actors. What that raises ends the run."""
    from ray.data._internal.execution.execution_callback import ExecutionCallback

    class Callback(ExecutionCallback):
        def on_execution_step(self, executor: Any) -> None:
            pools = [pool for step in executor._topology for pool in step.get_autoscaling_actor_pools()]
            call(
                [actor for pool in pools for actor in (*pool._running_actors, *pool._pending_actors.values())]
            )

    context = dataset.context
    context.custom_execution_callback_classes = [*context.custom_execution_callback_classes, Callback]


def lost_its_task(error: BaseException) -> bool:
    """Recognise the assertion that Ray Data fails if a machine dies between a task's block and the record after it."""
    return isinstance(error, AssertionError) and "ray.get should raise an exception" in str(error)


def keep_to_loopback() -> None:
    """Keep a Serve replica's port on loopback if the rest of Ray is. Serve would open it on every interface."""
    from ray._common import tls_utils
    from ray.serve._private import replica

    if ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback:
        replica.add_port_to_grpc_server = lambda server, _: tls_utils.add_port_to_grpc_server(
            server, "127.0.0.1:0"
        )


def own_deployment() -> Any:
    """Return a handle to this replica's deployment, without the blocking check that it exists."""
    from ray import serve

    context = serve.get_replica_context()
    return serve.get_deployment_handle(context.deployment, context.app_name, _check_exists=False)
