"""An export is whole, or it says why it is not."""

import errno
import os

import boto3
import pyarrow.parquet as pq
import pytest
from helpers.exports import export_here, exported, judged, tree, write_tree
from helpers.s3_server import proxy
from helpers.samples import encoded, picture
from helpers.sources import put_table, tar_of

from forte_ray import InputError, Note
from forte_ray.engine.cluster import faults

IMAGE = encoded(picture(0))
FILES = {
    "a.png": IMAGE,
    "b.png": IMAGE,
    "b.txt": b"caption",
    "c.tar": tar_of({"0.png": IMAGE, "1.png": IMAGE}),
}


@pytest.fixture
def source(tmp_path):
    source = write_tree(tmp_path / "source", FILES)
    put_table(source / "d.parquet", {"image": [IMAGE] * 3})
    return source


@pytest.mark.parametrize("writes", range(2, 8))
def test_a_full_disk_is_an_error_and_the_same_command_then_finishes(source, tmp_path, monkeypatch, writes):
    before = tree(source)
    judged(source, tmp_path / "run", ["#1"])
    export_here(tmp_path / "run", tmp_path / "whole")
    allowed = iter(range(writes))

    def sync(descriptor):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space left"):
        patch.setattr(os, "fsync", sync)
        export_here(tmp_path / "run", tmp_path / "out")
    assert not (tmp_path / "out/_SUCCESS").exists()
    assert export_here(tmp_path / "run", tmp_path / "out").rows == 5
    assert (tree(tmp_path / "out"), tree(source)) == (tree(tmp_path / "whole"), before)


@pytest.mark.parametrize("failing", ["c.tar", "linked.png", "b.txt"])
def test_an_outage_is_never_taken_for_damage(bucket, s3_endpoint, tmp_path, monkeypatch, failing):
    monkeypatch.setattr(faults, "PAUSES", ())
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)
    write_tree(f"{bucket}/set", FILES)
    write_tree(bucket, {"linked.png": IMAGE})
    put_table(f"{bucket}/set/d.parquet", {"images": [[{"bytes": None, "path": "../linked.png"}]]})
    with proxy(s3_endpoint) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        judged(f"{bucket}/set", tmp_path / "run", ["#1"])
        server.fault = lambda method, path: 503 if method == "GET" and path.endswith(failing) else None
        with pytest.raises(OSError, match="Gave up"):
            export_here(tmp_path / "run", tmp_path / "out")
        server.fault = lambda method, path: None
        assert export_here(tmp_path / "run", tmp_path / "out").rows == 4
    assert pq.read_table(tmp_path / "out/d.parquet")["images"][0][0]["bytes"].as_py() == IMAGE


def test_a_chosen_row_that_cannot_be_read_is_not_lost_in_silence(tmp_path):
    table = tmp_path / "a.parquet"
    options = {
        "compression": "none",
        "write_page_checksum": True,
        "write_statistics": False,
        "row_group_size": 1,
    }
    put_table(table, {"image": [IMAGE] * 2, "text": ["sound", "spoilt"]}, **options)
    table.write_bytes(table.read_bytes().replace(b"spoilt", b"SPOILT"))
    with pytest.raises(InputError, match=r"Can't export all the chosen rows of .*a\.parquet.*--skip-changed"):
        exported(table, tmp_path)
    summary = export_here(tmp_path / "run", tmp_path / "out", skip_changed=True)
    assert (summary.rows, summary.lost, len(pq.read_table(tmp_path / "out/a.parquet"))) == (1, 1, 1)


def test_two_keys_with_one_path_are_refused(bucket, tmp_path):
    for key in ("a/x.png", "a//x.png"):
        boto3.client("s3").put_object(Bucket=bucket.removeprefix("s3://"), Key=key, Body=IMAGE)
    with pytest.raises(InputError, match=r"a//x\.png and .*a/x\.png would have one path"):
        exported(bucket, tmp_path)


def test_an_export_that_has_lost_files_is_refused_and_can_be_filled_in(source, tmp_path):
    exported(source, tmp_path)
    whole = tree(tmp_path / "out")
    (tmp_path / "out/b.txt").unlink()
    with pytest.raises(InputError, match=r"has lost some of it since\. Delete its _SUCCESS"):
        export_here(tmp_path / "run", tmp_path / "out")
    (tmp_path / "out/_SUCCESS").unlink()
    export_here(tmp_path / "run", tmp_path / "out")
    assert tree(tmp_path / "out") == whole


def test_a_folder_with_a_link_is_not_empty(source, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "out").mkdir()
    (tmp_path / "out/train").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="already holds a link to another folder"):
        exported(source, tmp_path)


def test_an_export_into_its_source_takes_nothing_of_itself(source, tmp_path):
    judged(source, tmp_path / "run")
    before = tree(source)
    for _ in range(2):
        summary = export_here(tmp_path / "run", source / "clean")
        (source / "clean/_SUCCESS").unlink()
    assert (tree(source / "clean").keys(), sum(summary.files.values())) == (before.keys(), len(before))


@pytest.mark.may_warn("files_skipped")
def test_all_that_stays_behind_is_counted_with_an_example(source, tmp_path):
    write_tree(source, {".secret": "key", ".old/x.png": IMAGE, ".git/config": ""})
    judged(source, tmp_path / "run")
    write_tree(source, {"late.png": IMAGE, "late.txt": "caption", "late": IMAGE})
    with pytest.warns(Note) as notes:
        summary = export_here(tmp_path / "run", tmp_path / "out")
    assert [str(note.message).replace(f"{source}/", "") for note in notes] == [
        "The source has 2 file(s) that the run didn't score, such as late. They are not exported.",
        "2 hidden file(s), cache(s) or link(s) to nothing are not exported, such as .old/x.png.",
    ]
    assert (summary.files["left_behind"], sum(summary.files.values())) == (4, len(tree(source)) - 1)
    assert tree(tmp_path / "out").keys() == {*FILES, "d.parquet"}


def test_of_rows_with_one_id_only_the_listed_one_comes_back(tmp_path):
    put_table(tmp_path / "a.parquet", {"id": ["twin", "twin"], "image": [IMAGE, IMAGE + b"2"]})
    judged(tmp_path / "a.parquet", tmp_path / "run")
    export_here(tmp_path / "run", tmp_path / "list.csv")
    header, _, second = (tmp_path / "list.csv").read_text().splitlines()
    (tmp_path / "list.csv").write_text(f"{header}\n{second}\n")
    export_here(tmp_path / "list.csv", tmp_path / "out")
    assert pq.read_table(tmp_path / "out/a.parquet")["image"].to_pylist() == [IMAGE + b"2"]
    (tmp_path / "bare.csv").write_text("id\ntwin\n")
    with pytest.raises(InputError, match="'twin' may be row 0 or row 1"):
        export_here(tmp_path / "run", tmp_path / "other", only=tmp_path / "bare.csv")


@pytest.mark.parametrize("text", ["My picks\n{}", "sep=,\r\n{}", "   \n{}   \n"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_picks_as_spreadsheets_save_them(source, tmp_path, text, encoding):
    judged(source, tmp_path / "run")
    (tmp_path / "picks.csv").write_text(
        text.format(f"id,forte_run\n {source}/a.png ,{tmp_path}/run\n"), encoding
    )
    export_here(tmp_path / "picks.csv", tmp_path / "out")
    assert judged(tmp_path / "picks.csv", tmp_path / "again").count == 1
    assert tree(tmp_path / "out").keys() == {"a.png"}
