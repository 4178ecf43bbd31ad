"""The GPU's path against Pillow and the CPU's path. With no GPU, nvImageCodec's decoder for CPUs stands in."""

import base64
import io

import numpy as np
import pytest
import torch
from helpers.look_alikes import letter
from helpers.meta_device import on_meta_device
from helpers.samples import encoded, photograph
from PIL import Image

from forte_ray.images import device_resizing, small_copies
from forte_ray.images.device_resizing import canvas_groups, on_canvas, resized_on
from forte_ray.images.facts import Facts
from forte_ray.images.geometry import Geometry
from forte_ray.images.gpu_decoding import GpuDecoder
from forte_ray.images.gpu_trial import try_decoder
from forte_ray.images.measuring import Wanted, measure
from forte_ray.images.plain_jpegs import SAMPLINGS, plain_jpeg
from forte_ray.images.shaping import Request, shape_batch
from forte_ray.images.signature import LAYOUT

pytest.importorskip("nvidia.nvimgcodec", reason="nvImageCodec has no build for this platform")

CPU = torch.device("cpu")
CROPPED, STRETCHED = Geometry(224, None, (196, 196), 3), Geometry(None, (64, 64), (64, 64), 2)
EVERYTHING = Wanted(*[True] * len(Wanted._fields))
DEVICES = [
    "cpu",
    pytest.param(
        "cuda:0", id="on_a_gpu", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
    ),
]


def jpeg(image, **options):
    return encoded(image, "JPEG", **options)


def with_orientation(value):
    exif = Image.Exif()
    exif[0x0112] = value
    return jpeg(photograph(0), exif=exif)


@pytest.mark.parametrize(
    "data",
    [
        jpeg(photograph(0), progressive=True),
        jpeg(photograph(0).convert("CMYK")),
        jpeg(photograph(0), keep_rgb=True),
        jpeg(photograph(0))[:-200],
        jpeg(photograph(0), restart_marker_blocks=4).replace(b"\xff\xd3", b"\xff\xd5"),
        with_orientation(6),
        encoded(photograph(0)),
        b"\xff\xd8\xff",
        jpeg(photograph(0, (1400, 1100))),  # the CPU decodes it at half its size
        jpeg(photograph(0, (900, 20))),
    ],
    ids=range(10),
)
def test_a_file_in_any_doubt_stays_on_the_cpu(data):
    assert Request([CROPPED]).left_to_gpu(data, SAMPLINGS) is None


def test_other_tags_leave_a_files_exact_hash_and_its_pixels():
    files = [jpeg(photograph(0)), with_orientation(1), jpeg(photograph(0), comment=b"mine") + b"more"]
    assert len({plain_jpeg(data).exact_hash() for data in files}) == 1
    assert plain_jpeg(jpeg(photograph(1))).exact_hash() != plain_jpeg(files[0]).exact_hash()
    assert (
        Image.open(io.BytesIO(plain_jpeg(files[2]).stripped)).tobytes()
        == Image.open(io.BytesIO(files[0])).tobytes()
    )


@pytest.mark.parametrize("device", DEVICES)
def test_pictures_of_many_sizes_get_pillows_pixels_and_the_cpus_measures(device, monkeypatch):
    monkeypatch.setattr(device_resizing, "CANVAS_PIXELS", 1 << 20)
    random = np.random.default_rng(0)
    sizes = [tuple(random.integers(40, 600, 2).tolist()) for _ in range(20)] + [(1300, 700)]
    files = [jpeg(photograph(n, size), subsampling=n % 3) for n, size in enumerate(sizes)]
    files += [jpeg(photograph(0).convert("L")), jpeg(letter(random))]
    jpegs = list(map(plain_jpeg, files))
    batch = GpuDecoder(torch.device(device))(
        [one.stripped for one in jpegs], [one.facts for one in jpegs], [CROPPED, STRETCHED], EVERYTHING
    )
    assert sorted(batch.places) == list(range(len(files)))
    files = [files[place] for place in batch.places]
    for geometry, pixels in zip((CROPPED, STRETCHED), batch.pixels, strict=True):
        expected = [geometry.by_pillow(Image.open(io.BytesIO(data)).convert("RGB")) for data in files]
        gaps = np.abs(pixels.cpu().numpy().astype(int) - expected)
        assert gaps.max() <= 4 and gaps.mean() < 0.1

    on_cpu = shape_batch(files, Request([CROPPED], EVERYTHING)).measures
    for ours, theirs in zip(batch.measures["properties"], on_cpu["properties"], strict=True):
        assert ours == pytest.approx(theirs, abs=0.012)
    for ours, theirs in zip(batch.measures["near_hash"], on_cpu["near_hash"], strict=True):
        assert (int(ours, 16) ^ int(theirs, 16)).bit_count() <= 12
    ours, theirs = (
        np.frombuffer(b"".join(map(base64.b64decode, measures["signature"])), LAYOUT)
        for measures in (batch.measures, on_cpu)
    )
    assert np.abs((ours["sums"] - theirs["sums"]).view(np.int8)).max() <= 6
    assert ours["flags"].tolist() == theirs["flags"].tolist()


def test_a_canvas_holds_no_more_than_its_pixels():
    sizes = np.random.default_rng(0).integers(1, 4097, (3000, 2))
    groups = list(canvas_groups(list(map(tuple, sizes.tolist())), 196))
    assert sorted(place for group in groups for place in group) == list(range(len(sizes)))
    padded = [len(group) * sizes[group].max(axis=0).prod() for group in groups]
    assert max(padded) <= device_resizing.CANVAS_PIXELS
    assert sum(padded) < 1.6 * sizes.prod(axis=1).sum()


def test_no_tensor_is_left_on_the_cpu():
    sizes = [(300, 200), (210, 320)]
    with on_meta_device() as meta:
        pictures = [
            torch.empty((height, width, 3), dtype=torch.uint8, device=meta) for width, height in sizes
        ]
        *crops, copies = (
            resized_on(on_canvas(pictures), sizes, one) for one in (CROPPED, small_copies.GEOMETRY)
        )
        measures = measure(copies, None, [Facts(size, size, 1, None) for size in sizes], EVERYTHING)
        assert crops[0].device == meta and len(measures["grid"]) == 2


@pytest.mark.parametrize("device", DEVICES)
def test_the_trial_passes_a_sound_decoder(device):
    trial = try_decoder(torch.device(device))
    assert (trial.samplings, trial.remark) == (SAMPLINGS, None)


def test_the_trial_finds_a_decoder_with_other_colours_or_none(monkeypatch):
    as_tensor = GpuDecoder._as_tensor
    monkeypatch.setattr(GpuDecoder, "_as_tensor", lambda self, image: as_tensor(self, image).flip(2))
    trial = try_decoder(CPU)
    assert trial.samplings == ("grey",) and "CPUs decode JPEG files in 4:4:4" in trial.remark
    monkeypatch.setattr(GpuDecoder, "_decoded", lambda *arguments: ([], None))
    assert try_decoder(CPU) == (None, (), "This GPU has no JPEG decoder, so the CPUs decode.")
