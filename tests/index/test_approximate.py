import numpy as np
import pytest

from forte_ray import InputError, Model
from forte_ray.index import ivf
from forte_ray.index.shard import Side


def clusters(rows, seed):
    centres = np.random.default_rng(0).normal(size=(40, 24))
    random = np.random.default_rng(seed)
    return {"a": centres[random.integers(40, size=rows)] + 0.4 * random.normal(size=(rows, 24))}


def test_it_is_close_to_exact_and_survives_saving(tmp_path):
    trusted, new = clusters(9000, 1), clusters(500, 2)
    model = Model.fit(trusted, index="approximate", shards=2)
    model.save(tmp_path / "model")
    loaded = Model.load(tmp_path / "model")
    assert all(shard.parts[side, "a"].cells for shard in loaded._index.shards for side in Side)
    found, exact = loaded.score(new), Model.fit(trusted).score(new)
    assert found.equals(model.score(new))
    assert np.mean(found["nearest_id"].to_numpy() == exact["nearest_id"].to_numpy()) > 0.98
    assert np.corrcoef(found["score"], exact["score"])[0, 1] > 0.99


def test_p_values_hold_even_when_the_search_is_poor(monkeypatch):
    monkeypatch.setattr(ivf, "_PROBED", 1)
    flagged, found = [], []
    for seed in range(6):
        trusted, new = ({"a": x} for x in np.random.default_rng(seed).normal(size=(2, 4500, 48)))
        scores = Model.fit(trusted, index="approximate", seed=seed).score(new)
        flagged.append(scores["is_outlier"].to_numpy().mean())
        unit = trusted["a"] / np.linalg.norm(trusted["a"], axis=1, keepdims=True)
        found.append(
            np.mean(
                (new["a"][:200] @ unit.T).argmax(axis=1) == scores["nearest_id"].to_numpy()[:200].astype(int)
            )
        )
    assert np.mean(found) < 0.5
    assert np.mean(flagged) == pytest.approx(0.05, abs=0.008)  # three standard errors


def test_queries_whose_cells_are_too_small_are_searched_exactly(monkeypatch):
    monkeypatch.setattr(ivf, "_PROBED", 1)
    scores = Model.fit(clusters(3300, 1), index="approximate", k=60).score(clusters(100, 2))
    assert np.isfinite(scores["score"]).all()


def test_refusals():
    with pytest.raises(InputError, match="index must be"):
        Model.fit(clusters(100, 1), index="fast")
    with pytest.raises(InputError, match="needs an exact index"):
        Model.fit(clusters(100, 1), index="approximate").score(clusters(50, 2), two_sample=True)
