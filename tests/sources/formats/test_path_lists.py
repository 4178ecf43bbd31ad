import json

import pytest
from helpers.sources import put, put_table, read

from forte_ray import InputError
from forte_ray.columns import IMAGE
from forte_ray.sources.formats import listed_files
from forte_ray.sources.open_source import open_source
from forte_ray.storage.addresses import locate

NAMES = ["img/café 1.jpg", "img/b,2.png"]
CLEAN = 'path,site\nimg/café 1.jpg,007\n"img/b,2.png",Zürich\n'


@pytest.fixture
def folder(tmp_path):
    put(tmp_path, *NAMES)
    return tmp_path


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.replace("é", "e\u0301").encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode("cp1252"),
        "path\tsite\nimg/café 1.jpg\t007\nimg/b,2.png\tZürich".encode("utf-16"),
        "sep=;\nFile Name;site\nimg\\café 1.jpg;007\nimg\\b,2.png;Zürich\n".encode(),
        'Scans of March,,\n,,\n site , Path ,\n007, img/café 1.jpg ,\n,,\nZürich,"./img/b,2.png",\n\n'.encode(),
    ],
    ids=["clean", "decomposed", "excel", "old mac", "unicode text", "semicolons", "titled"],
)
def test_a_list_as_spreadsheets_save_it(folder, data):
    (folder / "list.csv").write_bytes(data)
    table = read(folder / "list.csv", passthrough=["site"])
    assert table["id"].to_pylist() == [f"{folder}/{name}" for name in NAMES]
    assert table[IMAGE].to_pylist() == [name.encode() for name in NAMES]
    assert table["site"].to_pylist() == ["007", "Zürich"]


def test_every_row_of_a_list_comes_out(root):
    put(root, *NAMES)
    paths = [NAMES[0], "gone.jpg", None, NAMES[0], f"{root}/{NAMES[1]}"]
    put_table(f"{root}/lists/a.parquet", {"id": list("abcde"), "photo": paths, "age": range(5)})
    table = read(f"{root}/lists/a.parquet", image_root=root, passthrough=["age"])
    assert table.select(["id", "age"]).to_pydict() == {"id": list("abcde"), "age": list(range(5))}
    assert table["error"].is_valid().to_pylist() == [False, True, True, False, False]


def test_a_missing_column_is_told_with_those_that_are_there(folder):
    (folder / "list.csv").write_text(CLEAN)
    with pytest.raises(InputError, match=r"no column place.*path, site"):
        read(folder / "list.csv", passthrough=["place"])


def test_plain_lines(folder):
    (folder / "list.txt").write_text("\n".join(NAMES))
    assert read(folder / "list.txt")[IMAGE].to_pylist() == [name.encode() for name in NAMES]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,mask\na.png,b.png\nc.png,d.png", "None of the files in the column image"),
        ("left,right\na.png,b.png", r"several columns of paths \(left, right\)"),
        ("path,site\nimg/b,2.png,x", "Line 2 .* doesn't fit"),
        ('path,site\na.png,"x\nb.png,y\n', "close each quote"),
        ("path,site,site\na.png,x,y", "two columns called site"),
        ("path,site\n", "is empty"),
        ("name,site\nx,y", "no column of images.*name, site"),
    ],
)
def test_an_ambiguous_list_is_refused(tmp_path, text, message):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "list.csv")


def test_ids_without_a_suffix(root):
    put(root, "train/0a.jpg", "train/1.b.PNG", "train/2.jpg", "train/2.png")
    (locate(root) / "a.csv").write(b"ImageID,label\n1.b,x\ngone,y\n0a,z\n")
    options = {"image_column": "ImageID", "image_root": f"{root}/train"}
    assert read(f"{root}/a.csv", **options)[IMAGE].to_pylist() == [b"train/1.b.PNG", None, b"train/0a.jpg"]
    (locate(root) / "a.csv").write(b"ImageID\n2\n")
    with pytest.raises(InputError, match=r"2 may be .*2\.jpg or .*2\.png"):
        read(f"{root}/a.csv", **options)


def test_several_paths_in_each_line(folder):
    lines = [{"id": "a", "images": NAMES, "text": "x"}, {"id": "b", "images": [], "text": "y"}]
    (folder / "set.jsonl").write_text("\n".join(map(json.dumps, lines)))
    for column in (None, "images"):
        table = read(folder / "set.jsonl", image_column=column, passthrough=["text"])
        assert table.select(["id", "text", IMAGE]).to_pydict() == {
            "id": ["a#0", "a#1", "b#0"],
            "text": ["x", "x", "y"],
            IMAGE: [*map(str.encode, NAMES), None],
        }


def test_a_long_list_stays_packed_and_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(listed_files, "_AT_ONCE", 16)
    names = [f"{number * 37 % 100}.jpg" for number in range(100)]
    put(tmp_path, *names)
    (tmp_path / "a.csv").write_text("path,name\n" + "".join(f"{name},{name}\n" for name in names))
    assert len(open_source(tmp_path / "a.csv").items) == 7
    table = read(tmp_path / "a.csv", passthrough=["name"], image_column="path")
    assert table["name"].to_pylist() == [data.decode() for data in table[IMAGE].to_pylist()] == names
