"""What BIDS, DICOM, NIfTI and NRRD say of their files."""

import json

import nibabel
import nrrd
import numpy as np
import pytest
from helpers.exports import exported, tree
from helpers.scans import dicom_slice, phantom, save_dicom, save_nifti, save_series, slices_of
from helpers.sources import read

from forte_ray import Note

pytestmark = pytest.mark.may_warn("patients_guessed")

VOXELS = phantom()
PLANES = (1, 0, 0, 0, 1, 0), (0, 1, 0, 0, 0, -1), (1, 0, 0, 0, 0, -1)


@pytest.mark.parametrize(
    ("planes", "tags"),
    [
        (3, {}),
        (1, {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}),
        (1, {"SeriesDescription": "AAHead_Scout"}),
    ],
)
def test_localisers_are_left_out_and_are_exported_with_their_study(tmp_path, planes, tags):
    for patient in "ab":
        study = tmp_path / "source" / patient
        save_series(study / "2", VOXELS, PatientID=patient)
        for number, axes in enumerate(PLANES[:planes]):
            file = dicom_slice(VOXELS[..., 0], (0, 0, 0), axes=axes, series="1.9", PatientID=patient, **tags)
            save_dicom(study / f"1/{number}.dcm", file)
    with pytest.warns(Note, match=f"Left out {2 * planes} file.* of localisers"):
        assert len(read(tmp_path / "source")["volume"].unique()) == 2
        exported(tmp_path / "source", tmp_path, ["source/b/"])
    assert tree(tmp_path / "out/a") == tree(tmp_path / "source/a") and not (tmp_path / "out/b").exists()
    assert len(read(tmp_path / "source/a/1")["volume"].unique()) == planes


def test_a_series_with_no_positions_is_in_the_order_of_its_numbers(tmp_path):
    for name, number in enumerate([3, 0, 5, 1, 4, 2]):
        file = dicom_slice(VOXELS[..., number].T, (0, 0, 0), InstanceNumber=number + 1)
        del file.ImagePositionPatient
        save_dicom(tmp_path / f"numbered/{name}.dcm", file)
    assert len(read(tmp_path / "numbered")["volume"].unique()) == 1
    assert np.array_equal(
        slices_of(tmp_path / "numbered"), slices_of(save_series(tmp_path / "placed", VOXELS))
    )


@pytest.mark.parametrize("suffix", ["", ".dcm"])
@pytest.mark.parametrize("size", [0, 100, 300, -100])
@pytest.mark.parametrize("place", [0, 3])
def test_a_cut_file_is_a_failed_part_of_its_series(tmp_path, suffix, size, place):
    files = [file.rename(f"{file}{suffix}") for file in sorted(save_series(tmp_path, VOXELS).iterdir())]
    files[place].write_bytes(files[place].read_bytes()[:size])
    table = read(tmp_path)
    assert (
        len(table["volume"].unique()),
        table["volume"].null_count,
        len(table),
        table["error"].null_count,
    ) == (1, 0, 6, 5)


@pytest.mark.parametrize(
    "name",
    ["labelsVa/a", "a_defacemask", "patient1_frame01_gt", "aparc+aseg", "mri/aparc.a2009s+aseg", "wmparc"],
)
def test_label_volumes_are_left_out(tmp_path, name):
    save_nifti(tmp_path / "scan.nii", VOXELS)
    save_nifti(tmp_path / f"{name}.nii.gz", VOXELS)
    with pytest.warns(Note, match="Left out 1 derivative"):
        assert read(tmp_path)["volume"].unique().to_pylist() == [f"{tmp_path}/scan.nii"]


def test_bids_labels_contrasts_and_inheritance(tmp_path):
    scans = [
        "sub-A+1/ses-x/anat/sub-A+1_ses-x_acq-fast_T1w",
        "sub-A+2/anat/sub-A+2_ce-gad_T1w",
        "sub-B/anat/sub-B_T1w",
    ]
    for name in [*scans, "extra/template_T1w"]:
        save_nifti(tmp_path / f"{name}.nii", VOXELS)
    sides = {
        "T1w": "top",
        "ce-gad_T1w": "entity",
        "T2w": "other",
        "sub-A+1/ses-x/sub-A+1_ses-x_T1w": "session",
    }
    for name, maker in (sides | {"dataset_description": ""}).items():
        (tmp_path / f"{name}.json").write_text(json.dumps({"Manufacturer": maker}))
    with pytest.warns(Note, match="Left out 1 derivative.*template"):
        table = read(tmp_path, passthrough=["Manufacturer"])
    assert table.select(["patient", "contrast", "Manufacturer"]).take([0, 6, 12]).to_pydict() == {
        "patient": ["sub-A+1", "sub-A+2", "sub-B"],
        "contrast": ["T1w", "T1c", "T1w"],
        "Manufacturer": ["session", "entity", "top"],
    }


@pytest.mark.parametrize(("unit", "size"), [("meter", 0.001), ("micron", 1000)])
def test_niftis_units(tmp_path, unit, size):
    image = nibabel.Nifti1Image(VOXELS, np.diag([-size, -size, 3 * size, 1]))
    image.header.set_xyzt_units(unit, "sec")
    nibabel.save(image, tmp_path / "a.nii")
    expected = read(save_nifti(tmp_path / "mm.nii", VOXELS))["scan_geometry"].to_pylist()
    np.testing.assert_allclose(read(tmp_path / "a.nii")["scan_geometry"].to_pylist(), expected, rtol=1e-5)


def test_nrrds_kinds(tmp_path):
    nrrd.write(str(tmp_path / "plain.nrrd"), VOXELS)
    nrrd.write(str(tmp_path / "list.nrrd"), np.stack([VOXELS, VOXELS]), {"kinds": ["list", *["domain"] * 3]})
    assert np.array_equal(
        slices_of(tmp_path / "list.nrrd"), np.tile(slices_of(tmp_path / "plain.nrrd"), (2, 1, 1))
    )
    colours = np.random.default_rng(0).integers(0, 256, (3, 24, 20), np.uint8)
    nrrd.write(str(tmp_path / "colour.nrrd"), colours, {"kinds": ["RGB-color", "space", "space"]})
    assert np.array_equal(slices_of(tmp_path / "colour.nrrd"), [colours.T])
