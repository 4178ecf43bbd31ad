"""The command as a user runs it, starting and stopping a cluster of its own."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest
from helpers.samples import embeddings, write_embeddings, write_pictures

from forte_ray import InputError
from forte_ray.encoders.catalogue import CHECKPOINTS
from forte_ray.encoders.files import fetch
from forte_ray.engine.cluster import embedded

pytestmark = pytest.mark.slow

COMMAND = [sys.executable, "-m", "forte_ray"]
PROJECT = Path(__file__).parents[3]


def users_environment(**extra):
    return {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | extra


def running_in_session(leader):
    """Orphans too: a process keeps its session when its parent dies."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, ProcessLookupError):
            if os.getsid(process.pid) == leader and process.status() != psutil.STATUS_ZOMBIE:
                found.append(" ".join(process.cmdline()))
    return found


def start(command, **options):
    options.setdefault("env", users_environment())
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A shell has its background jobs ignore Ctrl-C, and children inherit that.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(list(map(str, command)), text=True, start_new_session=True, **pipes, **options)


def finish(process, status=0):
    try:
        out, err = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == status, err
    assert running_in_session(process.pid) == []
    return out, err


def test_the_private_home_keeps_ray_from_asking_who_hosts_it(tmp_path, monkeypatch):
    import requests
    from ray._common.usage import usage_lib

    asked = []

    def get(url, **_):
        asked.append(url)
        raise requests.exceptions.ConnectionError

    def report_as_the_head_does():
        usage_lib.get_cluster_config_to_report(os.path.expanduser("~/ray_bootstrap_config.yaml"))

    monkeypatch.setattr(requests, "get", get)
    monkeypatch.setenv("HOME", str(tmp_path))
    report_as_the_head_does()
    assert len(asked) == 3
    (tmp_path / "scratch").mkdir()
    with embedded.environment(embedded._private_home(tmp_path / "scratch")):
        report_as_the_head_does()
    assert len(asked) == 3


def test_a_run_stays_on_loopback_and_leaves_nothing(checkpoints, tmp_path, request):
    tools = all(map(shutil.which, ["unshare", "ip", "strace"]))
    if not tools or subprocess.run(["unshare", "-rn", "true"], capture_output=True).returncode:
        pytest.skip("needs strace, ip and the right to make a network namespace")
    home, trace = tmp_path / "home", tmp_path / "trace"
    home.mkdir()
    photos = write_pictures(tmp_path / "photos", range(30))
    fit = [*COMMAND, "fit", photos, "--encoders", checkpoints("resnet"), "--out", tmp_path / "model"]
    fit += ["--address", "local"]
    # A routable address to tempt Ray, on a cable that leads nowhere.
    script = f"""
        set -e
        ip link set lo up
        ip link add name near type veth peer name far
        ip address add 198.51.100.2/24 dev near
        ip link set dev near up
        ip link set dev far up
        exec strace -f -qq --seccomp-bpf -e trace=bind,connect,sendto,sendmsg,sendmmsg -e signal=none -s 0 \
            -o {shlex.quote(str(trace))} {shlex.join(map(str, fit))}
    """
    environment = users_environment(HOME=str(home))
    del environment["HF_HUB_OFFLINE"], environment["AWS_EC2_METADATA_DISABLED"]
    scratch = environment["RAY_TMPDIR"] = tempfile.mkdtemp(dir="/tmp")  # short, for Ray's sockets
    request.addfinalizer(lambda: shutil.rmtree(scratch))
    out, err = finish(start(["unshare", "-rn", "sh", "-c", script], env=environment))

    addresses = re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace.read_text())
    assert addresses
    assert set(addresses) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "htons(53)" not in trace.read_text()  # no name was looked up
    assert list(home.iterdir()) == []
    assert os.listdir(scratch) == []
    assert re.match(r"Rows read +30\nFailed +0\n", out)
    ours = re.compile(
        r"Note: Nothing .*|Encoders: .*|(Embedding|Checking|Radii|Appearance|Calibrating): +\d+%.*<.*rows.*|"
    )
    assert [line for line in err.splitlines() if not ours.fullmatch(line)] == []


@pytest.mark.parametrize(
    ("address", "once_running"),
    [("local", "gcs_server"), ("local", "ray::MapWorker"), ("", "images.isolation")],
)
def test_ctrl_c_leaves_no_process(tmp_path, address, once_running):
    photos = write_pictures(tmp_path / "photos", range(30))
    embed = [*COMMAND, "embed", photos, "--encoders", "net=numpy:net@1", "--out", tmp_path / "out"]
    process = start(embed, env=users_environment(RAY_ADDRESS=address))
    while process.poll() is None and not any(
        once_running in line for line in running_in_session(process.pid)
    ):
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGINT)  # as a terminal does
    _, err = finish(process, status=1)
    assert "interrupted" in err
    assert "Traceback" not in err
    assert not (tmp_path / "out/_SUCCESS").exists()


def test_two_clusters_in_turn_and_workers_keep_the_users_home(tmp_path):
    program = """
import os, ray  # imported first, as a user's program might
from forte_ray.engine.cluster.connection import cluster
from forte_ray.options.shared import RunOptions
before = dict(os.environ)
for _ in range(2):
    with cluster(RunOptions()):
        home = ray.get(ray.remote(lambda: os.environ["HOME"]).remote())
        print(home, ray.nodes()[0]["NodeManagerAddress"])
assert all(os.environ[name] == value for name, value in before.items()) and "RAY_AUTH_TOKEN" not in os.environ
"""
    out, _ = finish(start([sys.executable, "-c", program], env=users_environment(HOME=str(tmp_path))))
    assert out == f"{tmp_path} 127.0.0.1\n" * 2


def test_an_installed_wheel_runs_outside_the_checkout(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps"]
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=PROJECT, check=True
    )
    subprocess.run([*pip, "--quiet", "--target", tmp_path / "site", *tmp_path.glob("*.whl")], check=True)
    write_embeddings(tmp_path / "new.parquet", embeddings(20, 1, novel=True))
    write_embeddings(tmp_path / "trusted.parquet", embeddings(90))
    options = {"cwd": tmp_path, "env": users_environment(PYTHONPATH=str(tmp_path / "site"))}
    where, _ = finish(start([sys.executable, "-c", "import forte_ray; print(forte_ray.__file__)"], **options))
    assert where.startswith(str(tmp_path))
    finish(start([tmp_path / "site/bin/forte-ray", "fit", "trusted.parquet", "--out", "model"], **options))
    arguments = ["audit", "new.parquet", "--model", "model", "--out", "audit", "--no-progress"]
    out, err = finish(start([tmp_path / "site/bin/forte-ray", *arguments, "--gate"], **options), status=3)
    assert re.match(r"Review the report .* With 95% confidence, at least \d\d\.\d% of these 20 images", out)
    assert re.search(r"Suspects +20 ", out)
    assert err == ""


def test_the_demo(tmp_path):
    try:
        fetch(CHECKPOINTS["dinov2_small"])
    except InputError:
        pytest.skip("dinov2_small is not in the model cache: run `make checkpoints`")
    out, _ = finish(start([*COMMAND, "demo"], cwd=tmp_path))
    rows = pq.read_table(tmp_path / "forte-ray-demo/scores").to_pylist()
    novel = [row["is_outlier"] for row in rows if row["id"][-5] not in "012"]
    ordinary = [row["is_outlier"] for row in rows if row["id"][-5] in "012"]
    assert f"flagged {sum(novel)} of 50 other digits, and {sum(ordinary)} of 100" in out
    assert sum(novel) >= 15
    assert sum(ordinary) <= 12
    assert 10 < float(re.search(r"at least ([\d.]+)% of these 150 images", out)[1]) < 100 / 3
    report = tmp_path / "forte-ray-demo/audit/report.html"
    assert out.endswith(f"{report}\n")
    assert report.read_text().count("data:image/") > 2 * sum(novel)  # each beside its nearest trusted image
