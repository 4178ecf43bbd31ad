import numpy as np
import pytest
from helpers.samples import write_embeddings
from scipy.spatial.distance import mahalanobis
from scipy.special import softmax
from sklearn.covariance import ledoit_wolf
from sklearn.linear_model import LogisticRegression

import forte_ray
from forte_ray import InputError
from forte_ray.evaluation.labelled import LABELLED, nnguide, probe, rmds, vim


def clusters(classes, seed=0):
    return np.random.default_rng(seed).normal(size=(len(classes), 8)) + 8 * np.eye(8)[classes]


@pytest.mark.parametrize("count", [2, 3])
def test_each_score_by_its_definition(count):
    classes = np.arange(60) % count
    x, rows = clusters(classes) / 8, clusters(np.arange(6), 1) / 8
    weights, biases = probe(x, classes)
    chances = LogisticRegression(C=100, max_iter=300).fit(x, classes).predict_proba(rows)
    np.testing.assert_allclose(softmax(rows @ weights + biases, axis=1), chances)

    def energy(row):
        return np.log(np.exp(row @ weights + biases).sum())

    def cosine(a, b):
        return a @ b / np.linalg.norm(a) / np.linalg.norm(b)

    guided = [-energy(q) * np.mean(sorted(energy(p) * cosine(p, q) for p in x)[-3:]) for q in rows]
    np.testing.assert_allclose(nnguide(x, rows, weights, biases, 3), guided, rtol=1e-5)

    origin = np.linalg.lstsq(weights.T, -biases, rcond=1e-6)[0]
    leading = np.linalg.svd(x - origin)[2][:4]

    def residual(row):
        return np.linalg.norm(row - origin - leading.T @ leading @ (row - origin))

    scale = sum(max(p @ weights + biases) for p in x) / sum(map(residual, x))
    np.testing.assert_allclose(vim(x, rows, weights, biases), [scale * residual(q) - energy(q) for q in rows])

    means = np.array([x[classes == one].mean(0) for one in range(count)])
    within, whole = (np.linalg.inv(ledoit_wolf(offsets)[0]) for offsets in (x - means[classes], x))
    relative = [
        min(mahalanobis(q, m, within) for m in means) ** 2 - mahalanobis(q, x.mean(0), whole) ** 2
        for q in rows
    ]
    np.testing.assert_allclose(rmds(x, classes, rows), relative, rtol=1e-6)


@pytest.mark.parametrize("protocol", ["per-image", "paper"])
def test_a_label_column_adds_them(tmp_path, protocol):
    classes = np.arange(300) % 3
    labels = [None, *map(int, classes[1:])]
    ordinary = write_embeddings(tmp_path / "a.parquet", {"a": clusters(classes)}, kind=labels, same=[1] * 300)
    novel = write_embeddings(tmp_path / "b.parquet", {"a": clusters(np.full(50, 5), 1)})

    def evaluate(**options):
        return forte_ray.evaluate(ordinary, novel, tmp_path / "out", seeds=1, protocol=protocol, **options)

    found = evaluate(label_column="kind")
    areas = {row["method"]: row["auroc"] for row in found.results}
    assert all(areas[name] > 90 for name in LABELLED)
    assert "trained classifier" in str(found) and "trained classifier" not in str(evaluate())
    with pytest.raises(InputError, match="has 1 class"):
        evaluate(label_column="same")
