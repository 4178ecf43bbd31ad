"""Every use of what Ray doesn't promise to keep. tests/cluster/test_internals.py has a test for each."""

import ipaddress
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import ray
from ray._private import ray_constants, state, worker
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

if TYPE_CHECKING:  # a second of imports, which index actors do without
    from ray.data import Dataset


@contextmanager
def rereading_environment() -> Iterator[None]:
    """Ray keeps its token, and these settings, from when it was imported."""
    with ExitStack() as stack:
        for constant in ("ENABLE_RAY_CLUSTER", "RAY_ENABLE_UV_RUN_RUNTIME_ENV"):
            stack.callback(setattr, ray_constants, constant, getattr(ray_constants, constant))
            setattr(ray_constants, constant, False)
        tokens = AuthenticationTokenLoader.instance()
        tokens.reset_cache()
        stack.callback(tokens.reset_cache)
        yield


def start_local(folder: str, **init: Any) -> None:
    """``ray.init`` of a new cluster, whose files all lie in this folder."""
    ray.init("local", include_dashboard=False, _temp_dir=folder, **init)


def free_by_node() -> dict[str, dict[str, float]]:
    return state.available_resources_per_node()


def on_offer() -> set[str]:
    """The resources of the machines that an autoscaler may add."""
    config = state.state.get_cluster_config()
    groups = [group for group in config.node_group_configs if group.max_count] if config else []
    return {name for group in groups for name, amount in group.resources.items() if amount}


def earlier_attempts() -> int:
    """Of the task that is running. 0 outside one."""
    if not ray.is_initialized() or worker.global_worker.mode != ray.WORKER_MODE:
        return 0
    return worker.global_worker.core_worker.get_current_task_attempt_number()  # type: ignore[attr-defined]


def with_own_context(dataset: "Dataset") -> "Dataset":
    """A dataset shares its settings with those that it was made from. This one doesn't."""
    return type(dataset).copy(dataset, _deep_copy=True)


def on_each_step(dataset: "Dataset", call: Callable[[list[Any]], None]) -> None:
    """While it runs, its executor keeps calling this with its pools' actors. What that raises ends the run."""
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
    """Ray Data fails an assertion if a machine dies between a task's block and the record that follows it."""
    return isinstance(error, AssertionError) and "ray.get should raise an exception" in str(error)


def keep_to_loopback() -> None:
    """Serve opens a port for each replica on every interface, even where the rest of Ray keeps to loopback."""
    from ray._common import tls_utils
    from ray.serve._private import replica

    if ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback:
        replica.add_port_to_grpc_server = lambda server, _: tls_utils.add_port_to_grpc_server(
            server, "127.0.0.1:0"
        )


def own_deployment() -> Any:
    """A handle to this replica's deployment, without the blocking check that it exists."""
    from ray import serve

    context = serve.get_replica_context()
    return serve.get_deployment_handle(context.deployment, context.app_name, _check_exists=False)
