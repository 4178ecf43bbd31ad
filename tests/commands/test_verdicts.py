"""Bad batches don't pass the gate, no step weakens a model, and warnings reach whoever reads the result."""

import json
import re
import shutil
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pandas as pd
import pytest
from helpers.pages import data_of
from helpers.samples import embeddings, encoded, picture, write_embeddings, write_pictures
from helpers.sources import tar_of

import forte_ray
from forte_ray import InputError, Model
from forte_ray.cli import main
from forte_ray.notes import CODES


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """A model, an audit of a batch with novel and broken files, and an export of that."""
    work = tmp_path_factory.mktemp("verdicts")
    Model.fit(sorted(write_pictures(work / "trusted", range(90)).iterdir()), encoders="numpy:net").save(
        work / "model"
    )
    write_pictures(write_pictures(work / "new/a", range(100, 170)), range(20), novel=True)
    (work / "new/a/broken.png").write_bytes(b"")
    forte_ray.audit(work / "new", work / "model", work / "audit", thumbnails=False)
    forte_ray.export(work / "audit", work / "clean")
    return work


@contextmanager
def receiving():
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", posts
        server.shutdown()


@pytest.mark.may_warn("files_skipped", "already_done")
def test_warnings_are_stored_and_the_webhook_names_no_file(work, tmp_path):
    files = sorted(write_pictures(tmp_path / "new", range(100, 130)).iterdir())
    (tmp_path / "new/Jane Doe.log").write_text("notes")
    out = tmp_path / "audit"
    with receiving() as (url, posts):
        first, again = (
            forte_ray.audit(tmp_path / "new/*", work / "model", out, webhook=url) for _ in range(2)
        )
        forte_ray.audit(files, work / "model", tmp_path / "named", webhook=url, thumbnails=False)
    (warning,) = first.warnings
    assert warning["code"] == "files_skipped" and "Jane Doe" in warning["message"]
    assert {record["code"] for record in again.warnings} == {"files_skipped", "already_done"}
    for name in ("audit.json", "_SUCCESS"):
        assert json.loads((out / name).read_text())["warnings"] == [warning]
    assert 'data-code="files_skipped"' in (out / "report.html").read_text()
    assert [record["code"] for record in json.loads(posts[0])["warnings"]] == ["files_skipped"]
    for post in posts:
        assert json.loads(post)["source"] == str(tmp_path / "new")
        assert "Jane" not in post and "plain-" not in post


def test_a_model_keeps_its_warnings(tmp_path):
    source = write_embeddings(tmp_path / "few.parquet", embeddings(40))
    with pytest.warns(forte_ray.Note, match="Nothing can be flagged"):
        summary = forte_ray.fit(source, tmp_path / "model")
    assert [warning["code"] for warning in summary.warnings] == ["fit_on_more"]
    assert json.loads((tmp_path / "model/manifest.json").read_text())["warnings"] == summary.warnings
    assert Model.load(tmp_path / "model").warnings == summary.warnings

    batch = write_embeddings(tmp_path / "batch.parquet", embeddings(200, 1))
    with pytest.raises(InputError, match=r"least alpha that works is 0\.072"):
        forte_ray.score(batch, tmp_path / "model", tmp_path / "scores")
    with pytest.raises(InputError, match=r"least alpha that works is 0\.072"):
        forte_ray.serve(tmp_path / "model", port=18123)
    assert (
        main(["audit", str(batch), "--model", f"{tmp_path}/model", "--out", f"{tmp_path}/audit", "--gate"])
        == 4
    )
    with pytest.raises(InputError, match=r"--alpha 0\.072"):
        forte_ray.export(tmp_path / "audit", tmp_path / "clean.csv")


def test_every_code_is_documented():
    manual = (Path(__file__).parents[2] / "docs/warnings.md").read_text()
    assert set(re.findall(r"^\| `(\w+)` \|", manual, re.MULTILINE)) == CODES


def test_a_batch_that_has_lost_whole_archives_is_broken(work, tmp_path):
    for shard in range(3):
        content = tar_of({f"{seed}.png": encoded(picture(100 + 40 * shard + seed)) for seed in range(40)})
        (tmp_path / f"{shard}.tar").write_bytes(content if shard else content[:700])
    result = forte_ray.audit(tmp_path / "*.tar", work / "model", tmp_path / "audit", thumbnails=False)
    assert result.failed == 1 and result.status == "broken" and "Of its 3 files, 1 failed" in result.verdict


def test_the_folder_of_a_run_stands_for_all_its_rows(work, tmp_path):
    summary = forte_ray.score(work / "audit", work / "model", tmp_path / "scores", alpha=0.04)
    assert (summary.read, summary.failed) == (91, 1) and summary.flagged >= 20


def test_rows_that_were_chosen_by_score_cannot_calibrate(work, tmp_path):
    forte_ray.export(work / "audit", tmp_path / "kept.csv")
    forte_ray.embed(work / "clean", tmp_path / "embedded", encoders="numpy:net")
    moved, files = shutil.copytree(work / "clean", tmp_path / "moved"), sorted((work / "clean/a").iterdir())
    for source in (
        work / "audit",
        tmp_path / "kept.csv",
        moved,
        moved / "a",
        moved / "*/*.png",
        files,
        tmp_path / "embedded",
    ):
        with pytest.raises(InputError, match="Give the source that they came from"):
            forte_ray.fit(source, tmp_path / "model", encoders="numpy:net")
        with pytest.raises(InputError, match="Leave --fair-sample out"):
            forte_ray.fit(source, tmp_path / "model", from_model=work / "model", fair_sample=True)
    for data in (files, pd.read_parquet(tmp_path / "embedded")):
        with pytest.raises(InputError, match="no fair sample"):
            Model.fit(data, encoders="numpy:net")
        with pytest.raises(InputError, match="no fair sample"):
            Model.load(work / "model").extend(data, fair_sample=True)


def test_inspect_drops_odd_images_only_when_asked_so_fit_can_follow(work, tmp_path):
    shown = forte_ray.inspect(work / "trusted", tmp_path / "shown", encoders="numpy:net", thumbnails=False)
    assert shown.kept == 90 and pd.read_parquet(tmp_path / "shown/scores").reason.isna().all()
    assert data_of(Path(shown.report))["totals"]["oddest"] == 5
    forte_ray.export(tmp_path / "shown", tmp_path / "whole")
    forte_ray.fit(tmp_path / "whole", tmp_path / "model", encoders="numpy:net")
    assert (tmp_path / "model/calibration.npy").read_bytes() == (work / "model/calibration.npy").read_bytes()

    assert forte_ray.inspect(work / "trusted", tmp_path / "cut", encoders="numpy:net", oddest=0.05).kept == 85
    with pytest.raises(InputError, match="no fair sample"):
        forte_ray.fit(tmp_path / "cut", tmp_path / "refused", encoders="numpy:net")
