"""A model records its precision, and scoring follows it. Also the doctor."""

import json
import shutil
from dataclasses import replace
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from helpers.samples import write_pictures

import forte_ray
from forte_ray import InputError, Model, Note
from forte_ray.encoders import backends
from forte_ray.encoders.catalogue import CHECKPOINTS
from forte_ray.encoders.configs import HuggingFaceTraits
from forte_ray.encoders.kinds import describe
from forte_ray.encoders.precisions import resolve_precision
from forte_ray.engine import stages
from forte_ray.precision import same_precision
from forte_ray.sources.open_source import open_source

pytestmark = pytest.mark.slow

ALL_VIEWS = ["content", "appearance", "patches"]


@pytest.fixture(scope="module")
def work(tmp_path_factory, checkpoints):
    work, encoders = tmp_path_factory.mktemp("work"), f"net={checkpoints('dinov2')}"
    write_pictures(work / "new", range(500, 580))
    trusted = sorted(write_pictures(work / "trusted", range(240)).iterdir())
    Model.fit(trusted, encoders=encoders, precision="int8").save(work / "model")
    for precision in ("int8", "float32"):
        forte_ray.embed(work / "new", work / precision, encoders=encoders, precision=precision)
    return work


def test_scoring_follows_the_model_whatever_is_asked(work, tmp_path):
    assert json.loads((work / "model/manifest.json").read_text())["encoders"][0]["precision"] == "int8"
    expected = Model.load(work / "model").score(sorted((work / "new").iterdir()))["score"]
    with pytest.warns(Note, match="fitted in int8.*--precision float32 is not used"):
        forte_ray.score(work / "new", work / "model", tmp_path / "out", precision="float32")
    np.testing.assert_allclose(pq.read_table(tmp_path / "out")["score"], expected, rtol=1e-4)


def test_a_gpus_precision_gives_an_int8_model_the_same_scores_and_no_alarm(work, monkeypatch):
    images = sorted((work / "new").iterdir())
    native = Model.load(work / "model").score(images)["score"]
    monkeypatch.setattr(backends, "native_int8", lambda: False)
    monkeypatch.setattr(backends, "dtype_for_int8", lambda device: torch.float16)
    audit = Model.load(work / "model").audit(images)
    assert np.corrcoef(native, audit.scores["score"])[0, 1] > 0.9 and native != audit.scores["score"]
    assert (audit.status, audit.views, audit.warnings) == ("no_alarm", ALL_VIEWS, [])


@pytest.fixture
def measured(checkpoints, monkeypatch):
    monkeypatch.setattr("forte_ray.schema.encoder_spec._MEASURED_IN_INT8", [checkpoints("dinov2")])


def test_int8_and_floating_point_are_not_mixed_where_the_effect_is_unknown(work, tmp_path):
    with pytest.raises(InputError, match=r"another precision \(float32, not int8\)"):
        forte_ray.audit(work / "float32", work / "model", tmp_path / "out")


@pytest.mark.may_warn("embed_again")
def test_embeddings_of_another_precision_are_judged_by_the_distance_of_content(work, measured, tmp_path):
    model = Model.load(work / "model")
    alike = model.audit(pq.read_table(work / "int8"))
    assert (alike.views, alike.bounds["learned"]) == (["content", "appearance"], 0)
    with pytest.warns(Note, match="precision is float32, and the model's int8"):
        on_ray = forte_ray.audit(work / "float32", work / "model", tmp_path / "out", thumbnails=False)
    for audit in (on_ray, model.audit(pq.read_table(work / "float32"))):
        assert (audit.views, audit.bounds["learned"]) == (["content"], None)
    with pytest.raises(InputError, match="can't join it"):
        forte_ray.fit(work / "float32", tmp_path / "more", from_model=work / "model")


def test_embeddings_that_are_made_for_a_model_are_judged_as_its_images_are(work, tmp_path):
    forte_ray.embed(work / "new", tmp_path / "out", model=work / "model")
    assert pq.read_table(tmp_path / "out")["embedding_net"] == pq.read_table(work / "int8")["embedding_net"]
    audit = Model.load(work / "model").audit(pq.read_table(tmp_path / "out"))
    assert (audit.views, audit.warnings) == (ALL_VIEWS, [])
    with pytest.raises(InputError, match="The model decides --encoders"):
        forte_ray.embed(work / "new", tmp_path / "other", model=work / "model", encoders="fast")


def test_files_that_differ_in_precision_lose_their_appearance(work, measured):
    with pytest.warns(Note, match="made in different precisions"):
        source = open_source([work / "int8", work / "float32"])
    assert (source.record.specs["net"].precision, source.appearances) == ("mixed", {})


def test_a_run_that_goes_on_keeps_its_precision(work, checkpoints, tmp_path, monkeypatch):
    images, encoders = shutil.copytree(work / "new", tmp_path / "new"), f"net={checkpoints('dinov2')}"

    def on_hardware(*precisions):
        monkeypatch.setattr("forte_ray.engine.cluster.plan.fast_precisions", lambda gpu: precisions)
        forte_ray.embed(images, tmp_path / "out", encoders=encoders)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(stages.Stage, "write", mock.Mock(side_effect=KeyboardInterrupt))
        on_hardware("bfloat16", "float32")
    on_hardware("float32")
    assert open_source(tmp_path / "out").record.specs["net"].precision == "bfloat16"


def test_auto_takes_int8_only_where_its_accuracy_is_known(checkpoints, monkeypatch):
    tiny, other, plugin = describe({"a": checkpoints("dinov2"), "b": checkpoints("resnet"), "c": "numpy:c"})
    with pytest.raises(InputError, match="b has no int8 form"):
        resolve_precision([other], "int8", list, follows_model=False)
    with pytest.raises(InputError, match="fitted in floating point"):
        resolve_precision([tiny], "int8", None, follows_model=True)
    monkeypatch.setattr(HuggingFaceTraits, "precisions", lambda spec: ["float32", "bfloat16", "int8"])
    specs = [replace(tiny, checkpoint=CHECKPOINTS["siglip"]), tiny, plugin]
    found = resolve_precision(specs, "auto", lambda: ["int8", "bfloat16", "float32"], follows_model=False)
    assert [spec.precision for spec in found] == ["int8", "bfloat16", None]


def test_what_has_no_record_passes_for_any_floating_point():
    assert [same_precision(None, other) for other in (None, "bfloat16", "int8", "mixed")] == [
        True,
        True,
        False,
        False,
    ]


def test_a_workers_remark_reaches_the_user_once(work, tmp_path, monkeypatch):
    monkeypatch.setattr("forte_ray.encoders.embedding.Embedder.remarks", ["It fell back."])
    with pytest.warns(Note) as notes:
        forte_ray.embed(work / "trusted", tmp_path / "out", encoders="numpy:a")
    assert [str(note.message) for note in notes].count("It fell back.") == 1
