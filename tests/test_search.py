import faiss
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import brute_counts, distances, kth_other

from forte_ray import InputError, prdc
from forte_ray.index import search
from forte_ray.index.search import Balls, Points


@st.composite
def awkward_sets(draw):
    """A reference and queries with ties, duplicates, or sizes that strain float32."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    k, width = draw(st.integers(1, 6)), draw(st.sampled_from([1, 2, 5, 48]))
    m, n = draw(st.integers(k + 1, 300)), draw(st.integers(k + 1, 60))
    points = random.normal(size=(m + n, width))
    match draw(st.sampled_from(["plain", "grid", "tenths", "far", "tiny", "tight", "scales"])):
        case "grid":
            points = np.rint(points)
        case "tenths":
            points = np.rint(points * 2) / 10
        case "far":
            points += 3000
        case "tiny":
            points *= 1e-22
        case "tight":
            points = random.normal(size=(4, width))[random.integers(4, size=m + n)] + 1e-5 * points
        case "scales":
            points *= 10.0 ** random.integers(-4, 5, size=(m + n, 1))
    copies = random.random(m + n) < draw(st.sampled_from([0, 0.3, 0.95]))
    points[copies] = points[random.integers(draw(st.integers(1, m)), size=copies.sum())]
    points = points.astype(draw(st.sampled_from([np.float32, np.float64])))
    return points[:m], points[m:], k


@pytest.mark.parametrize("shards", [1, 3, 7])
@given(awkward_sets())
def test_prdc_equals_float64_brute_force(shards, case):
    reference, queries, k = case
    expected = brute_counts(reference, queries, kth_other(queries, k), k)
    np.testing.assert_array_equal(prdc(reference, queries, k, shards=shards), expected)


def indexed(points, gpu=False):
    rows = np.arange(len(points))
    return Points(points, rows, rows, gpu)


def assert_exact(reference, queries, k, gpu=False):
    radii, d = kth_other(reference, k), distances(queries, reference)
    points = indexed(reference, gpu)
    near, balls = points.search(queries, k), Balls(points, radii, gpu).search(queries, k)
    np.testing.assert_array_equal(near.values, np.sort(d)[:, :k])
    np.testing.assert_array_equal(near.rows, d.argmin(axis=1))
    np.testing.assert_array_equal(balls.values, np.sort(d / np.maximum(radii, 1e-6))[:, :k])
    np.testing.assert_array_equal(balls.counts, (d < radii).sum(axis=1))


@given(awkward_sets())
def test_distances_and_ratios_equal_brute_force(case):
    assert_exact(*case)


def test_prdc_by_hand():
    # Radii: 1, 1, 2 and 4 for the reference; 2.5, 2.5 and 8 for the queries. 3 and 11 lie on 7's edge.
    found = prdc([[0], [1], [3], [7]], [[0.5], [3], [11]], k=1)
    np.testing.assert_array_equal(found, [[1, 2 / 4, 2, 1], [1, 2 / 4, 1, 1], [0, 1 / 4, 0, 1]])


def test_means_on_one_distribution():
    random, k, m = np.random.default_rng(0), 5, 3000
    _, recall, density, coverage = prdc(random.normal(size=(m, 4)), random.normal(size=(m, 4)), k).mean(0)
    assert density == pytest.approx(1, abs=0.05)
    assert recall == pytest.approx(k / m, rel=0.05)
    assert coverage == pytest.approx(1 - 2.0**-k, abs=0.015)


def crowd():
    """More copies of one point than a GPU search can return."""
    points = np.random.default_rng(0).normal(size=(2600, 3)).astype(np.float32)
    points[100:2400] = points[0]
    return points, points[:40] + np.float32(0.01)


def test_gpu_route_goes_to_the_cpu_past_the_largest_k(monkeypatch):
    asked = []

    class LimitedIndex:
        def __init__(self, index):
            self.index = faiss.clone_index(index)

        def search(self, queries, k):
            asked.append(k)
            return self.index.search(queries, k)

    monkeypatch.setattr(search, "copy_to_gpu", LimitedIndex)
    assert_exact(*crowd(), k=5, gpu=True)
    assert 5 < max(asked) <= 2048


@pytest.mark.skipif(not faiss.get_num_gpus(), reason="needs faiss-gpu and a GPU")
def test_on_a_gpu():
    assert_exact(*crowd(), k=5, gpu=True)
    points = np.random.default_rng(1).normal(size=(400, 768)).astype(np.float32)
    assert_exact(points[:300], points[300:], k=5, gpu=True)


@pytest.mark.parametrize(
    ("reference", "queries", "message"),
    [
        (np.ones((5, 2)), np.ones((9, 2)), "reference has 5 rows, and k=5 needs at least 6"),
        (np.ones((9, 2)), np.ones((1, 2)), "queries has 1 rows"),
        (np.ones((9, 2)), np.ones((9, 3)), "2 columns and queries has 3"),
        (np.ones(9), np.ones((9, 1)), "must be a 2-D array"),
        (np.ones((9, 2)), np.full((9, 2), np.nan), "queries holds NaN"),
    ],
)
def test_prdc_names_what_is_wrong(reference, queries, message):
    with pytest.raises(InputError, match=message):
        prdc(reference, queries)
