"""The audit command, on a real Ray cluster."""

import gc
import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers.in_process import ABOUT
from helpers.in_process import audit as audit_in_process
from helpers.samples import embeddings, encoded, picture, write_embeddings, write_pictures
from helpers.simulated import near_hashes
from helpers.tasks import joined, rows_of

import forte_ray
from forte_ray import InputError, Model
from forte_ray.engine import stage_executor
from forte_ray.notes import Note
from forte_ray.storage.addresses import locate

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cluster")]
POOLS = []  # a pool must outlive its buffers


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    work = tmp_path_factory.mktemp("work")
    Model.fit(embeddings(900), shards=2).save(work / "model")
    return work


def test_ray_gives_the_in_process_audit(work, tmp_path, monkeypatch):
    monkeypatch.setattr(stage_executor, "_NARROW_TASK_ROWS", 1500)  # three partitions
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
    monkeypatch.setattr(stage_executor, "_NARROW_TASK_ROWS", 8192)
    for module in ("cleaning.units", "auditing.unit_samples", "auditing.evidence.learning"):
        monkeypatch.setattr(f"forte_ray.{module}.SAMPLE_ROWS", 2048)
    monkeypatch.setattr("forte_ray.cleaning.shortlist.MOST_LISTED", 200)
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


@pytest.mark.may_warn("fit_on_more")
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


def test_near_copies_across_tasks_and_columns_that_share_a_results_name(tmp_path, monkeypatch):
    monkeypatch.setattr(stage_executor, "_NARROW_TASK_ROWS", 1100)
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
