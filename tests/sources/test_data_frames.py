"""Tables in a notebook give what a plain list gives."""

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers.in_process import fitted, scored
from helpers.samples import PARTS, encoded, picture, with_appearance, write_pictures

from forte_ray import InputError, Model

IMAGES = [picture(seed, novel=seed % 2) for seed in range(100, 120)]
FILES = list(map(encoded, IMAGES))


@pytest.fixture(scope="module")
def model():
    return Model.fit(pd.DataFrame({"photo": [picture(seed) for seed in range(90)]}), encoders="numpy:net")


def hugging_face():
    backwards = datasets.Dataset.from_dict({"image": FILES[::-1], "label": range(20)})
    return backwards.cast_column("image", datasets.Image()).select(range(19, -1, -1))


FORMS = {
    "bytes": lambda: pa.table({"label": range(20), "jpg": FILES}),
    "batch": lambda: pa.record_batch({"jpg": FILES}),
    "tensors": lambda: pa.table({"image": pa.FixedShapeTensorArray.from_numpy_ndarray(np.stack(IMAGES))}),
    "pillow": lambda: pd.DataFrame({"image": IMAGES, "text": "a.jpg"}, index=range(50, 30, -1)),
    "arrays": lambda: pd.DataFrame({"image": list(map(np.asarray, IMAGES))}),
    "structs": lambda: pd.DataFrame({"image": [{"bytes": data, "path": None} for data in FILES]}),
    "series": lambda: pd.Series(IMAGES, index=range(50, 30, -1)),
    "dataset": hugging_face,
    "formatted dataset": lambda: hugging_face().with_format("numpy"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_images(model, form):
    of_files = ["format", "bytes_per_pixel"]
    assert (
        model.score(FORMS[form]()).drop_columns(of_files).equals(model.score(IMAGES).drop_columns(of_files))
    )


def test_paths_ids_and_gaps(model, tmp_path):
    paths = sorted(write_pictures(tmp_path, range(3)).iterdir())
    frame = pd.DataFrame({"id": [7, 8, 9, 10], "file": [*map(str, paths), None], "mask": paths[0]})
    scores = model.score(frame, image_column="file")
    assert scores["id"].to_pylist() == ["7", "8", "9", "10"] and scores["reason"][3].as_py() == "failed"
    assert scores["score"][:3].equals(model.score(paths)["score"])


@pytest.mark.parametrize("convert", [lambda table: table, pa.Table.to_pandas, datasets.Dataset])
def test_embeddings_with_their_appearance(convert):
    model, rows = fitted(with_appearance(90), PARTS), with_appearance(30, 1, damaged=True)
    assert model.score(convert(rows)).equals(scored(model, rows).drop_columns("__row"))
    assert model.audit(convert(rows)).views == ["content", "appearance"]
    assert Model.fit(convert(with_appearance(90)))._scorer.views == ["content", "appearance"]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (None, {}, "data must be a table.*not NoneType"),
        (5, {}, "not int"),
        ([1, 2], {}, "not a list of int"),
        (pd.DataFrame({"n": [1]}), {}, "no columns of images"),
        (pd.DataFrame({"n": [1]}), {"image_column": "n"}, "holds no images"),
        (pa.table({"n": [1]}), {"image_column": "n"}, "holds int64, not images"),
        (pa.table({"n": [1]}), {"image_column": "x"}, "no column x. It has: n"),
        (pa.table({"a": FILES, "b": FILES}), {}, "several columns"),
        (pa.table({"embedding_net": ["text"]}), {}, "not lists of numbers"),
        (pa.table({"embedding_net": [[1.0]]}), {}, "has 1 values"),
        (datasets.DatasetDict(train=hugging_face()), {}, r"data\['train'\]"),
        (IMAGES, {"image_column": "image"}, "data is a list"),
        (IMAGES, {"ids": 5}, "ids must have an entry for each row"),
    ],
)
def test_a_wrong_type_is_named(model, data, options, message):
    for method in (model.score, model.audit):
        with pytest.raises(InputError, match=message):
            method(data, **options)


def test_an_audit_shows_its_groups_in_a_notebook(model):
    result = model.audit(pa.table({"id": [f"<b>{n}" for n in range(20)], "image": FILES}), fdr=0.2)
    shown = result._repr_html_()
    assert result.verdict in shown and shown.count("<img ") == 6 and "<b>1" not in shown
    assert repr(model) == "<Model of 90 trusted images, by net; judges content, appearance, but no patches>"
