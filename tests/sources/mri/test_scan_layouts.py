import json
import re

import pytest
from helpers.scans import phantom, save_nifti, save_series
from helpers.sources import read

from forte_ray import InputError, Note
from forte_ray.notes import collecting
from forte_ray.sources.mri.layouts import contrast_in
from forte_ray.sources.mri.patients import patient_by_pattern, patients_by_layout
from forte_ray.sources.open_source import open_source
from forte_ray.storage.addresses import locate

VOXELS = phantom()


def layout(people):
    """Each string has one patient's scans. Returns the files, and the number of each one's patient."""
    named = [
        (locate(f"/d/{name}.nii.gz"), number) for number, scans in enumerate(people) for name in scans.split()
    ]
    return [file for file, _ in named], [number for _, number in named]


def numbered(patients):
    return [list(dict.fromkeys(patients)).index(patient) for patient in patients]


@pytest.mark.parametrize(
    "people",
    [
        ["a"],
        ["scan_0000", "scan_0001", "scan_0002"],
        ["imagesTr/amos_0500", "imagesTr/amos_0507", "imagesTr/amos_0508"],
        ["patient01/flair", "patient02/flair"],
        ["x/BraTS_001/BraTS_001_flair", "x/BraTS_002/BraTS_002_flair"],
    ],
)
def test_a_layout_with_one_reading_is_accepted(people):
    files, truth = layout(people)
    assert numbered(patients_by_layout(files)) == truth


@pytest.mark.parametrize(
    "people",
    [
        ["case_7_t1 case_7_t2", "case_8_t1"],
        ["patient01/t1_PAT2 patient01/t2", "patient02/t1_PAT2"],
        ["patient01/t1 patient01/flair"],
        ["a/t1 a/t2", "b/t1"],
        ["a/2020/x a/2021/x", "b/2020/x"],
        ["imagesTr/BR_001_0000 imagesTr/BR_001_0001", "imagesTr/BR_002_0000", "imagesTs/BR_003_0000"],
        ["imagesTr/lung_001", "imagesTr/lung_002", "imagesTs/lung_003"],
        ["IXI-T1/IXI002-Guys-T1 IXI-T2/IXI002-Guys-T2", "IXI-T1/IXI012-HH-T1"],
        ["T1/001 T2/001", "T1/002"],
        ["pre_P1 post_P1", "pre_P2"],
        ["001_P1 002_P1", "003_P2"],
        ["P01a P01b", "P02a"],
        ["BraTS_001/BraTS_001_flair BraTS_001/BraTS_001_t1ce", "BraTS_002/BraTS_002_flair"],
    ],
)
def test_any_other_is_refused_with_the_right_pattern_among_those_offered(people):
    files, truth = layout(people)
    with pytest.raises(InputError, match="don't settle") as refusal:
        patients_by_layout(files)
    offered = re.findall(r"--patient-pattern '(.*?)' gives (\d+)", str(refusal.value))
    readings = [numbered([patient_by_pattern(file, pattern) for file in files]) for pattern, _ in offered]
    assert truth in readings
    assert [max(reading) + 1 for reading in readings] == [int(count) for _, count in offered]


def test_only_a_guess_is_warned_of(tmp_path):
    for name in ("bids/sub-01/ses-1/t1", "bids/sub-01/ses-2/t1", "bids/sub-02/t1", "flat/1", "flat/2"):
        save_nifti(tmp_path / f"{name}.nii", VOXELS)
    assert read(tmp_path / "bids")["patient"].to_pylist()[::6] == ["sub-01", "sub-01", "sub-02"]
    with pytest.warns(Note, match="one patient for each"):
        assert read(tmp_path / "flat")["patient"].to_pylist()[::6] == ["1", "2"]


@pytest.mark.parametrize("name", ["participants.tsv", "T1w.json"])
@pytest.mark.parametrize("part", ["", "sub-01", "sub-*/anat/*.nii"])
def test_the_files_that_describe_a_bids_set_are_part_of_its_identity(tmp_path, name, part):
    save_nifti(tmp_path / "sub-01/anat/sub-01_T1w.nii", VOXELS)
    (tmp_path / "participants.tsv").write_text("participant_id\tsite\nsub-01\tA\n")
    (tmp_path / "T1w.json").write_text("{}")
    with collecting(silent=True):
        before = open_source(tmp_path / part).identity()
        (tmp_path / name).write_text((tmp_path / name).read_text() + "\n")
        assert open_source(tmp_path / part).identity() != before


def test_contrasts_come_from_paths():
    names = {
        "sub-1_run-2_T2starw.nii": "T2starw",
        "imagesTr/a_17_0002.nii": "channel 0002",
        "imagesTr/amos_0507.nii": None,
        "a_t1ce.nii.gz": "T1c",
    }
    for name, contrast in (names | {"FLAIR/1.mgz": "FLAIR", "part1.nii": None}).items():
        assert contrast_in(f"/d/{name}") == contrast


def test_a_pattern_overrides_paths_and_headers(tmp_path):
    save_series(tmp_path / "A-1", VOXELS)
    save_series(tmp_path / "B-1", VOXELS, series="1.9")
    save_nifti(tmp_path / "B-2.nii", VOXELS)
    assert len(read(tmp_path)["patient"].unique()) == 2
    assert read(tmp_path, patient_pattern=r"/([AB])-\d")["patient"].to_pylist()[::6] == list("ABB")
    for pattern in ("(", "A"):
        with pytest.raises(InputError, match="Can't use the patient pattern"):
            read(tmp_path, patient_pattern=pattern)


@pytest.mark.may_warn("files_skipped", "missing_column")
def test_bids(tmp_path):
    scans = ["sub-01/ses-a/anat/sub-01_ses-a_T1w", "sub-02/anat/sub-02_FLAIR", "sub-03/anat/sub-03_T1w"]
    others = ["sub-02/fmap/sub-02_epi", "sub-02/anat/sub-02_dseg", "derivatives/prep/sub-02/anat/sub-02_T1w"]
    for name in [*scans, *others, "derivatives/prep/sub-02/anat/sub-02_desc-brain_mask", "labelsTr/a"]:
        save_nifti(tmp_path / f"{name}.nii.gz", VOXELS)
    (tmp_path / "participants.tsv").write_text(
        "participant_id\tsite\r\nsub-01\tKöln\r\nsub-02\tn/a\r\n", "utf-8-sig"
    )
    (tmp_path / "dataset_description.json").write_text("{}")
    (tmp_path / f"{scans[0]}.json").write_text(json.dumps({"Manufacturer": "Own", "PatientName": "Testcase"}))
    (tmp_path / "T1w.json").write_text(json.dumps({"Manufacturer": "Inherited"}))

    columns = ["subject", "session", "contrast", "site", "Manufacturer"]
    with pytest.warns(Note, match="Left out 5 derivative"):
        table = read(tmp_path, passthrough=columns[3:])
    assert [list(row.values()) for row in table.select(columns).to_pylist()[::6]] == [
        ["sub-01", "ses-a", "T1w", "Köln", "Own"],
        ["sub-02", None, "FLAIR", None, None],
        ["sub-03", None, "T1w", None, "Inherited"],
    ]
    with pytest.raises(InputError, match="has no column PatientName"):
        read(tmp_path, passthrough=["PatientName"])
    assert len(read(tmp_path / "derivatives")) == len(read(tmp_path / "labelsTr")) == 6
    assert read(tmp_path / "sub-*/anat/*_T1w.nii.gz", passthrough=["site"])["site"].to_pylist() == [None] * 6
