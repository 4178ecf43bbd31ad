"""One writer for each folder."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pyarrow.parquet as pq
import pytest
from helpers.samples import embeddings, write_embeddings

import forte_ray
from forte_ray import InputError, Model
from forte_ray.errors import FolderInUse
from forte_ray.storage import lease
from forte_ray.storage.addresses import locate
from forte_ray.storage.lease import leased

HOLDER = """
import sys, time, types
from forte_ray.storage import lease
from forte_ray.storage.addresses import locate
lease.HEARTBEAT_SECONDS = lease.STORE_HEARTBEAT_SECONDS = 0.1
lease.time = types.SimpleNamespace(time=lambda: time.time() - 3600)  # its clock is an hour behind
with lease.leased(locate(sys.argv[1])) as folder:
    print(flush=True)
    input()
    (folder / "late").write(b"")
"""


@contextmanager
def other_process(folder):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", HOLDER, folder], text=True, **pipes) as process:
        try:
            assert process.stdout.readline(), process.stderr.read()
            yield process
        finally:
            process.kill()


def test_of_many_that_start_together_one_wins(tmp_path):
    together, all_tried = threading.Barrier(8), threading.Barrier(8)

    def wins(_):
        together.wait()
        try:
            with leased(locate(tmp_path / "out")):
                all_tried.wait()
                return True
        except FolderInUse:
            all_tried.wait()
            return False

    with ThreadPoolExecutor(8) as pool:
        assert [sum(pool.map(wins, range(8))) for _ in range(20)] == [1] * 20


@pytest.mark.parametrize("machine", ["this", "another"])
def test_a_live_writer_refuses_others_and_a_dead_one_does_not(root, machine, monkeypatch):
    if machine == "another":
        monkeypatch.setattr(lease, "_machine", lambda: "elsewhere")
        monkeypatch.setattr(lease, "LEASE_SECONDS", 3)
        monkeypatch.setattr(lease, "STORE_LEASE_SECONDS", 3)
    with (
        other_process(root) as process,
        pytest.raises(FolderInUse, match=f"process {process.pid} on"),
        leased(locate(root)),
    ):
        pass
    with leased(locate(root)) as folder:
        (folder / "mine").write(b"")
    assert [file.location.name for file in locate(root).files()] == ["mine"]


def test_a_writer_that_was_taken_for_dead_writes_nothing_more(root, monkeypatch):
    monkeypatch.setattr(lease, "_is_running", lambda holder: False)
    with other_process(root) as process, leased(locate(root)):
        time.sleep(0.3)
        assert "FolderInUse" in process.communicate("\n")[1]
    assert not (locate(root) / "late").file()


@pytest.mark.may_warn("already_done")
def test_a_second_command_is_refused_and_the_output_stays_whole(tmp_path):
    Model.fit(embeddings(90)).save(tmp_path / "model")
    arguments = (
        write_embeddings(tmp_path / "new.parquet", embeddings(9)),
        tmp_path / "model",
        tmp_path / "out",
    )
    with (
        other_process(str(tmp_path / "out")),
        pytest.raises(InputError, match=r"Another command .* is writing to"),
    ):
        forte_ray.score(*arguments)
    summary = forte_ray.score(*arguments)

    (tmp_path / "out/_SUCCESS").write_bytes(b"")
    with pytest.raises(InputError, match=r"_SUCCESS is empty or damaged.*Delete that file"):
        forte_ray.score(*arguments)
    (tmp_path / "out/_SUCCESS").unlink()
    assert forte_ray.score(*arguments) == summary
    assert len(pq.read_table(tmp_path / "out")) == 9
