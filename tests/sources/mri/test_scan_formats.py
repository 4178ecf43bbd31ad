"""Scans in other formats, and faults of DICOM and NIfTI files that are out there."""

import gzip

import h5py
import imagecodecs
import nibabel
import nrrd
import numpy as np
import pytest
from helpers.samples import picture
from helpers.scans import (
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

from forte_ray.sources.in_memory.uploads import Upload, uploaded_rows
from forte_ray.sources.open_source import open_source
from forte_ray.sources.plan_reads import plan_reads

VOXELS = phantom()
EXPECTED, AFFINE = by_hand(VOXELS), np.diag([-1.0, -1, 3, 1])
PLACING = [0.5 / 6, 18, 24, 20, 3, 1]
ISMRMRD = """<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><encoding><reconSpace>
<matrixSize><x>20</x><y>24</y><z>1</z></matrixSize><fieldOfView_mm><x>20</x><y>24</y><z>3</z></fieldOfView_mm>
</reconSpace></encoding></ismrmrdHeader>"""


def fastmri(path, **datasets):
    with h5py.File(path, "w") as file:
        file.update({"ismrmrd_header": ISMRMRD, **datasets})
        file.attrs.update({"patient_id": "MRN-77", "acquisition": "CORPD_FBK"})


def kspace(path):
    padded = np.pad(VOXELS.T, [(0, 0), (10, 10), (0, 0)])[:, None] * np.array([0.6, 0.8j])[:, None, None]
    fastmri(path, kspace=np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(padded, (2, 3))), (2, 3)))


def unoriented(path):
    image = nibabel.Nifti1Image(VOXELS, None)
    image.header.set_zooms((1, 1, 3))
    nibabel.save(image, path)


def loose_qform(path):
    header = nibabel.Nifti1Header()
    header.set_data_shape(VOXELS.shape)
    header.set_data_dtype(VOXELS.dtype)
    header.set_qform(AFFINE, 1)
    header["pixdim"][:2] = 0, -1
    path.write_bytes(header.binaryblock + bytes(4) + VOXELS.tobytes("F"))


WRITERS = {
    "a.mgz": lambda path: nibabel.save(nibabel.MGHImage(VOXELS.astype("i2"), AFFINE), path),
    "a.mgh": lambda path: nibabel.save(
        nibabel.MGHImage(VOXELS[::-1].astype("f4"), AFFINE * [-1, 1, 1, 1]), path
    ),
    "pair.hdr": lambda path: nibabel.save(nibabel.Nifti1Pair(VOXELS, AFFINE), path),
    "analyze.hdr": lambda path: nibabel.save(nibabel.AnalyzeImage(VOXELS.astype("i2"), AFFINE), path),
    "lps.nrrd": lambda path: nrrd.write(
        str(path), VOXELS, {"space": "LPS", "space directions": np.diag([1, 1, 3])}
    ),
    "ras.nrrd": lambda path: nrrd.write(
        str(path),
        VOXELS[None, ::-1],
        {"space": "right-anterior-superior", "space directions": [[np.nan] * 3, *np.diag([1, -1, 3])]},
    ),
    "plain.nrrd": lambda path: nrrd.write(str(path), VOXELS, {"spacings": [1, 1, 3], "encoding": "raw"}),
    "rss.h5": lambda path: fastmri(path, reconstruction_rss=VOXELS.T / 2**20),
    "kspace.h5": kspace,
    "unoriented.nii": unoriented,
    "qform.nii": loose_qform,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_format_gives_the_documented_slices_and_a_cut_file_an_error(tmp_path, name):
    WRITERS[name](tmp_path / name)
    np.testing.assert_allclose(slices_of(tmp_path), EXPECTED, atol=name == "kspace.h5")
    assert read(tmp_path)["scan_geometry"][0].as_py() == pytest.approx(PLACING)
    if not name.endswith(".hdr"):
        assert uploaded_rows([Upload("0", (tmp_path / name).read_bytes())], "").count == 6
    largest = max(tmp_path.iterdir(), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:2000])
    (error,) = read(tmp_path)["error"].to_pylist()
    assert "damaged" in error


def test_fastmri_names_its_contrast_and_not_its_patient(tmp_path):
    for name in "ab":
        WRITERS["rss.h5"](tmp_path / f"{name}.h5")
    table = read(tmp_path).drop_columns("__image")
    assert (len(table["patient"].unique()), table["contrast"][0].as_py()) == (1, "CORPD_FBK")
    assert "MRN" not in str(table.to_pylist())


@pytest.mark.may_warn("files_skipped")
def test_no_file_leads_to_another(tmp_path):
    picture(0).save(tmp_path / "photo.png")
    WRITERS["rss.h5"](tmp_path / ".elsewhere")
    fastmri(tmp_path / "link.h5", kspace=h5py.ExternalLink(tmp_path / ".elsewhere", "reconstruction_rss"))
    assert read(tmp_path).column_names[:2] == ["id", "error"] and len(read(tmp_path)) == 1
    nrrd.write(str(tmp_path / "a.nhdr"), VOXELS)
    assert "save both as one .nrrd" in read(tmp_path / "a.nhdr")["error"][0].as_py()
    WRITERS["pair.hdr"](tmp_path / "b.hdr")
    (tmp_path / "b.img").unlink()
    assert "no .img beside it" in read(tmp_path / "b.hdr")["error"][0].as_py()


def test_two_scans_with_one_name_stay_apart(tmp_path):
    upload = Upload("t1.nii", save_nifti(tmp_path / "a.nii", VOXELS).read_bytes())
    volumes = {
        name for table in uploaded_rows([upload] * 2, "").take() for name in table["volume"].to_pylist()
    }
    assert volumes == {"t1.nii", "t1.nii#repeat=1"}


def test_cifti_is_skipped(tmp_path):
    axes = (
        nibabel.cifti2.ScalarAxis(["a"]),
        nibabel.cifti2.BrainModelAxis.from_mask(np.ones(50), "cortex_left"),
    )
    nibabel.save(nibabel.Cifti2Image(np.ones((1, 50), "f4"), axes), tmp_path / "a.dscalar.nii")
    rows = plan_reads(open_source(save_nifti(tmp_path / "b.nii", VOXELS).parent), count=True)
    assert (rows.count, rows.skipped) == (6, 1)


def test_zipped_dicom(tmp_path):
    for path in sorted(save_series(tmp_path, VOXELS).iterdir()):
        path.with_suffix(".dcm.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    np.testing.assert_array_equal(slices_of(tmp_path), EXPECTED)


@pytest.mark.may_warn("patients_guessed")
@pytest.mark.parametrize("patient", ["", "MRN-1"])
def test_a_series_with_new_identifiers_on_each_slice(tmp_path, patient):
    for k in range(6):
        tags = {"PatientID": patient, "PatientName": "", "PatientBirthDate": "", "StudyInstanceUID": f"1.{k}"}
        save_dicom(
            tmp_path / f"{k}.dcm", dicom_slice(VOXELS[..., k].T, (0, 0, 3 * k), series=f"2.{k}", **tags)
        )
    np.testing.assert_array_equal(slices_of(tmp_path), EXPECTED)
    assert len(read(tmp_path)["patient"].unique()) == 1
    (tmp_path / "3.dcm").unlink()  # those that are left no longer stack up evenly
    assert len(read(tmp_path)["volume"].unique()) == 5


def test_padding_is_black_and_sets_no_scale(tmp_path):
    padded = np.pad(VOXELS.astype("i2"), [(4, 4), (0, 0), (0, 0)], constant_values=-2000)
    padded[0] = -1990
    found = slices_of(save_series(tmp_path, padded, PixelPaddingValue=-2000, PixelPaddingRangeLimit=-1990))
    np.testing.assert_array_equal(found, np.pad(EXPECTED, [(0, 0), (0, 0), (4, 4)]))


@pytest.mark.parametrize("private", [False, True])
def test_b_values_are_told_apart_whatever_the_instance_numbers(tmp_path, private):
    volumes = VOXELS, phantom(1) // 5
    for k, which in np.ndindex(6, 2):
        file = dicom_slice(volumes[which][..., k].T, (0, 0, 3 * k), InstanceNumber=2 * k + (which + k) % 2)
        file.Manufacturer = "Philips"
        file.add_new(0x20011003 if private else "DiffusionBValue", "FL" if private else "FD", 1000.0 * which)
        save_dicom(tmp_path / f"{k}_{which}.dcm", file)
    np.testing.assert_array_equal(slices_of(tmp_path), np.vstack(list(map(by_hand, volumes))))


def test_a_bare_header_a_parametric_map_and_twelve_bit_jpeg(tmp_path):
    plane, expected = np.ascontiguousarray(VOXELS[..., 0].T), by_hand(VOXELS[..., :1])
    dicom_slice(plane, (0, 0, 0)).save_as(tmp_path / "bare.dcm")
    np.testing.assert_array_equal(slices_of(tmp_path / "bare.dcm"), expected)

    file = dicom_object(uid.ParametricMapStorage, Rows=20, Columns=24, BitsAllocated=32, SamplesPerPixel=1)
    file.PhotometricInterpretation, file.FloatPixelData = "MONOCHROME2", np.float32(plane / 1024).tobytes()
    np.testing.assert_array_equal(slices_of(save_dicom(tmp_path / "map.dcm", file)), expected)

    file = dicom_slice(plane, (0, 0, 0))
    file.file_meta.TransferSyntaxUID, file.BitsStored, file.HighBit = uid.JPEGExtended12Bit, 12, 11
    file.PixelData = encapsulate([imagecodecs.jpeg8_encode(plane, level=100, bitspersample=12)])
    np.testing.assert_allclose(slices_of(save_dicom(tmp_path / "jpeg.dcm", file)), expected, atol=2)


def test_fewer_slices_are_evenly_spaced_among_those_that_are_not_empty(tmp_path):
    padded = save_nifti(tmp_path / "a.nii", np.pad(VOXELS, [(0, 0), (0, 0), (4, 0)]))
    whole, fewer = read(padded), read(padded, slices=2)
    assert fewer.drop_columns("__row").equals(whole.drop_columns("__row").take([1, 4]))
    assert read(padded, slices=50).equals(whole)


@pytest.mark.parametrize(
    ("shape", "kind", "limit"),
    [
        ((1000, 1000, 1000), "u1", "536,870,912 voxels"),
        ((600, 600, 600), "f8", "1 GiB"),
        ((20_000, 20_000, 1), "u1", "a slice is larger"),
        ((1, 1, 30_000, 30_000), "u1", "more slices"),
    ],
)
def test_a_volume_past_a_limit_is_told_from_its_header(tmp_path, shape, kind, limit):
    header = nibabel.Nifti1Header()
    header.set_data_shape(shape)
    header.set_data_dtype(kind)
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(999))
    assert limit in read(tmp_path)["error"][0].as_py()
