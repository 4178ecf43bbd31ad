"""On Ray: an audit says what changed, runs keep their embeddings, and `fit` learns from the user's answers."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers.samples import encoded, picture, write_pictures
from helpers.scans import phantom, save_nifti, save_series
from PIL import ImageOps

import forte_ray
from forte_ray import InputError, Model
from forte_ray.cli import main
from forte_ray.monitoring.messages import FORMATS


def embedded(work):
    """How many images the encoder has been given so far."""
    return sum(int(line.split()[-1]) for line in (work / "calls.log").read_text().splitlines())


def listing(file, ids):
    pd.DataFrame({"id": list(map(str, ids))}).to_csv(file, index=False)
    return file


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """A model with three bluish pictures in it, and an audit of a batch that is mostly padded."""
    work = tmp_path_factory.mktemp("feedback")
    write_pictures(write_pictures(work / "trusted", range(150)), range(3), novel=True)
    forte_ray.fit(work / "trusted", work / "model", encoders=f"net=numpy:net@0@{work}/calls.log")
    write_pictures(work / "new", range(200, 220))
    for seed in range(300, 360):
        ImageOps.expand(picture(seed), (0, 8), "white").save(work / f"new/padded-{seed}.png")
    forte_ray.audit(work / "new", work / "model", work / "audit")
    return work


@pytest.mark.may_warn("already_done")
def test_the_change_is_in_the_file_the_terminal_the_webhook_and_the_report(work):
    summary = forte_ray.audit(work / "new", work / "model", work / "audit")
    sentence = "75% of images have white borders; 0% of trusted images do."
    first = json.loads((work / "audit/audit.json").read_text())["changes"][0]
    assert (first["kind"], first["name"], first["text"]) == ("property", "borders", sentence)
    assert all("padded" in example["id"] for example in first["after"])
    assert sentence in str(summary) and sentence in (work / "audit/report.html").read_text()
    for message in (json.dumps(form(summary, "report.html")) for form in FORMATS.values()):
        assert sentence in message and "padded-" not in message and "plain-" not in message
    scores = pd.read_parquet(work / "audit/scores")
    assert scores.height.tolist() == [56] * 60 + [40] * 20 and set(scores.format) == {"PNG"}
    in_process = Model.load(work / "model").audit(sorted((work / "new").iterdir()))
    assert [change["text"] for change in in_process.changes] == [change["text"] for change in summary.changes]


def test_another_alpha_embeds_nothing_and_its_export_has_the_images(work, tmp_path):
    before = embedded(work)
    again = forte_ray.audit(work / "audit", work / "model", tmp_path / "again", alpha=0.2, thumbnails=False)
    forte_ray.score(tmp_path / "again", work / "model", tmp_path / "scores")
    assert embedded(work) == before and again.alpha == 0.2
    first, third = pd.read_parquet(work / "audit/scores"), pd.read_parquet(tmp_path / "scores")
    pd.testing.assert_frame_equal(third[["id", "p_value", "width"]], first[["id", "p_value", "width"]])
    kept = [Path(name) for name in third.id[third.keep]]
    forte_ray.export(tmp_path / "scores", tmp_path / "clean", minus=listing(tmp_path / "minus.csv", kept[:2]))
    assert sorted(file.name for file in (tmp_path / "clean").glob("*.png")) == [
        file.name for file in kept[2:]
    ]


def test_a_model_with_other_encoders_reads_the_images_again(work, tmp_path):
    Model.fit(sorted((work / "trusted").iterdir()), encoders="net=numpy:other").save(tmp_path / "other")
    forte_ray.audit(
        work / "audit", tmp_path / "other", tmp_path / "audit", thumbnails=False, embeddings=False
    )
    expected = Model.load(tmp_path / "other").score(sorted((work / "new").iterdir()))
    assert pd.read_parquet(tmp_path / "audit/scores").p_value.tolist() == expected["p_value"].to_pylist()
    assert not (tmp_path / "audit/embeddings").exists()


def test_fit_shows_the_junk_and_leaves_it_out_with_nothing_embedded(work, tmp_path):
    junk = sorted((work / "trusted").glob("novel-*"))
    assert {*map(str, junk)} <= {*Model.load(work / "model").oddest["id"].to_pylist()}
    assert all(file.name in (work / "model/report.html").read_text() for file in junk)
    before = embedded(work)
    words = [
        "fit",
        work / "model",
        "--minus",
        listing(tmp_path / "junk.csv", junk),
        "--out",
        tmp_path / "model",
    ]
    assert main([*map(str, words), "--no-progress"]) == 0 and embedded(work) == before
    reviewed = Model.load(tmp_path / "model")
    scores = reviewed.score(junk)
    assert all(scores["is_outlier"].to_pylist()) and reviewed._scorer.defects
    assert scores["score"] == Model.load(work / "model").without(junk).score(junk)["score"]


def test_fit_on_an_inspected_set_needs_no_images_and_gives_the_same_model(work, tmp_path):
    shutil.copytree(work / "trusted", tmp_path / "photos")
    shutil.copy(tmp_path / "photos/novel-000.png", tmp_path / "photos/z-copy.png")
    encoders = f"net=numpy:net@0@{work}/calls.log"
    forte_ray.inspect(tmp_path / "photos", tmp_path / "run", encoders=encoders, thumbnails=False)
    junk = listing(tmp_path / "junk.csv", [tmp_path / "photos/novel-000.png"])
    direct = forte_ray.fit(tmp_path / "photos", tmp_path / "direct", encoders=encoders, minus=junk)
    shutil.rmtree(tmp_path / "photos")
    before = embedded(work)
    summary = forte_ray.fit(tmp_path / "run", tmp_path / "model", minus=junk, thumbnails=False)
    assert embedded(work) == before and (summary.left_out, direct.left_out) == (1, 2) and summary.defects
    batch = sorted((work / "new").iterdir())
    assert Model.load(tmp_path / "model").score(batch) == Model.load(tmp_path / "direct").score(batch)


def test_fit_rejects_the_rows_of_a_list_with_nothing_embedded(work, tmp_path):
    padded = sorted((work / "new").glob("padded-*"))
    forte_ray.export(work / "audit", tmp_path / "bad.csv", only=listing(tmp_path / "ten.csv", padded[:10]))
    before = embedded(work)
    words = ["fit", "--from", work / "model", "--reject", tmp_path / "bad.csv", "--out", tmp_path / "model"]
    assert main([*map(str, words), "--no-progress"]) == 0 and embedded(work) == before
    scores = Model.load(tmp_path / "model").score(padded[10:])
    assert scores["score"] == Model.load(work / "model").reject(padded[:10]).score(padded[10:])["score"]
    assert not any("padded" in name for name in scores["nearest_id"].to_pylist())
    with pytest.raises(InputError, match="Give that model with --from"):
        forte_ray.fit(work / "trusted", tmp_path / "none", reject=tmp_path / "bad.csv")


def test_the_users_own_width_stays_theirs(work, tmp_path):
    images = [encoded(picture(seed)) for seed in range(400, 440)]
    pq.write_table(pa.table({"image": images, "width": ["wide"] * 40}), tmp_path / "new.parquet")
    summary = forte_ray.audit(
        tmp_path / "new.parquet", work / "model", tmp_path / "audit", keep_columns="width", thumbnails=False
    )
    for folder in ("scores", "embeddings"):
        frame = pd.read_parquet(tmp_path / "audit" / folder)
        assert set(frame.width) == {"wide"} and set(frame.height) == {40}
    assert summary.changes == []


@pytest.mark.may_warn("fit_on_more")
def test_a_new_scanner_and_protocol_are_named(tmp_path):
    for patient in range(36):
        scan = save_nifti(tmp_path / f"trusted/sub-{patient}/t1.nii.gz", phantom(patient))
        scan.with_name("t1.json").write_text(json.dumps({"Manufacturer": "Acme", "EchoTime": 0.02}))
    for patient in range(50, 66):
        tags = {"PatientID": str(patient), "Manufacturer": "Zenith", "EchoTime": 20, "FlipAngle": 9}
        save_series(tmp_path / f"new/{patient}", phantom(patient, (28, 20, 6)), **tags)
    model = Model.fit(sorted(tmp_path.glob("trusted/*/*.gz")), encoders="numpy:net")
    result = model.audit(sorted(tmp_path.glob("new/*/*")))
    texts = {change["name"]: change["text"] for change in result.changes}
    assert texts["manufacturer"] == "100% of scans come from a scanner by Zenith; 0% of trusted scans do."
    assert "a matrix of 28 by 20" in texts["matrix"] and not {"echo_time", "slice_spacing"} & texts.keys()
    assert [result.scores[name][0].as_py() for name in ("echo_time", "flip_angle", "slice_spacing")] == [
        20,
        9,
        3,
    ]
