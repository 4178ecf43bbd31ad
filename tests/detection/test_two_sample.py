import numpy as np
import pytest
from helpers.samples import assert_at_most, brute_counts, distances, embeddings
from helpers.tasks import joined, rows_of

from forte_ray import Model
from forte_ray.index.shard import Side


def test_radii_come_from_one_pool_in_which_copies_count_once():
    trusted, batch = {"a": embeddings(120)["a"]}, {"a": embeddings(70, 1)["a"]}
    model = Model.fit(trusted, detector="kde")
    on_reference = model._index.members().sides == Side.REFERENCE
    pool = np.vstack([trusted["a"][~on_reference], batch["a"]])
    radii = np.sort(distances(batch["a"], pool))[:, 5]  # the nearest is the row itself
    expected = brute_counts(trusted["a"][on_reference], batch["a"], radii, 5)

    order = [*range(70), 3, 3, 9]
    table = model.score(joined(rows_of(batch, order), {"a": np.full((1, 12), np.nan)}), two_sample=True)
    counts = np.transpose(
        [table[f"{name}_a"][:-1] for name in ("precision", "recall", "density", "coverage")]
    )
    np.testing.assert_array_equal(counts, expected[order])
    assert table["error"].is_valid().to_pylist() == [False] * 73 + [True]
    assert model.score({"a": np.full((2, 12), np.nan)}, two_sample=True)["score"].null_count == 2


@pytest.mark.parametrize("detector", ["margin", "kde"])
@pytest.mark.parametrize(("ordinary", "novel"), [(8, 0), (400, 0), (100, 100)])
def test_p_values_hold_for_any_size_and_mix_of_batch(detector, ordinary, novel):
    rates, found = [], []
    for seed in range(40):
        batch = joined(embeddings(ordinary, 1000 + seed), embeddings(novel, 2000 + seed, novel=True))
        table = Model.fit(embeddings(180, seed), detector=detector).score(batch, alpha=0.1, two_sample=True)
        rates.append(table["is_outlier"].to_numpy()[:ordinary].mean())
        found += table["is_outlier"].to_pylist()[ordinary:]
    assert_at_most(rates, 0.1)
    assert sum(found) >= 0.5 * len(found)
