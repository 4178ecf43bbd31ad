from contextlib import contextmanager
from functools import partial

import faiss
import numpy as np
import pytest
import torch
from helpers.samples import brute_counts, distances, kth_other
from hypothesis import given
from hypothesis import strategies as st

from forte_ray import InputError, prdc
from forte_ray.index import flat, tiles
from forte_ray.index import vector_index as part
from forte_ray.index.hits import Points
from forte_ray.index.tiles import Tiles
from forte_ray.index.vector_index import VectorIndex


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


def assert_exact(reference, queries, k, gpu=False):
    radii, reach, d = kth_other(reference, k), kth_other(queries, k), distances(queries, reference)
    rows = np.arange(len(reference))
    points = VectorIndex(reference, rows, rows, gpu)
    np.testing.assert_array_equal(points.search(reference, k, own_rows=rows).values[:, -1], radii)
    points.set_radii(radii)
    hits = points.search(queries, k, reach)
    np.testing.assert_array_equal(hits.values, np.sort(d)[:, :k])
    np.testing.assert_array_equal(hits.rows, d.argmin(axis=1))
    np.testing.assert_array_equal(hits.counts, (d < reach[:, None]).sum(axis=1))
    np.testing.assert_array_equal(hits.holding, (d < radii).sum(axis=1))


@given(awkward_sets())
def test_faiss_search_equals_brute_force(case):
    assert_exact(*case)


@contextmanager
def tiled(dtype=None, tile=64, pairs=2000):
    """Every search goes through tiles, which are small enough for a test to cross their edges."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(part, "_TILED_QUERIES", 0)
        patch.setattr(part, "_TILED_WORK", 0)
        patch.setattr(tiles, "_TILE", {"cpu": tile, "cuda": tile})
        patch.setattr(tiles, "_MAX_PAIRS", pairs)
        if dtype:
            patch.setattr(tiles, "fastest_dtype", lambda device: dtype)
        yield


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("tile", [32, 256])
@given(awkward_sets())
def test_tiled_search_equals_brute_force(dtype, tile, case):
    reference, queries, k = case
    with tiled(dtype, tile):
        assert_exact(*case)
        expected = brute_counts(reference, queries, kth_other(queries, k), k)
        np.testing.assert_array_equal(prdc(reference, queries, k, shards=3), expected)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tiles_recheck_few_pairs_of_wide_vectors(dtype, monkeypatch):
    points = np.random.default_rng(0).normal(100, size=(580, 768)).astype(np.float32)
    rechecked, exact = [], Points.distances
    monkeypatch.setattr(Points, "distances", lambda *args: rechecked.append(len(args[2])) or exact(*args))
    with tiled(dtype, 512, 1 << 18):
        assert_exact(points[:540], points[540:], k=5)
    assert 5 * 580 <= sum(rechecked) < 20 * 580


def test_tiles_are_exact_when_the_program_has_lowered_torchs_precision(request):
    settings = torch.backends.mkldnn.matmul
    request.addfinalizer(partial(setattr, settings, "fp32_precision", settings.fp32_precision))
    settings.fp32_precision = "bf16"
    points = np.random.default_rng(0).normal(size=(400, 96)).astype(np.float32)
    with tiled(torch.float32), torch.autocast("cpu", torch.float16):
        assert tiles.tile_precision(torch.device("cpu")) == torch.bfloat16
        assert_exact(points[:300], points[300:], k=5)


def test_products_outside_the_margin_are_reported(monkeypatch):
    products = tiles.Tiles._products
    monkeypatch.setattr(tiles.Tiles, "_products", lambda *args: products(*args) * 0.9)
    with tiled(), pytest.raises(RuntimeError, match="less precise"):
        prdc(*np.random.default_rng(0).normal(size=(2, 100, 8)))


@pytest.mark.parametrize("kind", [faiss.IndexFlatL2, faiss.IndexFlatIP])
def test_faiss_products_that_are_rounded_as_in_tf32_are_reported(kind, monkeypatch):
    top = flat._Flat._top

    def coarsely(self, queries, width):
        rounded = queries.astype(np.float16) if isinstance(self.index, kind) else queries
        return top(self, rounded, width)

    monkeypatch.setattr(flat._Flat, "_top", coarsely)
    with pytest.raises(RuntimeError, match="less precise"):
        prdc(*np.random.default_rng(0).normal(size=(2, 200, 8)))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("dtype", [None, torch.float32])
@given(awkward_sets())
def test_tiles_on_a_gpu(dtype, case):
    with tiled(dtype):
        assert_exact(*case, gpu=True)
    points = Points(np.eye(4, dtype=np.float32), np.arange(4), np.arange(4))
    assert Tiles(points, gpu=True)._tiles[0].lifted.is_cuda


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
        def __init__(self, index, card):
            self.index = faiss.clone_index(index)

        def search(self, queries, k):
            asked.append(k)
            return self.index.search(queries, k)

    monkeypatch.setattr(flat, "copy_to_gpu", LimitedIndex)
    monkeypatch.setattr(part, "faiss_card", lambda gpu: 0)
    monkeypatch.setattr(part, "_GPU_WORK", 0)
    assert_exact(*crowd(), k=5, gpu=True)
    assert 5 < max(asked) <= 2048


@pytest.mark.parametrize(("capability", "card"), [((6, 1), None), ((7, 0), 3), ((9, 0), 3)])
def test_faiss_takes_torchs_card_unless_that_is_too_old(monkeypatch, capability, card):
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 4)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    monkeypatch.setattr(torch.cuda, "get_device_capability", {3: capability}.__getitem__)
    assert (flat.faiss_card(gpu=True), flat.faiss_card(gpu=False)) == (card, None)


@pytest.mark.skipif(not faiss.get_num_gpus(), reason="needs faiss-gpu and a GPU")
def test_on_a_gpu():
    before = torch.cuda.mem_get_info()[0]
    index = VectorIndex(np.eye(2048, dtype=np.float32), np.arange(2048), np.arange(2048), gpu=True)
    index.search(np.eye(2, 2048, dtype=np.float32), 1)
    assert index._faiss_gpu and torch.cuda.mem_get_info()[0] < before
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
