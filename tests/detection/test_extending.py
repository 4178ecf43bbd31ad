"""A model that is extended with images that were picked because they were flagged."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import simulated
from helpers.in_process import ABOUT, audit, fitted, scored
from helpers.samples import PARTS, assert_at_most, assert_rare, embeddings, picture, with_appearance
from helpers.tasks import joined, rows_of

from forte_ray import InputError, Model, Note
from forte_ray.auditing.evidence.series import Evidence, in_series
from forte_ray.index.shard import Side
from forte_ray.monitoring.history import History
from forte_ray.options.shared import AuditSettings
from forte_ray.storage.addresses import locate


def flagged(model, rows):
    return model.score(rows)["is_outlier"].to_numpy()


@pytest.mark.may_warn("accepted_images")
def test_p_values_hold_for_the_first_source_after_all_that_was_flagged_is_added():
    """The picks hold ordinary rows too, which the calibration set itself has chosen."""
    rates, accepted, others = [], [], []
    for seed in range(0, 400, 4):
        model = fitted(with_appearance(177, seed), PARTS, seed)
        batch = pa.concat_tables([with_appearance(400, seed + 1), with_appearance(30, seed + 2, novel=True)])
        model = model.extend(batch.filter(flagged(model, batch)))
        rates.append(flagged(model, with_appearance(300, seed + 3)).mean())
        accepted.append(flagged(model, with_appearance(50, seed + 3, novel=True)).mean())
        others.append(flagged(model, with_appearance(50, seed + 3, damaged=True)).mean())
    assert_at_most(rates, 0.05)
    assert np.mean(rates) > 0.03 and np.mean(accepted) < 0.15 and np.mean(others) > 0.9


@pytest.mark.may_warn("accepted_images")
def test_a_picked_appearance_is_accepted_and_outlasts_a_second_extension():
    model, alike = fitted(with_appearance(3000), PARTS), with_appearance(200, 2, damaged=True)
    more = model.extend(with_appearance(40, 1, damaged=True)).extend(with_appearance(20, 3, novel=True))
    assert flagged(model, alike).mean() > 0.9 and flagged(more, alike).mean() < 0.15


def test_with_a_fair_sample_p_values_hold_for_the_mix():
    rates = []
    for seed in range(0, 320, 4):
        wide = {name: 3 * view for name, view in embeddings(200, seed + 1, novel=True).items()}
        model = Model.fit(embeddings(120, seed), seed=seed).extend(rows_of(wide, slice(60)), fair_sample=True)
        rates.append(flagged(model, joined(embeddings(280, seed + 2), rows_of(wide, slice(60, None)))).mean())
    assert_at_most(rates, 0.05)
    assert model._scorer.rows["calibration"] == 60 and not model._scorer.provenance.picked


@pytest.mark.slow
@pytest.mark.may_warn("accepted_images")
def test_a_series_keeps_its_error_rate_when_the_model_is_extended_after_each_audit():
    alarms = []
    for seed in range(100):
        model, earlier = Model.fit(embeddings(150, seed), seed=seed), []
        for number in range(1, 4):
            found = audit(model, batch := embeddings(400, 1000 * number + seed))
            this = Evidence(found.findings.exceedances, frozenset(), model=str(number) * (number > 1))
            bounds = in_series(earlier, this, number, 0.5)
            earlier.append(this)
            alarms.append(max(*bounds.batch.values(), bounds.pooled) > 0)
            if (picks := found.scores["is_outlier"].to_numpy()).any():
                model = model.extend(rows_of(batch, picks))
    assert_rare(np.reshape(alarms, (-1, 3)).any(axis=1), 0.5)


def test_a_series_keeps_its_error_rate_over_many_calibration_sets():
    """Each model's can err in its own way, which is the worst that a change can do."""
    plain, wrong = simulated.gaussian(8), []
    for seed in range(250):
        random, earlier, worst = np.random.default_rng(seed), [], 0
        for number in range(1, 13):
            calibration = plain(random, 20, 0) if number % 2 else calibration  # noqa: F821
            counts = {"distance": simulated.exceedances(calibration, plain(random, 3000, 0))}
            this = Evidence(counts, frozenset(), model=str((number + 1) // 2) * (number > 2))
            bounds = in_series(earlier, this, number, 0.2)
            earlier.append(this)
            worst = max(worst, bounds.batch["distance"], bounds.pooled)
        wrong.append(worst > 0)
    assert_rare(wrong, 0.2)


@pytest.mark.may_warn("accepted_images")
def test_a_history_takes_an_extended_model_marks_it_and_stops_alarming(tmp_path):
    def joins(model, batch):
        history = History(
            locate(tmp_path / "history"),
            model._fingerprint,
            AuditSettings(),
            model._scorer.provenance.extends,
        )
        history.claim()
        return history.add(audit(model, batch).findings, **ABOUT)[-1]

    def mixed(seed):
        return joined(embeddings(200, seed), embeddings(60, seed, novel=True))

    (first := Model.fit(embeddings(600))).save(tmp_path / "first")
    (second := first.extend(embeddings(40, 9, novel=True))).save(tmp_path / "second")
    series = [
        joins(first, mixed(1)),
        joins(Model.load(tmp_path / "second"), mixed(2)),
        joins(second, mixed(3)),
    ]
    assert [(own.drift, own.history["model_changed"]) for own in series] == [
        (True, False),
        (False, True),
        (False, False),
    ]
    (stranger := Model.fit(embeddings(90))).save(tmp_path / "stranger")
    with pytest.raises(InputError, match="another model"):
        joins(stranger, mixed(4))


@pytest.mark.may_warn("accepted_images", "fit_on_more")
def test_nothing_is_fitted_on_a_copy_or_a_group_mate_of_a_calibration_row():
    old = [picture(seed) for seed in range(60)]
    model = Model.fit(old, encoders="numpy:net", groups=np.arange(60) // 2, copies="near")
    with pytest.raises(InputError, match="nothing to add"):
        model.extend([*old, old[0].resize((96, 80))], groups=range(100, 161))
    with pytest.warns(Note, match=r"10 image\(s\) are left out"):
        more = model.extend([picture(seed) for seed in range(100, 130)], groups=range(30))
    before, after = model._index.members(), more._index.members()
    assert after.sides[:60].tolist() == before.sides.tolist() and len(after.rows) == 80
    assert Side.CALIBRATION not in after.sides[60:]


@pytest.mark.may_warn("accepted_images")
@pytest.mark.parametrize("version", "123")
def test_a_stored_model_can_be_extended(version):
    stored = Path(__file__).parents[1] / "stored" / version
    model, new = Model.load(stored / "model"), pq.read_table(stored / "new.parquet")
    new = new.filter(model.score(new)["nearest_distance"].to_numpy() > 0.01)
    more = model.extend(new)
    assert (
        scored(more, new.append_column("error", pa.nulls(len(new), pa.string())))["nearest_distance"]
        .to_numpy()
        .max()
        < 1e-6
    )
    if version == "1":
        with pytest.raises(InputError, match="in the model already"):
            model.extend(model._index.vectors(model._index.members().rows))


def subtle(count, seed, shifted=0.0, new_kind=0.0):
    """Some rows are shifted too little for their distance to show it. Others are of a plainly new kind."""
    rows = np.random.default_rng(seed).normal(size=(count, 40))
    rows[:, 0] += 8
    rows[: int(shifted * count), 1] += 3
    rows[count - int(new_kind * count) :, 2] += 12
    return {"a": rows}


@pytest.mark.may_warn("accepted_images")
def test_the_learned_ranking_stays_on_and_passes_over_what_was_accepted():
    model = Model.fit(subtle(1500, 0))
    extended = model.extend(subtle(8, 1, new_kind=1))
    before, after = (one.audit(subtle(1000, 2, shifted=0.3)).bounds["learned"] for one in (model, extended))
    assert after > 0.75 * before > 0
    assert model.audit(subtle(1000, 3, new_kind=0.2)).drift
    assert not extended.audit(subtle(1000, 3, new_kind=0.2)).bounds["learned"]
    assert [warning["code"] for warning in extended.warnings] == ["accepted_images"]


@pytest.mark.slow
@pytest.mark.may_warn("accepted_images")
def test_the_learned_bound_holds_after_the_oddest_ordinary_rows_are_accepted():
    alarms = []
    for seed in range(0, 600, 3):
        model, first = Model.fit(subtle(180, seed), seed=seed), subtle(200, seed + 1)
        oddest = np.argsort(model.score(first)["score"].to_numpy())[-20:]
        verdict = model.extend(rows_of(first, oddest)).audit(subtle(150, seed + 2), confidence=0.5)
        alarms.append(verdict.bounds["learned"] > 0)
    assert_rare(alarms, 0.25)
