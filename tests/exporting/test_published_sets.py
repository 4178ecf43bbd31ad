"""Layouts that published sets and labelling tools have. Each is a function from its images' numbers to its files."""

import json
import zipfile
from decimal import Decimal

import polars as pl
import pytest
from helpers.exports import exported, tree, write_tree
from helpers.samples import encoded, picture
from helpers.scans import phantom, save_nifti
from helpers.sources import zip_of

pytestmark = pytest.mark.may_warn("files_skipped")

IMAGE = encoded(picture(0))


def each(numbers, *names):
    return {
        name.format(n=n): IMAGE if name.endswith(("png", "jpg", "JPEG")) else b"%d" % n
        for n in numbers
        for name in names
    }


def lines(numbers, line, header=""):
    return (header + "".join(line.format(n=n) + "\n" for n in numbers)).encode()


def as_json(**content):
    return json.dumps(content).encode()


def yolo_with_nested_folders_and_windows_paths(numbers):
    files = each(numbers, "images/train/a/b/x{n}.jpg", "labels/train/a/b/x{n}.txt")
    files |= each(range(4), "images/val/a/b/x{n}.jpg", "labels/val/a/b/x{n}.txt")
    return files | {
        "train.txt": lines(numbers, r"D:\My sets\yolo\images\train\a\b\x{n}.jpg")
    }, "train/a/b/x1."


def cvats_darknet_form(numbers):
    files = each(numbers, "obj_train_data/frame_{n}.jpg", "obj_train_data/frame_{n}.txt")
    return files | {
        "train.txt": lines(numbers, "data/obj_train_data/frame_{n}.jpg"),
        "obj.names": b"car\n",
    }, "frame_1."


def lvis_with_only_addresses(numbers):
    images = [{"id": n, "coco_url": f"http://images.example.org/train2017/{n:012}.jpg"} for n in numbers]
    annotations = as_json(images=images, annotations=[{"id": 9 - n, "image_id": n} for n in numbers])
    return each(numbers, "coco/train2017/{n:012}.jpg") | {"lvis_v1_train.json": annotations}, "01.jpg"


def coco_panoptic(numbers):
    images = [{"id": f"i{n}", "file_name": f"{n}.jpg"} for n in numbers]
    segments = [{"image_id": f"i{n}", "file_name": f"{n}.png", "segments_info": [{"id": 1}]} for n in numbers]
    files = each(numbers, "val2017/{n}.jpg", "annotations/panoptic_val2017/{n}.png")
    return files | {
        "annotations/panoptic_val2017.json": as_json(images=images, annotations=segments)
    }, "/1.jpg"


def imagenet_with_boxes(numbers):
    files = each(numbers, "Data/CLS-LOC/train/n01/n01_{n}.JPEG", "Annotations/CLS-LOC/train/n01/n01_{n}.xml")
    files["ImageSets/CLS-LOC/train_cls.txt"] = lines(numbers, "n01/n01_{n} {n}")
    return files | {
        "LOC_train_solution.csv": lines(numbers, "n01_{n},n01 1 2 3 4", "ImageId,PredictionString\n")
    }, "n01_1."


def cityscapes(numbers):
    labels = (
        f"gtFine/train/ulm/ulm_{{n}}_19_gtFine_{kind}"
        for kind in ("labelIds.png", "color.png", "polygons.json")
    )
    return each(numbers, "leftImg8bit/train/ulm/ulm_{n}_19_leftImg8bit.png", *labels), "ulm_1_19_left"


def flickr_captions(numbers):
    captions = b"".join(lines([n], 'x{n}.jpg#0\tA dog, "running .\nx{n}.jpg#1\tA dog .') for n in numbers)
    return each(numbers, "Flicker8k_Dataset/x{n}.jpg") | {"Flickr8k.token.txt": captions}, "x1."


def llava_conversations(numbers):
    rows = [
        {"id": str(n), "image": f"coco/x{n}.jpg", "conversations": [{"value": "<image>"}]} for n in numbers
    ]
    return each(numbers, "images/coco/x{n}.jpg") | {
        "mix.json": json.dumps([*rows, {"id": "text"}]).encode()
    }, "x1."


@pytest.mark.parametrize(
    "layout",
    [
        yolo_with_nested_folders_and_windows_paths,
        cvats_darknet_form,
        lvis_with_only_addresses,
        coco_panoptic,
        imagenet_with_boxes,
        cityscapes,
        flickr_captions,
        llava_conversations,
    ],
)
def test_it_comes_out_as_if_it_never_had_the_image(tmp_path, layout):
    files, mark = layout(range(4))
    exported(write_tree(tmp_path / "source", files), tmp_path, [mark])
    assert tree(tmp_path / "out") == layout([0, 2, 3])[0]


def test_a_zipped_image_folder_with_pairs(tmp_path):
    def members(numbers):
        table = lines(numbers, '{{"input_file_name": "in/{n}.png", "output_file_name": "out/{n}.png"}}')
        return each(numbers, "in/{n}.png", "out/{n}.png") | {"metadata.jsonl": table}

    source = write_tree(tmp_path / "source", {"train.zip": zip_of(members(range(3)))})
    exported(source, tmp_path, ["in/1.", "out/1.", "#out/2."])
    with zipfile.ZipFile(tmp_path / "out/train.zip") as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == members([0, 2])


def test_polars_partitions_with_its_own_types(tmp_path):
    frame = pl.DataFrame(
        {
            "id": ["<0>", "<1>", "<2>"],
            "image": [IMAGE] * 3,
            "split": ["a", "a", "b"],
            "kind": pl.Series(["x", "y", "x"], dtype=pl.Enum(["y", "x", "unused"])),
            "price": [Decimal("1.10"), None, Decimal("2.25")],
            "box": pl.Series([[1, 2]] * 3, dtype=pl.Array(pl.Int16, 2)),
        }
    )
    frame.write_parquet(tmp_path / "source", partition_by="split")
    exported(tmp_path / "source", tmp_path, ["<1>"])
    result = pl.read_parquet(tmp_path / "out/**/*.parquet")
    assert (result.schema, result.to_dicts()) == (frame.schema, frame[[0, 2]].to_dicts())


def test_bids_with_sessions_and_diffusion(tmp_path):
    def files(sessions):
        result = {"dataset_description.json": b"{}", "phenotype/iq.tsv": b"participant_id\tiq\nsub-1\t100\n"}
        result["sub-1/sub-1_sessions.tsv"] = lines(sessions, "ses-{n}\t3", "session_id\tweeks\n")
        result |= each(
            sessions,
            *(f"sub-1/ses-{{n}}/dwi/sub-1_ses-{{n}}_dwi.{kind}" for kind in ("bval", "bvec", "json")),
        )
        for name in ("dwi/sub-1_ses-{n}_dwi", "fmap/sub-1_ses-{n}_acq-b0_dir-PA_epi"):
            result |= {f"sub-1/ses-{n}/{name.format(n=n)}.nii": nifti for n in sessions}
        return result

    nifti = save_nifti(tmp_path / "a.nii", phantom()).read_bytes()
    exported(write_tree(tmp_path / "source", files(range(3))), tmp_path, ["ses-1"])
    assert tree(tmp_path / "out") == files([0, 2])
