"""`--require`, labels in a stream, `fit --choices`, and `Model.inspect`."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers.samples import encoded, photograph, picture, write_embeddings, write_pictures

import forte_ray
from forte_ray import InputError, Model, Note
from forte_ray.cli import main
from forte_ray.sources.requirements import Requirement

ROWS = pa.table(
    {
        "image_properties": ['{"width":100,"height":50,"format":"PNG"}', '{"width":300,"height":300}', "{}"],
        "licence": ["cc0", "none", None],
        "similarity": ["0.31", " 2e-1", "n/a"],
        "safe": ["true", "False", None],
    }
)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("text", "met"),
    [
        ("width >= 200", [0, 1, 0]),
        ("1.5 < width / height <= 2", [1, 0, 0]),
        ("format == 'PNG' or width * height > 1e4", [1, 1, 0]),
        ("licence in ('cc0', 'cc-by')", [1, 0, 0]),
        ("licence not in ['cc0']", [0, 1, 0]),
        ("licence is None or 'cc' in licence", [1, 0, 1]),
        ("similarity > 0.25", [1, 0, 0]),
        ("not safe and similarity > -1", [0, 1, 0]),
        ("safe == True", [1, 0, 0]),
    ],
)
def test_a_condition_by_hand(text, met):
    assert Requirement.parse(text).is_met(ROWS).to_pylist() == list(map(bool, met))


@pytest.mark.parametrize(
    "text",
    [
        "__import__('pathlib').Path('ran').touch()",
        "width.real > 1",
        "width = 3",
        "9**9**9 > width",
        "1 < 2",
        "(" * 500,
        "a in ()",
    ],
)
def test_anything_else_is_refused_and_never_run(text):
    with pytest.raises(InputError, match="Can't use --require"):
        Requirement.parse(text)
    assert not Path("ran").exists()


def two_sizes(folder, seeds):
    """The small pictures are of another kind, so a batch without them has another mix."""
    folder.mkdir()
    for seed in seeds:
        picture(seed, novel=seed % 3 == 0, size=(24, 20) if seed % 3 == 0 else (48, 40)).save(
            folder / f"{seed}.png"
        )


def test_rows_that_fail_a_rule_are_not_encoded_and_do_not_look_like_drift(tmp_path):
    two_sizes(Path("trusted"), range(450))
    two_sizes(Path("new"), range(1000, 1300))
    Path("new/broken.png").write_bytes(b"no picture")
    log = tmp_path / "calls"
    forte_ray.fit("trusted", "model", encoders=f"net=numpy:net@0@{log}", defects=False)
    log.unlink()
    audit = forte_ray.audit("new", "model", "audit", require="width > 30", alarm_on="any")
    assert sum(int(line.split()[-1]) for line in log.read_text().splitlines()) == 200
    assert (audit.status, audit.changes, audit.ruled_out, audit.failed, audit.scored) == (
        "no_alarm",
        [],
        100,
        1,
        200,
    )
    assert 80 < audit.calibration_units < 120

    rules = ["--require", "width > 30", "--require", "not '/1001.' in id"]
    assert main(["score", "new", "--model", "model", "--out", "scores", *rules]) == 0
    assert main(["inspect", "new", "--encoders", "numpy:net", "--out", "inspected", *rules]) == 0
    forte_ray.embed("new", "embedded", model="model")
    assert forte_ray.score("embedded", "model", "of-embeddings", require=rules[1::2]).ruled_out == 101
    for folder, count in (
        ("audit/scores", 100),
        ("scores", 101),
        ("inspected/scores", 101),
        ("of-embeddings", 101),
    ):
        scores = pd.read_parquet(folder)
        ruled = scores[scores.reason == "rule"]
        assert (
            len(ruled) == count
            and not ruled.keep.any()
            and ruled.error.isna().all()
            and ruled.score.isna().all()
        )
        assert scores.reason[scores.error.notna()].tolist() == ["failed"]
    assert forte_ray.export("audit", "clean").rows == audit.kept

    assert forte_ray.audit("new", "model", "few", require="width < 30").status == "inconclusive"
    with pytest.warns(Note, match="can't be applied to the trusted images"):
        assert forte_ray.audit("new", "model", "none", require="folder == 'x'").status == "inconclusive"
    with pytest.raises(InputError, match="no column licence"):
        forte_ray.score("new", "model", "refused", require="licence == 'cc0'")


def labelled(path, shares, seed, flipped=0):
    random = np.random.default_rng(seed)
    classes = random.choice(len(shares), 900, p=shares)
    vectors = np.random.default_rng(0).normal(size=(len(shares), 16))[classes] + 0.3 * random.normal(
        size=(900, 16)
    )
    names = np.array(["ant", "bee", "cat", "dog"])
    given = np.where(np.arange(900) < flipped, (classes + 1) % len(shares), classes)
    write_embeddings(Path(path), {"a": vectors}, kind=names[given])
    return names[classes]


def test_new_labels_are_checked_against_the_trusted_ones_and_shifted_classes_are_named():
    labelled("trusted.parquet", [0.25] * 4, 1)
    forte_ray.fit("trusted.parquet", "first", label_column="kind", thumbnails=False)
    Model.load("first").without(Model.load("first").oddest["id"][:1]).save("model")
    truth = labelled("same.parquet", [0.25] * 4, 2, flipped=20)
    audit = forte_ray.audit("same.parquet", "model", "same", label_column="kind", thumbnails=False)
    scores = pd.read_parquet("same/scores")
    expected = np.where((np.arange(900) < 20) & ~scores.is_outlier, truth, None)
    assert scores.suggested_label.fillna("").tolist() == [name or "" for name in expected]
    assert audit.suspect_labels >= 17 and not audit.changes

    labelled("shifted.parquet", [0.5, 0.25, 0.22, 0.03], 3)
    audit = forte_ray.audit("shifted.parquet", "model", "shifted", label_column="kind", thumbnails=False)
    (change,) = (change for change in audit.changes if change["name"] == "classes")
    assert change["folders"] == {"more": ["ant"], "less": ["dog"]} and "More common: ant" in str(audit)
    forte_ray.fit("trusted.parquet", "plain", thumbnails=False)
    with pytest.raises(InputError, match="has no labels"):
        forte_ray.audit("same.parquet", "plain", "refused", label_column="kind")


def test_folders_are_labels_even_in_a_batch_of_one_class():
    write_pictures(Path("trusted/red"), range(90))
    write_pictures(Path("trusted/blue"), range(100, 190), novel=True)
    forte_ray.fit("trusted", "model", encoders="numpy:net", label_column="folder", defects=False)
    write_pictures(Path("in/week1/red"), range(200, 260))
    write_pictures(Path("in/week1/red"), range(900, 905), novel=True)
    (audit,) = forte_ray.monitor("in", "model", "history", label_column="folder").audits
    scores = pd.read_parquet(f"{audit.out}/scores").dropna(subset="suggested_label")
    assert (
        len(scores) >= 4 and set(scores.suggested_label) == {"blue"} and scores.id.str.contains("novel").all()
    )


@pytest.mark.may_warn("accepted_images")
def test_a_whole_review_encodes_each_image_once(tmp_path):
    write_pictures(Path("trusted"), range(90))
    write_pictures(Path("new"), range(200, 230))
    log = tmp_path / "calls"

    def choose(run, **choices):
        lines = [(str(Path(name).absolute()), choice) for choice, names in choices.items() for name in names]
        pd.DataFrame(lines, columns=["id", "choice"]).assign(forte_run=Path(run).absolute()).to_csv(
            "choices.csv"
        )

    forte_ray.inspect("trusted", "inspected", encoders=f"net=numpy:net@0@{log}")
    forte_ray.fit("inspected", "model")
    choose("model", reject=["trusted/plain-003.png"])
    assert main(["fit", "--from", "model", "--choices", "choices.csv", "--out", "cleaner"]) == 0
    forte_ray.audit("new", "cleaner", "audit")
    choose("audit", accept=["new/plain-200.png", "new/plain-201.png"], reject=["new/plain-202.png"])
    short = forte_ray.fit(None, "short", from_model="cleaner", choices="choices.csv")
    forte_ray.fit("choices.csv", "long", from_model="cleaner", reject="choices.csv")
    assert (short.left_out, short.added, short.rejected) == (1, 2, 1)
    assert Path("short/calibration.npy").read_bytes() == Path("long/calibration.npy").read_bytes()
    assert sum(int(line.split()[-1]) for line in log.read_text().splitlines()) == 120


def test_a_notebook_finds_what_the_command_finds():
    write_pictures(Path("photos/red"), range(40))
    write_pictures(Path("photos/blue"), range(100, 140), novel=True)
    write_pictures(Path("photos/red"), [900], novel=True)
    shutil.copy("photos/red/plain-001.png", "photos/red/twin.png")
    forte_ray.inspect("photos", "inspected", encoders="numpy:net", label_column="folder")
    expected = pd.read_parquet("inspected/scores")
    frame = pd.DataFrame({"path": expected.id, "kind": [Path(name).parent.name for name in expected.id]})
    found = Model.inspect(frame, labels="kind", encoders="numpy:net").to_pandas()
    columns = ["id", "keep", "reason", "copy_of", "suggested_label"]
    pd.testing.assert_frame_equal(found[columns], expected[columns])
    assert found.reason.dropna().tolist() == ["copy"] and found.suggested_label.dropna().tolist() == ["blue"]

    files = [
        *(encoded(photograph(seed)) for seed in range(30)),
        encoded(photograph(3).resize((200, 150)), "JPEG", quality=95),
    ]
    assert Model.inspect(files, encoders="numpy:net")["copy_of"].drop_null().to_pylist() == ["3"]
    vectors = np.repeat(np.eye(2, 8), 20, axis=0) + np.random.default_rng(0).normal(0, 0.1, (40, 8))
    of_arrays = Model.inspect({"a": np.vstack([vectors, vectors[-1]])}, labels=[1] + [0] * 19 + [1] * 21)
    assert of_arrays["suggested_label"][0].as_py() == "0" and of_arrays["keep"].to_pylist() == [True] * 40 + [
        False
    ]
