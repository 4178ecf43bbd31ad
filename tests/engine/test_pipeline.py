"""The commands on a real Ray cluster."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray
from helpers.samples import contents, embeddings, encoded, picture, write_embeddings, write_pictures
from helpers.tasks import joined, rows_of

import forte_ray
from forte_ray import InputError, Model, Note
from forte_ray.commands.common import embedding
from forte_ray.encoders.catalogue import parse_encoders
from forte_ray.encoders.embedding import Embedder
from forte_ray.encoders.kinds import describe
from forte_ray.encoders.pixels import to_pixels
from forte_ray.engine import stages
from forte_ray.index.shard import Shard
from forte_ray.schema.properties import OF_IMAGES
from forte_ray.storage.addresses import locate

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cluster")]
TRUSTED = embeddings(2500)
BATCH = joined(embeddings(2400, 1), embeddings(100, 2, novel=True))


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    work = tmp_path_factory.mktemp("work")
    ids = np.arange(2500)
    write_embeddings(
        work / "trusted/0.parquet", rows_of(TRUSTED, ids[:2200]), id=ids[:2200], ward=ids[:2200] % 90
    )
    write_embeddings(
        work / "trusted/1.parquet", rows_of(TRUSTED, ids[2200:]), 70, id=ids[2200:], ward=ids[2200:] % 90
    )
    write_embeddings(work / "batch.parquet", BATCH, 300, id=ids)
    Model.fit(TRUSTED).save(work / "model")
    return work


@pytest.mark.parametrize(("detector", "shards"), [("margin", 3), ("gmm", 1)])
def test_ray_gives_the_in_process_answer_to_the_bit(work, tmp_path, detector, shards):
    forte_ray.fit(work / "trusted", tmp_path / "model", detector=detector, shards=shards, seed=3)
    expected = Model.fit(TRUSTED, detector=detector, seed=3).score(BATCH)
    assert Model.load(tmp_path / "model").score(BATCH).equals(expected)

    order = np.random.default_rng(0).permutation(2500)
    shuffled = write_embeddings(tmp_path / "shuffled.parquet", rows_of(BATCH, order), 111, id=order)
    summary = forte_ray.score(shuffled, tmp_path / "model", tmp_path / "scores")
    assert pq.read_table(tmp_path / "scores").equals(expected.take(order))
    assert (summary.read, summary.scored, summary.failed) == (2500, 2500, 0)
    assert summary.flagged == sum(expected["is_outlier"].to_pylist())
    assert summary.expected_by_chance == pytest.approx(2500 * 41 / 834)


def test_the_two_sample_form_is_the_same_in_any_blocks_and_shards(work, tmp_path, monkeypatch):
    monkeypatch.setattr("forte_ray.detection.two_sample.default_shards", lambda *_: 2)
    forte_ray.score(work / "batch.parquet", work / "model", tmp_path, two_sample=True)
    assert pq.read_table(tmp_path).equals(Model.load(work / "model").score(BATCH, two_sample=True))


@pytest.mark.may_warn("fit_on_more")
def test_a_job_on_ray_names_its_slowest_stage(tmp_path):
    summary = forte_ray.embed(
        write_pictures(tmp_path / "new", range(20)), tmp_path / "out", encoders="slow=numpy:net@0.05"
    )
    assert "Limit       encoding with slow" in str(summary)
    assert forte_ray.fit(tmp_path / "out", tmp_path / "model", k=3).limit is None


def test_one_row_alone(work, tmp_path):
    alone = write_embeddings(tmp_path / "one.parquet", rows_of(BATCH, [7]), id=[7])
    forte_ray.score(alone, work / "model", tmp_path / "scores")
    assert pq.read_table(tmp_path / "scores").equals(Model.fit(TRUSTED).score(BATCH).take([7]))


def test_groups_reach_the_split_and_no_vector_reaches_the_driver(work, tmp_path, monkeypatch):
    seen, gather = [], stages.Stage.gather

    def watch(stage):
        table = gather(stage)
        seen.extend(column.nbytes / len(table) for column in table.columns)
        return table

    monkeypatch.setattr(stages.Stage, "gather", watch)
    monkeypatch.setattr(Shard, "add", None)  # in this process only
    forte_ray.fit(work / "trusted", tmp_path / "model", group_by="ward", encoders="a", shards=2)
    monkeypatch.undo()
    assert 0 < max(seen) < 12 * 4  # no column is as wide as an embedding
    expected = Model.fit({"a": TRUSTED["a"]}, groups=np.arange(2500) % 90).score(BATCH)
    assert Model.load(tmp_path / "model").score(BATCH).equals(expected)


def test_bad_embeddings_become_rows_with_errors(work, tmp_path):
    batch = embeddings(50, 5)
    batch["b"][[3, 40]] = np.nan
    source = write_embeddings(tmp_path / "new.parquet", batch, site=["x", "y"] * 25)
    summary = forte_ray.score(source, work / "model", tmp_path / "scores", keep_columns="site")
    table = pq.read_table(tmp_path / "scores")
    assert np.flatnonzero(table["error"].is_valid()).tolist() == [3, 40]
    assert table["site"].to_pylist() == ["x", "y"] * 25
    assert (summary.scored, summary.failed) == (48, 2)
    assert summary.first_failure == f"{source}#3: embedding_b holds NaN or infinity"

    source = write_embeddings(tmp_path / "bad.parquet", rows_of(batch, [3, 40]))
    with pytest.raises(InputError, match="All 2 row"):
        forte_ray.score(source, work / "model", tmp_path / "failures")
    assert len(pq.read_table(tmp_path / "failures")) == 2
    assert not (tmp_path / "failures/_SUCCESS").exists()
    with pytest.raises(InputError, match="All 2 row"):
        forte_ray.score(source, work / "model", tmp_path / "failures")


def test_a_rerun_changes_nothing_and_other_work_is_refused(work, tmp_path):
    arguments = work / "batch.parquet", work / "model", tmp_path / "scores"
    first, before = forte_ray.score(*arguments), contents(tmp_path)
    with pytest.warns(Note, match="already holds this very run"):
        assert replace(forte_ray.score(*arguments), warnings=[]) == first
    with pytest.raises(InputError, match="differs in its alpha"):
        forte_ray.score(*arguments, alpha=0.1)
    with pytest.raises(InputError, match="differs in its command"):
        forte_ray.fit(work / "trusted", tmp_path / "scores")
    assert contents(tmp_path) == before

    (tmp_path / "scores/_SUCCESS").unlink()  # as if it had been killed
    assert replace(forte_ray.score(*arguments), warnings=[]) == first
    assert len(pq.read_table(tmp_path / "scores")) == 2500


def test_what_workers_find_wrong_is_bad_input_too(work, tmp_path):
    model = shutil.copytree(work / "model", tmp_path / "model")
    shard = model / "shards/0000/anchors-1.faiss"
    shard.write_bytes(shard.read_bytes()[::-1])
    with pytest.raises(InputError, match=r"^On .*: The model .* is damaged: shards/0000/anchors-1\.faiss"):
        forte_ray.score(work / "batch.parquet", model, tmp_path / "out")

    copies = write_embeddings(tmp_path / "copies.parquet", rows_of(TRUSTED, [0, 1] * 50))
    with pytest.raises(InputError, match=r"too small.*2 of them distinct"):
        forte_ray.fit(copies, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_command_joins_a_cluster_and_leaves_it_running(work, tmp_path):
    address = ray.get_runtime_context().gcs_address
    arguments = [
        "score",
        work / "batch.parquet",
        "--model",
        work / "model",
        "--out",
        tmp_path,
        "--address",
        address,
    ]
    jobs = len(ray._private.state.jobs())
    done = subprocess.run([sys.executable, "-m", "forte_ray", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert len(ray._private.state.jobs()) == jobs + 1
    assert len(pq.read_table(tmp_path)) == 2500


@pytest.fixture(scope="module")
def two_encoders(checkpoints):
    return [checkpoints("resnet"), checkpoints("clip")]


def test_images_through_a_pool_for_each_encoder(two_encoders, tmp_path, capsys):
    folder = write_pictures(tmp_path / "photos", range(100))
    picture(5).save(folder / "zz-copy.bmp")
    (folder / "plain-050.png").write_text("<html>")
    summary = forte_ray.embed(
        folder, tmp_path / "embeddings", encoders=two_encoders, precision="float32", encoder_plan="pools"
    )
    assert "resnet in 1 actor(s) with 2 CPU thread(s) each; clip in 1 actor(s)" in capsys.readouterr().err
    assert (summary.read, summary.embedded, summary.failed) == (101, 100, 1)
    table = pq.read_table(tmp_path / "embeddings")
    assert set(table.column_names) == {
        "id",
        "embedding_resnet",
        "appearance_resnet",
        "embedding_clip",
        "pixel_hash",
        "near_hash",
        "pixel_signature",
        "image_properties",
        *OF_IMAGES.names,
        "pixel_grid",
        "training_damage",
        "training_damage_resnet",
        "encoder_record",
        "error",
    }
    assert table["id"].to_pylist() == sorted(map(str, folder.iterdir()))

    from helpers.tiny_checkpoints import ARCHITECTURES, plain_call

    for name, checkpoint in zip(["resnet", "clip"], two_encoders, strict=True):
        model_class, _, _, call = ARCHITECTURES[name]()
        found, ends = table[f"embedding_{name}"].take([0, 99]).to_pylist(), [picture(0), picture(99)]
        specs = describe(parse_encoders(checkpoint))
        here = Embedder(specs, precision="float32")(
            to_pixels(pa.table({"error": pa.nulls(2, pa.string())}), ends, specs)
        )
        np.testing.assert_allclose(found, here[f"embedding_{name}"].to_pylist(), atol=1e-5)
        # The plain call resizes with Pillow, which rounds differently.
        np.testing.assert_allclose(found, plain_call(model_class, call, checkpoint, ends), atol=1e-3)

    fitted = forte_ray.fit(tmp_path / "embeddings", tmp_path / "model")
    assert (fitted.failed, fitted.copies, fitted.reference) == (1, 1, 33)
    assert "plain-050.png: not an image" in fitted.first_failure
    # The embeddings' record lets this model take images.
    assert (
        Model.load(tmp_path / "model").score([picture(7)])["nearest_id"][0].as_py().endswith("plain-007.png")
    )

    record = json.loads(table.schema.metadata[b"forte_ray"])
    record["encoders"][1]["preprocessing"]["geometry"]["resample"] = 0
    table = table.drop_columns("encoder_record")
    pq.write_table(
        table.replace_schema_metadata({"forte_ray": json.dumps(record)}), tmp_path / "other.parquet"
    )
    with pytest.raises(InputError, match="embedding_clip was made with another preprocessing"):
        forte_ray.score(tmp_path / "other.parquet", tmp_path / "model", tmp_path / "out")
    pq.write_table(table.replace_schema_metadata(), tmp_path / "bare.parquet")
    with pytest.warns(Note, match="don't record how they were made"):
        assert forte_ray.score(tmp_path / "bare.parquet", tmp_path / "model", tmp_path / "out").scored == 100


@pytest.mark.may_warn("fit_on_more", "already_done")
def test_an_evaluation_embeds_images_once(tmp_path, monkeypatch):
    ordinary = write_pictures(tmp_path / "ordinary", range(45))
    novel = write_pictures(tmp_path / "novel", range(10), novel=True)
    options = {"out": tmp_path / "out", "encoders": "numpy:net", "seeds": 1}
    assert forte_ray.evaluate(ordinary, novel, **options).results[0]["auroc"] > 95
    monkeypatch.setattr(stages.Stage, "write", None)
    assert forte_ray.evaluate(ordinary, novel, protocol="paper", **options).results[0]["method"] == "gmm"


def test_a_checkpoint_that_only_the_driver_can_get(checkpoints, tmp_path, monkeypatch):
    monkeypatch.setattr("forte_ray.engine.runs.require_checkpoints", lambda specs: None)
    monkeypatch.setattr("forte_ray.encoders.configs.fetch", lambda *name: (Path(checkpoints("resnet")), ""))
    (spec,) = describe({"net": checkpoints("resnet")})
    monkeypatch.setattr(embedding, "describe", lambda _: [replace(spec, checkpoint="nobody/nothing")])
    with pytest.raises(InputError, match=r"^On .*: Can't get the checkpoint nobody/nothing"):
        forte_ray.embed(write_pictures(tmp_path / "photos", range(3)), tmp_path / "out", encoders="net")


def test_images_from_s3_to_scores_on_s3_with_a_shared_actor(bucket, capsys):
    cells = [{"bytes": encoded(picture(seed)), "path": None} for seed in range(120)]
    buffer = pa.BufferOutputStream()
    pq.write_table(pa.table({"img": cells, "patient": np.arange(120) // 2}), buffer, row_group_size=25)
    locate(f"{bucket}/trusted/train.parquet").write(buffer.getvalue().to_pybytes())
    for seed in range(200, 240):
        locate(f"{bucket}/new/{seed} é.jpg").write(
            encoded(picture(seed, novel=seed >= 230), "JPEG", quality=95)
        )
    locate(f"{bucket}/new/empty.png").write(b"")

    options = {"encoder_plan": "shared", "batch_size": 5}
    forte_ray.fit(
        f"{bucket}/trusted", f"{bucket}/model", encoders="numpy:a,numpy:b", group_by="patient", **options
    )
    assert "a + b in 1 actor(s)" in capsys.readouterr().err
    assert not list(locate(f"{bucket}/model/_work").files())
    summary = forte_ray.score(f"{bucket}/new", f"{bucket}/model", f"{bucket}/scores", **options)

    parts = [
        file.location for file in locate(f"{bucket}/scores").files() if file.location.name.startswith("part")
    ]
    rows = pa.concat_tables(pq.read_table(pa.BufferReader(part.read())) for part in parts).to_pydict()
    assert rows["id"] == [
        *(f"{bucket}/new/{seed} é.jpg" for seed in range(200, 240)),
        f"{bucket}/new/empty.png",
    ]
    assert rows["error"] == [None] * 40 + ["the file is empty"]
    assert all(rows["is_outlier"][30:40])
    assert sum(rows["is_outlier"][:30]) <= 6
    assert rows["nearest_id"][0].startswith(f"{bucket}/trusted/train.parquet#")
    assert (summary.scored, summary.failed) == (40, 1)
