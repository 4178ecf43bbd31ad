import numpy as np
import pytest
from helpers.samples import assert_rare
from scipy.stats import norm
from sklearn.linear_model import Ridge

from forte_ray.auditing.evidence import ranking as ranking_module
from forte_ray.auditing.evidence.ranking import Ranking, Rule
from forte_ray.detection.space import features


def test_the_three_point_example():
    ordinary, novel = np.array([0.6, 0.3, 0.1]), np.array([0.8, 0.1, 0.1])
    points, strangers = np.eye(3, dtype=np.float32), np.full(3, -1)
    trusted = np.repeat(points, np.rint(1000 * ordinary).astype(int), axis=0)
    mixture = np.repeat(points, np.rint(1000 * (0.8 * ordinary + 0.2 * novel)).astype(int), axis=0)
    learned = Ranking.fit(trusted, mixture, np.arange(1000)).score(points, strangers)

    def rates(scores):
        rule = Rule.at(np.sort(trusted @ scores), 0.1)
        lots = (np.arange(600) + 0.5) / 600
        chances = [rule.rejects(np.full(600, score), lots).mean() for score in scores]
        return ordinary @ chances, novel @ chances

    assert rates(learned) == pytest.approx((0.1, 2 / 15))
    assert rates(-ordinary) == pytest.approx((0.1, 1 / 10))  # the least common point first


def test_a_trained_row_is_scored_as_by_a_fit_without_it(monkeypatch):
    monkeypatch.setattr(ranking_module, "_ROUNDS", 1)
    rows, units = np.random.default_rng(0).normal(3, [1, 2, 9, 1], (50, 4)), np.arange(20)[::-1] * 7
    ranking = Ranking.fit(rows[20:], rows[:20], units)
    x, y = (rows - rows.mean(0)) / rows.std(0), (np.arange(50) < 20).astype(float)
    y, ridge = (y - y.mean()) / y.std(), Ridge(3 * 4, fit_intercept=False)
    expected = [ridge.fit(np.delete(x, i, 0), np.delete(y, i)).predict(x[[i]])[0] for i in range(20)]
    np.testing.assert_allclose(ranking.score(rows[:20], units), expected, atol=1e-5)
    np.testing.assert_allclose(ranking.score(rows, np.full(50, 1000)), ridge.fit(x, y).predict(x), atol=1e-5)


def test_the_order_of_the_pool_cannot_matter():
    random = np.random.default_rng(0)
    trusted, pool, order = random.normal(size=(80, 9)), random.normal(size=(60, 9)), random.permutation(60)
    fits = Ranking.fit(trusted, pool, np.arange(60)), Ranking.fit(trusted, pool[order], order)
    np.testing.assert_array_equal(*(fit.score(pool, np.arange(60)) for fit in fits))


def test_constant_and_very_wide_embeddings():
    rows = np.ones((20, 3), np.float32)
    assert Ranking.fit(rows, rows, np.arange(20)).score(rows, np.arange(20)).tolist() == [0] * 20
    assert features({"a": np.ones((2, 9000)), "b": np.ones((2, 1000))}).shape == (2, 3334)


def test_a_rule_by_hand():
    calibration = np.array([0, 1, 1, 1, 1, 2, 3, 4.0])
    assert Rule.at(calibration, 0.5) == Rule(0.5, 1, 0.25)
    assert Rule.at(calibration, 0.25) == Rule(0.25, 2, 0)
    everything = np.array([-9, 9.0]), np.zeros(2)
    assert Rule.at(calibration, -0.1).rejects(*everything).tolist() == [False, False]
    assert Rule.at(calibration, 1.1).rejects(*everything).tolist() == [True, True]


def test_the_strict_rule_stays_within_the_level_and_the_slack_one_reaches_it():
    random = np.random.default_rng(0)
    rules = [Rule.both(np.sort(random.normal(size=400)), 0.4, 0.05) for _ in range(1000)]
    assert_rare([norm.sf(rule["strict"].threshold) > 0.4 for rule in rules])
    assert_rare([norm.sf(rule["slack"].threshold) < 0.4 for rule in rules])
