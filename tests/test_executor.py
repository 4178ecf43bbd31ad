"""Each operation gives the same result on Ray, through its command, as on the local executor."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers.in_process import inspected
from helpers.samples import PARTS, with_appearance

import forte_ray
from forte_ray import AppearanceParts, Model
from forte_ray.engine import stage_executor


def with_ids(table):
    return table.append_column("id", pa.array(map(str, range(len(table)))))


TRUSTED = with_ids(with_appearance(600))
# It has ordinary, novel and damaged rows, copies, and a row that fails.
BATCH = with_ids(
    pa.concat_tables(
        [
            with_appearance(1100, 1),
            with_appearance(150, 2, novel=True),
            with_appearance(50, 3, damaged=True),
            with_appearance(20, 1),
            with_appearance(1100, 1)[:30],
            with_appearance(1, 4).set_column(
                0, "embedding_a", pa.array([[np.nan] * 12], pa.list_(pa.float32()))
            ),
        ]
    )
)


@pytest.fixture(scope="module")
def work(cluster, tmp_path_factory):
    work = tmp_path_factory.mktemp("executors")
    pq.write_table(TRUSTED, work / "trusted.parquet", row_group_size=200)
    pq.write_table(BATCH, work / "batch.parquet", row_group_size=200)
    Model.fit(TRUSTED, shards=2).save(work / "model")
    return work


def fit(work, out):
    forte_ray.fit(work / "trusted.parquet", out, shards=2)
    return [json.loads((folder / "manifest.json").read_text())["files"] for folder in (out, work / "model")]


def score(work, out, **options):
    forte_ray.score(work / "batch.parquet", work / "model", out, **options)
    return pq.read_table(out).to_pylist(), Model.load(work / "model").score(BATCH, **options).to_pylist()


def score_two_sample(work, out):
    return score(work, out, two_sample=True)


def audit(work, out):
    on_ray = forte_ray.audit(work / "batch.parquet", work / "model", out, thumbnails=False)
    local = Model.load(work / "model").audit(BATCH)
    assert local.drift and local.copies >= 30 and local.failed == 1 and local.suspect_groups
    return [
        (result.verdict, result.bounds, result.suspect_groups, scores.to_pylist())
        for result, scores in ((on_ray, pq.read_table(out / "scores")), (local, local.scores))
    ]


def inspect(work, out):
    forte_ray.inspect(work / "batch.parquet", out, oddest=0.05, thumbnails=False)
    local, _ = inspected(BATCH, AppearanceParts(mean=sum(PARTS)))
    on_ray = pq.read_table(out / "scores")
    np.testing.assert_allclose(on_ray["score"].to_numpy(), local["score"].to_numpy(), rtol=1e-5)
    columns = ["id", "keep", "reason", "copy_of", "nearest_id", "error"]
    return on_ray.select(columns).to_pylist(), local.select(columns).to_pylist()


@pytest.mark.parametrize("operation", [fit, score, score_two_sample, audit, inspect])
def test_ray_gives_what_one_process_gives(operation, work, tmp_path, monkeypatch):
    monkeypatch.setattr(stage_executor, "_NARROW_TASK_ROWS", 700)  # so that shuffles have several tasks
    on_ray, local = operation(work, tmp_path / "out")
    assert on_ray and on_ray == local
