import numpy as np
import pytest
from helpers.samples import assert_at_most, embeddings
from helpers.tasks import auroc, joined, load_task, rows_of
from hypothesis import given
from hypothesis import strategies as st

from forte_ray import InputError, Model, Note
from forte_ray.detection.calibration import Calibration
from forte_ray.detection.fitting.sides import deal
from forte_ray.detection.fitting.steps import TrustedSet, fit_rows
from forte_ray.executor import LocalExecutor
from forte_ray.index.shard import Side
from forte_ray.options.shared import FitSettings
from forte_ray.sources.in_memory.rows import embedding_rows


def test_p_values_by_hand():
    calibration = Calibration(np.array([1.0, 2, 2, 3]), groups=4)
    assert calibration.p_values(np.array([0, 1, 2, 2.5, 3, 9])).tolist() == [1, 1, 0.8, 0.4, 0.4, 0.2]
    assert [calibration.chance_rate(alpha) for alpha in (0.1, 0.2, 0.5)] == [0, 0.2, 0.4]


def flagged(model, views, alpha):
    return model.score(views, alpha=alpha)["is_outlier"].to_numpy().mean()


@pytest.mark.parametrize("detector", ["margin", "gmm", "kde", "ocsvm"])
def test_false_alarms_stay_within_alpha(detector):
    fresh = embeddings(200, seed=999)
    models = [Model.fit(embeddings(117, seed), detector=detector, seed=seed) for seed in range(60)]
    for alpha in (0.05, 0.25):
        rates = [flagged(model, embeddings(200, 1000 + i), alpha) for i, model in enumerate(models)]
        assert_at_most(rates, alpha)
        assert np.mean(rates) > alpha / 2
    assert min(models[0].score(fresh)["p_value"].to_pylist()) >= 1 / 40


def test_false_alarms_stay_within_alpha_when_the_reference_has_copies():
    rates = []
    for seed in range(60):
        copies = np.random.default_rng(seed).integers(130, size=700)
        model = Model.fit(rows_of(embeddings(130, seed), copies), seed=seed)
        rates.append(flagged(model, embeddings(200, 1000 + seed), 0.05))
    assert_at_most(rates, 0.05)


def patients(count, seed):
    """Eight near copies for each."""
    groups = np.repeat(np.arange(count), 8)
    noise = np.random.default_rng(seed + 500)
    views = rows_of(embeddings(count, seed), groups)
    return {name: view + 0.05 * noise.normal(size=view.shape) for name, view in views.items()}, groups


def test_grouping_keeps_new_patients_from_being_flagged():
    grouped, ungrouped = [], []
    for seed in range(40):
        (views, groups), (fresh, _) = patients(90, seed), patients(25, 1000 + seed)
        grouped.append(flagged(Model.fit(views, groups=groups, seed=seed), fresh, 0.1))
        ungrouped.append(flagged(Model.fit(views, seed=seed), fresh, 0.1))
    assert_at_most(grouped, 0.1 + 1 / 31)  # 30 calibration groups
    assert np.mean(ungrouped) > 0.2


@given(st.integers(0, 2**32), st.integers(20, 200), st.integers(8, 300))
def test_copies_and_groups_stay_on_one_side(seed, images, group_count):
    random = np.random.default_rng(seed)
    copies, groups = random.integers(images, size=300), random.integers(group_count, size=300)
    _, first, inverse = np.unique(copies, return_index=True, return_inverse=True)
    members = deal(np.arange(300), first[inverse], groups, k=1, seed=seed)
    assert set(members.sides) == set(Side)
    assert set(copies[members.rows]) == set(copies)
    for keys in (copies[members.rows], groups[members.rows]):
        assert len(set(zip(keys, members.sides, strict=True))) == len(set(keys))
    held_out = copies[members.rows[members.sides == Side.CALIBRATION]]
    assert len(set(held_out)) == len(held_out)


def test_one_blank_slice_in_every_group_does_not_join_them():
    groups, copies = np.repeat(np.arange(9), 10), np.arange(90)
    copies[::10] = 0
    members = deal(np.arange(90), copies, groups, k=5, seed=0)
    assert [len(set(groups[members.rows[members.sides == side]])) for side in Side] == [3, 3, 3]


def test_levels_that_calibration_cannot_give_are_pointed_out():
    model = Model.fit(embeddings(60))
    with pytest.raises(InputError, match=r"Nothing can be flagged at alpha 0.01.*20 calibration rows.*297"):
        model.score(embeddings(3), alpha=0.01)
    views, groups = patients(12, 0)
    with pytest.warns(Note, match="only 4 group"):
        Model.fit(views, groups=groups).score(embeddings(3))
    for alpha in (0, 1, 5, float("nan")):
        with pytest.raises(InputError, match="alpha must be between 0 and 1"):
            model.score(embeddings(3), alpha=alpha)


@pytest.mark.slow
def test_cifar(real_data):
    reference, ordinary, novel = load_task(real_data, "cifar")
    rates, areas = [], []
    for seed in range(5):
        model = Model.fit(reference, seed=seed)
        fresh = model.score(ordinary)
        rates.append(fresh["is_outlier"].to_numpy().mean())
        areas.append(auroc(fresh["score"].to_numpy(), model.score(novel)["score"].to_numpy()))
    assert 0.035 <= np.mean(rates) <= 0.065
    assert np.mean(areas) >= 95.5


def test_rows_that_were_chosen_by_score_raise_no_false_alarms_if_they_do_not_calibrate():
    rates = {"known": [], "unknown": []}
    for seed in range(40):
        fair, more = embeddings(60, seed), embeddings(400, 500 + seed)
        kept = rows_of(more, np.argsort(Model.fit(fair).score(more)["score"].to_numpy())[:180])
        executor = LocalExecutor(embedding_rows(joined(fair, kept))[0])
        for kind, chosen in (("known", np.arange(60, 240)), ("unknown", None)):
            trusted = TrustedSet({"a": 12, "b": 7}, chosen_rows=chosen)
            scorer, index, *_ = fit_rows(executor, trusted, FitSettings(shards=1, seed=seed))
            scores = scorer.score(embedding_rows(embeddings(200, 1000 + seed))[0], index, 0.1)
            rates[kind].append(scores["is_outlier"].to_numpy().mean())
    assert_at_most(rates["known"], 0.1)
    assert np.mean(rates["unknown"]) > 0.2
