import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers.in_process import audit, fitted, scored
from helpers.own_damage import KINDS, opened, saved
from helpers.samples import PARTS, assert_at_most, assert_rare, embeddings, with_appearance
from helpers.tasks import pictures

import forte_ray
from forte_ray import AppearanceParts, InputError, Model, Note
from forte_ray.detection.appearance import Appearance

TRUSTED = with_appearance(600)


@pytest.fixture(scope="module")
def model():
    return fitted(TRUSTED, PARTS)


def test_p_values_hold_with_both_views_and_with_content_alone():
    both, alone = [], []
    for seed in range(100):
        model, rows = fitted(with_appearance(120, seed), PARTS), with_appearance(100, 1000 + seed)
        both.append(scored(model, rows)["p_value"].to_numpy())
        alone.append(scored(model, rows.drop_columns("appearance_a"))["p_value"].to_numpy())
    for p_values in (both, alone):
        for alpha in (0.05, 0.2, 0.5):
            rates = np.mean(np.array(p_values) <= alpha, axis=1)
            assert_at_most(rates, alpha)
            assert rates.mean() > 0.8 * alpha


def test_the_bound_holds_with_both_views():
    over = []
    for seed in range(200):
        batch = pa.concat_tables([with_appearance(36, 1000 + seed), with_appearance(9, seed, damaged=True)])
        bound = audit(
            fitted(with_appearance(120, seed), PARTS), batch, confidence=0.75
        ).verdict.novel_fraction_lower_bound
        over.append((bound > 0.2, bound > 0))
    assert_rare([too_high for too_high, _ in over], 0.25)
    assert np.mean([found for _, found in over]) > 0.5


def test_a_training_rows_distance_is_that_of_leaving_it_out():
    rows = np.random.default_rng(0).normal(size=(30, 6)) * np.arange(1, 7)
    z, left_out = (rows - rows.mean(0)) / rows.std(0), []
    for i in range(30):
        others = np.delete(z, i, 0)
        offset, others = z[i] - others.mean(0), others - others.mean(0)
        left_out.append(offset @ np.linalg.solve(others.T @ others + 0.3 * 30 * np.eye(6), offset))
    tail = Appearance.fit("a", AppearanceParts(mean=6), rows).arrays["mean-tail"]
    assert np.exp(tail[3]) == pytest.approx(np.median(left_out) * 29 / 30, rel=1e-3)


def test_reason_names_the_view_that_objected(model):
    rows = [with_appearance(50, 1), with_appearance(50, 2, novel=True), with_appearance(50, 3, damaged=True)]
    failed = rows[0][:1].set_column(3, "error", [["no image"]])
    frame = scored(model, pa.concat_tables([*rows, failed])).to_pandas()
    assert (frame.reason[50:100] == "content").all() and frame.reason[150] == "failed"
    assert (frame.reason[100:150] == "appearance").sum() >= 47  # the others may be odd in content by chance
    assert frame.keep.dtype == bool and 42 <= len(frame[frame.keep]) == frame.reason.isna().sum()


def test_rows_without_appearance_score_as_against_a_model_without_it(model, tmp_path):
    model.save(tmp_path / "model")
    plain, rows = fitted(TRUSTED, PARTS, appearance=False), with_appearance(60, 1)
    assert scored(Model.load(tmp_path / "model"), rows).equals(scored(model, rows))
    with pytest.warns(Note, match="no appearance_a, so they are judged by content alone"):
        assert Model.load(tmp_path / "model").score(embeddings(60, 1)).equals(plain.score(embeddings(60, 1)))

    cells = [None, [1.0], [np.nan] * 10, *rows["appearance_a"].to_pylist()[3:]]
    mixed = rows.set_column(2, "appearance_a", pa.array(cells, pa.list_(pa.float32())))
    assert scored(model, mixed).equals(pa.concat_tables([scored(plain, rows)[:3], scored(model, rows)[3:]]))
    with pytest.warns(Note, match="3 row.* their content alone"):
        audited = audit(model, mixed)
    assert audited.verdict.views == ["content", "appearance"]
    assert audited.scores["p_value"].equals(scored(model, mixed)["p_value"])
    with pytest.warns(Note, match="3 row.* the model judges content alone"):
        assert fitted(mixed, PARTS)._scorer.views == ["content"]


def test_evaluate_measures_both_views(tmp_path):
    pq.write_table(TRUSTED, tmp_path / "ordinary.parquet")
    pq.write_table(with_appearance(80, 1, damaged=True), tmp_path / "damaged.parquet")
    found = forte_ray.evaluate(
        *sorted(tmp_path.iterdir(), reverse=True), tmp_path / "out", seeds=1, encoders="a"
    )
    areas = {row["method"]: row["auroc"] for row in found.results}
    assert areas["margin"] < 62 < 90 < areas["margin_with_appearance"]


@pytest.mark.slow
def test_real_damage_is_seen(real_data):
    """It takes all the photographs. With a quarter, a few odd calibration images decide the result."""
    photos = list(map(opened, pictures(real_data, "objects-reference")))
    random = np.random.default_rng(0)
    try:
        model = Model.fit(list(map(saved, photos[10:])), encoders="fast", patches=False)
    except InputError:
        pytest.skip("dinov2_small is not in the model cache: run `make checkpoints`")
    damaged = [saved(KINDS[kind](photo, random)) for kind in ("soft", "pixelated") for photo in photos[:10]]
    assert model.score(damaged)["reason"].to_pylist().count("appearance") >= 15
