"""Wrong labels in each form of source, leaks into another set, and mirrored and cropped copies."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers.look_alikes import letter
from helpers.own_damage import saved, scaled
from helpers.samples import encoded, photograph, picture
from helpers.scans import phantom, save_series
from helpers.sources import tar_of
from PIL import ImageOps

import forte_ray
from forte_ray import InputError, Note
from forte_ray.index import cells
from forte_ray.inspection import nearest
from forte_ray.sources.mri.pseudonyms import Pseudonyms, pseudonym

QUICK = {"encoders": "numpy:net", "thumbnails": False}
VERSIONS = {
    "same": lambda image: image,
    "smaller": lambda image: scaled(image, 0.7),
    "mirrored": ImageOps.mirror,
    "cropped": lambda image: image.crop((30, 8, 222, 152)),
}


def write(file, image):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(saved(image))


def by_name(run):
    frame = pd.read_parquet(run / "scores")
    return frame.set_index(frame.id.map(lambda name: Path(name).stem))


@pytest.mark.parametrize("form", ["folder", "cls", "label"])
def test_wrong_labels_in_each_form(form, tmp_path):
    images = [encoded(picture(seed, novel=seed >= 30)) for seed in range(60)]
    labels = [int(seed >= 30 or seed == 4) for seed in range(60)]
    names = ["0", "1"] if form == "cls" else ["red", "blue"]
    (source := tmp_path / "set").mkdir()
    if form == "folder":
        for seed, (image, label) in enumerate(zip(images, labels, strict=True)):
            (source / names[label]).mkdir(exist_ok=True)
            (source / names[label] / f"{seed}.png").write_bytes(image)
    elif form == "cls":
        members = [[(f"{n}.png", images[n]), (f"{n}.cls", b"%d" % labels[n])] for n in range(60)]
        (source / "0.tar").write_bytes(tar_of(dict(pair for pairs in members for pair in pairs)))
    else:
        features = {"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}}
        table = pa.table({"image": images, "label": [*labels[:-1], -1]})
        pq.write_table(
            table.replace_schema_metadata({"huggingface": json.dumps(features)}), source / "0.parquet"
        )
        forte_ray.embed(source, source := tmp_path / "embedded", encoders="numpy:net", keep_columns="label")
    summary = forte_ray.inspect(source, tmp_path / "run", label_column=form, **QUICK)
    scores = pd.read_parquet(tmp_path / "run/scores")
    (suspect,) = scores[scores.suggested_label.notna()].itertuples()
    assert (suspect.given_label, suspect.suggested_label) == (names[1], names[0]) and scores.keep.all()
    assert scores.label_score.isna().sum() == (form == "label") and summary.suspect_labels == 1
    assert summary.confused == [{"classes": sorted(names), "count": 1}]


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    """A training set with a version of each of four test images, and the whole of a fifth."""
    sets = tmp_path_factory.mktemp("sets")
    for seed in range(20):
        write(sets / f"test/cat/test-{seed}.jpg", photograph(seed))
        write(sets / f"train/cat/train-{seed}.jpg", photograph(100 + seed))
    for seed, (name, version) in enumerate(VERSIONS.items()):
        write(sets / f"train/cat/{name}.jpg", version(photograph(seed)))
    write(sets / "test/cat/test-4.jpg", VERSIONS["cropped"](photograph(4)))
    write(sets / "train/cat/whole.jpg", photograph(4))
    (sets / "train/cat/broken.jpg").write_bytes(b"")
    (sets / "test/cat/broken.jpg").write_bytes(b"")
    return sets


@pytest.mark.parametrize("other", ["images", "embeddings", "run"])
def test_leaks_are_named_and_not_exported(sets, other, tmp_path):
    against, options = sets / "test", QUICK
    if other != "images":  # the encoders are then those of the other set
        command = forte_ray.embed if other == "embeddings" else forte_ray.inspect
        command(against, against := tmp_path / "other", encoders="numpy:net")
        options = {}
    summary = forte_ray.inspect(sets / "train", tmp_path / "run", against=against, **options)
    scores = by_name(tmp_path / "run")
    leaks = {name: Path(original).stem for name, original in scores.leak_of.dropna().items()}
    assert leaks == {name: f"test-{seed}" for seed, name in enumerate([*VERSIONS, "whole"])}
    assert set(scores.reason[list(leaks)]) == {"leak"} and (summary.leaks, summary.kept) == (5, 20)
    forte_ray.export(tmp_path / "run", tmp_path / "clean")
    assert {file.stem for file in (tmp_path / "clean").rglob("*.jpg")} == {f"train-{n}" for n in range(20)}


def test_cells_find_the_crops_and_leaks_of_the_exact_search(sets, tmp_path, monkeypatch):
    def inspected(out):
        forte_ray.inspect(sets, out / "whole", **QUICK)
        forte_ray.inspect(sets / "train", out / "against", against=sets / "test", **QUICK)
        return [pq.read_table(out / name / "scores") for name in ("whole", "against")]

    exactly = inspected(tmp_path / "exactly")
    monkeypatch.setattr(nearest, "_MOST_SEARCHED_EXACTLY", 0)
    monkeypatch.setattr(nearest, "_CELL_ROWS", 8)
    monkeypatch.setattr(cells, "SAMPLED_PER_CELL", 8)
    assert inspected(tmp_path / "by-cells") == exactly


def test_a_picture_in_two_splits_leaves_the_lower_one(sets, tmp_path):
    summary = forte_ray.inspect(sets, tmp_path / "run", **QUICK)
    scores = by_name(tmp_path / "run")
    leaks = {name: Path(held_out).stem for name, held_out in scores.leak_of.dropna().items()}
    assert leaks == {name: f"test-{seed}" for seed, name in enumerate([*VERSIONS, "whole"])}
    assert (summary.leaks, summary.copies, summary.kept) == (5, 0, 40) and pd.isna(scores.copy_of["test-4"])
    assert summary.crossings == {"test and train": 5} and "5 in test and train" in str(summary)
    assert (
        forte_ray.inspect(tmp_path / "run", tmp_path / "exact", copies="exact", thumbnails=False).leaks == 1
    )


@pytest.mark.may_warn("label_conflicts")
def test_a_mirror_image_under_another_class_is_a_conflict(sets, tmp_path):
    shutil.copytree(sets / "test", tmp_path / "set")
    write(tmp_path / "set/dog/mirrored.jpg", scaled(ImageOps.mirror(photograph(0)), 0.9))
    summary = forte_ray.inspect(tmp_path / "set", tmp_path / "run", **QUICK)
    assert (summary.conflicts, summary.copies, summary.crossings) == (1, 0, None)


def test_a_cropped_form_that_says_something_else_is_never_dropped(sets, tmp_path):
    shutil.copytree(sets / "test", tmp_path / "set")
    whole, other = (letter(np.random.default_rng(0), f"Total {total}") for total in (106, 108))
    write(tmp_path / "set/cat/whole.jpg", whole)
    write(tmp_path / "set/cat/other.jpg", other.crop((0, 0, 600, 800)))
    forte_ray.inspect(tmp_path / "set", tmp_path / "run", drop_crops=True, **QUICK)
    row = by_name(tmp_path / "run").loc["other"]
    assert row.keep and Path(row.copy_of).stem == "whole"


def test_crops_and_mirror_images_go_only_on_request_and_a_copy_has_its_originals_score(sets, tmp_path):
    shutil.copytree(sets / "train/cat", tmp_path / "set")
    shutil.copytree(sets / "test/cat", tmp_path / "set", dirs_exist_ok=True)
    for drop_crops, copies in ((False, 2), (True, 5)):
        summary = forte_ray.inspect(
            tmp_path / "set", tmp_path / f"{drop_crops}", drop_crops=drop_crops, **QUICK
        )
        scores = by_name(tmp_path / f"{drop_crops}")
        assert (summary.copies, scores.copy_of.count()) == (copies, 5)
        assert scores.keep[["whole", "test-1", "test-3"]].all()
    assert scores.score["smaller"] == scores.score["test-1"]
    # With no thumbnails, no tiny picture is stored either.
    assert "pixel_grid" not in pq.read_table(tmp_path / "True/embeddings").column_names


@pytest.mark.may_warn("too_few_images")
def test_a_series_that_came_twice_leaves_a_whole_scan_of_each_patient(tmp_path):
    for number in range(3):
        save_series(tmp_path / f"set/{number}", phantom(number), PatientID=f"{number}", series=f"1.{number}")
    originals = {file.read_bytes() for file in tmp_path.glob("set/*/*")}
    for file in [*sorted(tmp_path.glob("set/0/*"))[:3], *tmp_path.glob("set/1/*")]:
        shutil.copy(file, f"{file} - Copy")
    with pytest.warns(Note, match="repeat"):
        forte_ray.inspect(tmp_path / "set", tmp_path / "run", **QUICK)
        forte_ray.export(tmp_path / "run", tmp_path / "clean")
    assert {file.read_bytes() for file in tmp_path.glob("clean/*/*")} >= originals
    scans = pd.read_parquet(tmp_path / "run/scores/_volumes.parquet")
    assert [Path(name).parent.name for name in scans.volume[scans.reason == "copy"]] == ["1"]


def test_embed_stores_no_hash_of_a_patient_that_can_be_guessed(tmp_path, monkeypatch):
    save_series(tmp_path / "set", phantom(), PatientID="12345")
    names = []
    for number, home in enumerate("aab"):
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / home))
        forte_ray.embed(tmp_path / "set", tmp_path / f"{number}", encoders="numpy:net")
        names += set(pq.read_table(tmp_path / f"{number}")["patient"].to_pylist())
    guess = pseudonym("12345", "")
    assert names[0] == names[1] != names[2] and not any(guess[2:] in name for name in names)
    unsealed = Pseudonyms("")(pq.read_table(tmp_path / "2"))
    assert set(unsealed["patient"].to_pylist()) == {guess}


def test_embeddings_of_your_own_leak_only_where_they_are_equal(sets, tmp_path):
    vectors = np.random.default_rng(0).normal(size=(40, 5)).astype(np.float32)
    for name, rows in (("one", vectors[:21]), ("other", vectors[20:])):
        pq.write_table(pa.table({"embedding_a": list(rows)}), tmp_path / f"{name}.parquet")
    with pytest.warns(Note, match="no pixel_grid"):
        summary = forte_ray.inspect(
            tmp_path / "one.parquet", tmp_path / "run", against=tmp_path / "other.parquet", thumbnails=False
        )
    assert summary.leaks == 1
    with pytest.raises(InputError, match="no record of their encoder"):
        forte_ray.inspect(tmp_path / "one.parquet", tmp_path / "none", against=sets / "test")


def test_for_scans_the_leak_is_a_patient(tmp_path):
    for split, patients in (("train", "abcd"), ("test", "dxy")):
        for patient in patients:
            seed = ord(patient) + 200 * (split == "test")
            save_series(
                tmp_path / f"set/{split}/{patient}", phantom(seed), PatientID=patient, series=f"1.{seed}"
            )
    assert forte_ray.inspect(tmp_path / "set", tmp_path / "both", **QUICK).crossings == {"test and train": 1}
    scans = pd.read_parquet(tmp_path / "both/scores/_volumes.parquet")
    assert [Path(name).parts[-3:-1] for name in scans.volume[~scans.keep]] == [("train", "d")]
    forte_ray.inspect(tmp_path / "set/test", tmp_path / "test-run", **QUICK)
    forte_ray.inspect(tmp_path / "set/train", tmp_path / "run", against=tmp_path / "test-run", **QUICK)
    scans = pd.read_parquet(tmp_path / "run/scores/_volumes.parquet")
    assert [Path(name).parent.name for name in scans.volume[scans.reason == "leak"]] == ["d"]
    with pytest.raises(InputError, match="pseudonyms of an earlier run"):
        forte_ray.inspect(
            tmp_path / "set/train", tmp_path / "no", against=tmp_path / "test-run/embeddings", **QUICK
        )
