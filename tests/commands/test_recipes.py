"""Each recipe's own code, against the real tool."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import datasets
import pandas as pd
import pytest
import yaml
from helpers.samples import write_pictures
from prometheus_client.parser import text_string_to_metric_families

import forte_ray
from forte_ray.cli import main

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
RECIPES = (ROOT / "docs/guides/recipes.md").read_text()
QUIET = {"FIFTYONE_DO_NOT_TRACK": "true", "MLFLOW_DISABLE_TELEMETRY": "true", "HF_DATASETS_OFFLINE": "1"}


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    work = tmp_path_factory.mktemp("recipes")
    write_pictures(write_pictures(work / "new", range(200, 260)), range(900, 930), novel=True)
    (work / "new/broken.png").write_text("<html>")
    forte_ray.Model.fit(
        sorted(write_pictures(work / "trusted", range(150)).iterdir()), encoders="numpy:net"
    ).save(work / "model")
    forte_ray.audit(work / "new", work / "model", work / "audit", thumbnails=False)
    return work


@pytest.fixture
def scores(work):
    return pd.read_parquet(work / "audit/scores")


def followed(work, word, result, before="", **environment):
    """Run the one recipe that has this word in a process of its own, and return the value of ``result``."""
    (code,) = (block for block in re.findall(r"```python\n(.*?)```", RECIPES, re.DOTALL) if word in block)
    program = f"{before}\n{code}\nimport json\nprint()\nprint(json.dumps({result}))"
    output = subprocess.check_output(
        [sys.executable, "-c", program], cwd=work, env=os.environ | QUIET | environment
    )
    return json.loads(output.splitlines()[-1])


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


def test_duckdb_and_polars(work, scores):
    assert followed(work, "duckdb", "dict(reasons)") == scores.reason.value_counts().to_dict()
    assert set(followed(work, "polars", "oddest['id'].to_list()")) == set(scores.nlargest(10, "score").id)


def test_pytorch(work, scores):
    before = "import glob, torch.utils.data\npaths = sorted(glob.glob('new/*'), reverse=True)\n"
    before += "dataset = torch.utils.data.StackDataset(path=paths)"
    paths = followed(work, "Subset", "[row['path'] for row in clean]", before)
    assert {str(work / path) for path in paths} == set(scores.id[scores.keep])


def test_hugging_face(work):
    files = sorted((work / "new").glob("*-*"), reverse=True)
    rows = {
        "image": [{"bytes": file.read_bytes(), "path": None} for file in files],
        "name": [file.name for file in files],
    }
    datasets.Dataset.from_dict(rows).cast_column("image", datasets.Image()).save_to_disk(
        work / "photos", num_shards=3
    )
    forte_ray.audit(
        work / "photos", work / "model", work / "photos-audit", keep_columns="name", thumbnails=False
    )
    kept = pd.read_parquet(work / "photos-audit/scores").query("keep")["name"].tolist()
    assert followed(work, "load_from_disk", "list(clean['name'])") == kept and 40 < len(kept) <= 60


def test_fiftyone(work, scores, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [
        program("mongod"),
        "--dbpath",
        tmp_path,
        "--bind_ip",
        "127.0.0.1",
        "--port",
        str(port),
        "--nounixsocket",
    ]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL) as database:
        try:
            settings = {"FIFTYONE_DATABASE_URI": f"mongodb://127.0.0.1:{port}", "HOME": str(tmp_path)}
            tags = followed(work, "fiftyone", "dataset.count_sample_tags()", **settings)
        finally:
            database.terminate()
    assert tags == scores.reason[scores.error.isna()].fillna("kept").value_counts().to_dict()


def test_mlflow(work, scores, tmp_path):
    result = "[(data := mlflow.get_run(run.info.run_id).data).metrics, data.tags['status']]"
    settings = {"MLFLOW_TRACKING_URI": (tmp_path / "runs").as_uri(), "MLFLOW_ALLOW_FILE_STORE": "true"}
    metrics, status = followed(work, "mlflow", result, **settings)
    assert (metrics["flagged"], metrics["failed"], status) == (scores.is_outlier.sum(), 1, "drift")
    (report,) = tmp_path.rglob("report.html")
    assert report.read_bytes() == (work / "audit/report.html").read_bytes()


def test_prometheus_takes_the_metrics_and_the_rules_fire(work, monkeypatch):
    promtool, rules = program("promtool"), ROOT / "deploy/alerts.yaml"
    monkeypatch.chdir(work)
    for _ in range(2):  # nothing arrives for the second run
        assert (
            main(
                [
                    *shlex.split(re.search(r"^forte-ray (monitor .*)", RECIPES, re.MULTILINE)[1]),
                    "--no-progress",
                ]
            )
            == 0
        )
        text = Path("textfiles/forte-ray.prom").read_text()
        subprocess.run([promtool, "check", "metrics"], input=text, text=True, check=True)
        assert re.search(r'forte_ray_audit_status\{.*status="drift"\} 1.0', text)
    families = {family.name: family.samples for family in text_string_to_metric_families(text)}
    audit = json.loads(Path("history/audits/000001.json").read_text())["audit"]
    assert families["forte_ray_audit_novel_ratio"][0].value == audit["novel_fraction_lower_bound"] > 0

    samples = [
        line.rpartition(" ") for line in text.splitlines() if line.startswith("forte_ray_audit_status")
    ]
    firing = 'count by (alertname, status) (ALERTS{alertstate="firing"})'
    expected = [{"labels": '{alertname="ImageBatchDoesNotPass", status="drift"}', "value": 1}]
    case = {
        "interval": "1m",
        "input_series": [{"series": series, "values": f"{value} {value}"} for series, _, value in samples],
        "promql_expr_test": [{"expr": firing, "eval_time": "1m", "exp_samples": expected}],
    }
    Path("case.yaml").write_text(yaml.safe_dump({"rule_files": [str(rules)], "tests": [case]}))
    subprocess.run([promtool, "check", "rules", rules], check=True)
    subprocess.run([promtool, "test", "rules", "case.yaml"], check=True)
