"""Links, patterns, and files that are not the user's."""

import json

import pyarrow.parquet as pq
import pytest
from helpers.samples import embeddings, write_embeddings
from helpers.sources import put, put_table, read

from forte_ray import InputError, Note
from forte_ray.notes import collecting
from forte_ray.schema.embedding_record import EmbeddingRecord
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.sources.open_source import open_source
from forte_ray.storage.addresses import locate


def names(source, root, **options):
    return [name.removeprefix(f"{root}/") for name in read(source, **options)["id"].to_pylist()]


@pytest.mark.parametrize("pattern", ["", "/**/*.jpg", "/*"])
def test_a_systems_own_files_are_no_images(root, pattern):
    others = (
        "@eaDir/0.jpg/SYNOPHOTO_THUMB_M.jpg",
        "#recycle/1.jpg",
        "a/$RECYCLE.BIN/S-1/$R1.jpg",
        "a/Thumbs.db",
    )
    put(root, "0.jpg", "a/1.jpg", *others)
    assert names(root + pattern, root) == ["0.jpg", "a/1.jpg"]
    assert names(f"{root}/#recycle", root) == ["#recycle/1.jpg"]


@pytest.mark.parametrize("pattern", ["", "/**/*.jpg"])
def test_each_real_folder_is_visited_once(tmp_path, pattern):
    put(tmp_path, "set/z/0.jpg", "outside/1.jpg", "beside.jpg")
    links = {
        "a": "z",
        "self": ".",
        "again": ".",
        "up": "..",
        "b": "../outside",
        "c": "../outside",
        "2.jpg": "z/0.jpg",
    }
    for name, target in links.items():
        (tmp_path / "set" / name).symlink_to(target)
    assert names(f"{tmp_path}/set{pattern}", tmp_path / "set") == ["2.jpg", "b/1.jpg", "z/0.jpg"]
    assert names([tmp_path / "set" / name for name in "abcz"], tmp_path / "set") == ["b/1.jpg", "z/0.jpg"]


def test_files_as_a_shell_names_them_keep_their_order_and_side_files(root):
    put(root, "b.jpg", "A.jpg", "c.jpg", "c.jpg.txt", "b.txt")
    table = read(
        [f"{root}/{name}" for name in ("b.jpg", "b.txt", "A.jpg", "c.jpg", "c.jpg.txt")], passthrough=["txt"]
    )
    assert table["id"].to_pylist() == [f"{root}/{name}.jpg" for name in "bAc"]
    assert table["txt"].to_pylist() == ["b.txt", None, "c.jpg.txt"]


@pytest.mark.parametrize(
    "braces", ["{0..9999999999}", "{0..1999}/{0..1999}", "{a,b}" * 40, "{" + "9" * 30 + "..0}"]
)
def test_braces_have_a_limit(tmp_path, braces):
    with pytest.raises(InputError, match="limit of 1,000,000 names"):
        read(f"{tmp_path}/{braces}.tar")


def test_embeddings_and_a_list_are_not_mixed(tmp_path):
    put(tmp_path, "0.jpg")
    (tmp_path / "list.csv").write_text("path\n0.jpg\n")
    sources = [write_embeddings(tmp_path / "a.parquet", embeddings(3)), tmp_path / "list.csv"]
    for order in (sources, sources[::-1]):
        with pytest.raises(InputError, match=r"both images, such as .*list\.csv, and embeddings"):
            read(order)


def test_a_file_of_embeddings_without_a_record_is_named(tmp_path):
    table = pq.read_table(write_embeddings(tmp_path / "bare.parquet", {"a": embeddings(3)["a"]}))
    record = EmbeddingRecord({"a": EncoderSpec("a", "net", "1", 12, "mean", None)}).as_metadata()
    put_table(tmp_path / "a.parquet", table.replace_schema_metadata(record))
    with pytest.warns(Note, match=r"no record of how embedding_a in .*bare\.parquet"):
        assert not open_source(tmp_path).record.specs


@pytest.mark.parametrize("command", ["export", "audit"])
def test_a_runs_marker_hides_only_what_that_run_wrote(root, command):
    put(root, "a.jpg", "march/b.jpg", "march/more/c.jpg", "march/_SUCCESS", "march/_work/plan/a.json")
    (locate(root) / "march/_run.json").write(json.dumps({"command": command}).encode())
    put_table(f"{root}/march/part-0.parquet", {"image": [b"row"]})
    table = ["march/part-0.parquet#0"] if command == "export" else []
    assert names(root, root) == ["a.jpg", "march/b.jpg", "march/more/c.jpg", *table]


@pytest.mark.parametrize("pattern", ["", "/**/*.jpg"])
def test_a_hidden_folder_of_images_is_counted(root, pattern):
    put(root, "a.jpg", ".old/b.jpg", ".old/c.jpg", ".git/d.jpg")
    with pytest.warns(Note, match=r"2 file.* hidden, such as .*\.old/b\.jpg"):
        assert names(root + pattern, root) == ["a.jpg"]


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("images/a.jpg", "masks/a.png"),
        ("x/imagesTr/a_0000.png", "x/labelsTr/a.png x/labelsVa/b.png"),
        ("JPEGImages/a.jpg", "SegmentationObject/a.png"),
        ("train2017/a.jpg", "annotations/panoptic_train2017/a.png"),
        ("a.tif b_mask.tif", "a_mask.tif a.seg.png"),
        ("mask/1.jpg no_mask/1.jpg face.jpg face_mask.jpg", ""),
        ("masks/a.png", ""),
    ],
)
def test_label_maps_are_no_images(tmp_path, images, labels):
    put(tmp_path, *images.split(), *labels.split())
    with collecting(silent=True) as warnings:
        assert names(tmp_path, tmp_path) == sorted(images.split())
    assert [record["message"].split()[2] for record in warnings] == (
        [str(len(labels.split()))] if labels else []
    )
