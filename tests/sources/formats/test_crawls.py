"""Tars, img2dataset's layouts, and Parquet as it comes from a crawl."""

import io
import itertools
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers.samples import encoded, picture
from helpers.sources import put, put_table, read, tar_of

from forte_ray import InputError, Note
from forte_ray.columns import IMAGE
from forte_ray.exporting.formats.chosen_rows import Exported, FileSelection
from forte_ray.sources.formats import registry
from forte_ray.sources.formats.base import Reader
from forte_ray.sources.open_source import open_source
from forte_ray.sources.plan_reads import plan_reads
from forte_ray.storage.addresses import locate

JPEGS = [encoded(picture(seed), "JPEG") for seed in range(100)]


def samples(numbers):
    members = {}
    for n in numbers:
        members[f"{n:05d}.jpg"] = JPEGS[n]
        members[f"{n:05d}.json"] = json.dumps({"url": f"https://example.org/{n}", "width": n}).encode()
        members[f"{n:05d}.txt"] = f"caption {n}".encode()
    return members


@pytest.mark.parametrize(("suffix", "mode"), [("tar", "w"), ("tar.gz", "w:gz")])
def test_shards_by_braces_with_the_same_keys(root, suffix, mode):
    for shard in range(8, 12):
        locate(f"{root}/{shard:03d}.{suffix}").write(tar_of(samples(range(70)), mode))
    table = read(f"{root}/{{009..010}}.{suffix}", passthrough=["width", "txt"])
    assert table["id"].to_pylist() == [
        f"{root}/{s:03d}.{suffix}#{n:05d}.jpg" for s in (9, 10) for n in range(70)
    ]
    assert table[IMAGE].to_pylist() == JPEGS[:70] * 2
    assert table["width"].to_pylist() == [*range(70)] * 2
    assert table["txt"][69].as_py() == "caption 69"
    with pytest.raises(InputError, match=rf"no files at .*012\.{suffix}"):
        read(f"{root}/{{009..012}}.{suffix}")


def test_names_in_a_tar(tmp_path):
    names = ["a.b c/d.v1.2.JPG", "café [1] (2).jpeg", "x" * 200 + ".jpg", "0.left.jpg", "0.right.jpg", "bare"]
    members = dict.fromkeys([*names, "._x.jpg", "__MACOSX/y.jpg"], JPEGS[0]) | {
        ".DS_Store": b"\0",
        "a.npy": b"1",
        "0.json": b"{}",
        "README.txt": b"",
    }
    (tmp_path / "a.TAR").write_bytes(tar_of(members | {"lonely.json": b"{}"}))
    table = read(tmp_path)
    assert table["id"].to_pylist() == [f"{tmp_path}/a.TAR#{name}" for name in [*names, "lonely"]]
    assert table["error"].to_pylist() == [None] * 6 + ["the sample has no image"]
    assert (
        read(tmp_path, image_column="left.jpg")[IMAGE].null_count
        == len(read(tmp_path, image_column="left.jpg")) - 1
    )


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_tar_cut_anywhere_keeps_what_came_before(tmp_path, mode):
    whole, kept = tar_of(samples(range(40)), mode), []
    end = len(whole.rstrip(b"\0")) if mode == "w" else len(whole) - 200
    for size in sorted(np.random.default_rng(0).integers(0, end, 30)):
        (tmp_path / "a.tar").write_bytes(whole[:size])
        *good, last = read(tmp_path).to_pylist()
        assert [row[IMAGE] for row in good] == JPEGS[: len(good)]
        assert "cut short" in last["error"]
        kept.append(len(good))
    assert kept == sorted(kept)
    assert kept[-1] > 30


def test_a_tar_cut_inside_a_member_names_it(tmp_path):
    (file := tmp_path / "a.tar").write_bytes(whole := tar_of(samples(range(5))))
    with tarfile.open(file) as archive:
        cut = archive.getmember("00003.jpg").offset_data + 100
    file.write_bytes(whole[:cut])
    table = read(file)
    assert table["id"].to_pylist() == [f"{file}#{n:05d}.jpg" for n in range(4)]
    assert table["error"].is_valid().to_pylist() == [False, False, False, True]


def test_reading_goes_on_after_a_damaged_header(tmp_path):
    (file := tmp_path / "a.tar").write_bytes(whole := tar_of({f"{n}.jpg": JPEGS[n] for n in range(80)}))
    with tarfile.open(file) as archive:
        start = archive.getmember("32.jpg").offset
    file.write_bytes(whole[:start] + b"?" * 200 + whole[start + 200 :])
    table = read(file)
    assert table[IMAGE].to_pylist() == [*JPEGS[:32], None, *JPEGS[33:80]]
    assert "damaged" in table["error"][32].as_py()


@pytest.mark.parametrize("layout", ["files", "webdataset", "parquet"])
def test_img2dataset_with_a_shard_that_all_failed(root, layout):
    for shard, fetched in [("00000", [0, 2]), ("00001", []), ("00002", [1])]:
        table = {
            "key": [f"{n:05d}" for n in range(3)],
            "url": [f"https://example.org/{n}" for n in range(3)],
            "status": ["success" if n in fetched else "failed_to_download" for n in range(3)],
            "error_message": [None if n in fetched else "HTTP Error 404" for n in range(3)],
        }
        if layout == "parquet":
            table["jpg"] = [JPEGS[n] if n in fetched else None for n in range(3)]
        elif layout == "webdataset":
            locate(f"{root}/{shard}.tar").write(tar_of(samples(fetched)))
        else:
            for name, data in samples(fetched).items():
                locate(f"{root}/{shard}/{name}").write(data)
        put_table(f"{root}/{shard}.parquet", table)
        locate(f"{root}/{shard}_stats.json").write(b"{}")

    if layout == "parquet":
        table = read(root, passthrough=["url"])
        assert (
            table["error"].drop_null().to_pylist()
            == ["the crawler has no image for this row: failed_to_download, HTTP Error 404"] * 6
        )
        table = table.filter(table["error"].is_null())
    else:
        with pytest.warns(Note, match="img2dataset's tables for 3 shard"):
            table = read(root, passthrough=["url"])
    assert table[IMAGE].to_pylist() == [JPEGS[0], JPEGS[2], JPEGS[1]]
    assert [url[-1] for url in table["url"].to_pylist()] == list("021")


def test_hugging_face_rows_that_hold_only_a_path(root):
    put(root, "images/a.png", "images/b c.png")
    cells = [
        (None, "images/a.png"),
        (b"inline", "a.png"),
        (None, f"{root}/images/b c.png"),
        (None, "gone.png"),
    ]
    cells.append((None, "https://example.org/a.png"))
    put_table(f"{root}/a.parquet", {"image": [{"bytes": data, "path": path} for data, path in cells]})
    table = read(root)
    assert table[IMAGE].to_pylist() == [b"images/a.png", b"inline", b"images/b c.png", None, None]
    assert "No such file" in table["error"][3].as_py()
    assert "nothing else is fetched" in table["error"][4].as_py()

    before = open_source(f"{root}/a.parquet").identity()
    locate(f"{root}/images/a.png").write(b"another picture")
    assert open_source(f"{root}/a.parquet").identity() != before
    put_table(f"{root}/data/b.parquet", {"image": [{"bytes": None, "path": "b c.png"}]})
    assert read(f"{root}/data", image_root=f"{root}/images")[IMAGE].to_pylist() == [b"images/b c.png"]


def test_corrupt_parquet_among_good(root):
    for name in "abcd":
        put_table(f"{root}/{name}.parquet", {"jpg": JPEGS[:30]}, row_group_size=10, write_page_checksum=True)
    whole = locate(f"{root}/a.parquet").read()
    middle = pq.read_metadata(pa.BufferReader(whole)).row_group(1).column(0).dictionary_page_offset + 200
    locate(f"{root}/b.parquet").write(whole[:-99])
    locate(f"{root}/c.parquet").write(whole[:middle] + bytes(50) + whole[middle + 50 :])
    table = read(root)
    assert table[IMAGE].to_pylist() == [
        *JPEGS[:30],
        None,
        *JPEGS[:10],
        *[None] * 10,
        *JPEGS[20:30],
        *JPEGS[:30],
    ]
    assert table["id"][30].as_py() == f"{root}/b.parquet"
    assert table["error"].is_valid().to_pylist() == table[IMAGE].is_null().to_pylist()


def test_one_huge_row_group_is_never_held_whole(tmp_path):
    random = np.random.default_rng(0)
    images = [random.bytes(32_000) for _ in range(2048)]
    put_table(tmp_path / "a.parquet", {"jpg": images}, write_batch_size=16, use_dictionary=False)
    rows, before, found = plan_reads(open_source(tmp_path)), pa.total_allocated_bytes(), []
    for table in rows.take():
        assert pa.total_allocated_bytes() - before < sum(map(len, images)) / 8
        found += table[IMAGE].to_pylist()
    assert found == images


def test_several_sources_of_several_kinds(tmp_path, bucket):
    put(tmp_path, "photos/a.png", "photos/b.png")
    locate(f"{bucket}/0.tar").write(tar_of({"k.jpg": JPEGS[0], "k.cls": b"3"}))
    put_table(tmp_path / "t.parquet", {"image": [b"cell"], "cls": ["cat"]})
    sources = [tmp_path / "t.parquet", bucket, tmp_path / "photos", tmp_path / "photos/a.png"]
    with pytest.warns(Note, match="no column cls"):
        table = read(sources, passthrough=["cls"])
    assert table[IMAGE].to_pylist() == [b"cell", JPEGS[0], b"photos/a.png", b"photos/b.png"]
    assert table["cls"].to_pylist() == ["cat", "3", None, None]


def test_a_pipe_is_never_run(tmp_path):
    with pytest.raises(InputError, match="would run a shell command"):
        read(f"pipe:touch {tmp_path}/ran")
    assert not list(tmp_path.iterdir())


def test_a_new_format_is_one_class_and_one_line(tmp_path):
    class Lines(Reader):
        suffixes = (".hex",)

        def rows(self, wanted, with_images):
            for number, line in enumerate(self.file.location.read().split()):
                yield {"id": f"line {number}", IMAGE: bytes.fromhex(line.decode())}

        def export(self, selection, draft):
            lines = list(itertools.compress(self.file.location.read().split(), selection.chosen))
            draft.write(b"\n".join(lines))
            return Exported(selection.chosen, np.zeros_like(selection.chosen))

    (tmp_path / "a.hex").write_text("\n".join(image.hex() for image in JPEGS[:3]))
    put(tmp_path, "b.png")
    registry.READERS.append(Lines)
    try:
        table = read(tmp_path)
        (reader, _) = plan_reads(open_source(tmp_path)).readers
    finally:
        registry.READERS.remove(Lines)
    assert table["id"].to_pylist() == ["line 0", "line 1", "line 2", f"{tmp_path}/b.png"]
    assert table[IMAGE].to_pylist() == [*JPEGS[:3], b"b.png"]
    chosen, draft = np.array([False, True, False]), io.BytesIO()
    selection = FileSelection(table["id"][:3].to_pylist(), np.arange(3), chosen, locate(tmp_path))
    assert reader.export(selection, draft).rows.sum() == 1
    assert draft.getvalue() == JPEGS[1].hex().encode()
