"""A head, two workers that share no disk, and an S3 server, in namespaces of their own with no route out."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import boto3
import pyarrow as pa

from forte_ray.storage.addresses import locate
from forte_ray.storage.parts import parts_in, read_part
from helpers.s3_server import CREDENTIALS

PROJECT, HEAD = Path(__file__).resolve().parents[2], "198.51.100.1"
DISK = "/mnt"  # each machine mounts an empty one of its own here
NEW_DISK = f"mount -t tmpfs none {DISK}; cd {DISK}; echo {{}} > ray_bootstrap_config.yaml"
APART = ["unshare", "--map-root-user", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]


def can_run_apart() -> bool:
    return bool(shutil.which("ip")) and not subprocess.run([*APART, "true"], capture_output=True).returncode


def shell(script: str) -> str:
    done = subprocess.run(["sh", "-ec", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


def keep_apart() -> None:
    """Give this process a new disk, a network and a quiet environment. Only under ``APART``."""
    assert os.getpid() == 1
    for name in [name for name in os.environ if name.startswith("RAY_")]:
        del os.environ[name]
    os.environ.update(
        CREDENTIALS,
        HF_HOME=os.environ.get("HF_HOME", os.path.expanduser("~/.cache/huggingface")),
        HF_HUB_OFFLINE="1",
        HOME=DISK,
        RAY_API_SERVER_ADDRESS="http://127.0.0.1:8265",
        RAY_AUTH_TOKEN="for-tests",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/",
        FORTE_RAY_TOKEN="for-tests",
        AWS_ENDPOINT_URL=f"http://{HEAD}:9000",
        NO_PROXY="*",
        PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    )
    shell(f"ip link set lo up; ip link add near type veth peer name far; ip link set dev far up; {NEW_DISK}")
    shell("for n in 1 2 3; do ip address add 198.51.100.$n/24 dev near; done; ip link set dev near up")
    os.chdir(DISK)


def start_cluster(*buckets: str) -> None:
    """Only under ``APART``, which also ends it."""
    keep_apart()
    subprocess.Popen(
        [sys.executable, "-m", "moto.server", "-H", HEAD, "-p", "9000"], stderr=subprocess.DEVNULL
    )
    start = "ray start --object-store-memory 200000000 --num-gpus 0"
    shell(f"{start} --head --node-ip-address {HEAD} --num-cpus 0 --temp-dir {DISK}/ray > head.log 2>&1")
    for n in (2, 3):
        ports = f"--dashboard-agent-listen-port 5000{n} --min-worker-port {n}0000 --max-worker-port {n}0999"
        join = (
            f"{start} --address {HEAD}:6379 --node-ip-address 198.51.100.{n} --num-cpus 1 {ports} > log 2>&1"
        )
        shell(f"unshare -m sh -ec '{NEW_DISK}; {join} || {{ cat log; false; }}'")
    for bucket in buckets:
        boto3.client("s3", region_name="us-east-1").create_bucket(Bucket=bucket)


def submit(arguments: str) -> str:
    return shell(f"ray job submit --working-dir {PROJECT}/jobs -- python {arguments} --no-progress")


def table_at(address: str) -> pa.Table:
    return pa.concat_tables(read_part(file.location) for file in parts_in(locate(address)).values())
