"""Exports are loaded by the readers that their layouts' makers wrote."""

import json
import tarfile
import zipfile

import datasets
import pyarrow.parquet as pq
import pytest
import webdataset
from bids import BIDSLayout
from helpers.exports import exported, tree, write_tree
from helpers.samples import encoded, picture
from helpers.scans import phantom, save_nifti
from helpers.sources import put_table, read, tar_of, zip_of
from pycocotools.coco import COCO

from forte_ray import InputError, Note

pytestmark = pytest.mark.may_warn("files_skipped")

IMAGES = [encoded(picture(seed)) for seed in range(6)]


def coco(numbers):
    images = [{"id": number, "file_name": f"{number}.png", "width": 48, "height": 40} for number in numbers]
    boxes = [{"id": 100 + n, "image_id": n, "category_id": 1, "bbox": [0.1, 2, 3, 4]} for n in numbers]
    return json.dumps({"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "a"}]})


@pytest.mark.parametrize("place", ["{}/_annotations.coco.json", "annotations/instances_{}.json"])
def test_coco_with_the_same_names_in_each_split(tmp_path, place):
    files = {f"{split}/{n}.png": IMAGES[n] for split in ("train", "val") for n in range(3)}
    files |= {place.format(split): coco(range(3)) for split in ("train", "val")}
    exported(write_tree(tmp_path / "source", files), tmp_path, ["train/1.png", "val/2.png"])
    for split, numbers in (("train", [0, 2]), ("val", [0, 1])):
        loaded = COCO(tmp_path / "out" / place.format(split))
        assert loaded.dataset == json.loads(coco(numbers))
        assert all((tmp_path / "out" / split / image["file_name"]).exists() for image in loaded.imgs.values())


def test_a_table_that_may_be_about_either_of_two_folders_is_refused(tmp_path):
    files = {f"{split}/{n}.png": IMAGES[n] for split in ("left", "right") for n in range(3)}
    with pytest.raises(InputError, match=r"boxes.json, 1.png may be right/1.png.* or left/1.png"):
        exported(
            write_tree(tmp_path / "source", files | {"boxes.json": coco(range(3))}), tmp_path, ["left/1.png"]
        )
    assert not (tmp_path / "out").exists()


def test_pascal_voc(tmp_path):
    def files(numbers):
        kinds = {
            "JPEGImages/{}.png": IMAGES[0],
            "Annotations/{}.xml": b"<a/>",
            "SegmentationClass/{}.png": IMAGES[1],
        }
        result = {f"VOC/{name.format(n)}": data for n in numbers for name, data in kinds.items()}
        result["VOC/ImageSets/Main/cat_train.txt"] = b"".join(b"%d -1\n" % n for n in numbers if n < 3)
        result["VOC/ImageSets/Main/val.txt"] = b"".join(b"%d\n" % n for n in numbers if n > 6)
        return result

    summary = exported(write_tree(tmp_path / "source", files(range(9))), tmp_path, ["/1.png", "/8.png"])
    assert (tree(tmp_path / "out"), summary.of) == (files([0, 2, 3, 4, 5, 6, 7]), 9)


def test_yolos_lists_are_filtered_and_its_classes_are_not(tmp_path):
    files = {f"images/{name}.png": IMAGES[0] for name in ("cat", "dog")} | {
        "labels/cat.txt": "0",
        "labels/dog.txt": "1",
    }
    files |= {"train.txt": "./images/cat.png\n./images/dog.png\n", "labels/classes.txt": "cat\ndog\n"}
    exported(write_tree(tmp_path / "source", files), tmp_path, ["cat.png"])
    assert {name: data for name, data in tree(tmp_path / "out").items() if name.endswith("txt")} == {
        "labels/dog.txt": b"1",
        "labels/classes.txt": b"cat\ndog\n",
        "train.txt": b"./images/dog.png\n",
    }
    with pytest.warns(Note, match="source/labels is not in the source"):
        exported(tmp_path / "source/images", tmp_path / "part")


def test_what_still_speaks_of_the_source_is_pointed_out(tmp_path):
    files = {"a.png": IMAGES[0], "b.png": IMAGES[1], "cvat.xml": '<image name="a.png"/><image name="b.png"/>'}
    with pytest.warns(Note, match="cvat.xml, which still names a.png"):
        exported(write_tree(tmp_path / "source", files), tmp_path, ["a.png"])
    (tmp_path / "source/data.yaml").write_text(f"path: {tmp_path}/source")
    with pytest.warns(Note, match="data.yaml, whose absolute paths lead to the source"):
        exported(tmp_path / "source", tmp_path / "again")


def test_an_image_folder_with_a_card(tmp_path):
    card = "---\nlicense: mit\ndataset_info:\n  splits:\n  - name: train\n    num_examples: 3\n---\n# Mine\n"
    files = {f"train/{n}.png": IMAGES[n] for n in range(3)} | {"README.md": card}
    files["train/metadata.csv"] = 'file_name,text\n0.png, a \n1.png,b\n2.png,"c\nd"\n'
    exported(write_tree(tmp_path / "source", files), tmp_path, ["1.png"])
    loaded = datasets.load_dataset(str(tmp_path / "out"), cache_dir=tmp_path / "cache")
    assert list(loaded["train"]["text"]) == [" a ", "c\nd"]
    assert (tmp_path / "out/README.md").read_text().endswith("---\n# Mine\n")


@pytest.mark.may_warn("files_not_exported")
def test_a_saved_data_set_with_an_emptied_shard_and_an_emptied_split(tmp_path):
    cells = [{"bytes": image, "path": None} for image in IMAGES]
    rows = datasets.Dataset.from_dict({"id": [f"<{n}>" for n in range(6)], "image": cells})
    rows = rows.cast_column("image", datasets.Image())
    splits = datasets.DatasetDict(test=rows.select([0, 1]), train=rows.select(range(2, 6)))
    splits.save_to_disk(tmp_path / "source", num_shards={"test": 1, "train": 2})
    datasets.load_from_disk(tmp_path / "source")["train"].map(lambda row: row)  # leaves a cache
    summary = exported(tmp_path / "source", tmp_path, ["<0>", "<1>", "<2>", "<3>"])
    loaded = datasets.load_from_disk(tmp_path / "out")
    assert (len(loaded["test"]), list(loaded["train"]["id"]), summary.files["left_behind"]) == (
        0,
        ["<4>", "<5>"],
        1,
    )
    assert loaded["train"].features == rows.features


def samples_in(path):
    with open(path, "rb") as stream:
        members = webdataset.tariterators.tar_file_expander([{"url": "", "stream": stream}])
        samples = list(webdataset.tariterators.group_by_keys(members))
    return {sample["__key__"]: sorted(key for key in sample if key[0] != "_") for sample in samples}


@pytest.mark.parametrize(
    ("suffixes", "keys"), [(("jpg", "mask.png"), "b"), (("left.jpg", "right.jpg"), "ab")]
)
def test_a_webdataset_sample_is_whole_and_its_mask_has_no_say(tmp_path, suffixes, keys):
    members = {f"{key}.{suffix}": IMAGES[0] for key in "abc" for suffix in (*suffixes, "json", "npy")}
    members = {name: b"{}" if name.endswith(("json", "npy")) else data for name, data in members.items()}
    source = write_tree(tmp_path / "source", {"0.tar": tar_of(members)})
    summary = exported(source, tmp_path, [f"a.{suffixes[0]}", f"b.{suffixes[1]}", "#c."])
    assert samples_in(tmp_path / "out/0.tar") == {key: sorted([*suffixes, "json", "npy"]) for key in keys}
    assert (summary.rows, summary.with_sample, summary.lost) == (2 * len(keys), len(keys), 0)


def test_dotted_names_in_a_tar_have_their_own_side_files(tmp_path):
    members = {
        f"im.{n}.{kind}": data for n in range(3) for kind, data in (("png", IMAGES[n]), ("txt", b"%d" % n))
    }
    source = write_tree(tmp_path / "source", {"0.tar": tar_of(members)})
    assert read(source, passthrough=["txt"])["txt"].to_pylist() == ["0", "1", "2"]


@pytest.mark.may_warn("files_skipped")
def test_img2datasets_table_follows_its_tar(tmp_path):
    keys = [f"{n:09}" for n in range(4)]
    shard = tar_of({f"{key}.png": IMAGES[0] for key in keys[:3]})
    source = write_tree(tmp_path / "source", {"00000.tar": shard, "00000_stats.json": "{}"})
    put_table(source / "00000.parquet", {"key": keys, "status": ["success"] * 3 + ["failed"]})
    summary = exported(source, tmp_path, [keys[1]])
    assert pq.read_table(tmp_path / "out/00000.parquet")["key"].to_pylist() == [keys[0], *keys[2:]]
    assert sum(summary.files.values()) == 3


def test_a_row_with_several_images_stays_aligned_and_takes_them_along(tmp_path):
    source = write_tree(tmp_path / "source", {f"files/{n}.png": IMAGES[n] for n in range(4)})
    cells = [{"bytes": None, "path": f"files/{n}.png"} for n in range(4)]
    put_table(source / "a.parquet", {"images": [cells[:2], cells[2:]], "captions": [["a", "b"], ["c", "d"]]})
    exported(source / "a.parquet", tmp_path, ["#0#0", "#1#"])
    (row,) = pq.read_table(tmp_path / "out/a.parquet").to_pylist()
    assert ([cell["bytes"] for cell in row["images"]], row["captions"]) == (IMAGES[:2], ["a", "b"])

    lines = [json.dumps({"images": [f"files/{n}.png" for n in pair]}) + "\n" for pair in ((0, 1), (2, 3))]
    (source / "set.jsonl").write_text("".join(lines))
    summary = exported(source / "set.jsonl", tmp_path / "lines", ["0.png", "2.png", "3.png"])
    assert tree(tmp_path / "lines/out") == {
        "set.jsonl": lines[0].encode(),
        **{f"files/{n}.png": IMAGES[n] for n in (0, 1)},
    }
    assert (summary.rows, summary.with_sample) == (2, 1)


def test_a_list_comes_along_with_its_columns_and_its_images_side_files(tmp_path):
    files = {f"train/{name}.{kind}": IMAGES[0] for name in ("ab", "cd", "ef") for kind in ("png", "xml")}
    source = write_tree(tmp_path / "source", files | {"labels.csv": "ImageID,label\nab,x\ncd,y\n"})
    exported(source / "labels.csv", tmp_path, ["ab.png"], image_column="ImageID", image_root=source / "train")
    assert tree(tmp_path / "out") == {
        "labels.csv": b"ImageID,label\ncd,y\n",
        "train/cd.png": IMAGES[0],
        "train/cd.xml": IMAGES[0],
    }


@pytest.mark.may_warn("files_not_exported")
def test_bids(tmp_path):
    def files(subjects):
        result = {
            "README": "Text",
            "T1w.json": '{"EchoTime": 0.003}',
            "task-x_bold.json": '{"RepetitionTime": 2}',
        }
        result |= {".bidsignore": "extra", "stimuli/face.png": IMAGES[0], "dwi.bval": "0 1000"}
        result["dataset_description.json"] = '{"Name": "a", "BIDSVersion": "1.10.0"}'
        result["participants.tsv"] = "participant_id\tage\n" + "".join(f"{name}\t30\n" for name in subjects)
        for name, runs in subjects.items():
            scans = [f"anat/{name}_T1w", *(f"func/{name}_task-x_run-{run}_bold" for run in runs)]
            result[f"{name}/{name}_scans.tsv"] = "filename\n" + "".join(f"{scan}.nii.gz\n" for scan in scans)
            for path in (*scans, f"anat/{name}_mod-T1w_defacemask", f"fmap/{name}_dir-AP_epi"):
                result[f"{name}/{path}.nii.gz"] = nifti
            result |= {f"{name}/func/{name}_task-x_run-{run}_events.tsv": "onset\n1\n" for run in runs}
            result[f"derivatives/prep/{name}/anat/{name}_desc-brain_mask.nii.gz"] = nifti
        return result

    nifti = save_nifti(tmp_path / "a.nii.gz", phantom()).read_bytes()
    source = write_tree(tmp_path / "source", files({"sub-01": [1, 2], "sub-02": [1]}))
    summary = exported(source, tmp_path, ["sub-02", "run-2"])
    assert tree(tmp_path / "out") == tree(write_tree(tmp_path / "expected", files({"sub-01": [1]})))
    assert (summary.scans, sum(summary.files.values())) == (2, len(tree(source)))
    layout = BIDSLayout(tmp_path / "out")
    (bold,) = layout.get(suffix="bold", extension=".nii.gz")
    assert (layout.get_subjects(), bold.get_metadata()) == (["01"], {"RepetitionTime": 2})
    exported(source / "sub-*/func/*_bold.nii.gz", tmp_path / "pattern", ["sub-02", "run-2"])
    (bold,) = BIDSLayout(tmp_path / "pattern/out").get(suffix="bold", extension=".nii.gz")
    assert bold.get_metadata() == {"RepetitionTime": 2} and not any(
        "sub-02" in name for name in tree(tmp_path / "pattern/out")
    )
    exported(source, tmp_path / "all")
    assert tree(tmp_path / "all/out") == tree(source)


def test_nnunet(tmp_path):
    for case in ("a_1", "b_2"):
        save_nifti(tmp_path / f"source/imagesTr/{case}_0000.nii.gz", phantom())
        save_nifti(tmp_path / f"source/labelsTr/{case}.nii.gz", phantom())
    (tmp_path / "source/dataset.json").write_text('{"numTraining": 2}')
    exported(tmp_path / "source", tmp_path, ["a_1"], patient_pattern="(.+)")
    assert sorted(tree(tmp_path / "out")) == [
        "dataset.json",
        "imagesTr/b_2_0000.nii.gz",
        "labelsTr/b_2.nii.gz",
    ]
    assert json.loads((tmp_path / "out/dataset.json").read_text()) == {"numTraining": 1}


def test_a_zips_names_keep_their_bytes(tmp_path):
    names = ["café.png".encode(), "写真.png".encode("shift-jis"), b"gone.png"]
    data = zip_of({chr(65 + n) * len(name): IMAGES[n] for n, name in enumerate(names)}, zipfile.ZIP_DEFLATED)
    for n, name in enumerate(names):
        data = data.replace(bytes([65 + n]) * len(name), name)
    source = write_tree(tmp_path / "source", {"a.zip": data})
    assert read(source)["id"][0].as_py().endswith("#café.png")
    exported(source, tmp_path, ["gone"])
    headers = zipfile.ZipFile(tmp_path / "out/a.zip").infolist()
    assert [(header.filename.encode("cp437"), header.flag_bits) for header in headers] == [
        (name, 0) for name in names[:2]
    ]


def test_a_tars_folders_links_and_times_stay(tmp_path):
    folder = write_tree(tmp_path / "set", {"a/0.png": IMAGES[0], "a/0.txt": "same", "a/1.png": IMAGES[1]})
    (folder / "a/1.txt").hardlink_to(folder / "a/0.txt")
    (folder / "latest").symlink_to("a")
    with tarfile.open(tmp_path / "set.tar", "w") as archive:
        archive.add(folder, ".")
    exported(tmp_path / "set.tar", tmp_path, ["0.png"])
    with tarfile.open(tmp_path / "out/set.tar") as archive:
        assert archive.getnames() == [".", "./a", "./a/1.png", "./a/1.txt", "./latest"]
        assert (archive.extractfile("./a/1.txt").read(), archive.getmember("./latest").linkname) == (
            b"same",
            "a",
        )
        assert archive.getmember("./a/1.png").mtime == (folder / "a/1.png").stat().st_mtime


def test_words_between_dots_are_plain_names_if_each_image_has_its_side_file(tmp_path):
    members = {
        f"car.{view}.{kind}": data
        for view in ("front", "back")
        for kind, data in (("png", IMAGES[0]), ("xml", b"<a/>"))
    }
    source = write_tree(tmp_path / "source", {"0.tar": tar_of(members), "0.idx": "0 512"})
    with pytest.warns(Note, match=r"shards that have lost rows.*0\.idx"):
        exported(source, tmp_path, ["front"])
    assert samples_in(tmp_path / "out/0.tar") == {"car": ["back.png", "back.xml"]}


@pytest.mark.parametrize("line", ["{}\n", "{};cat\n"])
def test_ids_with_no_header(tmp_path, line):
    files = {f"train/{name}.png": IMAGES[0] for name in ("ab", "cd", "ef")}
    files["ids.csv"] = "".join(map(line.format, ("ab", "cd", "ef")))
    exported(write_tree(tmp_path / "source", files), tmp_path, ["ab.png", "ef.png"])
    assert (tmp_path / "out/ids.csv").read_text() == line.format("cd")
