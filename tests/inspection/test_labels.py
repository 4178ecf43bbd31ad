"""Wrong labels, among classes whose truth is known."""

import numpy as np
import pyarrow as pa
import pytest
from helpers.in_process import inspected

from forte_ray import InputError, Note
from forte_ray.cleaning.label_check import LabelColumn, _without_suspects
from forte_ray.cleaning.label_model import ClassSums, LabelModel
from forte_ray.detection.space import Space

COLUMN = LabelColumn("label")


def classes(counts, seed=0, width=24):
    random = np.random.default_rng(seed)
    truth = np.repeat(np.arange(len(counts)), counts)
    return 2 * random.normal(size=(len(counts), width))[truth] + random.normal(
        size=(len(truth), width)
    ), truth


def checked(vectors, labels, column=COLUMN):
    columns = {"embedding_a": list(vectors.astype(np.float32)), column.name: labels}
    table = pa.table(columns | {"error": pa.nulls(len(vectors), pa.string())})
    scores, inspection = inspected(table, None, oddest=0, labels=column)
    return scores.to_pandas(), inspection


@pytest.mark.parametrize("counts", [[100] * 5, [600, 30, 30], [12] * 150])
def test_flipped_labels_get_their_true_ones_and_nothing_is_dropped(counts):
    vectors, truth = classes(counts)
    flipped = np.arange(len(truth)) % 23 == 5
    scores, _ = checked(vectors, np.where(flipped, (truth + 1) % len(counts), truth))
    assert (scores.suggested_label[flipped] == truth[flipped].astype(str)).mean() > 0.95
    assert scores.suggested_label[~flipped].notna().mean() < 0.005
    assert scores.label_score[flipped].median() > 0.9 > 0.01 > scores.label_score[~flipped].median()
    assert scores.keep.all() and scores.reason.isna().all()


@pytest.mark.parametrize(("size", "gap"), [(40, 0.5), (40, 2), (10, 1)])
def test_a_small_class_that_is_much_like_a_large_one_is_told(size, gap):
    vectors, truth = classes([2000 + size, 200])
    vectors[:size, 0] += gap
    truth[:size] = 2
    with pytest.warns(Note, match="'0' and '2' can't be told apart"):
        checked(vectors, truth)


def test_the_covariance_is_from_the_rows_whose_labels_are_right():
    vectors, truth = classes([100] * 3)
    flipped = np.arange(300) % 23 == 5
    labels = np.where(flipped, (truth + 1) % 3, truth).astype(str).tolist()
    sample = pa.table({"embedding_a": list(vectors.astype(np.float32)), "label": labels, "flipped": flipped})
    sample = sample.append_column("error", pa.nulls(300, pa.string()))
    believed = _without_suspects(COLUMN, Space({"a": 24}, False), ClassSums.of(labels, vectors), sample)
    assert believed["flipped"].to_pylist() == [False] * 287


def test_a_row_is_judged_as_a_model_without_it_would():
    vectors, truth = classes([6, 7, 8], width=5)
    labels = truth.astype(str).tolist()
    model = LabelModel.fit(ClassSums.of(labels, vectors), labels, vectors)
    everywhere = np.ones(21, bool)
    distances = model._distances(vectors, truth, everywhere, everywhere)
    residuals = vectors - np.array([vectors[truth == k].mean(0) for k in truth])
    ridge = 3 * np.square(residuals).sum() / 5 * np.eye(5)
    for row in range(21):
        rest = [vectors[(truth == k) & (np.arange(21) != row)] for k in range(3)]
        scatter = sum((rows - rows.mean(0)).T @ (rows - rows.mean(0)) for rows in rest) + ridge
        gaps = [(vectors[row] - rows.mean(0), len(rows)) for rows in rest]
        expected = [gap @ np.linalg.solve(scatter, gap) / (1 + 1 / count) for gap, count in gaps]
        np.testing.assert_allclose(distances[row], expected, rtol=1e-4)


def test_the_most_confused_classes_and_their_examples_are_told():
    vectors, truth = classes([60] * 4)
    labels = truth.copy()
    labels[[0, 1, 2, 60, 120]] = [1, 1, 1, 0, 3]
    _, inspection = checked(vectors, labels, LabelColumn("label", ["cat", "dog", "ant", "bee"]))
    findings = inspection.label_findings
    assert findings.confused() == [
        {"classes": ["cat", "dog"], "count": 4},
        {"classes": ["ant", "bee"], "count": 1},
    ]
    rows = findings.examples["__row"].to_numpy()
    assert len(rows) == 12 and (labels[rows] == truth[rows]).all()


def test_missing_labels_and_a_class_of_one_are_not_judged():
    vectors, truth = classes([40, 40, 1])
    labels = [None, "", " ", *truth[3:].astype(str)]
    with pytest.warns(Note, match="1 class.es. have under 3"):
        scores, _ = checked(vectors, labels)
    assert scores.label_score.isna().tolist() == [True] * 3 + [False] * 77 + [True]
    assert scores.suggested_label.isna().all()
    for labels in ([None] * 81, ["one"] * 81, list(range(81))):
        with pytest.warns(Note, match="No label is checked"):
            assert checked(vectors, labels)[0].label_score.isna().all()


@pytest.mark.slow
def test_twenty_thousand_classes():
    vectors, truth = classes([4] * 20_000, width=48)
    flipped = np.arange(len(truth)) % 1000 == 0
    scores, _ = checked(vectors, np.where(flipped, (truth + 7) % 20_000, truth))
    assert (scores.suggested_label[flipped] == truth[flipped].astype(str)).mean() > 0.9
    assert scores.suggested_label[~flipped].notna().mean() < 0.002


def test_several_labels_for_one_image_are_refused():
    with pytest.raises(InputError, match="may have several labels"):
        COLUMN.require_single(pa.list_(pa.string()), of_slices=False)
    with pytest.raises(InputError, match="gives an image several labels"):
        checked(classes([20])[0], ["['cat', 'dog']"] * 20)
