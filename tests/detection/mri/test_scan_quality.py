import numpy as np
import pytest
from helpers.scans import save_nifti
from scipy import ndimage

from forte_ray import Model


def head(seed):
    """An oval of mottled tissue in a little noise, with 4 slices."""
    random = np.random.default_rng(seed)
    x, y = np.mgrid[-1:1:96j, -1:1:96j]
    inside = (x / random.uniform(0.6, 0.7)) ** 2 + (y / random.uniform(0.75, 0.85)) ** 2 < 1
    texture = ndimage.gaussian_filter(random.normal(size=(96, 96, 4)), (1, 1, 0))
    return np.abs(inside[..., None] * (500 + 300 * texture) + random.normal(0, 5, texture.shape))


FAULTS = {
    "blur": lambda voxels: ndimage.gaussian_filter(voxels, (1.5, 1.5, 0)),
    "noise": lambda voxels: voxels + (voxels < 50) * np.random.default_rng(0).uniform(0, 60, voxels.shape),
    "ghosting": lambda voxels: voxels + 0.08 * np.roll(voxels, 48, 0),
    "shading": lambda voxels: voxels * np.where(voxels > 50, np.linspace(1, 0.4, 96)[:, None], 1),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trusted")
    files = [save_nifti(folder / f"sub-{seed}/t1.nii.gz", np.float32(head(seed))) for seed in range(20)]
    return Model.fit(files, encoders="numpy:net")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_scans_reason_names_its_fault(model, fault, tmp_path):
    scores = model.score([save_nifti(tmp_path / "sub-50/t1.nii.gz", np.float32(FAULTS[fault](head(50))))])
    assert set(scores["scan_reason"].to_pylist()) == {fault}


def test_no_scale_of_the_voxels_moves_a_measure(model, tmp_path):
    files = [save_nifti(tmp_path / f"sub-{n}/t1.nii.gz", np.float32(n * head(50))) for n in (1, 8)]
    one, other = (
        model.score([file]).select(["tissue_sharpness", "ghosting", "shading_down"]) for file in files
    )
    assert one == other and not any(column.null_count for column in one.columns)
