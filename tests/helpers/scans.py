"""Made-up MRI volumes, saved as DICOM and as NIfTI."""

import io

import nibabel
import numpy as np
import pydicom
from PIL import Image
from pydicom import uid

from forte_ray.columns import IMAGE
from helpers.sources import read

PERSON = {"PatientName": "Testcase^Phantom", "PatientID": "MRN-4471902", "PatientBirthDate": "19610323"}


def phantom(seed=0, shape=(24, 20, 6)):
    """Voxels that run to the patient's left, back and head, with no symmetry."""
    ramps = sum(np.indices(shape)[axis] * weight for axis, weight in enumerate((20, 7, 30)))
    return (ramps + np.random.default_rng(seed).integers(100, 500, shape)).astype(np.uint16)


def by_hand(voxels):
    """The rule in docs/mri.md."""
    black = np.quantile(voxels, 0.005, method="lower")
    white = np.quantile(voxels[voxels > black], 0.995, method="lower")
    return np.rint(np.clip((voxels.T.astype(float) - black) * 255 / (int(white) - int(black)), 0, 255))


def save_nifti(path, voxels, kind=nibabel.Nifti1Image, spacing=(1, 1, 3)):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(kind(voxels, np.diag([-spacing[0], -spacing[1], spacing[2], 1])), path)
    return path


def dicom_object(kind=uid.MRImageStorage, series="1.2.3", **tags):
    file = pydicom.Dataset()
    file.file_meta = pydicom.dataset.FileMetaDataset()
    file.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    file.update({"SOPClassUID": kind, "SOPInstanceUID": "1.2.3.4", "SeriesInstanceUID": series})
    file.update(PERSON | tags)
    return file


def dicom_slice(plane, position, photometric="MONOCHROME2", axes=(1, 0, 0, 0, 1, 0), **tags):
    file = dicom_object(ImagePositionPatient=list(position), ImageOrientationPatient=list(axes), **tags)
    file.PixelSpacing = [1, 1]
    file.set_pixel_data(np.ascontiguousarray(plane), photometric, 16)
    return file


def dicom_bytes(file):
    file.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


def save_dicom(path, file):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(dicom_bytes(file))
    return path


def save_series(folder, voxels, **tags):
    """With no extension, and names that are not in the slices' order."""
    for name, k in enumerate(np.random.default_rng(0).permutation(voxels.shape[2])):
        save_dicom(folder / f"IM{name:04d}", dicom_slice(voxels[:, :, k].T, (0, 0, 3 * int(k)), **tags))
    return folder


def slices_of(source, **options):
    table = read(source, **options)
    assert table["error"].null_count == len(table), table["error"]
    return np.stack([Image.open(io.BytesIO(data)) for data in table[IMAGE].to_pylist()]).astype(int)
