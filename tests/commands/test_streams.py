"""A history's memory, and the export of all that a stream has kept."""

import shutil
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers.in_process import ABOUT, numbered
from helpers.samples import embeddings, photograph
from PIL import ImageDraw

import forte_ray
from forte_ray import InputError, Model, Note
from forte_ray.auditing import memory
from forte_ray.auditing.repeats import Stream
from forte_ray.auditing.steps import Extras, audit_rows
from forte_ray.commands import export as export_module
from forte_ray.dedup.clusters import COPY, PERCEPTUAL_HASH, alike_pairs
from forte_ray.executor import LocalExecutor
from forte_ray.monitoring.history import History
from forte_ray.options.shared import AuditSettings
from forte_ray.sources.in_memory.rows import embedding_rows
from forte_ray.storage.addresses import locate
from forte_ray.storage.run_folder import RunFolder


def save(folder, seeds, size=(240, 180)):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        photograph(seed).resize(size).save(folder / f"{seed}.jpg", quality=92)
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    work = tmp_path_factory.mktemp("stream")
    forte_ray.fit(save(work / "trusted", range(120)), work / "model", encoders="numpy:net", defects=False)
    return work / "model"


@pytest.fixture
def week(model, tmp_path, monkeypatch):
    """Runs the monitor, and returns its one audit with the scores by their paths in `in/`."""
    monkeypatch.chdir(tmp_path)

    def run(**options):
        (audit,) = forte_ray.monitor("in", model, "history", **options).audits
        scores = pd.read_parquet(f"{audit.out}/scores")
        return audit, scores.set_index(scores.id.str.removeprefix(f"{tmp_path}/in/"))

    return run


def exported(folder="clean"):
    return Counter(f"{file.parent.name}/{file.name}" for file in Path(folder).rglob("*.jpg"))


def kept(*scores):
    return Counter(name for table in scores for name in table.index[table.keep])


def test_a_repeat_is_dropped_only_on_proof_and_is_no_evidence(week):
    save(Path("in/week1"), range(200, 260))
    _, first = week(embeddings=False)
    again = [int(Path(name).stem) for name in first.index[first.keep]][:8]
    save(Path("in/week2"), [*range(300, 360), *again[:3]])
    save(Path("in/week2"), again[3:6], (200, 150))
    save(Path("in/week2"), again[6:7], (320, 240))
    edited = photograph(again[7])
    ImageDraw.Draw(edited).rectangle((100, 80, 108, 88), "black")
    edited.save(f"in/week2/{again[7]}.jpg", quality=92)

    audit, second = week()
    seen = second[second.reason == "seen"]
    assert sorted(seen.index) == sorted(f"week2/{seed}.jpg" for seed in again[:6]) and not seen.keep.any()
    assert seen.copy_of.tolist() == [name.replace("week2", "week1") for name in seen.id]
    assert second.keep[f"week2/{again[6]}.jpg"] and second.keep[f"week2/{again[7]}.jpg"]
    assert audit.units + audit.seen == 68 and audit.seen >= 7 and "Seen" in str(audit)


def test_a_batch_of_only_repeats_is_inconclusive_and_one_is_never_compared_with_itself(week, model):
    save(Path("in/week1"), range(200, 260))
    first, scores = week()
    with pytest.warns(Note, match="already audit 1"):
        again = forte_ray.audit("in", model, "again", history="history")
    assert (again.seen, again.status, again.kept) == (0, first.status, first.kept)
    shutil.copytree("in/week1", "in/week2")
    audit, repeated = week()
    assert (audit.status, audit.units, audit.seen) == ("inconclusive", 0, 60)
    assert (repeated.reason == "seen").sum() == scores.keep.sum()


def test_a_repeat_with_another_label_is_kept(week):
    for number in (1, 2):
        save(Path(f"in/week{number}/cats"), range(200 * number, 200 * number + 30))
        save(Path(f"in/week{number}/dogs"), range(200 * number + 50, 200 * number + 80))
        if number == 1:
            _, first = week()
    one, other = first.index[first.keep & first.index.str.contains("cats")][:2]
    shutil.copy(f"in/{one}", "in/week2/cats/same.jpg")
    shutil.copy(f"in/{other}", "in/week2/dogs/other.jpg")
    _, second = week()
    assert second.reason["week2/cats/same.jpg"] == "seen" and second.keep["week2/dogs/other.jpg"]


@pytest.mark.may_warn("changed_files")
def test_no_picture_is_lost_when_files_go(week):
    save(Path("in/week1"), range(200, 260))
    _, first = week()
    early, late, after_export = (Path(name).name for name in first.index[first.keep][:3])

    def repeat(number, *names):
        save(
            Path(f"in/week{number}"),
            [*range(200 * number, 200 * number + 60), *(int(name[:-4]) for name in names)],
        )
        return week()[1]

    Path("in/week1", early).unlink()
    second, third = repeat(2, early, late), repeat(3, late)
    assert (
        second.keep[f"week2/{early}"]
        and second.reason[f"week2/{late}"] == third.reason[f"week3/{late}"] == "seen"
    )
    Path("in/week1", late).unlink()
    summary = forte_ray.export("history", "clean")
    assert exported() == kept(first, second, third) - Counter([f"week1/{early}", f"week1/{late}"]) + Counter(
        [f"week2/{late}"]
    )
    assert (summary.runs, summary.replaced, summary.changed) == (3, 1, 2)

    shutil.rmtree("in/week1")
    shutil.rmtree(next(Path("history/reports").glob("000001-*")))
    before = {file: file.stat().st_mtime_ns for file in Path("clean").rglob("*")}
    save(Path("in/week4"), [int(after_export[:-4])], (200, 150))
    fourth = repeat(4)
    assert fourth.reason[f"week4/{after_export}"] == "seen"
    summary = forte_ray.export("history", "clean")
    assert (summary.runs, summary.rows) == (1, fourth.keep.sum())
    assert all(file.stat().st_mtime_ns == time for file, time in before.items())
    assert max(Counter(name.partition("/")[2] for name in exported()).values()) == 1


@pytest.mark.parametrize(
    "fault", [(memory.Batch, "close"), (RunFolder, "finish"), (export_module, "_remove_drafts")]
)
def test_a_stream_that_is_cut_off_loses_and_repeats_nothing(week, fault, monkeypatch):
    def cut_off(call):
        with monkeypatch.context() as patch:
            patch.setattr(*fault, lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
            try:
                return call()
            except KeyboardInterrupt:
                pass
        return call()

    weeks = []
    with pytest.warns(Note) if fault[0] is not export_module else nullcontext():
        for number in (1, 2):
            save(Path(f"in/week{number}"), range(150 + 50 * number, 220 + 50 * number))
            weeks.append(cut_off(week)[1])
    cut_off(lambda: forte_ray.export("history", "clean"))
    assert exported() == kept(*weeks) and not (weeks[0].reason == "seen").any()
    assert max(Counter(name.partition("/")[2] for name in exported()).values()) == 1


def test_an_old_history_gains_its_memory(week):
    save(Path("in/week1"), range(200, 260))
    _, first = week()
    save(Path("in/week2"), range(300, 360))
    week(embeddings=False)
    shutil.rmtree("history/memory")
    save(Path("in/week3"), [*range(200, 220), *range(400, 460)])
    with pytest.warns(Note, match="1 earlier audit.* not remembered"):
        _, third = week()
    assert (third.reason == "seen").sum() == first.keep[:20].sum()
    assert forte_ray.export("history", "clean").runs == 3


def test_several_runs_are_kept_apart_and_a_list_grows(week, model, tmp_path):
    for name, seeds in (("a", range(200, 230)), ("b", range(300, 330))):
        for number, file in enumerate(sorted(save(tmp_path / name, seeds).iterdir())):
            file.rename(file.with_name(f"{number}.jpg"))
        forte_ray.score(name, model, f"scores-{name}")
    scores = pd.concat(pd.read_parquet(f"scores-{name}") for name in "ab")
    assert forte_ray.export(["scores-a", "scores-b"], "clean").rows == scores.keep.sum()
    contents = sorted(file.read_bytes() for file in Path("clean").rglob("*.jpg"))
    assert contents == sorted(Path(name).read_bytes() for name in scores.id[scores.keep])
    with pytest.raises(InputError, match="already holds other files"):
        forte_ray.export(["scores-a", "scores-b"], "a")
    forte_ray.export("scores-a", "kept.csv")
    forte_ray.export(["scores-a", "scores-b"], "kept.csv")
    assert pd.read_csv("kept.csv").id.tolist() == scores.id[scores.keep].tolist()


def test_the_pairs_are_those_of_a_brute_force():
    random = np.random.default_rng(0)
    many = random.random((3000, 512)) < 0.5
    few = many[:300] ^ (random.random((300, 512)) < np.linspace(0, 0.2, 300)[:, None])

    def table(bits, copies):
        hashes = [np.packbits(row).tobytes() + (10**6).to_bytes(4, "big") for row in bits]
        return numbered(pa.table({COPY: copies, PERCEPTUAL_HASH: pa.array(hashes, pa.large_binary())}))

    tables = table(few, -np.arange(300) % 3299), table(many, np.arange(3000))
    found = set(zip(*(side.tolist() for side in alike_pairs(*tables, near=True)), strict=True))
    coarse, fine = ((few[:, half] != many[:300, half]).sum(axis=1) for half in (slice(256), slice(256, 512)))
    certain, matching = (
        {(n, n) for n in np.flatnonzero((coarse <= most) & (fine <= 32))} for most in (15, 28)
    )
    assert certain | {(0, 0)} <= found <= matching
    assert [side.tolist() for side in alike_pairs(*tables, near=False)] == [[0], [0]]


def in_stream(model, history, batch, number, **options):
    table = embedding_rows(batch)[0]
    table = table.set_column(1, "id", pa.array([f"{number}/{row}" for row in range(len(table))]))
    settings = AuditSettings(**options)
    stream = Stream(memory.Memory(history), history / f"run{number}")
    findings = audit_rows(
        LocalExecutor(table), model._scorer, model._index, settings, extras=Extras(stream=stream)
    )
    findings.remembered_in.close(stream.run)
    return History(history, "0" * 64, settings).add(findings, **ABOUT)[-1]


def test_a_long_memory_is_read_from_a_few_files(tmp_path):
    model, history = Model.fit(embeddings(90)), locate(tmp_path)
    for number in range(19):
        in_stream(model, history, embeddings(20, number + 1), number)
    every_week = {
        name: np.vstack([embeddings(20, n + 1)[name][:2] for n in range(19)] + [embeddings(5, 99)[name]])
        for name in "ab"
    }
    assert in_stream(model, history, every_week, 19).seen == 38
    own = memory.Memory(history)
    assert len(own.readers(own.batches())) == 2 + 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("repeated", "drop"), [(1 / 3, "likely"), (0.9, "flagged"), (1 / 3, "flagged"), (0.9, "likely")]
)
def test_clean_streams_with_repeats_rarely_alarm(repeated, drop, tmp_path):
    alarms, size = [], 150
    for seed in range(40):
        model, random = Model.fit(embeddings(150, [seed, 0]), seed=seed), np.random.default_rng(seed)
        pool, had, drift = embeddings(5 * size, [seed, 1]), 0, False
        for number in range(5):
            old = random.permutation(had)[: round(repeated * size)]
            rows = np.append(old, had + np.arange(size - len(old)))
            had += size - len(old)
            verdict = in_stream(
                model, locate(tmp_path / str(seed)), {n: v[rows] for n, v in pool.items()}, number, drop=drop
            )
            assert (verdict.seen, verdict.units) == (len(old), size - len(old))
            drift |= verdict.drift
        alarms.append(drift)
    assert sum(alarms) <= 5  # a rate of 5% gives more in 1 of 70 such simulations
