"""Files that a release wrote still open. Each folder in stored/ is as that release left it: add one, never edit one."""

import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers.in_process import ABOUT, audit, measured, scored
from helpers.samples import encoded, photograph

import forte_ray
from forte_ray import InputError, Model, Note
from forte_ray.auditing.memory import Memory
from forte_ray.auditing.verdict import Verdict
from forte_ray.monitoring.arrivals import Arrivals, Claim
from forte_ray.monitoring.history import History
from forte_ray.notes import without_names
from forte_ray.options.shared import AuditSettings
from forte_ray.sources.formats.footers import Footer
from forte_ray.storage.addresses import locate
from forte_ray.storage.model_folder import digest


@pytest.fixture(params=sorted(Path(__file__).with_name("stored").iterdir()), ids=lambda folder: folder.name)
def stored(request, tmp_path):
    return Path(shutil.copytree(request.param, tmp_path / "stored"))


def test_a_model_gives_the_scores_that_it_gave(stored):
    rows, then = pq.read_table(stored / "new.parquet"), pd.read_parquet(stored / "scores")
    rows = rows.append_column("error", pa.nulls(len(rows), pa.string()))
    now = scored(Model.load(stored / "model"), rows).to_pandas()
    pd.testing.assert_frame_equal(now[then.columns.drop("id")], then.drop(columns="id"))


def test_embeddings_keep_their_record(stored):
    (part,) = (stored / "embeddings").glob("*.parquet")
    footer = Footer.read(locate(part).file())
    spec = footer.record.specs["dinov2_small"]
    assert (spec.checkpoint, spec.width, spec.pooling) == ("facebook/dinov2-small", 384, "class_token")
    assert footer.rows == 3 and footer.record.images and spec.geometry


def test_embeddings_keep_their_precision():
    stored = Path(__file__).with_name("stored")
    for folder, precision in (("1/embeddings", None), ("2/embeddings-int8", "int8")):
        (part,) = (stored / folder).glob("*.parquet")
        assert Footer.read(locate(part).file()).record.specs["dinov2_small"].precision == precision


@pytest.mark.may_warn("embed_again")
def test_a_history_goes_on(stored):
    first = json.loads((stored / "history/audits/000001.json").read_text())["audit"]
    history = History(locate(stored / "history"), first["model_fingerprint"], AuditSettings())
    history.check()
    batch = {"a": np.random.default_rng(1).standard_normal((60, 4))}
    earlier, this = history.add(audit(Model.load(stored / "model"), batch).findings, **ABOUT)
    assert first.items() <= asdict(whole := Verdict.from_json(first)).items()
    assert earlier == replace(
        whole, suspect_groups=None, changes=[], warnings=[]
    )  # a series leaves each audit's details on disk
    assert earlier.status == first.get("status", "drift" if first["drift"] else "no_alarm")
    assert this.history["number"] == 2
    assert Arrivals(history.location).unfinished() is None
    (arrival,) = Claim.read(history.location / "arrivals/000001.parquet").keys
    assert "/new.parquet\t" in arrival


def test_scans_get_the_verdicts_that_they_got():
    folder = Path(__file__).with_name("stored") / "2/scans"
    rows, then = pq.read_table(folder / "embeddings"), pq.read_table(folder / "scores/_volumes.parquet")
    scorer, columns = Model.load(folder / "model")._scorer, ["volume", "p_value", "keep", "reason"]
    now = scorer.judge(scorer.summariser.sums(rows), 0.05)
    assert now.select(columns).to_pylist() == then.select(columns).sort_by("volume").to_pylist()
    assert now["reason"][2].as_py() == "order" and scorer.provenance.slices == 3


@pytest.mark.may_warn("needs_new_fit")
def test_a_model_decodes_images_as_it_did():
    """Each file goes another way through the decoder. If one's pixels must change, raise DECODER_VERSION."""
    folder = Path(__file__).with_name("stored") / "3/images"
    then = pd.read_parquet(folder / "scores")
    files = [folder / "new" / Path(name).name for name in then.id]
    now = Model.load(folder / "model").score(files).to_pandas()
    assert len(files) == 9 and now.error.isna().all()
    np.testing.assert_allclose(now.score, then.score, rtol=1e-4)
    hashes = [measured("exact_hash", file.read_bytes(), decoder=3, bit_depth=12) for file in files]
    assert hashes == pq.read_table(folder / "embeddings")["pixel_hash"].to_pylist()


def test_an_older_model_says_what_needs_a_new_fit_and_does_the_rest():
    folder = Path(__file__).with_name("stored") / "3/images"
    model, files = Model.load(folder / "model"), sorted((folder / "new").iterdir())
    with pytest.warns(Note, match="has learned no defects"):
        taught = model.reject(files[:2]).without([model._index.shards[0].ids[0]])
        scores = taught.score(files)
    assert all(scores["is_outlier"][:2].to_pylist()) and "rejected" in scores["reason"].to_pylist()
    assert scores["width"].null_count == 0
    with pytest.raises(InputError, match="no list of its oddest"):
        model.oddest  # noqa: B018


def test_a_model_keeps_its_defects_and_what_was_rejected():
    folder = Path(__file__).with_name("stored") / "4/reviewed"
    then, model = pd.read_parquet(folder / "scores"), Model.load(folder / "model")
    files = [folder / "new" / Path(name).name for name in then.id]
    now = model.score(files).to_pandas()
    np.testing.assert_allclose(now.score, then.score, rtol=1e-4)
    columns = ["reason", "defect", "width", "format"]
    pd.testing.assert_frame_equal(now[columns], then[columns])
    assert "rejected" in set(now.reason) and now.defect.notna().any()
    again = model.without(model.oddest["id"][:1]).score(files)
    assert again["reason"].to_pylist().count("rejected") and again["defect"].null_count < len(files)


def test_a_model_keeps_its_patches(tmp_path):
    """Its encoder is a tiny one with random weights, which has moved since."""
    folder = Path(shutil.copytree(Path(__file__).with_name("stored") / "6/parts", tmp_path / "parts"))
    file = folder / "model/manifest.json"
    manifest = json.loads(file.read_text().replace("/tmp/samples/parts", str(folder)))
    del manifest["fingerprint"]
    file.write_text(json.dumps(manifest | {"fingerprint": digest(manifest)}))
    then, model = pd.read_parquet(folder / "scores"), Model.load(folder / "model")
    now = model.score([folder / "new" / Path(name).name for name in then.id]).to_pandas()
    np.testing.assert_allclose(now.score, then.score, rtol=1e-3)
    assert list(now.is_outlier) == list(then.is_outlier) == [False, True]
    assert list(now.region[1]) == list(then.region[1])


def test_a_history_keeps_its_memory(tmp_path):
    history = shutil.copytree(Path(__file__).with_name("stored") / "6/history", tmp_path / "history")
    (batch,) = (memory := Memory(locate(history))).batches()
    (read,) = memory.readers([batch])
    assert len(read()) == 30 and batch.kept_ids()[0].startswith("/tmp/samples/new.parquet")


JPEGS = Path(__file__).with_name("stored") / "4/jpegs"  # fitted on `photograph` 0 to 149


def test_a_model_with_the_earlier_hashes_and_properties_sees_no_change():
    model, then = Model.load(JPEGS / "model"), pd.read_parquet(JPEGS / "scores")
    now = model.score([JPEGS / "trusted" / Path(name).name for name in then.id]).to_pandas()
    pd.testing.assert_frame_equal(
        now.drop(columns=["id", "region", "partly_read"]), then.drop(columns="id"), rtol=1e-4
    )
    audit = model.audit([encoded(photograph(seed), "JPEG") for seed in range(1000, 1300)])
    assert (audit.status, audit.changes) == ("no_alarm", [])


@pytest.mark.slow
def test_a_model_with_the_earlier_hashes_knows_its_own_images(tmp_path):
    with pytest.raises(InputError, match="has failed, or is in the model already"):
        forte_ray.fit(JPEGS / "trusted", tmp_path, from_model=JPEGS / "model")


def test_stored_warnings_get_todays_codes_and_so_name_no_file_in_a_webhook():
    stored = json.loads((Path(__file__).with_name("stored") / "4/history/audits/000001.json").read_text())
    codes = ["derived_scans_skipped", "no_captions", "no_gpu"]
    warnings = [{"code": code, "message": "Jane Doe's file"} for code in codes]
    verdict = Verdict.from_json(stored["audit"] | {"warnings": warnings})
    assert [warning["code"] for warning in verdict.warnings] == ["files_skipped", "no_gpu"]
    assert "Jane" not in without_names(verdict.warnings)[0]["message"]
