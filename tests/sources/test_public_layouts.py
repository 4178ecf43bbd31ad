"""Sets that are laid out as well-known public ones are."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers.exports import exported, tree, write_tree
from helpers.samples import encoded, picture
from helpers.sources import read, zip_of
from PIL import Image

import forte_ray
from forte_ray import InputError, Note
from forte_ray.annotations.layout import Layout, folder_of

pytestmark = pytest.mark.may_warn("files_skipped", "too_few_images", "repeated_ids")


def photo(seed):
    return encoded(picture(seed))


def names(table, root):
    return [name.removeprefix(f"{root}/") for name in table["id"].to_pylist()]


COMPANIONS = {
    "MVTec AD": ("cup/test/spot/{}.png", "cup/ground_truth/spot/{}_mask.png", "L"),
    "BTAD": ("01/test/ko/{}.png", "01/ground_truth/ko/{}.png", "L"),
    "DAGM": ("Class1/Train/{}.PNG", "Class1/Train/Label/{}_label.PNG", "L"),
    "Carvana": ("train/{}.jpg", "train_masks/{}_mask.gif", "P"),
    "CamVid": ("train/{}.png", "trainannot/{}.png", "RGB"),
    "ISIC": ("Task1_Input/{}.jpg", "Task1_GroundTruth/{}_segmentation.png", "L"),
    "DUTS": ("DUTS-TR-Image/{}.jpg", "DUTS-TR-Mask/{}.png", "RGB"),
    "DRIVE": ("images/{}_training.tif", "1st_manual/{}_manual1.gif", "L"),
    "KITTI": ("training/image_2/{}.png", "training/disp_occ_0/{}.png", "I;16"),
    "ScanNet": ("scene/color/{}.jpg", "scene/depth/{}.png", "I;16"),
    "7-Scenes": ("seq/{}.color.png", "seq/{}.depth.png", "I;16"),
    "DeepGlobe": ("train/{}_sat.jpg", "train/{}_mask.png", "RGB"),
    "matting": ("fg/{}.jpg", "alpha/{}.png", "L"),
}


@pytest.mark.parametrize("layout", COMPANIONS)
def test_companions_are_not_judged_and_travel_with_their_images(tmp_path, layout):
    image, companion, mode = COMPANIONS[layout]
    files = {image.format(f"a{n}"): photo(n) for n in range(4)}
    images = sorted(files)
    files |= {companion.format(f"a{n}"): encoded(Image.new(mode, (64, 64), n)) for n in range(4)}
    source = write_tree(tmp_path / "set", files)
    with pytest.warns(Note, match="Left out 4 "):
        assert names(read(source), source) == images
    exported(source, tmp_path, ["/a2"])
    assert tree(tmp_path / "out") == {name: data for name, data in files.items() if "/a2" not in name}


@pytest.mark.parametrize(
    "classes", [("masks", "helmets"), ("with_mask", "without_mask"), ("manual", "automatic")]
)
def test_a_class_that_is_called_like_companions_is_read(tmp_path, classes):
    files = {f"{name}/{n}.png": photo(10 * place + n) for place, name in enumerate(classes) for n in range(4)}
    assert len(read(write_tree(tmp_path, files))) == 8


def test_grey_pictures_in_such_a_class_are_read(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(2, 4, 64, 64), dtype=np.uint8)
    files = {
        f"{name}/{n}.png": encoded(Image.fromarray(pixels))
        for name, of_class in zip(("normals", "fractures"), noise, strict=True)
        for n, pixels in enumerate(of_class)
    }
    assert len(read(write_tree(tmp_path, files))) == 8


@pytest.mark.parametrize(
    ("images", "companions", "rows"),
    [
        ("train.zip", "train_masks.zip", 2),
        ("rgb.zip", "depth.zip", 2),
        ("leftImg8bit_trainvaltest.zip", "gtFine_trainvaltest.zip", 2),
        ("ISIC_Training_Input.zip", "ISIC_Training_GroundTruth.zip", 2),
        ("train_auto.zip", "train_manual.zip", 4),
        ("train_with_mask.zip", "train_without_mask.zip", 4),
    ],
)
def test_companions_in_an_archive_of_their_own(tmp_path, images, companions, rows):
    packed = zip_of({"a.png": photo(0), "b.png": photo(1)})
    assert len(read(write_tree(tmp_path, {images: packed, companions: packed}))) == rows


@pytest.mark.parametrize(
    ("folders", "labels", "is_guessed"),
    [
        ("cat/part_1 cat/part_2 dog/part_1", "cat cat dog", False),
        ("train/cat/video_1 train/cat/video_2 test/dog/video_3 test/dog/video_4", "cat cat dog dog", False),
        ("cat/a cat/b dog/a dog/b", "cat cat dog dog", False),
        ("cat cat/more cat/extra dog", "cat cat cat dog", False),
        ("a/abbey a/alley b/bar b/barn", "abbey alley bar barn", False),
        ("site_1/cat site_1/dog site_2/cat site_2/dog", "cat dog cat dog", False),
        ("cat/train cat/test dog/train dog/test", "cat cat dog dog", False),
        ("cat/indoor cat/outdoor dog/indoor dog/outdoor", "indoor outdoor indoor outdoor", True),
    ],
)
def test_classes_with_subfolders(folders, labels, is_guessed):
    paths = [f"/set/{folder}/x{number}.jpg" for number, folder in enumerate(folders.split())]
    layout = Layout.of_paths(paths)
    assert ([layout[folder_of(path)].label for path in paths], layout.is_guessed) == (
        labels.split(),
        is_guessed,
    )


def test_an_option_settles_nested_classes_for_the_check_and_for_the_export(tmp_path):
    files = {
        f"{kind}/{('indoor', 'outdoor')[n % 2]}/{kind}{n}.png": encoded(picture(n, novel=kind == "dog"))
        for kind in ("cat", "dog")
        for n in range(30)
    }
    source = write_tree(tmp_path / "set", files | {"cat/indoor/stray.png": encoded(picture(99, novel=True))})
    options = {"encoders": "numpy:net", "label_column": "folder"}
    with pytest.warns(Note) as notes:
        forte_ray.inspect(source, tmp_path / "guessed", **options)
    assert any("give --class-level 1" in str(note.message) for note in notes)
    forte_ray.inspect(source, tmp_path / "run", class_level=1, **options)
    wrong = pd.read_parquet(tmp_path / "run/scores").dropna(subset="suggested_label")
    assert [Path(name).name for name in wrong.id] == ["stray.png"]
    choices = {
        "choice": "",
        "corrected_label": "dog",
        "label_column": "folder",
        "forte_run": tmp_path / "run",
    }
    wrong[["id"]].assign(**choices).to_csv(tmp_path / "choices.csv", index=False)
    forte_ray.export(tmp_path / "run", tmp_path / "out", choices=tmp_path / "choices.csv")
    assert "dog/indoor/stray.png" in tree(tmp_path / "out")


IMAGES = ["images/train/a.jpg", "images/train/b.jpg", "images/test/c.png"]
LISTS = {
    "Caffe": "images/train/a.jpg 0\nimages/train/b.jpg 1\nimages/test/c.png 0\n",
    "named classes": "train/a.jpg tabby cat\r\ntrain/b.jpg dog\r\n\r\ntest/c.png  tabby cat\r\n",
    "CelebA": "3\nBald Smiling\na.jpg -1  1\nb.jpg  1  1\nc.png -1 -1\n",
    "with a header": "image label\na.jpg 0\nb.jpg 1\nc.png 0\n",
    "with masks": "images/train/a.jpg masks/a.png\nimages/train/b.jpg masks/b.png\nimages/test/c.png masks/c.png\n",
    "with boxes": "a.jpg 1,2,3,4,0 5,6,7,8,1\nb.jpg 1,2,3,4,0\nc.png 1,2,3,4,0\n",
    "CUB": "1 train/a.jpg\n2 train/b.jpg\n3 test/c.png\n",
    "Oxford pets": "#Image CLASS-ID\n#ID: 1:37\na 1 1\nb 1 1\nc 2 1\n",
    "Food-101": "train/a\ntrain/b\ntest/c\n",
    "Kaggle": "id_code,diagnosis\na,2\nb,4\nc,2\n",
    "bare names": "Name,Split,Label file\na.jpg,train,a.png\nb.jpg,train,b.png\nc.png,test,c.png\n",
    "another machine's": "path\nC:\\data\\train\\a.jpg\nC:\\data\\train\\b.jpg\n/home/test/c.png\n",
}


@pytest.fixture
def source(tmp_path):
    masks = {f"masks/{name}.png": encoded(Image.new("L", (9, 9))) for name in "abc"}
    return write_tree(tmp_path / "set", {name: photo(seed) for seed, name in enumerate(IMAGES)} | masks)


@pytest.mark.may_warn("metadata_not_filtered", "files_not_exported")
@pytest.mark.parametrize("kind", LISTS)
def test_a_list_is_read_and_exported_less_its_dropped_line(source, tmp_path, kind):
    (
        file := source / ("list.csv" if "," in LISTS[kind][:9] and "box" not in kind else "list.txt")
    ).write_bytes(LISTS[kind].encode())
    assert names(read(file), source) == IMAGES
    exported(file, tmp_path, ["/b.jpg"])
    left = "".join(line for line in LISTS[kind].splitlines(keepends=True) if not re.search(r"\bb\b", line))
    assert tree(tmp_path / "out") == {
        file.name: left.encode(),
        **{name: (source / name).read_bytes() for name in IMAGES[::2]},
    }


@pytest.mark.parametrize(
    ("kind", "column", "old"),
    [("Caffe", "label", "1"), ("named classes", "label", "dog"), ("Kaggle", "diagnosis", "4")],
)
def test_a_lists_label_is_read_and_corrected(source, tmp_path, kind, column, old):
    (file := source / ("list.csv" if kind == "Kaggle" else "list.txt")).write_bytes(LISTS[kind].encode())
    forte_ray.inspect(file, tmp_path / "run", encoders="numpy:net", label_column=column)
    assert pd.read_parquet(tmp_path / "run/scores").given_label[1] == old
    line = f"{source / IMAGES[1]},,7,{column},{tmp_path / 'run'}"
    (tmp_path / "choices.csv").write_text(f"id,choice,corrected_label,label_column,forte_run\n{line}\n")
    forte_ray.export(tmp_path / "run", tmp_path / "out", choices=tmp_path / "choices.csv")
    assert tree(tmp_path / "out")[file.name].decode() == LISTS[kind].replace(old, "7")


def test_a_pasted_table_with_a_title_and_units(source):
    (source / "list.csv").write_text("```csv\nMy export\nid_code;diagnosis\n;(grade)\na;2\nb;4\nc;2\n```\n")
    table = read(source / "list.csv", passthrough=["diagnosis"])
    assert (names(table, source), table["diagnosis"].to_pylist()) == (IMAGES, ["2", "4", "2"])


def test_namesakes_are_told_apart_by_the_row_or_the_lists_name(tmp_path):
    files = {f"{folder}/{n}.jpg": photo(n) for folder in ("train_images", "test_images") for n in (1, 2)}
    lists = {"train.csv": "key,y\n1,2\n2,2\n", "all.csv": "file,split\n1.jpg,test\n2.jpg,train\n"}
    write_tree(tmp_path, files | lists | {"other.csv": "file\n1.jpg\n2.jpg\n"})
    assert names(read(tmp_path / "train.csv"), tmp_path) == ["train_images/1.jpg", "train_images/2.jpg"]
    assert names(read(tmp_path / "all.csv"), tmp_path) == ["test_images/1.jpg", "train_images/2.jpg"]
    with pytest.raises(InputError, match=r"1\.jpg may be") as refusal:
        read(tmp_path / "other.csv")
    assert len(read(tmp_path / "other.csv", image_root=advised_root(refusal))) == 2


def test_a_list_is_not_quietly_read_otherwise_than_it_is_meant(tmp_path):
    write_tree(tmp_path, {"test/1.jpg": photo(1), "train.csv": "file,label\n1.jpg,cat\n"})
    with pytest.warns(Note, match="found in another split"):
        read(tmp_path / "train.csv")
    with pytest.raises(InputError, match="has no column photo"):
        read(tmp_path / "train.csv", image_column="photo")


def advised_root(refusal):
    return re.search(r"--image-root (\S+)\.$", str(refusal.value))[1]


@pytest.mark.parametrize(
    ("name", "text"), [("meta/a.txt", "train/a\ntrain/b\n"), ("x/y/a.txt", "train/a.jpg 0\n")]
)
def test_a_root_is_advised_only_if_it_works(source, name, text):
    write_tree(source, {name: text})
    with pytest.raises(InputError) as refusal:
        read(source / name)
    assert names(read(source / name, image_root=advised_root(refusal)), source)[0] == IMAGES[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("url,caption\nhttps://example.org/a.jpg,x\n", "web addresses"),
        ("path\nhttps://example.org/a.jpg\n", "web addresses"),
        ("path\ngone.jpg\n", "gone.jpg"),
        ("price,colour\n3,red\n", "none that names images"),
    ],
)
def test_a_list_that_no_option_would_help(source, text, cause):
    (source / "list.csv").write_text(text)
    with pytest.raises(InputError, match=cause) as refusal:
        read(source / "list.csv")
    assert "--" not in str(refusal.value).replace(str(source), "")


def test_a_metadata_table_is_joined_by_name_or_passed_over(source, tmp_path):
    (source / "Metadata.csv").write_text(LISTS["bare names"])
    assert read(source, passthrough=["split"])["split"].to_pylist() == ["test", "train", "train"]
    (source / "Metadata.csv").write_text("left,right,label\na.jpg,b.jpg,x\n")
    with pytest.warns(Note, match="passed over.*several columns of paths"):
        assert len(read(source, guess=["label"])) == 3


def test_a_table_with_a_row_for_each_box_loses_nothing(source, tmp_path):
    lines = [f"{name},{box},{'ab'[box % 2]}" for name in IMAGES for box in range(3)]
    (source / "boxes.csv").write_text("\n".join(["filename,x,label", *lines, ""]))
    forte_ray.inspect(source / "boxes.csv", tmp_path / "run", encoders="numpy:net")
    scores = pd.read_parquet(tmp_path / "run/scores")
    assert len(scores) == 9 and scores.keep.all() and scores.copy_of.isna().all()
    forte_ray.export(tmp_path / "run", tmp_path / "out")
    assert tree(tmp_path / "out")["boxes.csv"] == (source / "boxes.csv").read_bytes()
