"""An export loads in its real reader, with true counts and the same class numbers in every split."""

import io
import json
import zipfile

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pydicom
import pytest
import webdataset
import yaml
from bids import BIDSLayout
from helpers.exports import export_here, exported, judged, tree, write_tree
from helpers.samples import encoded, picture
from helpers.scans import dicom_slice, phantom, save_nifti
from helpers.sources import tar_of, zip_of
from pycocotools.coco import COCO
from pydicom.fileset import FileSet

from forte_ray import InputError, Note

pytestmark = pytest.mark.may_warn("files_skipped")

IMAGE = encoded(picture(0), "JPEG")


@pytest.mark.parametrize("root", ["../datasets/set", "{source}", "C:\\sets\\set"])
@pytest.mark.parametrize("file", ["data.yaml", "configs/data.yaml"])
def test_ultralytics_is_led_to_the_export(tmp_path, root, file):
    config = {
        "path": root.format(source=tmp_path / "set"),
        "train": "images/train",
        "val": ["images/val"],
        "nc": 1,
    }
    files = {f"images/{split}/{n}.jpg": IMAGE for split in ("train", "val") for n in range(2)}
    exported(write_tree(tmp_path / "set", files | {file: yaml.safe_dump(config)}), tmp_path, ["train/1."])
    written = yaml.safe_load((file := tmp_path / "out" / file).read_text())
    # With no `path`, Ultralytics starts at the file's own folder.
    assert "path" not in written and written["nc"] == 1
    assert (file.parent / written["train"]).resolve() == tmp_path / "out/images/train"
    assert (file.parent / written["val"][0]).resolve() == tmp_path / "out/images/val"


def test_a_class_that_is_emptied_in_one_split_keeps_its_number(tmp_path):
    files = {
        f"{split}/{kind}/{split}{kind}.jpg": IMAGE
        for split in ("train", "val")
        for kind in ("ant", "bee", "cat")
    }
    with pytest.warns(Note, match="lost all their images in one split, such as val/bee"):
        summary = exported(write_tree(tmp_path / "set", files), tmp_path, ["valbee"])
    # torchvision numbers the folders in their order.
    classes = [
        sorted(path.name for path in (tmp_path / "out" / split).iterdir()) for split in ("train", "val")
    ]
    assert classes == [["ant", "bee", "cat"]] * 2 and "val/bee" in str(summary)


def test_webdataset_has_no_hole_and_true_counts(tmp_path):
    shards = [f"{n:05d}.tar" for n in range(3)]
    files = {name: tar_of({f"{name[4]}{n}.jpg": IMAGE for n in range(2)}) for name in shards}
    split = {"name": "train", "filenames": shards, "shard_lengths": [2] * 3, "num_samples": 6}
    files["sizes.json"] = json.dumps(dict.fromkeys(shards, 2))
    files["_info.json"] = json.dumps({"splits": {"train": split}})
    files["00002_stats.json"] = json.dumps(
        {"count": 5, "successes": 2, "status_dict": {"success": 2, "404": 3}}
    )
    exported(write_tree(tmp_path / "set", files), tmp_path, ["00001.tar", "#21."])
    samples = webdataset.WebDataset(f"{tmp_path}/out/{{00000..00002}}.tar", shardshuffle=False)
    assert [sample["__key__"] for sample in samples] == ["00", "01", "20"]
    counts = {
        name: json.loads(data) for name, data in tree(tmp_path / "out").items() if name.endswith(".json")
    }
    assert (
        list(counts["sizes.json"].values())
        == counts["_info.json"]["splits"]["train"]["shard_lengths"]
        == [2, 0, 1]
    )
    assert counts["_info.json"]["splits"]["train"]["num_samples"] == 3
    assert counts["00002_stats.json"] == {"count": 4, "successes": 1, "status_dict": {"success": 1, "404": 3}}
    assert len(judged(tmp_path / "out", tmp_path / "again").readers) >= 2


def loaded(folder):
    return datasets.load_dataset(str(folder), cache_dir=str(folder.parent / "cache"))


def test_a_hugging_face_set_loads_without_a_split_that_has_lost_all(tmp_path):
    files = {}
    for split in ("train", "test"):
        pq.write_table(pa.table({"id": [f"{split}-0"], "image": [IMAGE]}), file := io.BytesIO())
        files[f"data/{split}-00000-of-00001.parquet"] = file.getvalue()
    splits = [{"split": split, "path": f"data/{split}-*"} for split in ("train", "test")]
    files["README.md"] = (
        f"---\n{yaml.safe_dump({'configs': [{'config_name': 'default', 'data_files': splits}]})}---\nHi"
    )
    exported(write_tree(tmp_path / "set", files), tmp_path, ["test-0"])
    assert loaded(tmp_path / "out").num_rows == {"train": 1}


@pytest.mark.parametrize(("name", "packed"), [("images.tar", tar_of), ("images.zip", zip_of)])
def test_datasets_loads_the_images_of_one_archive(tmp_path, name, packed):
    exported(
        write_tree(tmp_path / "set", {name: packed({f"{n}.jpg": IMAGE for n in range(3)})}), tmp_path, ["#1."]
    )
    assert loaded(tmp_path / "out").num_rows == {"train": 2}


def test_annotations_in_an_archive_of_their_own_are_filtered(tmp_path):
    images = [{"id": n, "file_name": f"{n}.jpg"} for n in range(3)]
    boxes = [{"id": n, "image_id": n, "category_id": 1} for n in range(3)]
    files = {
        "val2017.zip": zip_of({f"val2017/{n}.jpg": IMAGE for n in range(3)}),
        "boxes.zip": zip_of(
            {"annotations/val.json": json.dumps({"images": images, "annotations": boxes}).encode()}
        ),
        "grades.csv": "file,grade\n0.jpg,a\n1.jpg,b\n2.jpg,c\n",
    }
    exported(write_tree(tmp_path / "set", files), tmp_path, ["/1."])
    coco = COCO(zipfile.ZipFile(tmp_path / "out/boxes.zip").extract("annotations/val.json", tmp_path))
    assert list(coco.imgs) == list(coco.anns) == [0, 2]
    assert (tmp_path / "out/grades.csv").read_text() == "file,grade\n0.jpg,a\n2.jpg,c\n"


def test_a_dicomdir_names_no_dropped_patient(tmp_path):
    medium = FileSet()
    for patient, name in enumerate(["Kept^One", "Dropped^Two", "Kept^Three"]):
        about = {"PatientID": f"P{patient}", "PatientName": name, "StudyInstanceUID": f"2.25.{patient + 1}"}
        about |= {
            "StudyDate": "20260101",
            "StudyTime": "1200",
            "StudyID": "1",
            "Modality": "MR",
            "SeriesNumber": 1,
        }
        for k in range(3):
            numbers = {"InstanceNumber": k + 1, "SOPInstanceUID": f"2.25.{patient + 1}.1.{k + 1}"}
            plane = phantom(patient)[:, :, k]
            medium.add(dicom_slice(plane, (0, 0, k), series=f"2.25.{patient + 1}.1", **about, **numbers))
    medium.write(tmp_path / "set")
    exported(tmp_path / "set", tmp_path, ["PT000001"])
    assert not any(b"Dropped" in data for data in tree(tmp_path / "out").values())
    again = FileSet(pydicom.dcmread(tmp_path / "out/DICOMDIR"))
    assert sorted(instance.load().PatientID for instance in again) == ["P0"] * 3 + ["P2"] * 3


def test_a_field_map_is_intended_only_for_exported_scans(tmp_path):
    nifti = save_nifti(tmp_path / "a.nii", phantom()).read_bytes()
    scans = [f"func/sub-1_task-rest_run-{n}_bold.nii" for n in (1, 2)]
    files = {f"sub-1/{name}": nifti for name in (*scans, "fmap/sub-1_dir-PA_epi.nii")}
    files["sub-1/fmap/sub-1_dir-PA_epi.json"] = json.dumps(
        {"IntendedFor": [scans[0], f"bids::sub-1/{scans[1]}"]}
    )
    files["dataset_description.json"] = json.dumps({"Name": "A", "BIDSVersion": "1.9.0"})
    exported(write_tree(tmp_path / "set", files), tmp_path, ["run-2"])
    (field_map,) = BIDSLayout(tmp_path / "out").get(suffix="epi", extension=".nii")
    assert field_map.get_metadata()["IntendedFor"] == scans[:1]


def test_the_groups_of_another_run_are_refused(tmp_path):
    judged(write_tree(tmp_path / "set", {"a.jpg": IMAGE}), tmp_path / "run")
    (choices := tmp_path / "choices.csv").write_text(
        f"id,suspect_group,choice,forte_run\n,1,accept,{tmp_path}/other\n"
    )
    with pytest.raises(InputError, match="chooses groups of suspects of"):
        export_here(tmp_path / "run", tmp_path / "out", choices=choices)


def test_a_corrected_image_moves_to_its_class_whatever_the_headers_and_the_folders(tmp_path):
    files = {f"{kind}/part_{n}/{kind}{n}.jpg": IMAGE for kind in ("ant", "bee") for n in (1, 2)}
    judged(source := write_tree(tmp_path / "set", files), tmp_path / "run")
    lines = f"ID,Choice,Corrected Label,Label Column\n{source}/ant/part_2/ant2.jpg,,bee,folder\n"
    (choices := tmp_path / "choices.csv").write_text(lines)
    assert export_here(tmp_path / "run", tmp_path / "out", choices=choices).relabelled == 1
    assert "bee/part_2/ant2.jpg" in tree(tmp_path / "out")
