"""What a set's folders are taken for, and what counts as said about an image."""

import pytest
from helpers.samples import encoded, picture
from helpers.sources import tar_of

from forte_ray.annotations.layout import Layout, folder_of
from forte_ray.annotations.statements import in_record, in_side_file
from forte_ray.sources.open_source import open_source
from forte_ray.sources.plan_reads import plan_reads


def places(paths):
    layout = Layout.of_paths(paths)
    return [layout[folder_of(path)] for path in paths]


@pytest.mark.parametrize(
    "expected",
    [
        {"/home/test/set/train/cat/1.jpg": "train", "/home/test/set/Val/cat/1.jpg": "val"},
        {"/set/test/train/1.jpg": "test", "/set/training/train/1.jpg": "train"},
        {"/coco/train2017/1.jpg": "train", "/coco/val2017/1.jpg": "val", "/coco/x/test_tube.jpg": None},
        {"/set/test_tube/1.jpg": None, "/set/train_station/1.jpg": None},
        {"/set/train/1.jpg": None, "/set/bus/2.jpg": None, "/set/car/3.jpg": None},
        {"/y/images/train/1.jpg": "train", "/y/images/val/1.jpg": "val"},
        {"/k/train_images/1.jpg": "train", "/k/test_images/1.jpg": "test"},
        {"/d/train-00000-of-00002.parquet#1": "train", "/d/set-validation-01.tar#a.jpg": "val"},
        {"/d/all.zip#train/1.jpg": "train", "/d/all.zip#test/1.jpg": "test"},
    ],
)
def test_splits(expected):
    assert [place.split for place in places(list(expected))] == list(expected.values())


@pytest.mark.parametrize(
    ("paths", "are_classes"),
    [
        (["/s/0/a.png", "/s/1/b.png"], True),
        (["/s/00000/00000_00001.ppm", "/s/00001/00000_00002.ppm"], True),
        (["/s/0.tar#cat/a.png", "/s/1.tar#dog/b.png"], True),
        (["/s/cats-0001.tar#a.png", "/s/dogs-0001.tar#b.png"], True),
        (["/s/benign/images/a.png", "/s/malignant/images/b.png"], True),
        (["/s/train/cat/a.png", "/s/test/dog/b.png"], True),
        (["/s/train/a.png", "/s/bus/b.png"], True),
        (["/s/train/cat/a.png", "/s/test/cat/b.png"], False),
        (["/s/a.png", "/s/copies/b.png"], False),
        (["/s/00000/000000001.jpg", "/s/00001/000010001.jpg"], False),
        (["/s/batch_1/a.jpg", "/s/Batch 2/b.jpg"], False),
        (["/s/2026-12-31/a.jpg", "/s/date=2027-01-01/b.jpg"], False),
        (["/s/2026/12/31/a.jpg", "/s/2027/01/01/b.jpg"], False),
        (["/s/shard-000.tar#1.png", "/s/shard-001.tar#2.png"], False),
        (
            [
                "s3://s/train-00000-of-00002-3f9a1c0b.parquet#1",
                "s3://s/train-00001-of-00002-77aa00b1.parquet#1",
            ],
            False,
        ),
        (["https://example.org/a/1.jpg", "https://example.org/b/1.jpg"], False),
    ],
)
def test_which_folders_are_classes(paths, are_classes):
    one, other = places(paths)
    assert (one.classes != other.classes) == are_classes


def test_a_class_may_have_folders_of_its_own():
    paths = [f"/s/{kind}/part_{n}/{kind}{n}.jpg" for kind in ("rose", "tulip") for n in (1, 2)]
    assert [(place.classes, place.below_class) for place in places(paths)] == [(("rose",), 1)] * 2 + [
        (("tulip",), 1)
    ] * 2
    assert str(Layout.of_paths(paths)) == "2 folder(s) as classes (rose, tulip)"


@pytest.mark.parametrize(
    ("folders", "are_paired"),
    [(("input", "target"), True), (("HR", "HR/x2"), True), (("batch1", "batch2"), False)],
)
def test_trees_with_matching_names_are_companions(folders, are_paired):
    paths = [f"/s/{folder}/{name}.png" for folder in folders for name in "abc"]
    assert {place.is_paired for place in places(paths)} == {are_paired}


CRAWLED = {
    "url": "https://a.org/1.jpg",
    "caption": "A dog",
    "key": "001",
    "width": 9,
    "sha256": "f",
    "status": "ok",
}


@pytest.mark.parametrize(
    ("one", "other", "agree"),
    [
        (CRAWLED, {}, True),
        ({"label": 1, "image_id": 1}, {"label": 1, "image_id": 2}, True),
        ({"label_id": 1}, {"label_id": 2}, False),
        ({"diagnosis": "a"}, {"diagnosis": "b"}, False),
        ({"x": 1, "y": 1, "width": 5}, {"x": 1, "y": 1, "width": 6}, False),
        (
            {"objects": [{"name": "cat"}, {"name": "dog"}]},
            {"objects": [{"name": "dog"}, {"name": "cat"}]},
            True,
        ),
        ({"objects": [{"name": "cat"}]}, {"objects": [{"name": "dog"}]}, False),
        ({"tags": [0, 1]}, {"tags": [1, 0]}, False),
        ({"outline": {"bytes": b"1", "path": "a.png"}}, {"outline": {"bytes": b"2", "path": "a.png"}}, False),
    ],
)
def test_what_is_a_label_in_a_record(one, other, agree):
    assert (in_record(one) == in_record(other)) == agree


@pytest.mark.parametrize(
    ("name", "one", "other", "agree"),
    [
        ("a.txt", b"A dog on a beach", b"Our holiday in 2019", True),
        ("a.txt", b"0 0.5 0.5 0.1 0.1", b"1 0.5 0.5 0.1 0.1", False),
        ("a.txt", b"0 1 1\n1 2 2\n", b"1  2 2\r\n0 1 1", True),
        ("a.cls", b"0", b"1", False),
        ("a.xml", b"<a><filename>1</filename></a>", b"<a><filename>2</filename></a>", True),
        (
            "a.xml",
            b"<a><object><name>cat</name></object></a>",
            b"<a><object><name>dog</name></object></a>",
            False,
        ),
    ],
)
def test_what_is_a_label_in_a_side_file(name, one, other, agree):
    assert (in_side_file(name, one, True) == in_side_file(name, other, True)) == agree


def test_the_rows_of_small_archives_are_estimated_from_one_that_is_counted(tmp_path):
    for shard in range(3):
        members = {f"{shard}-{n}.png": encoded(picture(n)) for n in range(92)}
        (tmp_path / f"{shard}.tar").write_bytes(tar_of(members))
    rows = plan_reads(open_source(tmp_path))
    assert rows.count < 50 and rows.estimate() == 276
