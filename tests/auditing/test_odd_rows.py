"""What an audit drops for its scores, in batches whose truth is known."""

import numpy as np
import pytest
from helpers.samples import embeddings
from helpers.tasks import joined

from forte_ray import Model

pytestmark = pytest.mark.may_warn("fit_on_more")


def dropped(model, batch, **options):
    return ~model.audit(batch, **options).scores["keep"].to_numpy()


def test_a_clean_batch_keeps_most_of_its_rarest():
    shares = []
    for seed in range(30):
        model, batch = Model.fit(embeddings(800, seed), seed=seed), embeddings(400, 1000 + seed)
        shares.append([dropped(model, batch, drop=rule).mean() for rule in ("likely", "flagged")])
    likely, flagged = np.mean(shares, axis=0)
    assert likely < 0.02 and flagged == pytest.approx(0.05, abs=0.015)


@pytest.mark.parametrize("count", [1, 5, 200])
def test_plain_junk_goes_however_rare_it_is(count):
    for seed in range(5):
        model = Model.fit(embeddings(300, seed), seed=seed)
        batch = joined(embeddings(count, 50 + seed, novel=True), embeddings(1000 - count, 100 + seed))
        assert dropped(model, batch)[:count].all()


def test_only_the_flagged_and_the_suspects_can_go():
    model, batch = Model.fit(embeddings(600)), joined(embeddings(40, 1, novel=True), embeddings(400, 2))
    flagged, likely = (model.audit(batch, drop=rule).scores.to_pandas() for rule in ("flagged", "likely"))
    assert not flagged.keep[flagged.is_outlier].any() and likely.keep[flagged.keep].all()
    assert likely.reason.isna().equals(likely.keep) and likely.is_outlier.equals(flagged.is_outlier)
