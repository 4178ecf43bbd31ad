"""Heads find what distances miss, name it, and leave the error rate as it was."""

import numpy as np
import pyarrow as pa
import pytest
from helpers.samples import assert_at_most
from sklearn.linear_model import Ridge

from forte_ray import Model
from forte_ray.detection.heads import HeadInputs, Heads, TrainingSet

WIDTH = 60
# Each moves a row along one axis, which the distance in so many dimensions hardly notices.
SHIFTS = {name: 5 * np.eye(WIDTH)[axis] for axis, name in enumerate(("overlay", "rotated", "stamped"))}


def rows(random, count, damage=None, copies=False):
    embeddings, looks = random.normal(size=(count, 8)) + 4, random.normal(size=(count, WIDTH))
    columns = {"embedding_a": list(embeddings), "appearance_a": list(looks + SHIFTS.get(damage, 0))}
    if copies:
        kinds = random.choice(["overlay", "rotated"], count)
        damaged = np.hstack([embeddings, looks + [SHIFTS[kind] for kind in kinds]])
        columns |= {"training_damage": kinds, "training_damage_a": list(damaged)}
    return pa.table(columns)


def flagged(model, table):
    return model.score(table)["is_outlier"].to_numpy().mean()


def test_held_out_outputs_are_those_of_a_fit_without_the_fold():
    random = np.random.default_rng(0)
    ordinary = random.normal(size=(40, 6))
    originals = np.arange(0, 40, 3)
    training = TrainingSet(
        ordinary, ordinary[originals] + 2, originals, {"a": np.ones(14, bool)}, embedding_width=0
    )
    heads, held_out = Heads.fit(HeadInputs([], True), training, np.ones(1))

    standardised = (np.vstack([ordinary, training.examples]) - ordinary.mean(0)) / ordinary.std(0)
    x, y = np.column_stack([standardised, np.full(54, 6**0.5)]), np.repeat([0, 1], [40, 14])
    in_fold = np.append(np.arange(40), originals) % 10 == 3
    ridge = Ridge(0.4 * 6, fit_intercept=False)
    np.testing.assert_allclose(heads.outputs({}, ordinary)[:, 0], ridge.fit(x, y).predict(x[:40]), atol=1e-9)
    expected = ridge.fit(x[~in_fold], y[~in_fold]).predict(x[:40][in_fold[:40]])
    np.testing.assert_allclose(held_out[in_fold[:40], 0], expected, atol=1e-9)


def test_defects_are_found_and_named_and_only_on_flagged_rows(tmp_path):
    random = np.random.default_rng(0)
    trusted = rows(random, 600, copies=True)
    Model.fit(trusted).save(tmp_path / "model")
    model, without = Model.load(tmp_path / "model"), Model.fit(trusted, defects=False)
    for kind in ("overlay", "rotated"):
        scores = model.score(rows(random, 200, kind)).to_pandas()
        assert scores.is_outlier.mean() > 0.9 > 0.7 > flagged(without, rows(random, 200, kind))
        assert (scores.defect[scores.is_outlier] == kind).mean() > 0.95
    scores = model.score(rows(random, 500)).to_pandas()
    assert scores.defect[~scores.is_outlier].isna().all()


@pytest.mark.may_warn("accepted_images")
def test_images_like_ten_rejected_ones_are_flagged(tmp_path):
    random = np.random.default_rng(0)
    model = Model.fit(rows(random, 600, copies=True))
    model.reject(rows(random, 10, "stamped")).save(tmp_path / "model")
    taught = Model.load(tmp_path / "model").extend(rows(random, 20))
    scores = taught.score(rows(random, 200, "stamped")).to_pandas()
    assert scores.is_outlier.mean() > 0.9 > 0.6 > flagged(model, rows(random, 200, "stamped"))
    assert (scores.reason == "rejected").mean() > 0.8
    assert flagged(taught, rows(random, 200, "overlay")) > 0.85


def test_embeddings_alone_can_learn_several_rejected_kinds():
    random = np.random.default_rng(0)

    def drawn(count, shift=0):
        return {"a": random.normal(size=(count, WIDTH)) + 10 * np.eye(WIDTH)[-1] + shift}

    model = Model.fit(drawn(600))
    for shift in SHIFTS.values():
        model = model.reject(drawn(10, shift))
    assert all(flagged(model, drawn(200, shift)) > 0.8 for shift in SHIFTS.values())


@pytest.mark.may_warn("embed_again")
def test_the_error_rate_holds_with_defects_and_rejected_images():
    rates = []
    for seed in range(150):
        random = np.random.default_rng(seed)
        model = Model.fit(rows(random, 120, copies=True), seed=seed).reject(rows(random, 5, "stamped"))
        fresh = rows(random, 200)
        rates.append([flagged(model, fresh), flagged(model, fresh.drop_columns("appearance_a"))])
    for of_view in np.transpose(rates):
        assert_at_most(of_view, 0.05)
