import gzip
import json
import shutil

import nibabel
import numpy as np
import pydicom
import pytest
from helpers.samples import encoded, picture
from helpers.scans import (
    PERSON,
    by_hand,
    dicom_object,
    dicom_slice,
    phantom,
    save_dicom,
    save_nifti,
    save_series,
    slices_of,
)
from helpers.sources import read
from pydicom import uid
from pydicom.encaps import encapsulate

from forte_ray import InputError
from forte_ray.sources.open_source import open_source
from forte_ray.sources.plan_reads import plan_reads

VOXELS = phantom()


EXPECTED = by_hand(VOXELS)


def test_dicom_and_nifti_give_the_documented_slices(tmp_path):
    np.testing.assert_array_equal(slices_of(save_series(tmp_path / "series", VOXELS)), EXPECTED)
    for name, kind in [("a.nii", nibabel.Nifti1Image), ("b.nii.gz", nibabel.Nifti2Image)]:
        np.testing.assert_array_equal(slices_of(save_nifti(tmp_path / name, VOXELS, kind)), EXPECTED)
    np.testing.assert_array_equal(slices_of((tmp_path / "b.nii.gz").rename(tmp_path / "bare")), EXPECTED)


@pytest.mark.parametrize(
    "turns", [[[0, -1], [1, 1], [2, -1]], [[2, 1], [0, -1], [1, 1]], [[1, -1], [2, -1], [0, -1]]]
)
def test_the_order_in_which_voxels_are_stored_changes_nothing(tmp_path, turns):
    stored = nibabel.load(save_nifti(tmp_path / "a.nii", VOXELS)).as_reoriented(np.array(turns))
    nibabel.save(stored, tmp_path / "b.nii")
    np.testing.assert_array_equal(slices_of(tmp_path / "b.nii"), EXPECTED)


def test_a_sagittal_series_of_even_voxels_is_cut_axially(tmp_path):
    for i in range(VOXELS.shape[0]):
        file = dicom_slice(VOXELS[i].T[::-1], (i, 0, 5), axes=(0, 1, 0, 0, 0, -1))
        save_dicom(tmp_path / f"{i}.DCM", file)
    np.testing.assert_array_equal(slices_of(tmp_path), EXPECTED)


def test_thick_sagittal_slices_are_kept_whole(tmp_path):
    voxels = phantom(shape=(5, 20, 24))
    found = slices_of(save_nifti(tmp_path / "a.nii", voxels, spacing=(4, 1, 1)))
    np.testing.assert_array_equal(found, by_hand(voxels).transpose(2, 0, 1)[:, ::-1])


def test_monochrome1_is_inverted(tmp_path):
    series = save_series(tmp_path, 4095 - VOXELS, photometric="MONOCHROME1")
    np.testing.assert_array_equal(slices_of(series), EXPECTED)


def test_each_slices_own_slope_is_applied(tmp_path):
    for k in range(6):
        scale = {"RescaleSlope": 2.0**-k, "RescaleIntercept": -10}
        save_dicom(tmp_path / str(k), dicom_slice((VOXELS[:, :, k].T + 10) * 2**k, (0, 0, 3 * k), **scale))
    np.testing.assert_array_equal(slices_of(tmp_path), EXPECTED)


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEG2000Lossless])
def test_compressed_pixels(tmp_path, syntax):
    voxels = phantom(shape=(64, 64, 3))
    for path in save_series(tmp_path, voxels).iterdir():
        file = pydicom.dcmread(path)
        file.compress(syntax)
        file.save_as(path)
    np.testing.assert_array_equal(slices_of(tmp_path), by_hand(voxels))


def test_deflated_and_lossy_colour_files(tmp_path):
    file = dicom_slice(VOXELS[:, :, 0].T, (0, 0, 0))
    file.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    np.testing.assert_array_equal(slices_of(save_dicom(tmp_path / "a", file)), by_hand(VOXELS[:, :, :1]))

    file = dicom_object(uid.SecondaryCaptureImageStorage)
    file.set_pixel_data(np.asarray(picture(0)), "YBR_FULL", 8)
    file.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    file.PixelData = encapsulate([encoded(picture(0), "JPEG", quality=95, subsampling=0)])
    assert np.abs(slices_of(save_dicom(tmp_path / "b", file))[0] - picture(0)).mean() < 2


def test_an_old_file_with_no_preamble(tmp_path):
    file = dicom_slice(VOXELS[:, :, 0].T, (0, 0, 0))
    del file.file_meta
    file.save_as(tmp_path / "1.2.840.7", implicit_vr=True)
    np.testing.assert_array_equal(slices_of(tmp_path), by_hand(VOXELS[:, :, :1]))


def test_each_time_point_is_a_volume_with_its_own_scale(tmp_path):
    table = read(
        file := save_nifti(tmp_path / "bold.nii.gz", np.stack([VOXELS, 2 * VOXELS], axis=3)), partition_rows=2
    )
    assert table["id"].to_pylist() == [f"{file}#volume={v}#slice={k}" for v in range(2) for k in range(6)]
    assert table["slice"].to_pylist() == [*range(6)] * 2
    np.testing.assert_array_equal(slices_of(file), np.vstack([EXPECTED] * 2))
    for time in range(2):
        save_series(tmp_path / f"series/{time}", VOXELS * (1 + time), InstanceNumber=time)
    np.testing.assert_array_equal(slices_of(tmp_path / "series"), slices_of(file))


def test_empty_slices_are_left_out_and_an_empty_volume_has_a_row(tmp_path):
    padded = np.pad(VOXELS.astype(np.float32), [(0, 0), (0, 0), (2, 1)])
    padded[0, 0, 0] = np.nan
    assert read(save_nifti(tmp_path / "a.nii", padded))["slice"].to_pylist() == list(range(2, 8))
    blank = save_nifti(tmp_path / "b.nii", 0 * VOXELS)
    assert read(blank)["error"].to_pylist() == ["every slice of the volume is empty"]


@pytest.mark.may_warn("patients_guessed")
def test_damaged_files_get_rows_and_the_rest_go_on(tmp_path):
    series = save_series(tmp_path, VOXELS)
    (series / "IM0002").write_bytes((series / "IM0002").read_bytes()[:-500])
    whole = save_nifti(tmp_path / "whole.nii", np.stack([VOXELS] * 2, axis=3)).read_bytes()
    (tmp_path / "whole.nii").unlink()
    (tmp_path / "cut.nii").write_bytes(whole[:-100])
    (tmp_path / "cut.nii.gz").write_bytes(gzip.compress(whole)[:3000])
    (tmp_path / "page.dcm").write_text("<html>")
    rows = read(tmp_path).to_pylist()
    errors = {row["id"].removeprefix(f"{tmp_path}/"): row["error"] for row in rows if row["error"]}
    assert errors.keys() == {"IM0002", "cut.nii#volume=1", "cut.nii.gz#volume=0"}
    assert "can't be decoded" in errors["IM0002"]
    assert len(rows) == 5 + 6 + 3 + 1  # the page is the decoder's to refuse


def test_a_header_that_promises_too_many_voxels(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((30_000,) * 3)
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(100))
    assert "larger than the limit" in read(tmp_path)["error"][0].as_py()


def test_objects_with_no_image_are_counted(tmp_path):
    for kind in (uid.BasicTextSRStorage, uid.RawDataStorage):
        save_dicom(tmp_path / f"{kind}.dcm", dicom_object(kind))
    with pytest.raises(InputError, match="None of its files holds an image"):
        read(tmp_path)
    rows = plan_reads(open_source(save_series(tmp_path, VOXELS)))
    assert (rows.count, rows.skipped) == (6, 2)


def test_patients_are_told_apart_and_never_named(tmp_path, monkeypatch):
    save_series(tmp_path / "a", VOXELS, Manufacturer="Maker")
    save_series(tmp_path / "b", VOXELS, series="1.2.4")
    save_series(tmp_path / "c", VOXELS, PatientID="MRN-5")
    table = read(tmp_path, passthrough=["Manufacturer"])
    first, again, other = table["patient"].to_pylist()[::6]
    assert first == again != other
    assert table["Manufacturer"].to_pylist()[5:7] == ["Maker", None]
    assert not any(secret in str(table.to_pylist()) for secret in PERSON.values())
    with pytest.raises(InputError, match="has no column PatientName"):
        read(tmp_path, passthrough=["PatientName"])
    monkeypatch.setenv("FORTE_RAY_PATIENT_SECRET", "ours")
    assert first not in read(tmp_path)["patient"].to_pylist()


def test_a_list_names_series_by_their_folders(tmp_path):
    save_series(tmp_path / "a", VOXELS)
    save_nifti(tmp_path / "b.nii", VOXELS)
    (tmp_path / "list.csv").write_text("path,patient,site\na,7,north\nb.nii,7,south\n")
    table = read(tmp_path / "list.csv", passthrough=["site"])
    assert table["site"].to_pylist() == ["north"] * 6 + ["south"] * 6
    assert len(set(table["patient"].to_pylist())) == 1


@pytest.mark.parametrize("number", range(1, 10))
def test_real_transfer_syntaxes_equal_their_nifti(real_data, tmp_path, number):
    folder = real_data / "mri/dicom-transfer-syntaxes"
    found = slices_of(shutil.copy(folder / f"In/{number}.dcm", tmp_path / "IM1"))
    np.testing.assert_array_equal(found, slices_of(folder / f"Ref/{number}.nii"))


@pytest.mark.parametrize("maker", ["Philips", "Siemens"])
def test_real_multi_frame_files_equal_their_nifti(real_data, maker):
    folder = real_data / "mri/dicom-multiframe"
    np.testing.assert_array_equal(
        slices_of(folder / "In" / maker), slices_of(folder / f"{maker}*.nii", patient_pattern="(.+)")
    )


@pytest.mark.parametrize(("maker", "stated"), [("Philips", (3.805, 1.52, 12)), ("Siemens", (500, 30, 52))])
def test_enhanced_files_have_their_times_in_functional_groups(real_data, maker, stated):
    found = json.loads(read(real_data / "mri/dicom-multiframe/In" / maker)["image_properties"][0].as_py())
    assert (found["repetition_time"], found["echo_time"], found["flip_angle"]) == stated


@pytest.mark.may_warn("files_skipped")
@pytest.mark.slow
def test_every_real_scan_is_read(real_data):
    table = read(real_data / "mri", partition_rows=64, patient_pattern="(.+)/")
    assert table["error"].null_count == len(table)
    files = {str(path) for path in (real_data / "mri").rglob("*") if path.suffix in (".dcm", ".nii", ".gz")}
    assert {name.partition("#")[0] for name in table["id"].to_pylist()} == files
