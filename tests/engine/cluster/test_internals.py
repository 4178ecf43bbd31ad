"""Each use of Ray's internals. After an upgrade of Ray, these show which of them has moved."""

import inspect
import os
import re
from pathlib import Path
from unittest import mock

import psutil
import pytest
import ray
import ray.data

import forte_ray
from forte_ray.engine.cluster import faults, internals

pytestmark = pytest.mark.slow


def test_no_other_module_uses_them():
    private = re.compile(r"\bray(\.\w+)*\._[a-z]|from ray\S* import (.*, )?_[a-z]")
    using = [
        path.name
        for path in Path(forte_ray.__file__).parent.rglob("*.py")
        if private.search(path.read_text())
    ]
    assert using == ["internals.py"]


def test_the_cluster_keeps_to_loopback_and_to_its_folder(cluster):
    (node,) = ray.nodes()
    assert node["NodeManagerAddress"] == "127.0.0.1"
    assert Path(node["RayletSocketName"]).parents[3].name.startswith("fr-")


def test_the_cluster_has_no_daemons_that_nothing_here_needs(cluster):
    commands = " ".join(word for child in psutil.Process().children() for word in child.cmdline())
    assert "raylet" in commands and not re.search(r"dashboard/dashboard\.py|/(log_)?monitor\.py", commands)


def test_resources(cluster):
    ((node, free),) = internals.free_by_node().items()
    assert (node, free["memory"] > 0) == (ray.nodes()[0]["NodeID"], True)
    assert internals.started_here() and not internals.has_managed_machines()


def test_a_task_whose_output_breaks_off_after_a_block_is_tried_again(cluster, monkeypatch):
    from ray.data._internal.execution.operators import task_pool_map_operator

    def only_a_block(*args, **options):
        yield b"block"

    def attempt():
        tries.append(None)
        with monkeypatch.context() as patch:
            if len(tries) == 1:
                patch.setattr(task_pool_map_operator, "_map_task", only_a_block)
            return ray.data.range(1).take_all()

    tries = []
    with pytest.warns(forte_ray.Note, match="A worker process died or was lost"):
        assert faults.retry(attempt) == [{"id": 0}]
    assert len(tries) == 2


def test_a_task_that_always_kills_its_process_is_given_up(cluster, tmp_path):
    def die(batch):
        faults.limit_attempts()
        (tmp_path / str(internals.earlier_attempts())).touch()
        os._exit(1)

    with pytest.raises(Exception, match="died 4 times in a row"):
        ray.data.range(1).map_batches(die).take_all()
    assert sorted(os.listdir(tmp_path)) == ["0", "1", "2", "3"]
    assert internals.earlier_attempts() == 0


def test_a_dataset_gets_settings_of_its_own(cluster):
    first = ray.data.range(1)
    internals.with_own_context(first).context.set_config("mine", 1)
    assert first.context.get_config("mine") is None


def test_a_running_dataset_shows_its_actors_and_can_be_ended(cluster):
    def stop_at_the_first_actor(actors):
        if actors:
            ray.kill(actors[0])
            raise ZeroDivisionError

    same = type("Same", (), {"__call__": lambda self, batch: batch})
    dataset = ray.data.range(1).map_batches(same, compute=ray.data.ActorPoolStrategy(size=1))
    internals.on_each_step(dataset, stop_at_the_first_actor)
    with pytest.raises(ZeroDivisionError):
        list(dataset.iter_batches())


def test_a_replicas_port_is_on_loopback(cluster, monkeypatch):
    from ray.serve._private import replica

    assert "add_port_to_grpc_server(self._server" in re.sub(r"\s", "", inspect.getsource(replica))
    monkeypatch.setattr(replica, "add_port_to_grpc_server", replica.add_port_to_grpc_server)
    internals.keep_to_loopback()
    replica.add_port_to_grpc_server(server := mock.Mock(), "[::]:0")
    server.add_insecure_port.assert_called_once_with("127.0.0.1:0")


def test_a_handle_can_be_had_without_a_check():
    from ray import serve

    assert "_check_exists" in inspect.signature(serve.get_deployment_handle).parameters
