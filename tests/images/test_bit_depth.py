"""A model reads every file as it read its trusted ones: at one bit depth, and by the rules of its own decoder."""

import io

import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
from helpers.samples import encoded, picture
from helpers.scans import phantom, save_nifti, save_series
from helpers.sources import tar_of
from PIL import Image

from forte_ray import EncoderSpec, Model
from forte_ray.encoders.kinds import describe
from forte_ray.encoders.precisions import resolve_precision
from forte_ray.errors import Unreadable
from forte_ray.images.decoding import decode
from forte_ray.images.levels import Levels
from forte_ray.sources.bit_depth import common_bit_depth, sampled_images
from forte_ray.sources.in_memory.rows import image_rows
from forte_ray.sources.open_source import open_source
from forte_ray.sources.plan_reads import plan_reads


def counts(seed, peak):
    values = np.random.default_rng(seed).integers(0, peak, (16, 16), np.uint16)
    values[0, 0] = 800
    return values


def as_png(values):
    return encoded(Image.fromarray(values))


def as_tiff(values, **options):
    tifffile.imwrite(buffer := io.BytesIO(), values, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("save", [as_png, as_tiff, lambda values: as_tiff(values + np.float32(0.25))])
def test_a_value_has_one_brightness_at_a_settled_depth(save):
    files = [save(counts(0, peak)) for peak in (1000, 4000)]
    assert [decode(file).getpixel((0, 0))[0] for file in files] == [199, 50]
    assert common_bit_depth(files) == 12
    assert [decode(file, None, Levels(12)).getpixel((0, 0))[0] for file in files] == [50, 50]


def test_a_source_is_sampled_and_strays_settle_nothing(tmp_path):
    deep = {f"{seed:02}.png": as_png(counts(seed, 4000 if seed == 29 else 1000)) for seed in range(30)}
    crawl = {f"{seed:02}.png": encoded(picture(seed)) for seed in range(29)} | {"29.png": deep["29.png"]}
    for name, files, depth in (("deep", deep, 12), ("crawl", crawl, None)):
        (tmp_path / name).mkdir()
        for file, content in files.items():
            (tmp_path / name / file).write_bytes(content)
        (tmp_path / f"{name}.tar").write_bytes(tar_of(files))
        for source in (name, f"{name}.tar"):
            assert (
                common_bit_depth(sampled_images(plan_reads(open_source(tmp_path / source)).readers)) == depth
            )


def test_a_model_records_its_depth_and_sees_a_darker_file_as_darker(tmp_path):
    Model.fit([as_png(counts(seed, 4000)) for seed in range(90)], encoders="numpy:net").save(tmp_path)
    model = Model.load(tmp_path)
    assert model._scorer.specs["net"].bit_depth == 12
    dark = counts(100, 1000)
    deep, shallow = model.score([as_png(dark), as_png(np.uint8(np.rint(dark / 4095 * 255)))])[
        "score"
    ].to_pylist()
    assert deep == shallow


@pytest.mark.parametrize(
    ("file", "changed"),
    [
        (encoded(picture(0)), False),
        (as_png(counts(0, 4000)), False),
        (as_tiff(counts(0, 4000)), False),
        (as_tiff(np.float32(counts(0, 1000) / 1000)), False),
        (as_tiff(np.dstack([counts(0, 4000)] * 3), photometric="rgb"), True),
        (as_tiff(counts(0, 4000), photometric="miniswhite"), True),
        (as_tiff(np.float32(counts(0, 1000) / 100)), True),
    ],
    ids=["8 bits", "grey PNG", "grey TIFF", "floats to 1", "deep colour", "inverted", "other floats"],
)
def test_a_model_of_the_first_decoder_refuses_the_files_that_it_saw_otherwise(file, changed):
    if changed:
        with pytest.raises(Unreadable, match="fit it again"):
            decode(file, None, Levels(decoder=1))
    else:
        assert decode(file, None, Levels(decoder=1)) == decode(file)


def test_and_the_scans_that_it_saw_otherwise(tmp_path):
    nibabel.save(nibabel.Nifti1Image(phantom(), None), tmp_path / "sub-1.nii")
    sources = {
        "plain NIfTI": [save_nifti(tmp_path / "sub-2.nii", phantom())],
        "plain DICOM": list(save_series(tmp_path / "a", phantom()).iterdir()),
        "no orientation": [tmp_path / "sub-1.nii"],
        "padded": list(save_series(tmp_path / "b", phantom(), Modality="MR").iterdir()),
    }
    for file in sources["padded"]:
        content = pydicom.dcmread(file)
        content.add_new("PixelPaddingValue", "US", 150)
        content.save_as(file)
    for name, files in sources.items():
        for decoder in (1, 2):
            errors = {
                error
                for table, _ in image_rows(files, decoder=decoder)
                for error in table["error"].to_pylist()
            }
            assert ("fit it again" in str(errors)) == (decoder == 1 and not name.startswith("plain"))


def test_scans_do_not_run_in_int8_unless_that_is_asked(checkpoints, monkeypatch):
    monkeypatch.setattr(EncoderSpec, "measured_in_int8", True)
    specs = describe({"net": checkpoints("dinov2")})
    for asked, of_slices, precision in (
        ("auto", False, "int8"),
        ("auto", True, "float32"),
        ("int8", True, "int8"),
    ):
        (spec, *_) = resolve_precision(
            specs, asked, lambda: ["int8", "float32"], follows_model=False, of_slices=of_slices
        )
        assert spec.precision == precision
