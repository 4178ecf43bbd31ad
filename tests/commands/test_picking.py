"""`similar` and `export --diverse`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers.samples import write_embeddings, write_pictures

import forte_ray
from forte_ray import InputError
from forte_ray.cli import main
from forte_ray.exporting.picking import covering


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_list_is_that_of_a_brute_force_over_a_history():
    vectors = np.random.default_rng(0).normal(size=(900, 8)) + 1
    write_embeddings(Path("trusted.parquet"), {"a": vectors[:300]})
    forte_ray.fit("trusted.parquet", "model", thumbnails=False)
    for start in (300, 600):
        names = [f"row {number}" for number in range(start, start + 300)]
        write_embeddings(Path(f"in/{start}.parquet"), {"a": vectors[start : start + 300]}, id=names)
        forte_ray.monitor("in", "model", "history", thumbnails=False)
    assert (
        main(["similar", "history", "--to", "row 310", "row 777", "--count", "25", "--out", "like.csv"]) == 0
    )

    directions = vectors[300:] / np.linalg.norm(vectors[300:], axis=1, keepdims=True)
    distances = (1 - directions @ directions[[10, 477]].T).min(axis=1)
    listed = pd.read_csv("like.csv")
    assert set(listed.id) == {f"row {300 + place}" for place in np.argsort(distances)[:25]}
    np.testing.assert_allclose(listed.distance, np.sort(distances)[:25], atol=1e-5)
    assert listed.forte_run.nunique() == 2 and forte_ray.export("like.csv", "found").rows == 25
    assert (
        forte_ray.fit(None, "taught", from_model="model", reject="like.csv", thumbnails=False).rejected == 25
    )
    with pytest.raises(InputError, match="no file, and no scored row has that id"):
        forte_ray.similar("history", "row 5")
    forte_ray.score("in", "model", "scores")
    with pytest.raises(InputError, match="`score`, which keeps no embeddings"):
        forte_ray.similar("scores", "row 310")


@pytest.mark.may_warn("accepted_images")
def test_picked_rows_are_exported_and_never_calibrate():
    write_pictures(Path("photos"), range(150))
    write_pictures(Path("photos"), range(900, 906), novel=True)
    write_pictures(Path("other"), [999], novel=True)
    forte_ray.inspect("photos", "inspected", encoders="numpy:net", defects=False)
    found = forte_ray.similar("inspected", Path("other/novel-999.png"), count=6)
    assert all("novel-90" in name for name in found.rows["id"].to_pylist())
    assert forte_ray.export("inspected", "clean", minus="similar.csv").rows == 150

    assert (
        forte_ray.export("inspected", "diverse", diverse=70).rows
        == len(list(Path("diverse").glob("*.png")))
        == 70
    )
    assert list(Path("diverse").glob("novel-*"))
    forte_ray.export("inspected", "diverse.csv", diverse=70)
    forte_ray.export("diverse.csv", "listed")
    for source in ("diverse", "diverse.csv", "listed", "similar.csv"):
        with pytest.raises(InputError, match="no fair sample"):
            forte_ray.fit(source, f"model-{source}")


def test_a_few_rows_cover_classes_that_are_50_times_rarer():
    random = np.random.default_rng(0)
    classes = np.repeat(np.arange(40), [500] * 20 + [10] * 20)
    rows = np.float32(random.normal(size=(40, 64))[classes] + 0.7 * random.normal(size=(len(classes), 64)))
    picked = covering(rows, 200)
    assert len(set(picked)) == 200 and len(set(classes[picked])) == 40
    assert len(set(random.choice(classes, 200))) < 30
    assert len(set(covering(np.repeat(rows[:3], 10, axis=0), 7))) == 7
