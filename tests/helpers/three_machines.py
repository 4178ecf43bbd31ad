"""The body of test_jobs.py. It runs in network, mount and process namespaces of its own, with no route out."""

import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import ray
import requests
import yaml

import forte_ray
from forte_ray import Model
from forte_ray.engine import stage_executor
from forte_ray.engine.cluster.faults import live_machines
from forte_ray.engine.on_ray import OnRay
from forte_ray.storage.addresses import locate
from helpers.machines import PROJECT, shell, start_cluster, submit, table_at
from helpers.samples import embeddings, encoded, picture, write_embeddings
from helpers.server import Server, wait_until
from helpers.tasks import joined, rows_of


def run_jobs():
    for seed in range(100):
        image = encoded(picture(seed, novel=seed >= 80))
        locate(f"s3://data/{'trusted' if seed < 70 else 'new'}/{seed}.png").write(image)
    submit("embed.py s3://data/trusted --encoders numpy:net --out s3://data/embeddings")
    submit("fit.py s3://data/embeddings --shards 2 --out s3://models/v1")
    submit("score.py s3://data/new --model s3://models/v1 --out s3://data/scores")
    scores = table_at("s3://data/scores")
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
    assert "of these 30 images are novel" in submit(monitor)
    assert len(list(locate("s3://data/history/audits").files())) == 1


def lose_a_machine_in_a_shuffle():
    """The machine dies once a shuffle has written its first file, and before it has handed out its other tasks."""
    shell("serve shutdown --yes")
    Model.fit(embeddings(900)).save("s3://models/rows")
    rows = rows_of(joined(embeddings(5000, 1), embeddings(500, 2, novel=True)), np.arange(6000) % 5500)
    locate("s3://data/rows.parquet").write(write_embeddings(Path("rows.parquet"), rows, 1024).read_bytes())
    stage_executor._LEAST_NARROW_ROWS = 1000
    submit_task, victims = OnRay.submit, []

    def submit_and_kill(workers, *arguments, **options):
        task = submit_task(workers, *arguments, **options)
        if not victims and list(locate("s3://data/shaken/_work/hashes").files()):
            processes = psutil.process_iter(["cmdline"])  # this namespace has only our own
            victims.extend(one for one in processes if "198.51.100.3" in str(one.info["cmdline"]))
            victims.extend(child for one in victims[:] for child in one.children(recursive=True))
            for victim in victims:
                with suppress(psutil.NoSuchProcess):
                    victim.kill()
        elif not victims:
            time.sleep(0.3)
        return task

    OnRay.submit = submit_and_kill
    ray.init(address="auto")
    shaken = forte_ray.audit("s3://data/rows.parquet", "s3://models/rows", "s3://data/shaken", progress=False)
    wait_until(lambda: len(live_machines()) == 2)
    assert victims and shaken.drift and shaken.copies == 500
    calm, names = Model.load("s3://models/rows").audit(rows).scores, ["id", "copy_of"]
    assert table_at("s3://data/shaken/scores").drop_columns(names) == calm.drop_columns(names)


if __name__ == "__main__":
    start_cluster("data", "models", "traffic")
    serve_and_monitor(run_jobs())
    lose_a_machine_in_a_shuffle()
