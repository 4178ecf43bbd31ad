"""A cleaned set has lost nothing. The oracle is the generator's own record of what each file shows and says."""

import io
import json
import tarfile
import zipfile
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers.exports import export_here, tree, write_tree
from helpers.in_process import inspected_files
from helpers.own_damage import saved, scaled
from helpers.samples import encoded, photograph
from helpers.sources import tar_of, zip_of
from PIL import Image, ImageDraw, ImageOps

pytestmark = pytest.mark.may_warn(
    "label_conflicts", "unconfirmed_copies", "too_few_images", "files_skipped", "class_emptied"
)

SIZE = 240, 180
RANKS = {None: 0, "train": 1, "val": 2, "test": 3}


class Made(NamedTuple):
    name: str
    data: bytes
    picture: tuple  # equal for files that show one thing
    region: tuple  # left, top, right and bottom, as shares of that picture
    scale: float
    mirrored: bool
    label: int
    split: str | None

    def stands_in_for(self, other):
        covers = np.all(np.subtract(other.region, self.region) * [1, 1, -1, -1] >= 0)
        says_the_same = (self.label, self.split) == (other.label, other.split)
        return self.picture == other.picture and covers and self.scale >= other.scale and says_the_same


def version(seed, random):
    """Return a file, and the fields of ``Made`` from its picture to whether it is mirrored."""
    image, picture, region, scale = (
        photograph(seed),
        (seed,),
        (0, 0, 1, 1),
        random.choice([1, 1, 0.9, 0.7, 0.5]),
    )
    edit = random.choice(["none", "none", "none", "digit", "dot", "crop", "trim", "mirror", "pad"])
    if edit == "digit":
        picture = seed, str(random.choice(list("368")))
        ImageDraw.Draw(image).text((100, 80), picture[1], "black", font_size=22)
    if edit == "dot":
        picture = seed, int(random.integers(3))
        ImageDraw.Draw(image).circle((50 + 60 * picture[1], 90), 3, "white")
    if edit in ("crop", "trim"):
        trims = (0.025, 0, 0.975, 1), (0, 0.05, 1, 0.95)
        region = (0.1, 0.1, 0.9, 0.9) if edit == "crop" else trims[random.integers(2)]
        image = image.crop(tuple(np.multiply(region, SIZE * 2).round()))
    if edit == "pad":
        image, region = ImageOps.expand(image, (0, 30), "white"), (0, -1 / 6, 1, 7 / 6)
    image = scaled(ImageOps.mirror(image) if edit == "mirror" else image, scale)
    data = encoded(image) if random.random() < 0.2 else saved(image, int(random.choice([75, 90])))
    return data, picture, region, scale, edit == "mirror"


def made_files(seed, splits):
    random = np.random.default_rng(seed)
    files = []
    for photo in range(5):
        for _ in range(random.integers(1, 5)):
            label = photo % 2 if random.random() < 0.7 else int(random.integers(2))
            fields = version(10 * seed + photo, random)
            suffix = "png" if fields[0].startswith(b"\x89") else "jpg"
            files.append(
                Made(f"f{len(files):02d}.{suffix}", *fields, label, splits[random.integers(len(splits))])
            )
    return files


def stem(file):
    return file.name[:3]


def within(split, path):
    return f"{split}/{path}" if split else path


def class_folders(files):
    return {
        within(f.split, f"{['cat', 'dog'][f.label]}/batch_{int(stem(f)[1:]) % 2}/{f.name}"): f.data
        for f in files
    }


def yolo(files):
    labels = {f"labels/{within(f.split, stem(f))}.txt": "1 0.5 0.5 0.2 0.2\n" * f.label for f in files}
    return {f"images/{within(f.split, f.name)}": f.data for f in files} | labels


def masks(files):
    labels = {
        f"masks/{within(f.split, stem(f))}.png": encoded(Image.new("L", (9, 9), f.label)) for f in files
    }
    return {f"images/{within(f.split, f.name)}": f.data for f in files} | labels


def coco(files):
    images = [{"id": n, "file_name": f.name, "width": n} for n, f in enumerate(files)]
    boxes = [
        {"id": 50 + n, "image_id": n, "category_id": f.label, "bbox": [1, 1, 9, 9]}
        for n, f in enumerate(files)
    ]
    return {within(f.split, f.name): f.data for f in files} | {
        "instances.json": json.dumps({"images": images, "annotations": boxes})
    }


def table(files):
    lines = [f"{f.name},https://example.org/{n},{f.label},{f.split or ''}\n" for n, f in enumerate(files)]
    return {f"photos/{f.name}": f.data for f in files} | {
        "labels.csv": "".join(["file,url,grade,split\n", *lines])
    }


def by_split(files):
    return {
        split or "all": [f for f in files if f.split == split] for split in {f.split for f in files}
    }.items()


def webdataset(files):
    def sample(f):
        about = json.dumps({"caption": f"Photograph {f.name}", "grade": f.label}).encode()
        return {f.name: f.data, f"{stem(f)}.json": about}

    return {
        f"{split}-{n:03d}.tar": tar_of({name: data for f in own[n::2] for name, data in sample(f).items()})
        for split, own in by_split(files)
        for n in range(min(2, len(own)))
    }


def parquet(files):
    def written(own):
        columns = {
            "id": [f.name for f in own],
            "image": [f.data for f in own],
            "grade": [f.label for f in own],
        }
        pq.write_table(pa.table(columns), file := io.BytesIO())
        return file.getvalue()

    return {f"data/{split}-00000.parquet": written(own) for split, own in by_split(files)}


def two_archives(files):
    members = masks(files)
    return {
        f"{kind}.zip": zip_of(
            {name.partition("/")[2]: data for name, data in members.items() if name.startswith(kind)}
        )
        for kind in ("images", "masks")
    }


LAYOUTS = [class_folders, yolo, masks, coco, table, webdataset, parquet, two_archives]


def unpacked(folder):
    """Return all the names in an export, and all its text."""
    names, text = [], ""
    for name, data in tree(folder).items():
        names.append(name)
        if name.endswith(".tar"):
            with tarfile.open(fileobj=io.BytesIO(data)) as archive:
                names += archive.getnames()
        if name.endswith(".zip"):
            names += [f"{name}/{member}" for member in zipfile.ZipFile(io.BytesIO(data)).namelist()]
        if name.endswith(".parquet"):
            names += pq.read_table(io.BytesIO(data))["id"].to_pylist()
        text += data.decode() if name.endswith((".csv", ".json")) else ""
    return names, text


def cleaned(work, layout, files, **rule):
    """Return the files that are exported. Each must have come with its label."""
    inspected_files(write_tree(work / "set", layout(files)), work / "run", **rule)
    export_here(work / "run", work / "out")
    names, text = unpacked(work / "out")
    images = [name for name in names if "masks" not in name]
    exported = [file for file in files if any(name.endswith(file.name) for name in images)]
    for file in files:
        with_its_name = sum(stem(file) in name for name in names) + (file.name in text)
        assert with_its_name == (file in exported) * (1 if layout in (class_folders, parquet) else 2), (
            file.name
        )
    return exported


def check_set(seed, work):
    splits = [[None], ["train", "val", "test"]][seed // len(LAYOUTS) % 2]
    drop_crops = seed % 3 == 0
    files = made_files(seed, splits)
    exported = cleaned(work, LAYOUTS[seed % len(LAYOUTS)], files, drop_crops=drop_crops)
    for file in (file for file in files if file not in exported):
        is_leak = any(
            other.picture == file.picture and RANKS[other.split] > RANKS[file.split] for other in files
        )
        stand_ins = [other for other in exported if other.stands_in_for(file)]
        if not drop_crops:
            stand_ins = [
                other for other in stand_ins if (other.mirrored, other.region) == (file.mirrored, file.region)
            ]
        assert is_leak or stand_ins, (seed, file._replace(data=b""))
    return len(files) - len(exported)


def test_nothing_is_lost_in_each_layout(tmp_path):
    assert sum(check_set(seed, tmp_path / str(seed)) for seed in range(16)) > 16


@pytest.mark.slow
def test_nothing_is_lost_in_200_sets(tmp_path):
    assert sum(check_set(seed, tmp_path / str(seed)) for seed in range(16, 216)) > 200


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_copy_goes_only_if_the_same_is_said_and_a_leak_goes_anyway(layout, tmp_path):
    def made(number, seed, scale, label, split="train"):
        return Made(
            f"f{number:02d}.jpg", saved(scaled(photograph(seed), scale)), (), (), scale, False, label, split
        )

    files = [made(0, 0, 1, 0), made(1, 0, 0.7, 0), made(2, 0, 0.8, 1), made(3, 0, 0.6, 1)]
    files += [
        made(4, 1, 1, 0),
        made(5, 1, 0.9, 1, "val"),
        made(6, 1, 0.6, 0, "test"),
        made(7, 2, 1, 1, "val"),
    ]
    assert [stem(file) for file in cleaned(tmp_path / "a", layout, files)] == ["f00", "f02", "f06", "f07"]
    assert [stem(file) for file in cleaned(tmp_path / "b", layout, files, ignore_labels=True)][:2] == [
        "f00",
        "f06",
    ]


def test_rows_that_name_one_file_are_one_image(tmp_path):
    files = {f"images/{n}.jpg": saved(photograph(n)) for n in range(3)} | {
        "images/3.jpg": saved(photograph(0))
    }
    boxes = [f"images/{n}.jpg,{x},9,{'ab'[x % 2]}\n" for n in range(4) for x in range(1 + n % 3)]
    source = write_tree(tmp_path / "set", files | {"boxes.csv": "".join(["filename,x,y,label\n", *boxes])})
    scores = inspected_files(source / "boxes.csv", tmp_path / "run").to_pandas()
    assert (
        scores.id[~scores.keep].tolist()
        == scores.id[scores.copy_of.notna()].tolist()
        == [f"{source}/images/3.jpg"]
    )


def test_a_jpeg_that_was_saved_as_png_is_a_copy_and_its_twin_stands_in_if_the_kept_file_goes(tmp_path):
    data = saved(photograph(0))
    source = write_tree(
        tmp_path / "set",
        {"a.jpg": data, "b.png": encoded(Image.open(io.BytesIO(data))), "c.jpg": saved(photograph(1))},
    )
    assert inspected_files(source, tmp_path / "run")["keep"].to_pylist() == [False, True, True]
    (source / "b.png").unlink()
    with pytest.warns(match="have changed or gone"):
        export_here(tmp_path / "run", tmp_path / "out", skip_changed=True)
    assert sorted(tree(tmp_path / "out")) == ["a.jpg", "c.jpg"]


def test_an_image_whose_mask_is_in_a_second_archive_goes_only_with_the_same_mask(tmp_path):
    images = {f"{n}.jpg": saved(photograph(n % 2)) for n in range(4)}
    masks = {f"{n}.png": encoded(Image.new("L", SIZE, int(n == 3))) for n in range(4)}
    source = write_tree(tmp_path / "set", {"images.zip": zip_of(images), "masks.zip": zip_of(masks)})
    inspected_files(source, tmp_path / "run")
    export_here(tmp_path / "run", tmp_path / "out")
    kept = [[name[0] for name in zipfile.ZipFile(file).namelist()] for file in tmp_path.glob("out/*.zip")]
    assert kept[0] == kept[1] and {"0", "1", "3"} <= set(kept[0])
