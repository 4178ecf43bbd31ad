import hashlib
import os
import uuid

import numpy as np
import pyarrow as pa
import pytest
from helpers.samples import embeddings, encoded, picture, write_embeddings
from helpers.sources import put, put_table, read

from forte_ray import InputError, Note
from forte_ray.columns import IMAGE
from forte_ray.detection.space import Space
from forte_ray.schema.embedding_record import EmbeddingRecord
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.sources.open_source import open_source
from forte_ray.storage.addresses import locate


def test_a_folder_as_people_keep_it(root):
    images = ["B/café #1?.JPG", "_DSC0001.jpeg", "a [1].b.png", "sub/deep/x.webp"]
    put(root, *images, ".DS_Store", "._a.png", ".git/x.png", "__MACOSX/y.png", "notes.txt", "old/_run.json")
    put_table(f"{root}/labels.parquet", {"label": [1]})
    put_table(f"{root}/old/part-0.parquet", {"embedding_a": [[1.0]]})
    with pytest.warns(Note, match="Left out 2 file.*notes.txt"):
        table = read(root + "/", partition_rows=3, passthrough=["folder"])
    assert table["id"].to_pylist() == [f"{root}/{name}" for name in images]
    assert table[IMAGE].to_pylist() == [name.encode() for name in images]
    assert table["folder"].to_pylist() == [f"{root}/B", root, root, f"{root}/sub/deep"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("*.png", ["a.png", "b[1].png"]),
        ("**/*.png", ["a.png", "b[1].png", "day1/c.png", "day2/more/d.png"]),
        ("day?", ["day1/c.png", "day1/e.jpg", "day2/more/d.png"]),
        ("day1", ["day1/c.png", "day1/e.jpg"]),
        ("b[1].png", ["b[1].png"]),
        ("day10", ["day10"]),
    ],
)
def test_files_folders_and_patterns_give_the_same_ids(root, source, expected):
    put(root, "a.png", "b[1].png", "day1/c.png", "day1/e.jpg", "day2/more/d.png", "day10")
    assert read(f"{root}/{source}")["id"].to_pylist() == [f"{root}/{name}" for name in expected]


def test_an_image_is_found_by_its_content_whatever_its_name(root):
    names = ["photo", "photo.php?id=7", "photo.txt"]
    for name in names:
        locate(f"{root}/{name}").write(encoded(picture(0), "WEBP"))
    assert read(root)["id"].to_pylist() == [f"{root}/{name}" for name in names]


def test_links_odd_names_and_relative_paths(tmp_path, monkeypatch):
    put(tmp_path, "elsewhere/a.png", os.fsdecode(b"set/caf\xe9.png"))
    for name, target in [("linked", "elsewhere"), ("loop", "set"), ("broken.png", "gone")]:
        (tmp_path / "set" / name).symlink_to(tmp_path / target)
    monkeypatch.chdir(tmp_path)
    table = read("set")
    assert table["id"].to_pylist() == [
        f"{tmp_path}/set/{n}" for n in ("broken.png", "caf\\xe9.png", "linked/a.png")
    ]
    assert table["error"].to_pylist() == ["the file can't be read: No such file or directory", None, None]


@pytest.mark.parametrize("group_rows", [1, 5, 16, 200])
def test_every_parquet_row_is_read_once(root, group_rows):
    images = [b"%d" % i for i in range(100)]
    put_table(f"{root}/a.parquet", {"jpg": images[:90]}, row_group_size=group_rows)
    put_table(f"{root}/b.parquet", {"jpg": pa.array([], pa.binary())})
    put_table(f"{root}/c.parquet", {"jpg": pa.array(images[90:], pa.large_binary())})
    table = read(root)
    assert table[IMAGE].to_pylist() == images
    assert table["id"].to_pylist()[88:91] == [
        f"{root}/{n}" for n in ("a.parquet#88", "a.parquet#89", "c.parquet#0")
    ]


def test_hugging_faces_struct_is_found_by_type(tmp_path):
    cells = [{"bytes": b"1", "path": None}, {"bytes": None, "path": None}, None]
    put_table(tmp_path / "a.parquet", {"label": pa.array(list("aba")).dictionary_encode(), "photo": cells})
    table = read(tmp_path, passthrough=["label"])
    assert table[IMAGE].to_pylist() == [b"1", None, None]
    assert table["label"].to_pylist() == list("aba")


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (["a", "a"], ["a", "a"]),
        ([7, None], ["7", "{file}#1"]),
        ([b"\xff\x00", b"\xfe"], ["ff00", "fe"]),
        (pa.array([uuid.UUID(int=1).bytes] * 2, pa.uuid()), [str(uuid.UUID(int=1))] * 2),
    ],
)
def test_the_sources_ids_become_text(tmp_path, ids, expected):
    file = tmp_path / "a.parquet"
    put_table(file, {"id": ids, "image": [b"1", b"2"]})
    assert read(file)["id"].to_pylist() == [text.format(file=file) for text in expected]


def test_choosing_between_columns(tmp_path):
    put_table(tmp_path / "a.parquet", {"image": [b"1"], "mask": [b"2"], "embedding_a": [[1.0]]})
    assert not open_source(tmp_path).holds_images
    assert read(tmp_path, image_column="mask")[IMAGE].to_pylist() == [b"2"]
    for options in ({"prefer_images": True}, {"encoders": ["siglip"]}):
        with pytest.raises(InputError, match=r"several binary columns \(image, mask\).*--image-column"):
            read(tmp_path, **options)


@pytest.mark.parametrize(
    "kind",
    [
        pa.list_(pa.float64()),
        pa.large_list(pa.float32()),
        pa.list_(pa.float16(), 2),
        pa.list_(pa.int8()),
        pa.fixed_shape_tensor(pa.float32(), [2]),
    ],
    ids=str,
)
def test_embeddings_of_any_number_type(tmp_path, kind):
    put_table(tmp_path / "a.parquet", {"embedding_a": pa.array([[1, 2], [3, 4]], kind)})
    assert open_source(tmp_path).widths == {"a": 2}
    assert read(tmp_path)["embedding_a"].to_pylist() == [[1, 2], [3, 4]]


def test_ragged_and_missing_embeddings_become_errors(tmp_path):
    cells = [[1.0], [1.0, 2.0], None, [3.0, None], [], [5.0, 6.0], None]
    put_table(tmp_path / "a.parquet", {"embedding_a": cells, "error": [*[None] * 5, "unrelated", "no image"]})
    table, vectors = Space(open_source(tmp_path).widths, unit_length=False).vectors(read(tmp_path))
    assert vectors["a"].tolist() == [[1, 2], [5, 6]]
    assert [error and error.removeprefix("embedding_a ") for error in table["error"].to_pylist()] == [
        "has 1 values, not 2",
        None,
        "is missing",
        "holds NaN or infinity",
        "has 0 values, not 2",
        None,
        "no image",
    ]


@pytest.mark.may_warn("embed_again")
def test_files_embedded_in_different_ways_are_not_mixed(tmp_path):
    def put_embeddings(name, revision):
        record = (
            revision
            and EmbeddingRecord({"a": EncoderSpec("a", "org/net", revision, 1, "mean", None)}).as_metadata()
        )
        put_table(tmp_path / name, pa.table({"embedding_a": [[1.0]]}, metadata=record))

    put_embeddings("1.parquet", "old")
    assert open_source(tmp_path).record.specs["a"].revision == "old"
    put_embeddings("2.parquet", None)
    assert open_source(tmp_path).record.specs == {}
    put_embeddings("3.parquet", "new")
    with pytest.raises(InputError, match=r"3\.parquet was made with another checkpoint"):
        open_source(tmp_path)


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({}, {}, "There are no files at"),
        ({"a.txt": None}, {}, "is empty. It has no images or rows"),
        ({"a.parquet": {"jpg": pa.array([], pa.binary())}}, {}, "is empty. It has no images or rows"),
        ({"a.parquet": None}, {}, "Can't read .*a.parquet: the Parquet file is damaged"),
        ({"a.parquet": {"url": ["x"]}}, {}, "no column of images.*are: url"),
        ({"a.parquet": {"jpg": [b""]}}, {"image_column": "png"}, "no image column png.*: jpg"),
        ({"a.parquet": {"jpg": [b""]}}, {"passthrough": ["patient"]}, "has no column patient"),
        ({"a.png": None}, {"passthrough": ["patient"]}, "has no column patient.*folder"),
        ({"a.png": None, "a.parquet": {"embedding_a": [[1]]}}, {}, "both images.*and embeddings"),
        ({"a.parquet": {"embedding_a": [[1]]}}, {"encoders": ["b"]}, "no column embedding_b"),
        ({"a.parquet": {"embedding_a": [[1]]}, "b.parquet": {"embedding_a": [[1, 2]]}}, {}, "one length"),
        ({"_run.json": None, "part-0.parquet": {"embedding_a": [[1]]}}, {}, "has not finished"),
    ],
)
def test_a_bad_source_is_named(root, files, options, message):
    for name, table in files.items():
        put_table(f"{root}/{name}", table) if table else put(root, name)
    with pytest.raises(InputError, match=message):
        read(root, **options)


def test_storage_that_is_not_there(bucket):
    with pytest.raises(InputError, match=r"Can't use s3://no-such-bucket/x: .*NoSuchBucket"):
        open_source("s3://no-such-bucket/x")
    with pytest.raises(InputError, match="in no store that is read"):
        locate("ftp://host/x")


def test_a_rewritten_file_changes_the_sources_identity(tmp_path):
    identities = []
    for rows in (5, 6):
        write_embeddings(tmp_path / "a.parquet", embeddings(rows))
        identities += [open_source(tmp_path).identity() for _ in range(2)]
    assert np.unique([identity["checksum"] for identity in identities], return_counts=True)[1].tolist() == [
        2,
        2,
    ]


def test_a_folder_has_the_identity_that_stored_runs_recorded(tmp_path):
    files = [tmp_path / name for name in ("a.png", "café.png", os.fsdecode(b"caf\xe9.png"))]
    expected = hashlib.sha256()
    for file in sorted(files):
        file.write_bytes(encoded(picture(0)))
        expected.update(os.fsencode(f"{file}\0{file.stat().st_size}\0{file.stat().st_mtime_ns}\0"))
    identity = open_source(tmp_path).identity()
    assert (identity["files"], identity["checksum"]) == (3, expected.hexdigest())
