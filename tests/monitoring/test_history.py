import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from helpers import simulated
from helpers.in_process import ABOUT, audit
from helpers.samples import assert_rare, embeddings
from helpers.tasks import joined, rows_of

from forte_ray import InputError, Model, Note
from forte_ray.auditing.evidence.bounds import Exceedances
from forte_ray.auditing.evidence.series import Evidence, in_series
from forte_ray.monitoring.history import History
from forte_ray.options.shared import AuditSettings
from forte_ray.storage.addresses import locate

PLAIN = simulated.gaussian(8)


def test_a_series_of_ordinary_audits_seldom_alarms():
    series = [simulated.first_alarm(PLAIN, 30, 200, [0] * 12, seed) for seed in range(1000)]
    assert_rare([alarm is not None for alarm in series])


@pytest.mark.parametrize("fraction", [0, 0.1])
def test_all_bounds_of_a_series_hold_together(fraction):
    """Large batches and a small calibration set: all audits err together, if they err."""
    wrong = []
    for seed in range(250):
        random, earlier, worst = np.random.default_rng(seed), [], 0
        calibration = PLAIN(random, 20, 0)
        for number in range(1, 9):
            this = Evidence(
                {"distance": simulated.exceedances(calibration, PLAIN(random, 3000, fraction))}, frozenset()
            )
            bounds = in_series(earlier, this, number, 0.2)
            worst = max(worst, bounds.batch["distance"], bounds.pooled)
            earlier.append(this)
        wrong.append(worst > fraction)
    assert_rare(wrong, 0.2)
    assert any(wrong)


def faint(keys=(), drift=False):
    return Evidence(
        {"distance": Exceedances(4000, 200, (2, 2, 2, 2, 3, 4, 5, 8, 15, 27, 53))}, frozenset(keys), drift
    )


def test_faint_evidence_adds_up_but_not_past_an_alarm_or_over_the_same_images():
    earlier = [faint([i]) for i in range(15)]
    bounds = in_series(earlier, faint([99]), 16, 0.05)
    assert (bounds.batch["distance"], bounds.audits) == (0, 16)
    assert 0 < bounds.pooled < 0.01
    assert in_series([*earlier[:-1], faint(drift=True)], faint(), 16, 0.05).pooled == 0
    assert in_series(earlier, faint(range(100)), 16, 0.05).pooled == 0


@pytest.fixture(scope="module")
def model():
    return Model.fit(embeddings(900))


@pytest.fixture(scope="module")
def findings(model):
    batches = [embeddings(200, seed) for seed in range(1, 7)] + [embeddings(60, novel=True)]
    return [audit(model, batch).findings for batch in batches]


def opened(root, model="a model", **settings):
    history = History(locate(root) / "history", model, AuditSettings(**settings))
    history.check()
    history.claim()
    return history


def test_a_batch_counts_once(root, model, findings):
    history = opened(root)
    first, _, last = (history.add(findings[i], **ABOUT) for i in (6, 0, 1))
    assert [verdict.history["number"] for verdict in last] == [1, 2, 3]
    assert [verdict.drift for verdict in last] == [True, False, False]
    told = [change | {"before": [], "after": []} for change in first[0].changes]
    assert last[0] == replace(first[0], suspect_groups=None, changes=told)
    assert first[0].novel_fraction_lower_bound < first[0].history["bound_alone"]

    again = audit(model, rows_of(embeddings(60, novel=True), np.arange(120)[::-1] % 60)).findings
    with pytest.warns(Note, match="already audit 1"):
        (repeat,) = history.add(again, **ABOUT)
    assert (repeat.history, repeat.bounds) == (first[0].history, first[0].bounds)
    assert len(list((history.location / "audits").files())) == 3


@pytest.mark.may_warn("already_in_history")
def test_audits_at_once_lose_nothing(root, findings, monkeypatch):
    history, chosen = opened(root), [*findings, findings[0]]
    barrier, waited, judge, turns = (
        threading.Barrier(len(chosen)),
        threading.local(),
        History._judge,
        threading.Lock(),
    )
    create = type(history.location).create

    def judge_together(*args):
        """All see an empty history, and reach for the same number."""
        if not vars(waited):
            waited.once = barrier.wait(60)
        return judge(*args)

    def create_in_turn(*args):
        with turns:  # moto checks and writes in two steps, where S3 takes one
            return create(*args)

    monkeypatch.setattr(History, "_judge", judge_together)
    if root.startswith("s3"):
        monkeypatch.setattr(type(history.location), "create", create_in_turn)
    with ThreadPoolExecutor(len(chosen)) as pool:
        verdicts = [series[-1] for series in pool.map(lambda found: history.add(found, **ABOUT), chosen)]
    numbers = {verdict.batch_fingerprint: verdict.history["number"] for verdict in verdicts}
    assert sorted(numbers.values()) == list(range(1, 8))
    assert {entry.verdict.batch_fingerprint: entry.number for entry in history._entries()} == numbers


def test_an_audit_reads_only_the_latest_entry_unless_the_cache_is_damaged(root, findings, monkeypatch):
    history, read = opened(root), []
    kind, plain = type(history.location), type(history.location).read
    monkeypatch.setattr(kind, "read", lambda file, *rest: read.append(file.name) or plain(file, *rest))
    for found in findings[:5]:
        read.clear()
        series = opened(root).add(found, **ABOUT)
    assert {name for name in read if name[0].isdigit()} == {"000004.json", "000005.json"}
    (history.location / "cache/audits").write(b"damaged")
    assert opened(root).add(findings[5], **ABOUT)[:4] == series[:4]
    assert "000001.json" in read


def test_pooled_drift_is_said_of_the_audits_together(tmp_path):
    model, history = Model.fit(embeddings(6000)), opened(tmp_path)
    for seed in range(1, 30):
        batch = joined(embeddings(47, seed), embeddings(1, 100 + seed, novel=True))
        verdict = history.add(audit(model, batch).findings, **ABOUT)[-1]
        if verdict.drift:
            break
    assert verdict.novel_fraction_lower_bound == 0 < verdict.history["pooled_bound"] < 1 / 48
    assert f"of the images in the last {verdict.history['pooled_audits']} audits" in verdict.verdict


def test_another_series_is_refused(root):
    opened(root)
    opened(root, tolerance=0.1, fdr=0.2)
    for changed, message in [
        ({"model": "another"}, "another model"),
        ({"confidence": 0.9}, "another confidence"),
        ({"group_by": "patient"}, "another grouping"),
    ]:
        with pytest.raises(InputError, match=message):
            opened(root, **changed)


def test_damage_is_reported_and_a_deleted_audit_frees_no_number(tmp_path, findings):
    history, folder = opened(tmp_path), tmp_path / "history/audits"
    for found in findings[:2]:
        history.add(found, **ABOUT)
    (folder / "000001.json").unlink()
    (folder / "notes.txt").write_text("mine")
    assert replace(history).add(findings[2], **ABOUT)[-1].history["number"] == 3

    whole = (folder / "000002.json").read_text()
    for text, message in [
        (whole[:-9], "000002.json is damaged"),
        (json.dumps(json.loads(whole) | {"format_version": 99}), "later release"),
    ]:
        (folder / "000002.json").write_text(text)
        with pytest.raises(InputError, match=message):
            history.check()
