"""The audit command: its webhook, its history and its gate."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers.samples import contents, embeddings, write_embeddings
from helpers.tasks import joined, rows_of

import forte_ray
from forte_ray import InputError, Model
from forte_ray.cli import main
from forte_ray.monitoring import webhook

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    work = tmp_path_factory.mktemp("work")
    Model.fit(embeddings(900), shards=2).save(work / "model")
    write_embeddings(work / "novel.parquet", embeddings(30, 1, novel=True))
    return work


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(self.server.statuses.pop(0))
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *args):
        pass


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setattr(webhook, "_RETRY", webhook._RETRY.new(backoff_factor=0))
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.posts, server.url = [], f"http://127.0.0.1:{server.server_port}/SECRET"
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.mark.may_warn("webhook_failed")
def test_a_monitor_posts_what_it_could_not_post_before(work, tmp_path, receiver):
    def check():
        return forte_ray.monitor(
            work / "novel.parquet", work / "model", tmp_path, webhook=receiver.url
        ).audits

    receiver.statuses = [302, 302, 204]
    assert len(check()) == 1
    assert [check() for _ in range(3)] == [[]] * 3
    assert [post["status"] for post in receiver.posts] == ["drift"] * 3


def test_a_failed_post_loses_nothing_and_a_rerun_posts_again(work, tmp_path, receiver, capfd):
    command = ["audit", work / "novel.parquet", "--model", work / "model", "--out", tmp_path / "out"]
    command = list(map(str, [*command, "--history", tmp_path / "history", "--webhook"]))
    receiver.statuses = [500, 500, 500, 302, 503, 204]
    assert main([*command, receiver.url]) == 0
    before = contents(tmp_path)
    assert main([*command, receiver.url, "--gate"]) == 3
    assert main([*command, "http://127.0.0.1:9/SECRET"]) == 0
    printed = capfd.readouterr()
    for failure in ("it answered 500", "it answered 302", "no answer"):
        assert f"The webhook failed: {failure}" in printed.err
    assert "SECRET" not in printed.out + printed.err + str(before)

    assert main([*command, receiver.url]) == 0
    assert "webhook" not in capfd.readouterr().err
    assert contents(tmp_path) == before
    written, posted = json.loads((tmp_path / "out/audit.json").read_text()), receiver.posts[-1]
    del written["breakdown"], written["failures"], written["suspect_groups"]
    written["changes"] = [
        {key: change[key] for key in ("kind", "name", "text")} for change in written["changes"]
    ]
    added = {"text": written["verdict"], "report": str(tmp_path / "out/report.html")}
    assert posted == written | added | {"source": str(work)}
    assert (posted["drift"], posted["history"]["number"]) == (True, 1)
    assert main([*command[:-1], "--tolerance", "0.5"]) == 2


def test_a_batch_that_all_failed_is_no_audit_of_the_history(work, tmp_path):
    source = write_embeddings(tmp_path / "bad.parquet", {k: v * np.nan for k, v in embeddings(3).items()})
    with pytest.raises(InputError, match=r"All 3 row.*NaN"):
        forte_ray.audit(source, work / "model", tmp_path / "out", history=tmp_path / "history")
    assert len(pq.read_table(tmp_path / "out/scores")) == 3
    assert not (tmp_path / "history/audits").exists()


@pytest.mark.may_warn("fit_on_more")
def test_the_gate_passes_only_a_sound_and_quiet_batch(work, tmp_path, receiver, capsys):
    good, lost = embeddings(40, 1), {name: view * np.nan for name, view in embeddings(360).items()}
    batches = {
        "no_alarm": good,
        "broken": joined(good, lost),
        "inconclusive": rows_of(good, [0]),
        "all lost": lost,
    }
    receiver.statuses = [204] * 10
    for name, views in batches.items():
        source, out = write_embeddings(tmp_path / f"{name}.parquet", views), tmp_path / name
        command = list(
            map(str, ["audit", source, "--model", work / "model", "--out", out, "--tolerance", 0.2])
        )
        assert main([*command, "--gate", "--webhook", receiver.url]) == (0 if name == "no_alarm" else 4)
        status = "broken" if name == "all lost" else name
        assert (
            receiver.posts[-1]["status"] == json.loads((out / "audit.json").read_text())["status"] == status
        )
        assert f"<title>{status.replace('_', ' ').capitalize()}: " in (out / "report.html").read_text()
        assert main(command) == (2 if name == "all lost" else 0)
    assert "Status      broken" in capsys.readouterr().out
