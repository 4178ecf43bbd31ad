"""What a lighter install does: one without an extra, and one on Linux for ARM."""

import shlex
import subprocess
import sys
from importlib import metadata

import numpy as np
import pytest
from helpers.samples import photograph
from helpers.scans import phantom, save_nifti

from forte_ray import InputError, Model, extras
from forte_ray.cli import main
from forte_ray.images import resizing
from forte_ray.images.geometry import Geometry
from forte_ray.images.small_copies import small_copy


@pytest.fixture
def without_extras(monkeypatch):
    def version(name):
        raise metadata.PackageNotFoundError(name)

    extras.require_extra.cache_clear()
    monkeypatch.setattr(metadata, "version", version)


@pytest.mark.usefixtures("without_extras")
def test_a_command_that_needs_an_extra_gives_a_line_that_pip_takes(tmp_path, capsys):
    assert main(["serve", "--model", "model"]) == 2
    with pytest.raises(InputError, match="needs the extra `mri`") as refusal:
        Model.fit([save_nifti(tmp_path / "a.nii", phantom())], encoders="numpy:net")
    for message, package in ((capsys.readouterr().err, "fastapi"), (str(refusal.value), "nibabel")):
        words = shlex.split(message.partition("every machine: ")[2])
        assert words[:2] == ["pip", "install"] and any(word.startswith(package) for word in words)
        assert not any("resizer" in word for word in words)
    subprocess.run([sys.executable, "-m", *words, "--no-index", "--dry-run", "--quiet"], check=True)


def test_commands_on_images_import_no_extra():
    program = "import sys; from forte_ray import Model, audit, embed, export, fit, inspect, monitor, score\n"
    program += "print({'fastapi', 'ray.serve', 'pydicom', 'nibabel', 'h5py', 'nrrd'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.parametrize("size", [(640, 427), (301, 457)])
def test_pillow_stands_in_for_the_fast_resizer_up_to_rounding(monkeypatch, size):
    def shapes():
        image = photograph(0, size)
        return [Geometry(256, None, (224, 224), 3).apply(image), small_copy(image)]

    usual = shapes()
    monkeypatch.setattr(resizing, "fast", None)
    for one, other in zip(usual, shapes(), strict=True):
        assert np.abs(one.astype(int) - other).max() <= 2
