import math

import numpy as np
import pytest
from helpers import simulated
from helpers.samples import assert_rare
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

from forte_ray import InputError, novel_fraction_bound
from forte_ray.auditing.evidence.bounds import POWER, enough_for_a_verdict, ranks, uniform_slack_bound
from forte_ray.auditing.status import percent

SCORES = st.lists(st.integers(0, 12), min_size=2, max_size=60)


def exact_by_sums(calibration, batch, level):
    """The definition, summed over the number of novel rows. ``level`` is from the count of thresholds."""
    n, size, novel = len(calibration), len(batch), np.arange(len(batch) + 1)
    orders = [2**power for power in range(20) if 2**power <= n / 2]
    best = 0
    for j in orders:
        above = sum(score > sorted(calibration)[-j] for score in batch)
        rest = np.where(novel < above, stats.betabinom.sf(above - novel - 1, size - novel, j, n + 1 - j), 1)

        def gap(fraction, rest=rest):
            return stats.binom.pmf(novel, size, fraction) @ rest - level(len(orders))

        best = max(best, optimize.brentq(gap, 0, 1) if gap(0) < 0 else 0)
    return best


@settings(max_examples=30)
@given(SCORES, SCORES, st.integers(0, 12), st.sampled_from([0.5, 0.05, 1e-4]))
def test_the_bound_is_the_definition_with_ties_and_beats_an_even_split(calibration, batch, shift, risk):
    batch = np.add(batch, shift)
    bound = novel_fraction_bound(calibration, batch, 1 - risk)
    assert bound == pytest.approx(
        exact_by_sums(calibration, batch, lambda j: 1 - (1 - risk) ** (1 / j)), abs=3e-4
    )
    assert bound >= exact_by_sums(calibration, batch, lambda j: risk / j) - 3e-4


def test_by_hand():
    # One calibration score, and 39 above it: the chance is the mean of (π + (1 − π)U)³⁹, which is 1/40 at 0.
    bound = novel_fraction_bound([0], np.ones(39))
    assert (1 - bound**40) / (40 * (1 - bound)) == pytest.approx(0.05, rel=1e-3)
    assert novel_fraction_bound([0], np.ones(19)) == 0  # exactly 1 in 20
    assert novel_fraction_bound(np.ones(500), np.ones(5000)) == 0
    assert novel_fraction_bound(np.arange(500), np.full(500, np.inf)) > 0.98
    assert novel_fraction_bound(np.arange(500), np.arange(500) - 1000) == 0


@pytest.mark.parametrize("fraction", [0, 0.01, 0.05, 0.2])
@pytest.mark.parametrize(
    ("calibration", "batch", "tied"),
    [(50, 50, False), (1000, 300, True), (60, 20_000, False)],
)
def test_the_bound_seldom_exceeds_the_truth(fraction, calibration, batch, tied):
    assert_rare(simulated.bounds(simulated.gaussian(8, tied), calibration, batch, fraction, 1000) > fraction)


@pytest.mark.parametrize(
    ("size", "shift", "fraction", "median"),
    [(200, 8, 0.2, 0.139), (1000, 8, 0.05, 0.035), (1000, 2.3, 0.05, 0.013), (10_000, 2.3, 0.05, 0.030)],
)
def test_the_bound_is_tight(size, shift, fraction, median):
    assert np.median(simulated.bounds(simulated.gaussian(shift), size, size, fraction, 300)) >= 0.95 * median


def slack_bound(calibration, batch, risk):
    calibration = np.sort(calibration)
    histogram = np.bincount(ranks(calibration, batch), minlength=len(calibration) + 1)
    return uniform_slack_bound(calibration, histogram, risk)


@given(SCORES, SCORES, st.integers(0, 12))
def test_the_uniform_slack_bound_is_the_best_over_all_thresholds(calibration, batch, shift):
    calibration, batch, ratios = np.array(calibration), np.add(batch, shift), [1]
    for threshold in range(30):
        ordinary = np.mean(calibration <= threshold) - math.sqrt(math.log(4) / 2 / len(calibration))
        if ordinary > 0:
            ratios.append((np.mean(batch <= threshold) + math.sqrt(math.log(4) / 2 / len(batch))) / ordinary)
    assert slack_bound(calibration, batch, 0.5) == pytest.approx(1 - min(ratios))


def test_the_uniform_slack_bound_seldom_exceeds_the_truth():
    draw, random = simulated.gaussian(8), np.random.default_rng(0)
    assert_rare([slack_bound(draw(random, 300, 0), draw(random, 300, 0.3), 0.05) > 0.3 for _ in range(1000)])


@pytest.mark.parametrize(("calibration", "batch"), [(30, 2000), (1000, 1000), (300, 20)])
def test_the_detectable_share_is_detected_and_a_tenth_of_it_is_not(calibration, batch):
    share = simulated.exceedances(np.zeros(calibration), np.zeros(batch)).detectable(0.05)
    draw = simulated.gaussian(100)
    assert_rare(simulated.bounds(draw, calibration, batch, share, 500) == 0, 1 - POWER)
    assert np.mean(simulated.bounds(draw, calibration, batch, share / 10, 100) > 0) < 0.5


@pytest.mark.parametrize("calibration", [None, 1, 2, 5, 100])
def test_the_fewest_rows_that_allow_a_verdict(calibration):
    fewest = enough_for_a_verdict(calibration, 0.01)
    for batch in range(1, fewest + 1):
        counts = simulated.exceedances(np.zeros(calibration or batch), np.ones(batch))
        assert (counts.bound(0.01) > 0) == (counts.detectable(0.01) is not None) == (batch == fewest)


def test_a_percentage_is_never_rounded_in_the_claims_favour():
    assert list(map(percent, [0, 0.03199, 0.29, 0.99999, 0.0000459])) == [
        "0%",
        "3.1%",
        "29.0%",
        "99.9%",
        "0.0045%",
    ]
    assert percent(0.03101, up=True) == "3.2%"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([], [1]), "calibration_scores must be a 1-D array"),
        (([1], [[1]]), "batch_scores must be a 1-D array"),
        (([1], ["a"]), "batch_scores must be a 1-D array"),
        (([1], [1, np.nan]), "batch_scores holds NaN"),
        (([1], [1], 95), "confidence must be between 0 and 1"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(InputError, match=message):
        novel_fraction_bound(*arguments)
