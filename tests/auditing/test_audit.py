"""An audit's steps, on rows in memory."""

import functools
from dataclasses import replace

import numpy as np
import pytest
from helpers import simulated
from helpers.in_process import audit
from helpers.samples import assert_at_most, assert_rare, embeddings
from helpers.tasks import MRI_PROTOCOLS, drawn, joined, load_mri, load_task, rows_of
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import false_discovery_control

from forte_ray import Model, novel_fraction_bound
from forte_ray.auditing import breakdown, unit_samples
from forte_ray.auditing.changes import mix
from forte_ray.auditing.evidence import learning
from forte_ray.auditing.evidence.discoveries import last_discovered_rank
from forte_ray.auditing.row_results import AUDIT_COLUMNS
from forte_ray.auditing.status import percent
from forte_ray.cleaning import units

TRUSTED = embeddings(900)
BATCH = joined(embeddings(450, 1), embeddings(50, 2, novel=True))


@pytest.fixture(scope="module")
def model():
    return Model.fit(TRUSTED)


def test_an_audit_agrees_with_score_the_public_bound_and_scipy(model):
    verdict, scores, *_ = audit(model, BATCH)
    expected = model.score(BATCH)
    shared = expected.drop_columns(["keep", "reason"])
    assert scores.select(shared.column_names).equals(shared)
    assert scores.column_names[-7:] == [*AUDIT_COLUMNS, "error"]
    frame = scores.to_pandas()
    far = frame.is_outlier | frame.is_discovery
    assert frame.keep.equals(~(far | frame.is_learned_discovery))
    assert (
        frame.reason.fillna("").tolist() == np.select([far, ~frame.keep], ["content", "learned"], "").tolist()
    )
    distance = novel_fraction_bound(model._scorer.calibration.scores, expected["score"], 0.975)
    assert verdict.bounds["distance"] == pytest.approx(distance)
    assert verdict.novel_fraction_lower_bound == verdict.bounds[verdict.evidence] >= distance > 0.04
    words = {"distance": "far from the trusted ones", "learned": "a classifier can tell"}
    assert words["distance"] in verdict.explanation and words[verdict.evidence] in verdict.explanation
    named = false_discovery_control(expected["p_value"]) <= 0.1
    assert scores["is_discovery"].to_pylist() == named.tolist()
    assert verdict.discoveries == named.sum() >= 45
    for name, column in [
        (verdict.learned_discoveries, "is_learned_discovery"),
        (verdict.learned_rules["strict"]["flagged"], "is_learned_outlier"),
        (verdict.flagged, "is_outlier"),
    ]:
        assert name == sum(scores[column].to_pylist())
    slack = audit(model, BATCH, rule="slack").scores["is_learned_outlier"].to_numpy()
    assert slack.sum() == verdict.learned_rules["slack"]["flagged"] > 50


@given(st.lists(st.integers(0, 8), min_size=1, max_size=40), st.sampled_from([0.0713, 0.2917, 0.6101]))
def test_discoveries_from_a_histogram_are_benjamini_hochberg(ranks, fdr):
    ranks = np.array(ranks) ** 2
    last = last_discovered_rank(np.bincount(ranks, minlength=70), fdr)
    assert ((ranks <= last) == (false_discovery_control((ranks + 1) / 70) <= fdr)).all()


def test_drift_needs_a_bound_over_the_tolerance(model):
    bound = audit(model, BATCH).verdict.novel_fraction_lower_bound
    below, at = (audit(model, BATCH, tolerance=value).verdict for value in (bound - 1e-6, bound))
    assert (below.drift, at.drift) == (True, False)
    assert "not over your tolerance" in at.verdict


def test_a_bound_of_zero_says_what_could_have_been_seen(model):
    verdict = audit(model, embeddings(500, 3)).verdict
    assert (verdict.drift, verdict.evidence, verdict.needed) == (False, None, None)
    assert 0.01 < verdict.detectable_fraction < 0.05
    assert f"If {percent(verdict.detectable_fraction, up=True)} were plainly novel" in verdict.verdict
    assert b"clean" not in verdict.to_json().lower()


def without_examples(verdict):
    return replace(
        verdict,
        changes=[change["text"] for change in verdict.changes],
        suspect_groups=[group | {"typical": []} for group in verdict.suspect_groups],
    )


def test_the_result_depends_on_neither_parts_nor_shards_nor_order(model):
    batch = rows_of(BATCH, np.arange(600) % 500)
    columns = {"site": np.arange(600) % 500 % 7, "patient": np.arange(600) % 500 // 3}
    expected = audit(model, batch, columns, by="site", group_by="patient")
    found = audit(Model.fit(TRUSTED, shards=3), batch, columns, parts=7, by="site", group_by="patient")
    assert found.verdict == expected.verdict
    assert found.scores.equals(expected.scores)
    order = np.random.default_rng(0).permutation(600)
    shuffled = {name: values[order] for name, values in columns.items()}
    found = audit(model, rows_of(batch, order), shuffled, by="site", group_by="patient")
    assert without_examples(found.verdict) == without_examples(expected.verdict)


def test_copies_are_not_evidence(model):
    once = joined(embeddings(300, 3), embeddings(1, 4, novel=True))
    alone, copied = (
        audit(model, rows_of(once, np.minimum(np.arange(size), 300)), parts=3) for size in (301, 900)
    )
    assert (copied.verdict.scored, copied.verdict.copies, copied.verdict.drift) == (900, 599, False)
    assert copied.verdict.bounds == alone.verdict.bounds
    assert copied.verdict.discoveries == 0
    assert copied.verdict.batch_fingerprint == alone.verdict.batch_fingerprint
    assert copied.verdict.status == "broken"
    assert "these 301 distinct images" in audit(model, rows_of(once, np.arange(602) // 2)).verdict.verdict


def test_one_image_in_many_groups_is_one_piece_of_evidence(model):
    batch = joined(embeddings(100, 3), rows_of(embeddings(1, 4, novel=True), [0] * 100))
    verdict = audit(model, batch, {"domain": np.arange(200)}, parts=3, group_by="domain").verdict
    assert (verdict.units, verdict.drift) == (101, False)


def test_trusted_images_that_come_again_are_not_drift():
    random = np.random.default_rng(0)
    trusted = random.normal(size=(900, 300))  # wide enough for a classifier to remember rows
    again = trusted[:200] + 0.01 * random.normal(size=(200, 300))
    verdict, scores, *_ = audit(Model.fit({"a": trusted}), {"a": again})
    assert not verdict.drift
    assert scores["learned_score"].null_count == 200


def test_the_learned_ranking_sees_novelty_where_ordinary_rows_are_common():
    rows = np.random.default_rng(0).normal(size=(2500, 100))
    rows[-200:] = 0.8 * rows[-200:] + 0.3
    verdict = audit(Model.fit({"a": rows[:1500]}), {"a": rows[1500:]}).verdict
    assert (verdict.evidence, verdict.bounds["distance"]) == ("learned", 0)
    assert 0.1 < verdict.novel_fraction_lower_bound < 0.2
    assert "compression" in verdict.explanation


@functools.cache
def wide_audits(seed):
    """Ordinary rows, and a batch with its first fifth plainly novel. Sites are dealt at random."""
    random = np.random.default_rng(seed)
    rows = random.normal(size=(540, 60))
    rows[:, 0] += 8
    model, novel = Model.fit({"a": rows[:240]}, seed=seed), random.binomial(150, 0.2)
    rows[390 : 390 + novel, :2] += -8, 8
    sites = {"site": random.integers(4, size=150)}
    return (
        audit(model, {"a": rows[240:390]}, sites, by="site", alpha=0.3, confidence=0.5),
        audit(model, {"a": rows[390:]}, confidence=0.5),
        novel,
    )


@pytest.mark.slow
def test_bounds_and_error_rates_hold_with_the_learned_ranking():
    ordinary, mixed, counts = zip(*map(wide_audits, range(200)), strict=True)
    assert_rare([found.verdict.drift for found in ordinary], 0.5)
    assert_rare([found.verdict.bounds["learned"] > 0 for found in ordinary], 0.25)
    assert_rare(
        [found.verdict.breakdown["rows"][0]["novel_fraction_lower_bound"] > 0 for found in ordinary], 0.5
    )
    assert_rare([found.verdict.learned_rules["strict"]["flagged"] > 0.3 * 150 for found in ordinary], 0.5)
    assert_rare([found.verdict.novel_fraction_lower_bound > 0.2 for found in mixed], 0.5)
    assert all(found.verdict.drift for found in mixed)
    for column in ("is_discovery", "is_learned_discovery"):
        named = [found.scores[column].to_numpy() for found in mixed]
        assert_at_most(
            [
                mask[count:].sum() / mask.sum()
                for mask, count in zip(named, counts, strict=True)
                if mask.any()
            ],
            0.1,
        )


def test_a_pool_larger_than_the_training_sample_keeps_the_level(monkeypatch):
    for module in (learning, units, unit_samples):
        monkeypatch.setattr(module, "SAMPLE_ROWS", 70)
    monkeypatch.setattr(mix, "_MATCHING_LEVEL", 0)
    sizes, fit = set(), learning.Ranking.fit
    monkeypatch.setattr(learning.Ranking, "fit", lambda *args: sizes.add(tuple(map(len, args))) or fit(*args))
    alarms = []
    for seed in range(125):
        rows = np.random.default_rng(seed).normal(size=(480, 80))
        verdict = audit(Model.fit({"a": rows[:180]}), {"a": rows[180:]}, confidence=0.2).verdict
        alarms.append(verdict.bounds["learned"] > 0)
    assert_rare(alarms, 0.4)
    assert sizes == {(70, 70, 70)}


@pytest.mark.slow
def test_groups_are_the_unit_of_evidence():
    ordinary, mixed = zip(
        *(simulated.grouped_audits(seed, 50, [0, 0.3], confidence=0.6, fdr=0.4) for seed in range(125)),
        strict=True,
    )
    assert_rare([verdict.drift for verdict in ordinary], 0.4)
    assert_rare([verdict.discoveries > 0 for verdict in ordinary], 0.4)
    assert_rare([verdict.novel_fraction_lower_bound > 0.3 for verdict in mixed], 0.4)
    assert np.mean([verdict.drift for verdict in mixed]) > 0.9
    assert {(verdict.units, verdict.calibration_units) for verdict in mixed} == {(50, 50)}
    assert all(simulated.grouped_audits(seed, 50, [0], group_by=None)[0].drift for seed in range(3))


@pytest.mark.may_warn("fit_on_more")
def test_too_few_groups_are_called_that():
    (few,), (enough,) = (simulated.grouped_audits(1, size, [1]) for size in (3, 4))
    assert (few.drift, few.detectable_fraction, few.discoveries) == (False, None, 0)
    assert few.needed == {"batch_units": 4, "units_on_each_side": 4}
    assert "There are too few groups (by patient) to conclude anything: 3 in the batch" in few.verdict
    assert enough.drift
    assert "counting each patient equally" in enough.verdict


def test_the_breakdown_shows_which_site_moved(model, monkeypatch):
    batch = rows_of(BATCH, np.arange(500))
    batch["a"][0] = np.nan
    sites = [None] * 10 + ["north"] * 390 + ["south"] * 100
    verdict, scores, *_ = audit(model, batch, {"site": sites}, parts=4, by="site")
    south, *others = verdict.breakdown["rows"]
    assert (south["value"], south["scored"], south["units"]) == ("south", 100, 100)
    assert 0.3 < south["novel_fraction_lower_bound"] < 0.5
    assert south["flagged"] == sum(scores["is_outlier"][400:].to_pylist())
    assert south["discoveries"] == sum(scores["is_discovery"][400:].to_pylist())
    assert {(row["value"], row["failed"], row["novel_fraction_lower_bound"]) for row in others} == {
        (None, 1, 0),
        ("north", 0, 0),
    }

    monkeypatch.setattr(breakdown, "MAX_VALUES", 5)
    many = audit(model, BATCH, {"site": np.arange(500) // 10}, parts=4, by="site").verdict.breakdown
    assert (many["values"], sorted(row["value"] for row in many["rows"])) == (
        50,
        ["45", "46", "47", "48", "49"],
    )


def test_failed_rows_are_counted_by_cause_and_are_no_evidence(model):
    errors = [f"cut after {i} bytes" for i in range(40)] + [f"odd{i}" for i in range(35)] + [None] * 425
    verdict, scores, *_ = audit(model, BATCH, {"error": errors}, parts=9, max_failed=0.2)
    assert verdict.failures[0] == {"cause": "cut after N bytes", "count": 40, "examples": ["0", "1", "2"]}
    assert verdict.failures[-1] == {"cause": "other causes", "count": 6, "examples": []}
    assert scores["is_discovery"].is_null().to_pylist() == [True] * 75 + [False] * 425
    sentences = verdict.verdict.removesuffix(" Of its 500 rows, 75 failed.")
    assert sentences != verdict.verdict
    assert without_examples(
        replace(verdict, read=425, failed=0, failures=[], verdict=sentences)
    ) == without_examples(audit(model, rows_of(BATCH, slice(75, None)), max_failed=0.2).verdict)
    nothing = audit(model, BATCH, {"error": ["lost"] * 500, "site": [1] * 500}, by="site").verdict
    assert not nothing.drift and nothing.verdict.endswith("500 failed. No image could be scored.")


@pytest.mark.slow
@pytest.mark.parametrize(("task", "least"), [("cifar", 0.11), ("cifake", 0.07)])
def test_a_fifth_novel_in_real_embeddings(real_data, task, least):
    reference, fresh, novel = load_task(real_data, task)
    model, random, novel = Model.fit(reference), np.random.default_rng(0), rows_of(novel, slice(600))
    batches = (joined(drawn(fresh, 800, random), drawn(novel, 200, random)) for _ in range(3))
    assert (
        least
        <= np.median([audit(model, batch).verdict.novel_fraction_lower_bound for batch in batches])
        < 0.2
    )


@pytest.mark.may_warn("fit_on_more")
@pytest.mark.parametrize("protocol", MRI_PROTOCOLS)
def test_new_patients_of_the_same_protocol_raise_no_alarm(real_data, protocol):
    (trusted, groups), (views, patients), _ = load_mri(real_data, protocol)
    verdict = audit(
        Model.fit(trusted, groups=groups), views, {"patient": patients}, group_by="patient"
    ).verdict
    assert (verdict.drift, verdict.discoveries) == (False, 0)
    assert "too few groups" in verdict.verdict
