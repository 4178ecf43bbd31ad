"""The audit command, on a real Ray cluster."""

import gc
import json
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers.in_process import ABOUT
from helpers.in_process import audit as audit_in_process
from helpers.samples import contents, embeddings, encoded, picture, write_embeddings, write_pictures
from helpers.simulated import near_hashes
from helpers.tasks import joined, rows_of

import forte_ray
from forte_ray import InputError, Model
from forte_ray.cli import main
from forte_ray.engine import ray_executor
from forte_ray.monitoring import webhook
from forte_ray.notes import Note
from forte_ray.storage.addresses import locate

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cluster")]
POOLS = []  # a pool must outlive its buffers


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    work = tmp_path_factory.mktemp("work")
    Model.fit(embeddings(900), shards=2).save(work / "model")
    write_embeddings(work / "novel.parquet", embeddings(30, 1, novel=True))
    return work


def test_ray_gives_the_in_process_audit(work, tmp_path, monkeypatch):
    monkeypatch.setattr(ray_executor, "_NARROW_TASK_ROWS", 1500)  # three partitions
    rows = np.arange(4400) % 4000
    batch = rows_of(joined(embeddings(3700, 1), embeddings(300, 2, novel=True)), rows)
    batch["b"][[5, 3000]] = np.nan
    columns = {"pair": rows // 2, "site": rows // 1000}
    source = write_embeddings(tmp_path / "batch.parquet", batch, 500, id=np.arange(4400), **columns)
    options = {"group_by": "pair", "by": "site", "fdr": 0.2, "confidence": 0.99, "tolerance": 0.01}
    model = Model.fit(embeddings(900), groups=range(900), shards=2)
    model.save(tmp_path / "model")
    summary = forte_ray.audit(source, tmp_path / "model", tmp_path / "out", keep_columns="site", **options)

    expected, scores, *_ = audit_in_process(model, batch, columns, **options)
    written = json.loads((tmp_path / "out/audit.json").read_text())
    assert written | ABOUT == asdict(expected)
    assert written.items() <= asdict(summary).items()
    assert (summary.drift, summary.scored, summary.failed, summary.copies) == (True, 4398, 2, 399)
    assert pq.read_table(tmp_path / "out/scores").equals(scores.append_column("site", [columns["site"]]))
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        *("scores", "audit.json", "report.html", "_run.json", "_SUCCESS", "_source.arrows")
    }
    assert "by site: '3' at least" in str(summary)


@pytest.fixture
def steady_peaks(monkeypatch):
    """Garbage that waits, and how many reads happen to overlap, each move a peak by more than the test allows."""
    monkeypatch.setattr("forte_ray.storage.paths.ThreadPoolExecutor", lambda _: ThreadPoolExecutor(1))
    usual = gc.get_threshold()
    gc.freeze()
    gc.collect()
    gc.set_threshold(100, 1, 1)
    yield
    gc.set_threshold(*usual)
    gc.unfreeze()


@pytest.mark.usefixtures("steady_peaks")
def test_the_drivers_memory_does_not_grow_with_the_batch(work, tmp_path, monkeypatch):
    """The peak of all that Python, NumPy and Arrow allocate in this process, over 20 files and over 40."""
    monkeypatch.setattr(ray_executor, "_NARROW_TASK_ROWS", 8192)
    for module in ("units", "learning"):
        monkeypatch.setattr(f"forte_ray.auditing.{module}.SAMPLE_ROWS", 2048)
    monkeypatch.setattr("forte_ray.auditing.shortlist.MOST_LISTED", 200)
    peaks, pool = [], pa.default_memory_pool()
    for files in (20, 40):
        for number in range(files):
            write_embeddings(tmp_path / f"{files}/{number}.parquet", embeddings(2048, number + 1))
        pa.set_memory_pool(counting := pa.proxy_memory_pool(pool))
        POOLS.append(counting)
        tracemalloc.start()
        try:
            forte_ray.audit(tmp_path / str(files), work / "model", tmp_path / f"out-{files}", by="id")
            peaks.append(tracemalloc.get_traced_memory()[1] + counting.max_memory())
        finally:
            tracemalloc.stop()
            pa.set_memory_pool(pool)
    assert peaks[1] - peaks[0] < 16 * 20 * 2048, peaks  # bytes for each further row, of its 76 of embeddings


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


@pytest.mark.may_warn("few_groups")
def test_images_on_s3_with_the_models_groups(bucket, tmp_path):
    for patient in range(30):
        write_pictures(tmp_path / f"trusted/{patient}", [2 * patient, 2 * patient + 1])
    forte_ray.fit(tmp_path / "trusted", f"{bucket}/model", encoders="numpy:net", group_by="folder")
    for seed in range(100, 124):
        locate(f"{bucket}/new/{seed // 2}/<b>{seed}.png").write(encoded(picture(seed, novel=True)))
    locate(f"{bucket}/new/empty.png").write(b"")

    summary = forte_ray.audit(
        f"{bucket}/new", f"{bucket}/model", f"{bucket}/out", history=f"{bucket}/history"
    )
    assert (summary.drift, summary.group_by, summary.units, summary.calibration_units) == (
        True,
        "folder",
        12,
        10,
    )
    assert summary.failures == [
        {"cause": "the file is empty", "count": 1, "examples": [f"{bucket}/new/empty.png"]}
    ]
    page = locate(summary.report).read().decode()
    assert page.count("data:image/webp") >= 24 + 60 and 'class="excuse">' not in page and "<b>100" not in page
    assert not list(locate(f"{bucket}/out/_work").files())
    assert locate(f"{bucket}/history/audits/000001.json").file()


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
        assert f'"state">{status.replace("_", " ").capitalize()}<' in (out / "report.html").read_text()
        assert main(command) == (2 if name == "all lost" else 0)
    assert "Status      broken" in capsys.readouterr().out


def test_near_copies_across_tasks_and_columns_that_share_a_results_name(tmp_path, monkeypatch):
    monkeypatch.setattr(ray_executor, "_NARROW_TASK_ROWS", 1100)
    owners, random = np.arange(3000) % 2500, np.random.default_rng(0)
    theirs = dict.fromkeys(("keep", "reason", "copy_of"), ["theirs"] * 3000)
    for name, seed in (("trusted", 0), ("batch", 1)):
        hashes = near_hashes(owners, random)
        write_embeddings(
            tmp_path / f"{name}.parquet",
            embeddings(3000, seed),
            500,
            near_hash=hashes,
            id=range(3000),
            **theirs,
        )
    fitted = forte_ray.fit(tmp_path / "trusted.parquet", tmp_path / "model")
    arguments = tmp_path / "batch.parquet", tmp_path / "model", tmp_path / "out"
    for name in theirs:
        with pytest.raises(InputError, match=f"Can't keep the column {name}: the output has its own"):
            forte_ray.audit(*arguments, keep_columns=name)
    with pytest.warns(Note, match="row.* look like copies"):
        summary = forte_ray.audit(*arguments)
    assert (fitted.copies, fitted.copy_rule, summary.copies) == (500, "near", 500)
    scores = pq.read_table(tmp_path / "out/scores")
    expected = [None] * 3000
    for row in range(500):
        best, other = sorted((row, row + 2500), key=lambda place: hashes[place][-8:], reverse=True)
        expected[other] = str(best)
    assert scores["copy_of"].to_pylist() == expected
    assert scores["keep"].equals(scores["reason"].is_null())
    assert not (tmp_path / "out/_work").exists()
