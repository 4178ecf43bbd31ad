"""Junk in the trusted set is shown, and can be left out."""

import numpy as np
import pyarrow as pa
import pytest
from helpers.samples import assert_at_most
from helpers.simulated import scan_slices

from forte_ray import InputError, Model, Note


def drawn(random, count, junk=0):
    rows = random.normal(size=(count, 16))
    rows[:, 0] += 8
    rows[:junk] += 2 * random.normal(size=(junk, 16)) + 5 * np.eye(16)[1]
    return {"a": rows}


def flagged(model, rows):
    return model.score(rows)["is_outlier"].to_numpy().mean()


def test_a_review_of_the_oddest_restores_the_power_and_keeps_the_error_rate():
    clean, before, after, false_alarms = [], [], [], []
    for seed in range(100):
        random = np.random.default_rng(seed)
        model = Model.fit(drawn(random, 300, junk=24), seed=seed)
        assert len(model.oddest) == 45
        reviewed = model.without([name for name in model.oddest["id"].to_pylist() if int(name) < 24])
        clean.append(flagged(Model.fit(drawn(random, 276)), drawn(random, 100, junk=100)))
        before.append(flagged(model, drawn(random, 100, junk=100)))
        after.append(flagged(reviewed, drawn(random, 100, junk=100)))
        false_alarms.append(flagged(reviewed, drawn(random, 300)))
    assert np.mean(before) < 0.7 * np.mean(clean) and np.mean(after) > 0.95 * np.mean(clean)
    assert_at_most(false_alarms, 0.05)


def test_junk_of_one_kind_does_not_vouch_for_itself():
    random = np.random.default_rng(0)
    kinds = np.append(np.repeat([10, 11], 12), random.integers(10, size=776))
    rows = (
        3 * random.normal(size=(12, 32))[kinds]
        + random.normal(size=(800, 32)) * np.where(kinds < 10, 1, 0.5)[:, None]
    )
    assert {*map(str, range(24))} <= {*Model.fit({"a": rows}).oddest["id"].to_pylist()}


def test_a_kind_of_junk_is_shown_though_images_differ_more_than_kinds_do():
    random = np.random.default_rng(0)
    kinds = np.append(np.repeat([10, 11], 22), random.integers(10, size=756))
    noise = random.normal(size=(800, 128)) * random.uniform(1, 2, size=(800, 1))
    oddest = Model.fit({"a": random.normal(size=(12, 128))[kinds] + noise}).oddest["id"].to_pylist()
    assert {*map(str, range(44))} <= {*oddest}


def test_rows_that_are_left_out_are_gone_and_the_rest_keep_their_sides(tmp_path):
    rows = drawn(np.random.default_rng(0), 90)
    model = Model.fit(rows)
    model.without(["3", 4]).save(tmp_path / "model")
    smaller = Model.load(tmp_path / "model")
    nearest = smaller.score(rows)["nearest_id"].to_pylist()
    assert [int(name) == place for place, name in enumerate(nearest)] == [n not in (3, 4) for n in range(90)]
    assert smaller._index.members().sides.tolist() == np.delete(model._index.members().sides, [3, 4]).tolist()
    assert len(smaller.oddest) == 14


def test_ids_that_are_not_trusted_are_told():
    model = Model.fit(drawn(np.random.default_rng(0), 90))
    with pytest.warns(Note, match="1 of the ids to leave out are not among the trusted images, such as 'x'"):
        model.without(["1", "x"])
    for ids, message in (
        (["x"], "None of the ids"),
        ([], "at least one"),
        ("12", "a list"),
        (range(80), "too small"),
    ):
        with pytest.raises(InputError, match=message):
            model.without(ids)


def test_a_trusted_image_that_is_rejected_is_no_longer_trusted():
    rows = drawn(np.random.default_rng(0), 90)
    model = Model.fit(rows).reject({"a": rows["a"][:2]}, ids=["x", "y"])
    assert not {"0", "1", "x", "y"} & {*model.score(rows)["nearest_id"].to_pylist()}


@pytest.mark.may_warn("fit_on_more")
def test_a_damaged_trusted_scan_is_shown_and_left_out_whole():
    random = np.random.default_rng(0)
    slices = scan_slices(random, 26, damaged=2)
    model = Model.fit(slices)
    assert sorted(model.oddest["id"].to_pylist()[:2]) == ["0/0", "1/0"]
    reviewed = model.without(["0/0", "1/0"])
    assert reviewed._scorer.scans.patients == 24 and len(reviewed._index.members().rows) == 72
    assert all(reviewed.score(scan_slices(random, 3, damaged=3, prefix="n"))["scan_is_outlier"].to_pylist())


@pytest.mark.may_warn("fit_on_more")
def test_scans_like_rejected_ones_are_flagged_and_the_error_rate_holds():
    def scans(random, count, prefix, shift=0):
        table = scan_slices(random, count, prefix=prefix)
        anatomy = np.repeat(random.normal(size=(count, 40)), 3, axis=0) + shift * (np.arange(40) < 20)
        vectors = (anatomy + 0.5 * random.normal(size=anatomy.shape) + 9).astype(np.float32)
        return table.set_column(
            table.schema.get_field_index("embedding_a"), "embedding_a", pa.array(list(vectors))
        )

    def share(model, table):
        return model.score(table)["scan_is_outlier"].to_numpy().mean()

    before, after, false_alarms = [], [], []
    for seed in range(60):
        random = np.random.default_rng(seed)
        model = Model.fit(scans(random, 20, "t"))
        taught = model.reject(scans(random, 4, "r", shift=2))
        bad = scans(random, 5, "b", shift=2)
        before.append(share(model, bad))
        after.append(share(taught, bad))
        false_alarms.append(share(taught, scans(random, 10, "n")))
    assert np.mean(after) > np.mean(before) + 0.2
    assert_at_most(false_alarms, 0.05)
