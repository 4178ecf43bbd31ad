"""Each measure against a closed form on Gaussians, or a brute force."""

import json

import numpy as np
import pytest
from helpers.samples import assert_rare, distances, embeddings, kth_other, write_embeddings
from scipy import integrate, stats

import forte_ray
from forte_ray import InputError
from forte_ray.cli import main
from forte_ray.detection.space import unit_length
from forte_ray.evaluation import distances as measures

SPREAD_A, SPREAD_B, GAP = np.array([1, 2, 0.5]), np.array([1.5, 1, 0.5]), np.array([1.0, 0, 0.5])


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_closed_forms(random):
    turn = stats.ortho_group.rvs(3, random_state=0)  # which changes none of them
    a, b = random.normal(0, SPREAD_A, (60_000, 3)) @ turn, random.normal(GAP, SPREAD_B, (50_000, 3)) @ turn
    between = (SPREAD_A**2 + SPREAD_B**2) / 2
    expected = {
        "kl": np.sum(np.log(SPREAD_B / SPREAD_A) + (SPREAD_A**2 + GAP**2) / (2 * SPREAD_B**2) - 0.5),
        "mahalanobis": np.sqrt(np.sum(GAP**2 / between)),
        "bhattacharyya": np.sum(GAP**2 / between / 8 + np.log(between / SPREAD_A / SPREAD_B) / 2),
    }
    found = measures.gaussian_distances(a, b, random)
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=0.03)
    assert measures.frechet(a, b) == pytest.approx(np.sum(GAP**2 + (SPREAD_A - SPREAD_B) ** 2), rel=0.03)
    # In three dimensions, a random direction's cosine with a shift is uniform.
    shifted = measures.sliced_wasserstein(a[:3000], a[:3000] + GAP, random)
    assert shifted == pytest.approx(np.linalg.norm(GAP) / 2, rel=0.1)


def test_jensen_shannon_is_the_integral(random):
    p, q = stats.norm(0, 1), stats.norm(2, 1.5)
    mixed = integrate.quad(lambda x: -(m := (p.pdf(x) + q.pdf(x)) / 2) * np.log(m), -12, 14)[0]
    found = measures.gaussian_distances(p.rvs((40_000, 1), random), q.rvs((40_000, 1), random), random)
    assert found["jensen_shannon"] == pytest.approx(mixed - (p.entropy() + q.entropy()) / 2, abs=0.015)


def test_frechet_at_infinity_takes_the_bias_out(random):
    a, b = random.normal(size=(2, 1500, 80))
    b[:, 0] += 1
    assert measures.frechet(a, b) > 2.5
    assert measures.frechet_at_infinity(a, b, random) == pytest.approx(1, abs=0.35)


def test_cmmd_and_set_counts_by_brute_force(random, monkeypatch):
    monkeypatch.setattr(measures, "_TILE_ROWS", 32)
    a, b = unit_length(random.normal(size=(90, 4))), unit_length(random.normal(0.7, size=(70, 4)))
    aa, bb, ab = (np.exp(-(distances(x, y) ** 2) / 200) for x, y in [(a, a), (b, b), (a, b)])
    within = sum(kernel[~np.eye(len(kernel), dtype=bool)].mean() for kernel in (aa, bb))
    assert measures.cmmd(5 * a, b) == pytest.approx(1000 * (within - 2 * ab.mean()), rel=1e-3)
    in_a, in_b = distances(a, b) < kth_other(a, 3)[:, None], distances(a, b) < kth_other(b, 3)
    assert measures.set_prdc(a, b, 3) == pytest.approx(
        {
            "precision": in_a.any(0).mean(),
            "recall": in_b.any(1).mean(),
            "density": in_a.sum(0).mean() / 3,
            "coverage": in_a.any(1).mean(),
        }
    )


def test_the_tests_keep_their_level_and_find_a_shift(random):
    def p_values(shift):
        found = measures.two_sample_tests(
            random.normal(size=(80, 50)), random.normal(shift, size=(120, 50)), random
        )
        return [found[f"{name}_p"] for name in ("kolmogorov_smirnov", "mann_whitney", "z")]

    for rejected in np.transpose([p_values(0) for _ in range(1000)]) <= 0.05:
        assert_rare(rejected)
    assert max(p_values(0.5)) < 1e-4


def test_the_command_samples_and_needs_no_cluster(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("ray.init", None)
    a = write_embeddings(tmp_path / "a.parquet", embeddings(900))
    b = write_embeddings(tmp_path / "b.parquet", dict(reversed(embeddings(200, 1, novel=True).items())))
    assert main(["compare", str(a), str(b), "--max-rows", "300", "--out", str(tmp_path / "out")]) == 0
    assert "(300 of 900 rows used)" in capsys.readouterr().out
    found = json.loads((tmp_path / "out/comparison.json").read_text())["measures"]
    assert [found[name]["frechet_infinity"] for name in "ab"] == pytest.approx([72, 72], rel=0.05)
    assert (found["a"]["coverage"], found["b"]["jensen_shannon"]) == (0, pytest.approx(np.log(2), abs=0.001))

    same = write_embeddings(
        tmp_path / "same.parquet", {name: view[[0] * 50] for name, view in embeddings(1).items()}
    )
    other = write_embeddings(tmp_path / "other.parquet", {"a": embeddings(50)["b"]})
    for sets, out, message in [
        ((a, same), "out", "1 distinct"),
        ((a, other), "out", "other embeddings"),
        ((a, b), "", "other files"),
    ]:
        with pytest.raises(InputError, match=message):
            forte_ray.compare(*sets, tmp_path / out)


def test_two_halves_of_one_set_are_told_to_be_alike(tmp_path):
    halves = [write_embeddings(tmp_path / f"{seed}.parquet", embeddings(200, seed)) for seed in (1, 2)]
    alike = forte_ray.compare(*halves, tmp_path / "alike")
    assert not alike.differ and str(alike).startswith("No shift")
    for name in ("jensen_shannon", "kl"):
        assert alike.measures["a"][name] == pytest.approx(alike.by_chance["a"][name], rel=0.5)
    novel = write_embeddings(tmp_path / "novel.parquet", embeddings(200, 3, novel=True))
    assert forte_ray.compare(halves[0], novel, tmp_path / "other").differ


def test_the_verdict_keeps_its_level_over_several_encoders(random):
    def differ():
        views = [random.normal(size=(2, 60, width)) for width in (4, 9, 20)]
        return measures.are_different([measures.two_sample_tests(a, b, random) for a, b in views])

    assert_rare([differ() for _ in range(1000)])
