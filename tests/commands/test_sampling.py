"""`--sample`: what is drawn, what is decoded, and whether the bound holds for the whole source."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers.in_process import ABOUT, audit
from helpers.samples import assert_rare, embeddings, encoded, picture, write_embeddings, write_pictures
from helpers.scans import phantom, save_nifti
from helpers.sources import put_table, tar_of
from helpers.tasks import joined, rows_of
from scipy.stats import chisquare

import forte_ray
from forte_ray import InputError, Model
from forte_ray.auditing.evidence.series import alone
from forte_ray.auditing.verdict import Verdict
from forte_ray.options.shared import AuditSettings
from forte_ray.sources import sampling
from forte_ray.sources.open_source import open_source
from forte_ray.sources.plan_reads import plan_reads, run_here
from forte_ray.sources.sampling import SampleRequest, drawn
from forte_ray.sources.source import Source

pytestmark = pytest.mark.slow


@pytest.fixture
def draws(monkeypatch):
    """Each is the draw of a source with other time stamps."""

    def tables(rows, sample, count):
        for seed in range(count):
            monkeypatch.setattr(Source, "identity", lambda self, seed=seed: seed)
            yield pa.concat_tables(drawn(rows, sample, run_here).take())

    return tables


def mixed_source(root):
    """100 images: files, a small and a large tar, and Parquet in row groups. Every tenth is novel."""
    write_pictures(root / "files", range(10))
    images = {seed: encoded(picture(seed, novel=seed % 10 == 0)) for seed in range(10, 100)}
    for name, seeds in (("small", range(10, 13)), ("large", range(13, 60))):
        (root / f"{name}.tar").write_bytes(tar_of({f"{seed}.png": images[seed] for seed in seeds}))
    put_table(root / "table.parquet", {"image": [images[seed] for seed in range(60, 100)]}, row_group_size=7)
    return root


def test_every_row_has_the_same_chance_however_the_shards_differ(tmp_path, draws):
    rows = plan_reads(open_source(mixed_source(tmp_path)), count=True)
    whole, times = (
        {row["id"]: row for row in pa.concat_tables(rows.take()).drop_columns("__row").to_pylist()},
        Counter(),
    )
    for table in draws(rows, SampleRequest(20, None), 150):
        own = table.drop_columns("__row").to_pylist()
        assert len({row["id"] for row in own}) == 20 and all(row == whole[row["id"]] for row in own)
        times.update(row["id"] for row in own)
    assert chisquare([times[name] for name in whole]).pvalue > 0.01
    assert drawn(rows, SampleRequest(100, None), run_here) is rows


def test_groups_have_the_same_chance_and_take_turns(tmp_path, draws, monkeypatch):
    groups = np.random.default_rng(0).permutation(np.repeat(np.arange(20), [181, *[1] * 9, *[11] * 10]))
    rows = plan_reads(
        open_source(
            write_embeddings(tmp_path / "e.parquet", embeddings(300), 40, g=groups), passthrough=["g"]
        )
    )
    (in_one_job,) = draws(rows, SampleRequest(42, "g"), 1)
    monkeypatch.setattr(sampling, "_JOB_ROWS", 40)
    (in_many,) = draws(rows, SampleRequest(42, "g"), 1)
    assert in_many["id"] == in_one_job["id"]
    assert sorted(np.bincount(in_many["g"])) == [1] * 9 + [3] * 11
    few = np.array([table["g"] for table in draws(rows, SampleRequest(5, "g"), 80)])
    assert all(len(set(own)) == 5 for own in few) and chisquare(np.bincount(few.ravel())).pvalue > 0.01


@pytest.mark.parametrize("case", ["clean", "novel in one stretch", "one ordinary image is most of it"])
def test_the_bound_holds_for_the_whole_source(case):
    """In the last case, nearly all distinct images are novel, and a tenth of the rows."""
    share, bounds = 0.0 if case == "clean" else 0.1, []
    for seed in range(125):
        source = joined(embeddings(5400, 1000 + seed), embeddings(600, 2000 + seed, novel=bool(share)))
        rows = np.random.default_rng(seed).choice(6000, 400, replace=False)
        rows = np.where(rows < 5400, 0, rows) if "most" in case else rows
        found = audit(Model.fit(embeddings(450, seed), seed=seed), rows_of(source, rows)).findings
        found = replace(found, drawn_from=6000, by_rows=True)
        verdict = Verdict.reach(found, AuditSettings(), alone(found.exceedances, 0.4), None, **ABOUT)
        bounds.append(verdict.novel_fraction_lower_bound)
    assert_rare(np.array(bounds) > share, 0.4)
    assert np.median(bounds) >= share / 4


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    encoder = f"a=numpy:a@0@{folder / 'calls'}"
    Model.fit([picture(seed) for seed in range(1000, 1200)], encoders=encoder).save(folder / "model")
    return folder / "model"


def encoded_rows(model):
    """Since this was last asked."""
    calls = (model.parent / "calls").read_text().splitlines()
    (model.parent / "calls").unlink()
    return sum(int(line.split()[-1]) for line in calls)


@pytest.mark.may_warn("files_not_exported")
def test_only_the_sample_is_encoded_and_can_be_exported(model, tmp_path):
    source, _ = mixed_source(tmp_path / "source"), encoded_rows(model)
    summary = forte_ray.audit(source, model, tmp_path / "out", sample=30)
    assert (encoded_rows(model), summary.read, summary.drawn_from) == (30, 30, 100)
    assert "random sample" in summary.verdict and "the source's 100 images" in summary.verdict
    assert json.loads((tmp_path / "out/audit.json").read_text())["drawn_from"] == 100
    kept = pq.read_table(tmp_path / "out/scores")["keep"].to_numpy().sum()
    assert forte_ray.export(tmp_path / "out", tmp_path / "clean", sample=True).rows == kept
    with pytest.raises(InputError, match="sample"):
        forte_ray.audit(source, model, tmp_path / "out", sample=31)
    with pytest.raises(InputError, match="sample must be"):
        forte_ray.audit(source, model, tmp_path / "other", sample=0)


def test_a_monitor_samples_what_has_arrived_and_counts_it_all_as_seen(model, tmp_path):
    source = write_pictures(tmp_path / "in", range(90), novel=True)
    (first,) = forte_ray.monitor(source, model, tmp_path / "history", sample=40).audits
    assert (first.read, first.drawn_from, first.status) == (40, 90, "drift")
    assert not forte_ray.monitor(source, model, tmp_path / "history", sample=40).audits


def test_scans_are_drawn_whole_and_patients_take_turns(tmp_path, draws, monkeypatch):
    for number, patient in enumerate([0, 0, 0, 0, 1, 2]):
        save_nifti(tmp_path / f"scans/sub-{patient}/anat/sub-{patient}_run-{number}_T1w.nii", phantom(number))
    forte_ray.embed(tmp_path / "scans", tmp_path / "embedded", encoders="numpy:a")
    monkeypatch.setattr(sampling, "_JOB_ROWS", 4)
    for source in ("scans", "embedded"):
        rows = plan_reads(open_source(tmp_path / source))
        assert drawn(rows, SampleRequest(3, None), run_here).drawn_from == 6
        for table in draws(rows, SampleRequest(3, None), 4):
            assert len(set(table["patient"].to_pylist())) == 3
            assert list(Counter(table["volume"].to_pylist()).values()) == [6, 6, 6]
