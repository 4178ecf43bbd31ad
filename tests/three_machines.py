"""The body of test_jobs.py. It runs in network, mount and process namespaces of its own, with no route out."""

import os
import subprocess
import sys
from pathlib import Path

import boto3
import pyarrow as pa
import requests
import yaml
from samples import encoded, picture
from server import Server, wait_until

from forte_ray import Model
from forte_ray.storage.addresses import locate
from forte_ray.storage.parts import parts_in, read_part

PROJECT, HEAD = Path(__file__).parents[1], "198.51.100.1"
DISK = "/mnt"  # each machine mounts an empty one of its own here


def shell(script):
    done = subprocess.run(["sh", "-ec", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


def start_cluster():
    new_disk = f"mount -t tmpfs none {DISK}; cd {DISK}; echo {{}} > ray_bootstrap_config.yaml"
    shell(f"ip link set lo up; ip link add near type veth peer name far; ip link set dev far up; {new_disk}")
    shell("for n in 1 2 3; do ip address add 198.51.100.$n/24 dev near; done; ip link set dev near up")
    os.chdir(DISK)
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
        shell(f"unshare -m sh -ec '{new_disk}; {join} || {{ cat log; false; }}'")


def submit(arguments):
    return shell(f"ray job submit --working-dir {PROJECT}/jobs -- python {arguments} --no-progress")


def run_jobs(encoder):
    for seed in range(100):
        image = encoded(picture(seed, novel=seed >= 80))
        locate(f"s3://data/{'trusted' if seed < 70 else 'new'}/{seed}.png").write(image)
    submit(f"embed.py s3://data/trusted --encoders {encoder} --out s3://data/embeddings")
    submit("fit.py s3://data/embeddings --shards 2 --out s3://models/v1")
    submit("score.py s3://data/new --model s3://models/v1 --out s3://data/scores")
    scores = pa.concat_tables(
        read_part(file.location) for file in parts_in(locate("s3://data/scores")).values()
    )
    assert scores.equals(
        Model.load("s3://models/v1").score([f"s3://data/new/{n}.png" for n in range(70, 100)])
    )
    return scores


def serve_and_monitor(scores):
    locate("s3://models/current").write(b"v1")
    config = yaml.safe_load((PROJECT / "deploy/serve.yaml").read_text())
    config["applications"][0]["args"] |= {"threads": 1, "log_seconds": 1, "encoder_pools": 2}
    Path("serve.yaml").write_text(yaml.dump(config))
    shell("serve deploy serve.yaml")
    wait_until(lambda: "status: RUNNING" in (status := shell("serve status")) or "FAILED" in status)
    assert requests.post("http://127.0.0.1:8000/score").status_code == 401, shell("serve status")
    server = Server("http://127.0.0.1:8000", None, {"Authorization": "Bearer for-tests"}, None)
    results = server.post(files=[("files", locate(name).read()) for name in scores["id"].to_pylist()]).json()
    assert [row["is_outlier"] for row in results["results"]] == scores["is_outlier"].to_pylist()

    wait_until(lambda: list(locate(f"s3://traffic/log/{results['model'][:12]}").files()))
    monitor = "monitor.py s3://traffic/log --model s3://models/v1 --history s3://data/history"
    assert "of these 30 images are unlike your reference" in submit(monitor)
    assert len(list(locate("s3://data/history/audits").files())) == 1


if __name__ == "__main__":
    os.environ.update(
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
    start_cluster()
    for bucket in ("data", "models", "traffic"):
        boto3.client("s3", region_name="us-east-1").create_bucket(Bucket=bucket)
    serve_and_monitor(run_jobs(sys.argv[1]))
