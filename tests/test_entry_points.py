"""The commands, ``Model``, ``score_dataset`` and the server treat the same input alike."""

import warnings
from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray.data
from helpers.samples import write_pictures
from helpers.server import serving

import forte_ray
from forte_ray import InputError, Model, Note
from forte_ray.schema.embedding_record import EmbeddingRecord

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cluster")]


@pytest.fixture(scope="module")
def work(cluster, tmp_path_factory):
    """A model, and the embeddings of a batch. The model is told that its encoder ran in bfloat16."""
    work = tmp_path_factory.mktemp("entry-points")
    forte_ray.embed(write_pictures(work / "photos", range(100)), work / "embeddings", encoders="a=numpy:a")
    table = pq.read_table(work / "embeddings")
    Model.fit(changed(table[:90])).save(work / "model")
    pq.write_table(table[90:].drop_columns("id"), work / "batch.parquet")
    return work


@pytest.fixture(scope="module")
def server(work):
    with serving("--model", work / "model") as server:
        yield server


def changed(table, of_slices=False, most_slices=None, **spec):
    """The table as if it had been embedded in another way, and had then lost its footer."""
    (original,) = EmbeddingRecord.in_column(table["encoder_record"], "").specs.values()
    record = EmbeddingRecord(
        {"a": replace(original, **{"precision": "bfloat16"} | spec)}, of_slices, most_slices
    )
    table = table.drop_columns("encoder_record").append_column("encoder_record", record.as_column(len(table)))
    return table.replace_schema_metadata()


def through_a_command(table, alpha, work, server, tmp_path):
    pq.write_table(table, tmp_path / "batch.parquet")
    summary = forte_ray.score(tmp_path / "batch.parquet", work / "model", tmp_path / "scores", alpha=alpha)
    return pq.read_table(summary.out)["p_value"].to_pylist()


def through_the_model(table, alpha, work, server, tmp_path):
    return Model.load(work / "model").score(table.to_pandas(), alpha=alpha)["p_value"].to_pylist()


def through_a_dataset(table, alpha, work, server, tmp_path):
    scores = forte_ray.score_dataset(ray.data.from_arrow(table), work / "model", alpha=alpha)
    return [row["p_value"] for row in scores.take_all()]


def through_the_server(table, alpha, work, server, tmp_path):
    body = {
        "embeddings": {
            name[10:]: table[name].to_pylist() for name in table.column_names if "embedding_" in name
        }
    }
    if "encoder_record" in table.column_names:
        body["encoder_record"] = table["encoder_record"][0].as_py()
    answer = server.post(json=body, params={"alpha": alpha}).json()
    if "detail" in answer:
        raise InputError(answer["detail"])
    for warning in answer["warnings"]:
        forte_ray.notes.note(**warning)
    return [row["p_value"] for row in answer["results"]]


ENTRY_POINTS = [through_a_command, through_the_model, through_a_dataset, through_the_server]
REFUSED = {
    "checkpoint": (lambda table: changed(table, revision="other"), 0.05, "made with another checkpoint"),
    "preprocessing": (lambda table: changed(table, preprocessing=None), 0.05, "another preprocessing"),
    "bit depth": (lambda table: changed(table, bit_depth=12), 0.05, "another --bit-depth"),
    "unmeasured int8": (lambda table: changed(table, precision="int8"), 0.05, "another precision"),
    "slices": (lambda table: changed(table, True, 4), 0.05, "4 slices of each scan"),
    "alpha": (changed, 0.01, r"least alpha that works is 0\.033"),
}
BY_CONTENT = {
    "precision": (lambda table: changed(table, precision="float32"), {"embed_again"}),
    "no record": (lambda table: changed(table).drop_columns("encoder_record"), {"embed_again"}),
    "no appearance": (lambda table: changed(table).drop_columns("appearance_a"), {"embed_again"}),
    "groups": (
        lambda table: changed(table, True).drop_columns("appearance_a"),
        {"needs_new_fit", "embed_again"},
    ),
}


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
@pytest.mark.parametrize("kind", REFUSED)
def test_a_mismatch_is_refused(entry_point, kind, work, server, tmp_path):
    change, alpha, cause = REFUSED[kind]
    with pytest.raises(InputError, match=cause):
        entry_point(change(pq.read_table(work / "batch.parquet")), alpha, work, server, tmp_path)


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
@pytest.mark.parametrize("kind", BY_CONTENT)
def test_a_doubt_leaves_content_alone_and_is_warned_of(entry_point, kind, work, server, tmp_path):
    change, codes = BY_CONTENT[kind]
    batch, model = pq.read_table(work / "batch.parquet"), Model.load(work / "model")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", Note)
        p_values = entry_point(change(batch), 0.05, work, server, tmp_path)
    assert {warning.message.code for warning in caught if warning.category is Note} == codes
    with pytest.warns(Note, match="have no appearance_a"):
        assert p_values == model.score(changed(batch).drop_columns("appearance_a"))["p_value"].to_pylist()
    assert p_values != model.score(changed(batch))["p_value"].to_pylist()


def test_the_record_outlasts_pandas_and_ray_data(work, tmp_path):
    model, frame = Model.load(work / "model"), changed(pq.read_table(work / "batch.parquet")).to_pandas()
    other = changed(pq.read_table(work / "batch.parquet"), revision="other").to_pandas()
    assert model.audit(frame[frame.error.isna()].reset_index()).warnings == []
    with pytest.raises(InputError, match="another checkpoint"):
        model.score(pd.concat([frame, other]))

    # Ray would pickle a column of lists that has nulls, and then refuse to read it.
    other = other.drop(columns=other.filter(like="training_damage").columns)
    ray.data.from_pandas(other).map(lambda row: row).write_parquet(tmp_path / "rewritten")
    with pytest.raises(InputError, match="another checkpoint"):
        forte_ray.audit(tmp_path / "rewritten", work / "model", tmp_path / "audit")
    with pytest.raises(Exception, match="another checkpoint"):
        forte_ray.score_dataset(ray.data.read_parquet(tmp_path / "rewritten"), work / "model").take_all()


def test_a_model_without_a_record_is_not_taken_to_match_one(work):
    batch = pq.read_table(work / "embeddings")
    model = Model.fit(pa.table({"embedding_a": batch["embedding_a"][:90]}))
    with pytest.warns(Note, match="The model's embeddings don't record"):
        model.score(batch[90:])
    with pytest.raises(InputError, match="can't join it"):
        model.extend(batch[90:])
