"""What an audit says has changed, in simulations where that is known."""

import numpy as np
import pyarrow as pa
import pytest
from helpers.in_process import audit
from helpers.samples import assert_rare
from helpers.simulated import KINDS, of_kinds
from scipy.stats import fisher_exact

from forte_ray import InputError, Model, Note


def model_of(random, count=600, **options):
    return Model.fit(of_kinds(random, random.integers(0, KINDS, count)), **options)


def names(result):
    return [change["name"] for change in result.changes]


def test_clean_batches_seldom_have_any_change_or_a_missing_share():
    results = []
    for seed in range(250):
        random = np.random.default_rng(seed)
        batch = of_kinds(random, random.integers(0, KINDS, 90))
        results.append(model_of(random, 180).audit(batch, confidence=0.8))
    assert_rare([bool(result.changes) for result in results], 0.2)
    assert_rare([result.drift for result in results], 0.2)
    assert_rare([result.missing_fraction_lower_bound > 0 for result in results], 0.2)


@pytest.mark.slow
@pytest.mark.may_warn("fit_on_more")
def test_groups_and_repeats_are_no_evidence_of_a_change():
    def grouped(random, count):
        """Each group has one kind, size and format, and its first row comes three times."""
        groups = np.repeat(np.arange(count), 5)
        shared = {"width": random.integers(100, 900, count), "format": random.choice(["JPEG", "PNG"], count)}
        rows = of_kinds(
            random, random.integers(0, KINDS, count)[groups], **{k: v[groups] for k, v in shared.items()}
        )
        places = np.append(np.arange(len(groups)), np.repeat(5 * np.arange(count), 2))
        return rows.take(places), groups[places]

    changed = []
    for seed in range(170):
        random = np.random.default_rng(seed)
        (trusted, trusted_groups), (batch, groups) = grouped(random, 90), grouped(random, 40)
        model = Model.fit(trusted, groups=trusted_groups)
        changed.append(bool(model.audit(batch, groups=groups, confidence=0.7, max_failed=0.9).changes))
    assert_rare(changed, 0.3)


def test_a_changed_property_is_named_with_its_shares_and_examples():
    random = np.random.default_rng(0)
    model = model_of(random)
    formats = np.where(np.arange(200) < 142, "WEBP", "JPEG")
    batch = of_kinds(random, random.integers(0, KINDS, 200), format=formats)
    result = model.audit(batch)
    (change,) = result.changes
    assert change["text"] == "71% of images have the format WEBP; 0% of trusted images do."
    assert change["kind"] == "property" and change["text"] in str(result)
    assert [formats[example["row"]] for example in change["after"]] == ["WEBP"] * 4 and len(
        change["before"]
    ) == 4
    assert result.status == "no_alarm" and "It has changed" in result.verdict
    assert model.audit(batch, alarm_on="mix").status == "no_alarm"
    assert model.audit(batch, alarm_on="any").status == "drift"


def test_a_propertys_p_value_is_fishers_times_the_number_of_tests():
    random = np.random.default_rng(0)
    same = {"width": 9, "height": 9, "brightness": 0.5}
    model = Model.fit(of_kinds(random, np.zeros(90, int), format="JPEG", **same))
    batch = of_kinds(random, np.zeros(20, int), format=["PNG"] * 8 + ["JPEG"] * 12, **same)
    findings = audit(model, batch.append_column("error", pa.nulls(20, pa.string()))).findings
    (candidate,) = (one for one in findings.comparison.candidates if one.change["kind"] == "property")
    assert candidate.p_value == pytest.approx(2 * fisher_exact([[8, 12], [0, 30]], "greater").pvalue)


@pytest.mark.slow
@pytest.mark.parametrize("shares", [[0, 0, 0, 1, 1, 1], [1, 1, 1, 1, 1, 9]])
def test_a_change_of_mix_is_not_novelty(shares):
    results = []
    for seed in range(100):
        random = np.random.default_rng(seed)
        batch = of_kinds(random, random.choice(KINDS, 200, p=np.divide(shares, sum(shares))))
        results.append(model_of(random).audit(batch, confidence=0.5))
    assert_rare([result.novel_fraction_lower_bound > 0 for result in results], 0.5)
    assert np.mean(["mix" in names(result) and result.mix_matched for result in results]) > 0.95


def test_a_change_of_mix_fails_the_gate_only_if_asked_and_hides_no_novelty():
    random = np.random.default_rng(1)
    model = model_of(random)
    batch = of_kinds(random, random.integers(0, 3, 300))
    result = model.audit(batch)
    assert (result.status, names(result), result.suspects) == ("no_alarm", ["mix", "missing"], 0)
    assert model.audit(batch, alarm_on="mix").status == "drift"
    result = model.audit(pa.concat_tables([batch, of_kinds(random, np.full(100, KINDS))]))
    assert 0.12 < result.novel_fraction_lower_bound <= 0.25 and {"mix", "group 1"} <= {*names(result)}


@pytest.mark.slow
@pytest.mark.parametrize("novel", [0, 100])
def test_the_missing_share_is_a_floor_whose_examples_are_what_is_gone(novel):
    bounds, right = [], []
    for seed in range(100):
        random = np.random.default_rng(seed)
        kinds = random.integers(0, KINDS, 600)
        batch = of_kinds(random, np.append(random.integers(1, KINDS, 200), np.full(novel, KINDS)))
        result = Model.fit(of_kinds(random, kinds)).audit(batch, confidence=0.5)
        bounds.append(result.missing_fraction_lower_bound)
        entries = [change for change in result.changes if change["name"] == "missing"]
        right += [kinds[example["row"]] == 0 for change in entries for example in change["before"]]
    assert_rare(np.array(bounds) > 1 / KINDS, 0.5)
    assert np.mean(bounds) > 0.1 and len(right) > 300 and np.mean(right) > 0.95


def test_rows_without_properties_are_audited_with_a_warning():
    random = np.random.default_rng(0)
    batch = of_kinds(random, random.integers(0, KINDS, 100)).drop_columns("image_properties")
    with pytest.warns(Note, match="have no image_properties"):
        assert model_of(random).audit(batch).changes == []


def test_a_strangers_column_of_properties_is_refused():
    random = np.random.default_rng(0)
    batch = of_kinds(random, np.zeros(2, int)).set_column(1, "image_properties", [["glossy", "matte"]])
    with pytest.raises(InputError, match="Rename or drop it"):
        model_of(random).score(batch)
