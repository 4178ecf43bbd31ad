"""`Model` reads what the commands read, and tensors."""

import io

import numpy as np
import pandas as pd
import pytest
import torch
from helpers.exports import write_tree
from helpers.samples import encoded, picture
from helpers.sources import tar_of
from PIL import Image

import forte_ray
from forte_ray import InputError, Model, Note

PICTURES = [picture(seed).resize((48, 40)) for seed in range(100, 104)]
FILES = {f"{number}.png": encoded(image) for number, image in enumerate(PICTURES)}


@pytest.fixture(scope="module")
def model():
    return Model.fit(list(map(picture, range(70))), encoders="numpy:net")


@pytest.mark.parametrize("source", ["folder", "folder/*.png", "a.tar", "list.csv", "embedded", ["a.tar"]])
def test_a_source_gives_the_scores_of_its_images(model, tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    write_tree(tmp_path / "folder", FILES)
    write_tree(tmp_path, {"a.tar": tar_of(FILES), "list.csv": "\n".join(["path", *FILES])})
    if source == "embedded":
        model.save("model")
        forte_ray.embed("folder", "embedded", model="model")
    assert model.score(source)["score"].to_pylist() == model.score(PICTURES)["score"].to_pylist()


def test_what_an_audit_kept_is_no_trusted_set(model, tmp_path):
    model.save(tmp_path / "model")
    forte_ray.score(write_tree(tmp_path / "new", FILES), tmp_path / "model", tmp_path / "scores")
    forte_ray.export(tmp_path / "scores", tmp_path / "kept.csv")
    with pytest.raises(InputError, match="no fair sample"):
        Model.fit(tmp_path / "kept.csv", encoders="numpy:net")


def test_tensors(model):
    batch, expected = torch.tensor(np.array(PICTURES)).permute(0, 3, 1, 2), model.score(PICTURES)["score"]
    for given in (batch, batch / 255, list(batch)):
        assert model.score(given)["score"] == expected
    with pytest.raises(InputError, match="before it is normalised"):
        model.score(batch / 127.5 - 1)
    with pytest.raises(InputError, match="even for one image"):
        model.score(batch[0])


def test_a_column_of_embeddings_is_told_its_name(model):
    with pytest.raises(InputError, match="If embedding holds embeddings, call it embedding_NAME"):
        model.score(pd.DataFrame({"embedding": list(np.ones((3, 4)))}))


@pytest.mark.may_warn("too_few_images")
def test_every_way_in_says_that_only_first_frames_are_judged(model, tmp_path):
    PICTURES[0].save(film := io.BytesIO(), "GIF", save_all=True, append_images=[Image.new("RGB", (48, 40))])
    source = write_tree(tmp_path / "new", FILES | {"film.gif": film.getvalue()})
    model.save(folder := tmp_path / "model")
    for call in (
        lambda: model.score(source),
        lambda: forte_ray.score(source, folder, tmp_path / "scores"),
        lambda: forte_ray.audit(source, folder, tmp_path / "audit"),
        lambda: forte_ray.inspect(source, tmp_path / "inspected", encoders="numpy:net"),
        lambda: forte_ray.embed(source, tmp_path / "embedded", encoders="numpy:net"),
    ):
        with pytest.warns(Note, match=r"1 file\(s\) have further frames"):
            call()
    assert list(pd.read_parquet(tmp_path / "scores").partly_read.notna()) == [False] * 4 + [True]
