import json

import pytest
from scans import phantom, save_nifti, save_series
from sources import read

from forte_ray import InputError, Note
from forte_ray.inputs.mri.layouts import contrast_in
from forte_ray.inputs.mri.patients import patients_by_path
from forte_ray.storage.addresses import locate

pytestmark = pytest.mark.filterwarnings("ignore::forte_ray.Note")
VOXELS = phantom()


@pytest.mark.parametrize(
    "people",
    [
        ["sub-01/ses-1/anat/t1 sub-01/ses-2/anat/t1", "sub-02/ses-1/anat/t1"],
        ["sub-01/t1_PAT2 sub-01/case1", "sub-02/case1"],
        ["case_7_t1 case_7_t2", "case_8_t1"],
        ["patient01/t1_PAT2 patient01/t2", "patient02/t1_PAT2"],
        ["patient01/t1 patient01/scout"],
        ["a/t1 a/t2", "b/t1"],
        ["case_1_study/scan0", "case_1_study/scan1"],
        ["imagesTr/BR_001_0000 imagesTr/BR_001_0001", "imagesTr/BR_002_0000", "imagesTs/BR_003_0000"],
        ["in/BR_001_0000 in/BR_001_0001", "in/BR_002_0000"],
        ["imagesTr/lung_001", "imagesTr/lung_002", "imagesTs/lung_003"],
        ["scan_0000", "scan_0001", "scan_0002"],
        ["IXI002-Guys-T1 IXI002-Guys-T2", "IXI012-HH-T1"],
        ["T1/001 T2/001", "T1/002"],
        ["train/001", "train/002", "test/003"],
        ["BraTS_001/BraTS_001_flair BraTS_001/BraTS_001_t1ce", "BraTS_002/BraTS_002_flair"],
    ],
)
def test_patients_come_from_paths(people):
    files, truth = zip(
        *((locate(f"/d/{name}.nii.gz"), own) for own in people for name in own.split()), strict=True
    )
    found = [patient.name for patient in patients_by_path(files)]
    assert list(map(found.index, found)) == list(map(truth.index, truth))


def test_contrasts_come_from_paths():
    names = {
        "sub-1_run-2_T2starw.nii": "T2starw",
        "imagesTr/a_0002.nii": "channel 0002",
        "a_t1ce.nii.gz": "T1c",
    }
    for name, contrast in (names | {"FLAIR/1.mgz": "FLAIR", "part1.nii": None}).items():
        assert contrast_in(f"/d/{name}") == contrast


def test_a_pattern_overrides_paths_and_headers_and_the_way_is_told(tmp_path):
    save_series(tmp_path / "A-1", VOXELS)
    save_series(tmp_path / "B-1", VOXELS, series="1.9")
    save_nifti(tmp_path / "B-2.nii", VOXELS)
    with pytest.warns(Note, match="2 patient.* in 3 scan .* by their headers and their names"):
        read(tmp_path)
    assert read(tmp_path, patient_pattern=r"/([AB])-\d")["patient"].to_pylist()[::6] == list("ABB")
    for pattern in ("(", "A"):
        with pytest.raises(InputError, match="Can't use the patient pattern"):
            read(tmp_path, patient_pattern=pattern)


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
        table = read(tmp_path, kept=columns[3:])
    assert [list(row.values()) for row in table.select(columns).to_pylist()[::6]] == [
        ["sub-01", "ses-a", "T1w", "Köln", "Own"],
        ["sub-02", None, "FLAIR", None, None],
        ["sub-03", None, "T1w", None, "Inherited"],
    ]
    with pytest.raises(InputError, match="has no column PatientName"):
        read(tmp_path, kept=["PatientName"])
    assert len(read(tmp_path / "derivatives")) == len(read(tmp_path / "labelsTr")) == 6
    assert read(tmp_path / "sub-*/anat/*_T1w.nii.gz", kept=["site"])["site"].to_pylist() == [None] * 6
