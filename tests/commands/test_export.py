"""What comes out is checked against the source itself, with the formats' own libraries."""

import csv
import io
import json
import os
import shutil
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers.samples import contents, embeddings, encoded, picture, write_embeddings, write_pictures
from helpers.sources import put_table, read, tar_of, zip_of

import forte_ray
from forte_ray import InputError, Model, Note
from forte_ray.columns import IMAGE
from forte_ray.commands import export as command
from forte_ray.exporting import plan
from forte_ray.exporting.copying import safe_path
from forte_ray.storage.addresses import locate

pytestmark = [
    pytest.mark.slow,
    pytest.mark.may_warn("files_skipped", "repeated_ids"),
]


def image(number):
    """Every third is novel."""
    return encoded(picture(500 + number, novel=number % 3 == 0))


def members(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def rows_in(path):
    with open(path, newline="", encoding="utf-8") as lines:
        return list(csv.DictReader(lines))


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """One source of every form, and its scores."""
    work = tmp_path_factory.mktemp("export")
    Model.fit([picture(seed) for seed in range(300)], encoders="numpy:net").save(work / "model")
    files = {f"source/files/{n % 2}/{n}.png": image(n) for n in range(12)}
    files |= {name.replace(".png", suffix): name.encode() for name in files for suffix in (".txt", ".xml")}
    samples = {
        f"{n}.{suffix}": data for n in range(12, 24) for suffix, data in (("json", b"{}"), ("png", image(n)))
    }
    files |= {
        "source/a.tar": tar_of(samples),
        "source/b.tar.gz": tar_of(samples, "w:gz"),
        "source/empty.jpg": b"",
    }
    for name, data in files.items():
        locate(work / name).write(data)
    cells = [{"bytes": image(n), "path": None} for n in range(24, 36)]
    table = pa.table({"id": ["twin"] * 12, "image": cells, "n": range(24, 36)}, metadata={"theirs": "kept"})
    put_table(work / "source/c.parquet", table, row_group_size=5)
    forte_ray.score(work / "source", work / "model", work / "scores", alpha=0.01)
    assert pq.read_table(work / "scores")["keep"].to_numpy().sum() == 32
    return work


@pytest.mark.parametrize("dropped", [False, True])
def test_each_file_comes_out_in_its_own_form(work, root, dropped, monkeypatch):
    monkeypatch.setattr(plan, "_JOB_FILES", 5)
    before, out = contents(work), locate(root) / "out"
    summary = forte_ray.export(work / "scores", out.address, dropped=dropped)
    found = {file.location.relative_to(out): file.location.read() for file in out.files()}
    assert (summary.rows, summary.lost, contents(work)) == (17 if dropped else 32, 0, before)

    def chosen(name):
        return (int(Path(name).stem) % 3 == 0) == dropped

    for name in ("a.tar", "b.tar.gz"):
        whole = members(before[work / "source" / name])
        assert list(members(found.pop(name)).items()) == [pair for pair in whole.items() if chosen(pair[0])]
    table = pq.read_table(work / "source/c.parquet")
    expected = table.filter([chosen(str(n)) for n in range(24, 36)])
    assert pq.read_table(pa.BufferReader(found.pop("c.parquet"))).equals(expected, check_metadata=True)
    plain = {
        str(path.relative_to(work / "source")): data for path, data in contents(work / "source/files").items()
    }
    plain = {name: data for name, data in plain.items() if chosen(name)} | (
        {"empty.jpg": b""} if dropped else {}
    )
    assert {name: data for name, data in found.items() if name[0] != "_"} == plain
    with pytest.warns(Note, match="nothing was done again"):
        assert (
            replace(forte_ray.export(work / "scores", out.address, dropped=dropped), warnings=[]) == summary
        )
    with pytest.raises(InputError, match="differs in its choice of rows"):
        forte_ray.export(work / "scores", out.address, dropped=not dropped)


def test_a_cut_off_export_goes_on(work, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "_JOB_FILES", 5)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(command.RunFolder, "finish", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        forte_ray.export(work / "scores", tmp_path / "out")
    results = sorted((tmp_path / "out/_work/copying").iterdir(), key=lambda file: file.stat().st_size)
    stamps = {
        file: file.stat().st_mtime_ns for file in (tmp_path / "out").rglob("*.*") if file.suffix != ".json"
    }
    for result in results[::2]:
        result.unlink()
    (draft := tmp_path / f"out/files/.1.png.{'0' * 32}").write_bytes(b"half")
    assert forte_ray.export(work / "scores", tmp_path / "out").rows == 32
    again = [file for file, stamp in stamps.items() if file.stat().st_mtime_ns != stamp]
    assert 0 < len(again) < len(stamps) and not draft.exists() and not (tmp_path / "out/_work").exists()


def test_zips_tables_and_metadata_keep_their_form(work, tmp_path):
    images = [encoded(picture(seed + 700)) for seed in range(8)]
    rows = datasets.Dataset.from_dict({"image": [{"bytes": own, "path": None} for own in images[:2]]})
    rows.cast_column("image", datasets.Image()).save_to_disk(source := tmp_path / "source" / "a")
    source = source.parent
    (source / "b.zip").write_bytes(
        zip_of({"0.png": images[2], "1.png": images[3], "0.txt": b"x", "1.txt": b"y"})
    )
    pq.write_table(pa.table({"images": [images[4:6]]}), source / "c.parquet")
    for name, image in zip("de", images[6:], strict=True):
        (source / f"{name}.png").write_bytes(image)
    (source / "metadata.csv").write_text("file_name,site\nd.png,x\ne.png,y\n")
    forte_ray.score(source, work / "model", tmp_path / "scores")
    ids = pq.read_table(tmp_path / "scores")["id"].to_pylist()
    (tmp_path / "mine.csv").write_text("\n".join(["id", *ids[1::2]]))
    assert (
        forte_ray.export(tmp_path / "scores", out := tmp_path / "out", only=tmp_path / "mine.csv").rows == 5
    )
    assert read(out)[IMAGE].to_pylist() == [images[n] for n in (1, 3, 4, 5, 7)]  # a row stays whole
    assert len(datasets.load_from_disk(out / "a")) == 1
    assert zipfile.ZipFile(out / "b.zip").namelist() == ["1.png", "1.txt"]
    assert (out / "metadata.csv").read_text().split() == ["file_name,site", "e.png,y"]


def test_repeated_ids_are_told(tmp_path):
    Model.fit(embeddings(90)).save(tmp_path / "model")
    source = write_embeddings(tmp_path / "a.parquet", embeddings(5, 1), id=list("abaca"))
    with pytest.warns(Note, match=r"2 row\(s\) repeat an earlier row's id, such as a\."):
        forte_ray.score(source, tmp_path / "model", tmp_path / "scores")


@pytest.mark.may_warn("changed_files", "files_not_exported")
def test_a_changed_source_is_reported(work, tmp_path):
    source = write_pictures(tmp_path / "source", range(400, 406))
    forte_ray.embed(source, tmp_path / "embeddings", encoders="numpy:net")
    forte_ray.score(tmp_path / "embeddings", work / "model", tmp_path / "scores", alpha=0.01)
    os.utime(source / "plain-400.png", (0, 0))
    (source / "plain-401.png").unlink()
    write_pictures(source, [9])
    with pytest.raises(InputError, match=r"2 file.s. have changed or gone.*plain-400.png.*--skip-changed"):
        forte_ray.export(tmp_path / "scores", tmp_path / "out")
    assert not (tmp_path / "out").exists()
    with pytest.warns(Note, match=r"didn't score, such as .*plain-009.png"):
        summary = forte_ray.export(tmp_path / "scores", tmp_path / "out", skip_changed=True)
    assert (summary.rows, summary.changed, len(list((tmp_path / "out").glob("*.png")))) == (4, 2, 4)


def test_a_list_holds_no_formula_and_leads_back_to_its_rows(tmp_path):
    ids = ["=1+1", "@a", "-2", " +x", "'quoted", 'a,"b"\nc', "é", "007"]
    source = write_embeddings(tmp_path / "new.parquet", embeddings(8, 1, novel=True), id=ids, **{"=c": ids})
    Model.fit(embeddings(90)).save(tmp_path / "model")
    forte_ray.score(source, tmp_path / "model", tmp_path / "scores", keep_columns="=c")
    for _ in range(2):
        assert forte_ray.export(tmp_path / "scores", tmp_path / "list.csv", dropped=True).rows == 8
    rows = rows_in(tmp_path / "list.csv")
    assert (
        [row["id"] for row in rows] == [row["'=c"] for row in rows] == [*(f"'{n}" for n in ids[:5]), *ids[5:]]
    )
    forte_ray.export(tmp_path / "list.csv", tmp_path / "rows")
    assert pq.read_table(tmp_path / "rows").equals(pq.read_table(source))
    assert read(tmp_path / "list.csv")["id"].to_pylist() == ids
    with pytest.raises(InputError, match="holds something else"):
        forte_ray.export(tmp_path / "scores", tmp_path / "list.csv")

    (tmp_path / "mine.csv").write_text("ID;note\r\né;x\r\n", "cp1252")
    assert forte_ray.export(tmp_path / "scores", tmp_path / "one.csv", only=tmp_path / "mine.csv").rows == 1
    (tmp_path / "mine.csv").write_text("id\n7\n")
    with pytest.raises(InputError, match=r"1 id.s. of the list are not in .*'7'"):
        forte_ray.export(tmp_path / "scores", tmp_path / "two.csv", plus=tmp_path / "mine.csv")


def test_a_list_is_a_source_of_just_its_rows(work, tmp_path):
    scores = pq.read_table(work / "scores")
    ids = [
        name
        for name in scores["id"].to_pylist()
        if Path(name).name in ("3.png", "a.tar#15.png", "b.tar.gz#21.png")
    ]
    (tmp_path / "picks.csv").write_text("id,forte_run\n" + "".join(f"{name},{work}/scores\n" for name in ids))
    rows = read(tmp_path / "picks.csv")
    assert rows["id"].to_pylist() == ids and rows["__image"].to_pylist() == [image(15), image(21), image(3)]
    with pytest.raises(InputError, match="no fair sample"):
        forte_ray.fit(tmp_path / "picks.csv", tmp_path / "model", from_model=work / "model", fair_sample=True)


@pytest.mark.parametrize("version", "123")
def test_stored_scores_give_a_list(version, tmp_path):
    scores = shutil.copytree(Path(__file__).parents[1] / f"stored/{version}/scores", tmp_path / "scores")
    forte_ray.export(scores, tmp_path / "kept.csv")
    table = pq.read_table(scores)
    assert [row["id"] for row in rows_in(tmp_path / "kept.csv")] == table["id"].filter(
        ~table["is_outlier"].fill_null(True).to_numpy()
    ).to_pylist()
    with pytest.raises(
        InputError, match="earlier release" if version == "1" else "changed or gone.*new.parquet"
    ):
        forte_ray.export(scores, tmp_path / "images")


def test_an_objects_key_cannot_lead_out_of_the_folder():
    assert safe_path("../..//x.jpg") == "__/__/x.jpg"


def test_inspect_drops_the_oddest_if_asked_and_fit_then_refuses_its_rows(tmp_path):
    source = write_pictures(tmp_path / "source", range(95))
    write_pictures(source, range(500, 502), novel=True)
    shutil.copy(source / "plain-000.png", source / "same.png")
    (source / "page.jpg").write_text("<html>")
    summary = forte_ray.inspect(source, tmp_path / "out", encoders="numpy:net", oddest=0.05)
    scores = {Path(row["id"]).stem: row for row in pq.read_table(tmp_path / "out/scores").to_pylist()}
    assert (scores["same"]["reason"], scores["same"]["copy_of"]) == ("copy", str(source / "plain-000.png"))
    assert scores["page"]["reason"] == "failed" and not any(scores[f"novel-50{n}"]["keep"] for n in "01")
    assert (summary.read, summary.failed, summary.copies, summary.kept) == (99, 1, 1, 92)
    assert "no error rate" in str(summary) and "no error rate" in summary._repr_html_()
    assert "p_value" not in scores["same"]
    with pytest.raises(InputError, match="chosen by their scores"):
        forte_ray.fit(tmp_path / "out", tmp_path / "model", encoders="numpy:net")

    forte_ray.inspect(source, tmp_path / "all", encoders="numpy:net")
    forte_ray.fit(tmp_path / "all", tmp_path / "model", encoders="numpy:net")
    trusted = json.loads((tmp_path / "model/shards/0000/ids.json").read_text())
    assert trusted == [row["id"] for row in scores.values() if row["reason"] not in ("copy", "failed")]


@pytest.mark.may_warn("accepted_images")
def test_fit_from_needs_no_old_image_and_gives_what_the_model_class_gives(tmp_path):
    trusted, new = embeddings(300), embeddings(20, 1, novel=True)
    Model.fit(trusted, shards=2).save(tmp_path / "old")
    source = write_embeddings(tmp_path / "new.parquet", new)
    with pytest.raises(InputError, match="keeps its k"):
        forte_ray.fit(source, tmp_path / "model", from_model=tmp_path / "old", k=3)
    summary = forte_ray.fit(source, tmp_path / "model", from_model=tmp_path / "old")
    assert (summary.added, summary.picked, summary.calibration) == (20, 20, 100)
    both, batch = (
        (Model.load(tmp_path / "model"), Model.load(tmp_path / "old").extend(new)),
        embeddings(50, 2),
    )
    np.testing.assert_array_equal(*(model.score(batch)["p_value"] for model in both))


@pytest.mark.may_warn("chosen_rows_not_calibrating")
def test_fit_reads_an_export_among_its_images_and_calibrates_on_the_others(work, tmp_path):
    forte_ray.score(write_pictures(tmp_path / "new", range(600, 660)), work / "model", tmp_path / "scores")
    kept = forte_ray.export(tmp_path / "scores", tmp_path / "trusted/march").rows
    with pytest.raises(InputError, match="chosen by their scores"):
        forte_ray.fit(tmp_path / "trusted", tmp_path / "refused", encoders="numpy:net")
    write_pictures(tmp_path / "trusted", range(75))
    summary = forte_ray.fit(tmp_path / "trusted", tmp_path / "model", encoders="numpy:net")
    assert (summary.read, summary.calibration) == (75 + kept, 25)
    assert f"{kept} row(s) lie in an export" in summary.warnings[0]["message"]


@pytest.mark.may_warn("label_conflicts")
def test_an_audits_export_has_the_best_file_of_each_picture_and_no_mere_sample(work, tmp_path):
    source = write_pictures(tmp_path / "source/a", range(600, 660)).parent
    (source / "b").mkdir()
    picture(601, size=(480, 400)).save(source / "a/z-large.png")
    shutil.copy(source / "a/plain-602.png", source / "b/same.png")
    summary = forte_ray.audit(source, work / "model", tmp_path / "audit", alpha=0.01)
    assert "b/same.png" in summary.warnings[0]["message"] and "only the best file" in str(summary)
    forte_ray.export(tmp_path / "audit", tmp_path / "out")
    names = {path.stem for path in (tmp_path / "out").rglob("*.png")}
    assert names >= {"z-large", "plain-602", "same"} and "plain-601" not in names

    forte_ray.audit(source / "a", work / "model", tmp_path / "sampled", sample=30, alpha=0.01)
    for out in ("some", "some.csv"):
        with pytest.raises(InputError, match="audit of a sample from 61"):
            forte_ray.export(tmp_path / "sampled", tmp_path / out)
    with pytest.warns(Note, match="31 file.* that the run didn't score"):
        assert 25 < forte_ray.export(tmp_path / "sampled", tmp_path / "some", sample=True).rows <= 30
