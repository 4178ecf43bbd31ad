import functools
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from helpers.samples import embeddings, write_embeddings
from helpers.simulated import near_hashes
from helpers.tasks import joined

import forte_ray
from forte_ray.auditing import steps
from forte_ray.engine import shuffling
from forte_ray.engine.here import Here
from forte_ray.engine.shuffling import TaskBlocks
from forte_ray.options.shared import RunOptions
from forte_ray.sources.formats.parquet import ParquetRows
from forte_ray.storage.addresses import locate

pytestmark = pytest.mark.may_warn("unconfirmed_copies")


@pytest.mark.parametrize("storage", ["disk", "s3"])
@pytest.mark.parametrize("keys", [1, 40])
def test_each_key_ends_in_one_table_with_its_rows_in_order(storage, keys, tmp_path, request, monkeypatch):
    monkeypatch.setattr(shuffling, "_FILE_BYTES", 1000)
    folder = locate(request.getfixturevalue("bucket") if storage == "s3" else tmp_path)
    rows = pa.table({"key": np.random.default_rng(0).integers(keys, size=500) - 7, "row": range(500)})
    tasks = [[rows[:0]], [rows[:10], rows[10:200], rows[200:210]], [rows[210:]]]
    blocks = TaskBlocks(
        [functools.partial(iter, tables) for tables in tasks], Here(RunOptions()), folder, 2, RunOptions()
    )
    tables = blocks.shuffle("key", "Rows", size=4500).map_reduce(lambda table: [table])
    assert tables == [rows.filter(rows["key"].to_numpy() % 5 == place) for place in range(5)]


@pytest.fixture
def audit(tmp_path):
    """An audit of a batch with novel rows, and with near copies."""
    random = np.random.default_rng(0)
    trusted = write_embeddings(
        tmp_path / "trusted.parquet", embeddings(600), near_hash=near_hashes(np.arange(600), random)
    )
    forte_ray.fit(trusted, tmp_path / "model")
    rows = joined(embeddings(2000, 1), embeddings(200, 2, novel=True))
    batch = write_embeddings(
        tmp_path / "batch.parquet", rows, 500, near_hash=near_hashes(np.arange(2200) % 2000, random)
    )
    return functools.partial(forte_ray.audit, batch, tmp_path / "model", thumbnails=False)


def recorded(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or function(*arguments))
    return calls


def test_an_audit_reads_its_rows_whole_once_and_shuffles_six_times(audit, tmp_path, monkeypatch):
    shuffles, reads = (
        recorded(monkeypatch, TaskBlocks, "shuffle"),
        recorded(monkeypatch, ParquetRows, "select"),
    )
    assert audit(tmp_path / "out").copies == 200
    read = Counter()
    for _, rows, schema in reads:
        read.update(dict.fromkeys(schema.names, len(rows)))
    assert read["near_hash"] == 2200 and read["pixel_signature"] == 2 * 2200
    assert 2 * 2200 < read["embedding_a"] <= 2 * 2200 + 1000  # the report compares its pictures
    assert len(shuffles) == 6


def test_an_audit_that_was_cut_off_repeats_no_finished_phase(audit, tmp_path, monkeypatch):
    calm = audit(tmp_path / "calm")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(steps._Finishing, "__call__", lambda *_: 1 / 0)
        audit(tmp_path / "out")
    shuffles, reads = (
        recorded(monkeypatch, TaskBlocks, "shuffle"),
        recorded(monkeypatch, ParquetRows, "select"),
    )
    assert audit(tmp_path / "out").verdict == calm.verdict
    assert not shuffles and sum(len(rows) for _, rows, _ in reads) <= 1000
    scores = [
        [part.read_bytes() for part in sorted(tmp_path.glob(f"{out}/scores/*"))] for out in ("calm", "out")
    ]
    assert scores[0] == scores[1]
