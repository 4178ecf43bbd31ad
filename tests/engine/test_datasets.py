"""The stages in a user's own Ray pipeline."""

import numpy as np
import pyarrow as pa
import pytest
import ray.data
from helpers.samples import embeddings, encoded, picture, write_pictures

from forte_ray import InputError, Model, embed_dataset, score_dataset

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cluster")]
PICTURES = [picture(seed, novel=seed % 4 == 0) for seed in range(100, 120)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    Model.fit([picture(seed) for seed in range(90)], encoders="numpy:a,numpy:b", shards=2).save(folder)
    return folder


def by(column, dataset):
    return sorted(dataset.take_all(), key=lambda row: row[column])


def test_files_keep_their_columns_and_a_bad_one_gets_an_error(model, tmp_path):
    photos = write_pictures(tmp_path, range(100, 200))
    (photos / "plain-150.png").write_text("<html>")
    rows = by(
        "path", score_dataset(ray.data.read_binary_files(str(photos), include_paths=True), model, alpha=0.1)
    )
    expected = Model.load(model).score(sorted(photos.iterdir()), alpha=0.1).to_pylist()
    assert [row.pop("bytes") for row in rows] == [path.read_bytes() for path in sorted(photos.iterdir())]
    assert [{"id": row.pop("path"), **row} for row in rows] == expected
    assert (rows[50]["p_value"], rows[50]["error"][:12]) == (None, "not an image")


@pytest.mark.parametrize("form", [np.asarray, lambda image: {"bytes": encoded(image), "path": None}])
def test_arrays_and_hugging_faces_struct(model, form):
    dataset = ray.data.from_items(
        [{"id": n, "image": form(image)} for n, image in enumerate(PICTURES)], override_num_blocks=2
    )
    rows = by("id", score_dataset(dataset, model, image_column="image"))
    assert [row["score"] for row in rows] == Model.load(model).score(PICTURES)["score"].to_pylist()
    np.testing.assert_equal(rows[3]["image"], form(PICTURES[3]))


def test_embedding_and_then_scoring_is_lazy(model, tmp_path):
    files = [*map(encoded, PICTURES), b""]

    def images(batch):
        (tmp_path / "started").touch()
        return {"n": batch["id"], "bytes": [files[n] for n in batch["id"]]}

    vectors = embed_dataset(ray.data.range(21).map_batches(images), "numpy:a,numpy:b")
    scores = score_dataset(vectors.drop_columns(["bytes"]), model)
    assert not (tmp_path / "started").exists()
    *rows, bad = by("n", scores)
    assert [row["score"] for row in rows] == Model.load(model).score(PICTURES)["score"].to_pylist()
    assert (len(rows[0]["embedding_a"]), bad["error"]) == (16, "the file is empty")


def test_a_users_own_embeddings(tmp_path):
    (fitted := Model.fit(embeddings(90))).save(tmp_path)
    new = embeddings(30, 1)
    dataset = ray.data.from_items(
        [{"n": n, "embedding_a": new["a"][n], "embedding_b": new["b"][n]} for n in range(30)],
        override_num_blocks=1,
    )
    assert [row["score"] for row in by("n", score_dataset(dataset, tmp_path))] == fitted.score(new)[
        "score"
    ].to_pylist()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"jpg": [b""]}, "no column bytes. It has: jpg"),
        ({"bytes": [b""], "score": [1]}, "has a column score"),
        ({"bytes": [1]}, "bytes holds int64"),
    ],
)
def test_columns_that_do_not_suit_are_refused_at_once(model, columns, message):
    with pytest.raises(InputError, match=message):
        score_dataset(ray.data.from_arrow(pa.table(columns)), model)
