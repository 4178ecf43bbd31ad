import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers.in_process import ABOUT, audit, fitted
from helpers.own_damage import saved
from helpers.samples import PARTS, assert_rare, embeddings, picture, with_appearance
from helpers.simulated import scan_slices
from helpers.tasks import joined, rows_of
from PIL import Image, ImageDraw

from forte_ray import InputError, Model, Note
from forte_ray.monitoring.history import History
from forte_ray.options.shared import AuditSettings
from forte_ray.storage.addresses import locate

ACTIONS = {"broken": "Don't use", "drift": "Review", "inconclusive": "Don't rely", "no_alarm": "You can use"}
GOOD, NOVEL = embeddings(40, 1), embeddings(40, 2, novel=True)


def failed(n):
    return {name: view * np.nan for name, view in embeddings(n).items()}


def repeats(n):
    return rows_of(GOOD, np.zeros(n, int))


@pytest.mark.parametrize(
    ("parts", "options", "status", "words"),
    [
        ([GOOD], {}, "no_alarm", "No drift was shown"),
        ([GOOD, NOVEL], {}, "drift", "at least"),
        ([GOOD, failed(4)], {}, "no_alarm", "Of its 44 rows, 4 failed."),
        ([GOOD, failed(5)], {}, "broken", "Of its 45 rows, 5 failed."),
        ([GOOD, failed(38)], {}, "broken", "Of its 78 rows, 38 failed."),
        ([GOOD, failed(360)], {"max_failed": 0.95}, "no_alarm", "360 failed"),
        ([GOOD, failed(1)], {"max_failed": 0}, "broken", "1 failed"),
        ([GOOD, repeats(360)], {}, "broken", "360 repeat"),
        ([GOOD, failed(3), repeats(3)], {}, "broken", "3 failed and 3 repeat"),
        ([GOOD] * 5, {}, "no_alarm", "40 distinct images"),
        ([embeddings(80, 1), *[rows_of(NOVEL, slice(4))] * 80], {}, "broken", "316 repeat"),
        ([embeddings(400, 1), *[rows_of(NOVEL, slice(8))] * 8], {}, "broken", "56 repeat"),
        (
            [embeddings(80, 1), *[rows_of(NOVEL, [0])] * 80],
            {"max_failed": 0.9},
            "inconclusive",
            "half of the batch",
        ),
        ([NOVEL, failed(360)], {}, "broken", "at least"),
        ([failed(3)], {}, "broken", "No image could be scored"),
        ([rows_of(NOVEL, [0])], {"confidence": 0.99}, "inconclusive", "too few"),
        ([rows_of(GOOD, slice(3))], {}, "inconclusive", "sure to show drift only if"),
        ([rows_of(GOOD, slice(4))], {"tolerance": 0.5}, "inconclusive", "never exceed your tolerance"),
        ([embeddings(150)], {}, "inconclusive", "are the trusted images themselves"),
    ],
)
def test_status(parts, options, status, words):
    result = Model.fit(embeddings(150)).audit(joined(*parts), **options)
    assert (result.status, words in result.verdict) == (status, True)
    assert result.drift == ("at least" in result.verdict.partition("confidence")[2])
    assert result.verdict.startswith(ACTIONS[status])
    assert json.loads(result.to_json())["status"] == status
    frame = result.scores.to_pandas()
    assert frame[frame.keep].error.isna().all() and (frame.reason == "failed").sum() == result.failed


def test_a_placeholder_at_many_sizes_breaks_a_batch():
    model = Model.fit([picture(seed, size=(96, 80)) for seed in range(90)], encoders="numpy:net")
    batch = [picture(seed, size=(96, 80)) for seed in range(100, 110)]
    result = model.audit([*batch, *(saved(picture(200, size=(70 + i, 70))) for i in range(90))])
    assert (result.status, result.units, result.views) == ("broken", 11, ["content", "appearance"])
    assert pd.Series(result.scores["copy_of"].to_pylist()).value_counts().to_dict() == {"99": 89}


def test_a_source_that_is_stuck_breaks_a_batch():
    model = Model.fit(embeddings(300))
    assert model.audit(rows_of(GOOD, np.arange(1500) % 15)).status == "broken"
    random = np.random.default_rng(0)
    frozen = {name: view + random.normal(0, 0.02, view.shape) for name, view in repeats(300).items()}
    assert model.audit(joined(frozen, embeddings(300, 1))).status == "broken"


def test_an_audit_that_cannot_see_appearance_is_inconclusive():
    model, batch = Model.fit(with_appearance(600)), with_appearance(200, 1, damaged=True)
    with pytest.warns(Note, match="appearance"):
        result = model.audit(batch.drop_columns("appearance_a"))
    assert result.status == "inconclusive" and "embed --model" in result.verdict


def test_a_model_refuses_what_it_cannot_audit():
    model = Model.fit(embeddings(150), groups=np.arange(150) // 2)
    assert model.audit(GOOD, groups=np.arange(40) // 4).units == 10
    for data, options, cause in [
        (GOOD, {}, "fitted with groups"),
        (rows_of(GOOD, slice(0)), {}, "is empty"),
        (GOOD, {"max_failed": 1}, "max_failed must be"),
    ]:
        with pytest.raises(InputError, match=cause):
            model.audit(data, **options)


@pytest.mark.may_warn("embed_again")
def test_a_history_keeps_the_status_and_pools_only_like_views(tmp_path):
    model, history = (
        fitted(with_appearance(900), PARTS),
        History(locate(tmp_path), "model", AuditSettings(tolerance=0.9)),
    )
    history.claim()
    batches = [with_appearance(30, seed, novel=True) for seed in range(1, 5)]
    for batch in [*batches[:2], batches[2].drop_columns("appearance_a"), batches[3]]:
        series = history.add(audit(model, batch).findings, **ABOUT)
    assert [one.history["pooled_audits"] for one in series] == [0, 2, 0, 0]
    stored = json.loads((tmp_path / "audits/000003.json").read_text())["audit"]
    assert (stored["status"], stored["views"]) == ("inconclusive", ["content"])


def test_a_model_that_can_flag_nothing_never_gives_no_alarm():
    with pytest.warns(Note, match="least alpha that works is 0.072"):
        model = Model.fit(embeddings(40))
    with pytest.warns(Note, match="Nothing can be flagged"):
        result = model.audit(embeddings(200, 1))
    assert (result.status, [warning["code"] for warning in result.warnings]) == (
        "inconclusive",
        ["fit_on_more"],
    )
    with pytest.raises(InputError, match=r"least alpha that works is 0\.072"):
        model.score(NOVEL)
    assert model.score(NOVEL, alpha=0.072)["is_outlier"].to_numpy().all()


def test_groups_against_a_model_without_any_prove_nothing():
    model, batch = Model.fit(embeddings(150)), joined(GOOD, NOVEL)
    with pytest.warns(Note, match="fitted without"):
        result = model.audit(batch, groups=np.arange(80) // 2)
    assert (result.status, result.drift, result.novel_fraction_lower_bound) == ("inconclusive", False, 0)
    assert model.audit(batch, groups=range(80)).status == "drift"


def without_appearance(table, rows):
    looks = [None if row in rows else values for row, values in enumerate(table["appearance_a"].to_pylist())]
    return table.drop_columns("appearance_a").append_column(
        "appearance_a", pa.array(looks, table["appearance_a"].type)
    )


@pytest.mark.may_warn("embed_again")
def test_a_row_without_an_appearance_leaves_the_others_theirs():
    model = Model.fit(with_appearance(600))
    batch = pa.concat_tables(
        [with_appearance(1, 3, novel=True), with_appearance(150, 1), with_appearance(50, 2, damaged=True)]
    )
    whole, lacking = model.audit(batch), model.audit(without_appearance(batch, [0]))
    assert (lacking.status, lacking.views) == ("drift", ["content", "appearance"])
    assert (
        lacking.scores["p_value"][1:] == whole.scores["p_value"][1:]
        and lacking.scores["is_outlier"][0].as_py()
    )
    assert model.audit(without_appearance(batch, range(201))).views == ["content"]


@pytest.mark.may_warn("embed_again")
@pytest.mark.slow
def test_clean_batches_of_images_seldom_alarm():
    """A few rows fail, a few repeat, and some have no appearance."""
    statuses = []
    for seed in range(1000):
        batch = without_appearance(with_appearance(60, 5000 + seed), range(seed % 3 * 15))
        batch = batch.take(np.append(np.arange(60), np.random.default_rng(seed).integers(60, size=6)))
        statuses.append(Model.fit(with_appearance(75, seed), seed=seed).audit(batch).status)
    assert_rare(np.isin(statuses, ["drift", "broken"]))
    assert statuses[::3].count("no_alarm") > 0.95 * 334 and "no_alarm" not in statuses[2::3]


@pytest.mark.parametrize(
    ("trusted", "scans", "damaged"), [(30, 18, 5), (24, 16, 4), (24, 8, 6), (100, 30, 8)]
)
def test_damaged_scans_are_evidence(trusted, scans, damaged):
    random = np.random.default_rng(0)
    result = Model.fit(scan_slices(random, trusted)).audit(scan_slices(random, scans, damaged, "new"))
    assert result.status == "drift" and result.bounds["scans"] > 0
    assert result.verdict.startswith(f"Review the {result.scans['flagged']} flagged scan")


def test_a_few_patients_with_many_damaged_scans_do_not_pass():
    random = np.random.default_rng(0)
    result = Model.fit(scan_slices(random, 24)).audit(scan_slices(random, 2, 2, "new", visits=6))
    assert (
        result.status != "no_alarm"
        and f"{result.scans['flagged']} flagged scan" in result.verdict.split(".")[0]
    )


def test_one_row_that_stands_for_a_whole_scan_counts_as_one():
    random = np.random.default_rng(0)
    batch = scan_slices(random, 20, prefix="new").to_pylist()
    lost = [row | {"embedding_a": None} for row in batch[-9::3]]
    result = Model.fit(scan_slices(random, 24)).audit(
        pa.Table.from_pylist(batch[:-9] + lost, scan_slices(random, 1).schema)
    )
    assert result.failed < 0.1 * result.read
    assert result.status == "broken" and "Of its 20 scans, 3 failed" in result.verdict


@pytest.mark.slow
def test_clean_batches_of_scans_seldom_alarm():
    """The verdicts on one batch's scans share their trusted scans, so they depend on each other."""
    results = []
    for seed in range(1000):
        random = np.random.default_rng(seed)
        model = Model.fit(scan_slices(random, 19 + seed % 6), seed=seed)
        results.append(model.audit(scan_slices(random, 8 + seed % 7, prefix="new", visits=1 + seed % 2)))
    assert_rare([result.status in ("drift", "broken") for result in results])
    assert (
        sum(result.bounds["scans"] > 0 for result in results) <= 37
    )  # of 1,000 at 2.5%, in 99 simulations of 100
    assert np.mean([result.status == "no_alarm" for result in results]) > 0.5


def test_different_pages_on_one_letterhead_do_not_pass():
    """Their perceptual hashes are close, so they may count as one image. Their rows still count against the batch."""
    random, pages = np.random.default_rng(0), []
    for _ in range(40):
        page = Image.new("RGB", (400, 560), "white")
        pen = ImageDraw.Draw(page)
        pen.rectangle((20, 20, 380, 90), "darkgreen")
        pen.multiline_text((30, 140), "\n".join(str(random.integers(10**17)) for _ in range(12)), "black")
        pages.append(page)
    model = Model.fit([picture(seed) for seed in range(150)], encoders="numpy:net", copies="near")
    photographs = [picture(seed) for seed in range(200, 260)]
    assert model.audit(photographs).status == "no_alarm"
    assert model.audit([*photographs, *pages]).status in ("broken", "drift")
