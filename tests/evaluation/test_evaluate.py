import json

import numpy as np
import pytest
from helpers.samples import distances, embeddings, write_embeddings
from helpers.tasks import auroc
from PIL import Image
from scipy.stats import norm

import forte_ray
from forte_ray import InputError, Model
from forte_ray.cli import main
from forte_ray.detection.space import unit_length
from forte_ray.evaluation.baselines import BASELINES, baseline_scores
from forte_ray.evaluation.protocols import CONTROL, Experiment, MethodScores, subsets_of
from forte_ray.evaluation.results import figures
from forte_ray.evaluation.samples import SetSample


def sample(name, views):
    return SetSample(name, views, np.arange(len(views["a"])))


def test_figures_by_hand_and_on_gaussians():
    found = figures(MethodScores("", (), "", np.array([0, 1, 2, 5.0]), np.array([-1, 2, *[9] * 18])))
    assert found == {"auroc": pytest.approx(100 * (2.5 + 18 * 4) / 80), "fpr95": 50}
    ordinary, novel = np.random.default_rng(0).normal([[0], [2]], size=(2, 50_000))
    expected = {"auroc": 100 * norm.cdf(2 / np.sqrt(2)), "fpr95": 100 * norm.sf(2 - norm.ppf(0.95))}
    assert figures(MethodScores("", (), "", ordinary, novel)) == pytest.approx(expected, abs=1)


def test_each_subset_scores_as_a_model_fitted_on_it_would():
    trusted, ordinary, novel = embeddings(300), embeddings(40, 1), embeddings(30, 2, novel=True)
    sets = sample("o", ordinary), [sample("n", novel)], sample("t", trusted)
    trial = Experiment(*sets, subsets_of(["a", "b"]), baselines=()).per_image(seed=3)
    assert len(trial.scores) == 4 * 3
    for scores in trial.scores:
        model = Model.fit({name: trusted[name] for name in scores.encoders}, detector=scores.method, seed=3)
        np.testing.assert_allclose(scores.ordinary, model.score(ordinary)["score"], atol=1e-4)
        np.testing.assert_allclose(scores.novel, model.score(novel)["score"], atol=1e-4)


@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_finds_a_far_cluster_and_nothing_else(name):
    scores = [baseline_scores(name, embeddings(300), embeddings(200, n, n == 3), 5, 0) for n in (1, 2, 3)]
    assert 42 < auroc(*scores[:2]) < 58
    assert auroc(*scores[1:]) > 90


def test_the_neighbour_baseline_by_brute_force():
    trusted, rows = ({"a": embeddings(50, seed)["a"]} for seed in (0, 1))
    expected = np.sort(distances(unit_length(rows["a"]), unit_length(trusted["a"])))[:, 2]
    np.testing.assert_allclose(baseline_scores("nearest_neighbour", trusted, rows, 3, 0), expected, atol=1e-5)


def test_the_papers_protocol_mistakes_a_small_batch_for_a_novel_one():
    sets = sample("o", embeddings(900)), [sample("n", embeddings(500, 1))], None, [("a", "b")]
    scores = Experiment(*sets, novel_share=0.2, baselines=()).paper(seed=0).scores
    found = {one.novel_set: one for one in scores if one.method == "gmm"}
    assert (len(found["n"].ordinary), len(found["n"].novel)) == (240, 60)
    assert figures(found["n"])["auroc"] < 62 < 85 < figures(found[CONTROL])["auroc"]


@pytest.mark.parametrize("protocol", ["per-image", "paper"])
def test_the_command(tmp_path, capsys, protocol):
    ordinary = embeddings(240)
    ordinary["a"][7] = np.nan
    sets = {"ordinary": ordinary, "far $^_{": embeddings(60, 1, novel=True), "same": embeddings(60, 2)}
    paths = [str(write_embeddings(tmp_path / f"{name}.parquet", views)) for name, views in sets.items()]
    out = tmp_path / "out"
    assert main(["evaluate", *paths, "--protocol", protocol, "--seeds", "2", "--out", str(out)]) == 0
    rows = json.loads((out / "evaluation.json").read_text())["results"]
    far, same = (row for row in rows if row["method"] == "mahalanobis" and row["encoders"] == ["a", "b"])
    assert (far["novel"], far["auroc"], far["fpr95"]) == (paths[1], 100, 0)
    assert 35 < same["auroc"] == pytest.approx(np.mean(same["auroc_by_seed"]))
    assert same["auroc"] < 65
    printed = capsys.readouterr().out
    assert f"{same['auroc']:.1f} ± {same['auroc_spread']:4.1f}" in printed
    assert "1 row(s) failed" in printed
    assert all(Image.open(out / name).width > 500 for name in ("roc.png", "prdc.png"))


def test_groups_and_copies_never_reach_both_sides(tmp_path):
    """Ordinary rows with a twin in the reference would look more typical than another ordinary set."""
    rows = np.repeat(np.arange(150), 4)
    twins = {name: view[rows] + np.arange(600)[:, None] % 2 * 1e-3 for name, view in embeddings(150).items()}
    ordinary = write_embeddings(tmp_path / "a.parquet", twins, patient=rows)
    other = write_embeddings(tmp_path / "b.parquet", embeddings(200, 1))

    def area(**options):
        found = forte_ray.evaluate(ordinary, other, tmp_path / "out", seeds=2, k=1, encoders="a", **options)
        assert found.sets[0]["used"] == 300
        return next(row["auroc"] for row in found.results if row["method"] == "nearest_neighbour")

    assert area(group_by="patient") < 60 < 68 < area()
    with pytest.raises(InputError, match="only with --protocol paper"):
        area(novel_share=0.5)
