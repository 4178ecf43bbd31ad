"""The body of test_jobs.py. It runs in network, mount and process namespaces of its own, with no route out."""

from pathlib import Path

import requests
import yaml

from forte_ray import Model
from forte_ray.storage.addresses import locate
from helpers.machines import PROJECT, shell, start_cluster, submit, table_at
from helpers.samples import encoded, picture
from helpers.server import Server, wait_until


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


if __name__ == "__main__":
    start_cluster("data", "models", "traffic")
    serve_and_monitor(run_jobs())
