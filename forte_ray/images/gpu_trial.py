"""Compare a GPU's path with the CPU's, on a few JPEG files of our own."""

import io
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from forte_ray.arrays import on_host
from forte_ray.errors import first_line, listed
from forte_ray.images.geometry import Geometry
from forte_ray.images.measuring import Wanted
from forte_ray.images.plain_jpegs import SAMPLINGS, plain_jpeg
from forte_ray.images.shaping import Request, shape_batch

if TYPE_CHECKING:
    import torch

    from forte_ray.images.gpu_decoding import GpuDecoder

# The pictures are hardly shrunk, so that the resizing hides little of what the decoder does.
TRIAL_GEOMETRY = Geometry(224, None, (196, 196), Image.Resampling.BICUBIC)
_SIZES = (301, 227), (240, 320)
_EVERY_MEASURE = Wanted(*[True] * len(Wanted._fields))
# In levels. A decoder that fills in colour in another way than Pillow's is off by several times this mean.
_MOST_MEAN_ERROR, _MOST_ERROR = 0.15, 8


class DecoderTrial(NamedTuple):
    decoder: "GpuDecoder | None"  # None if no kind of file has passed
    samplings: tuple[str, ...]  # the kinds that have
    remark: str | None  # for the user, if some have not


def trial_file(size: tuple[int, int], sampling: str) -> bytes:
    """Return a JPEG file with smooth colours and some grain."""
    random = np.random.default_rng(size)
    colours = Image.fromarray(random.integers(0, 256, (24, 24, 3), np.uint8)).resize(size)
    levels = np.asarray(colours) + random.normal(0, 6, (size[1], size[0], 1))
    image, file = Image.fromarray(levels.clip(0, 255).astype(np.uint8)), io.BytesIO()
    if sampling == "grey":
        image.convert("L").save(file, "JPEG", quality=90)
    else:
        image.save(file, "JPEG", quality=90, subsampling=sampling)
    return file.getvalue()


def try_decoder(device: "torch.device") -> DecoderTrial:
    """Start the device's decoder, and find the kinds of JPEG file for which it gives the CPU's pixels."""
    from forte_ray.images.gpu_decoding import GpuDecoder

    try:
        decoder = GpuDecoder(device)
        errors = {sampling: _errors(decoder, sampling) for sampling in SAMPLINGS}
    except Exception as error:  # a library or a driver may be missing, and each fails in its own way
        return DecoderTrial(
            None, (), f"The GPU's JPEG decoder can't be used: {first_line(error)}. The CPUs decode."
        )
    if all(found is None for found in errors.values()):
        return DecoderTrial(None, (), "This GPU has no JPEG decoder, so the CPUs decode.")
    passed = tuple(
        sampling
        for sampling, found in errors.items()
        if found is not None and found.mean() <= _MOST_MEAN_ERROR and found.max() <= _MOST_ERROR
    )
    remark = None
    if failed := [sampling for sampling in SAMPLINGS if sampling not in passed]:
        remark = (
            f"The CPUs decode JPEG files in {listed(failed)}, since the GPU doesn't give the same pixels."
        )
    return DecoderTrial(decoder if passed else None, passed, remark)


def _errors(decoder: "GpuDecoder", sampling: str) -> np.ndarray | None:
    """Return how far each value is from the CPU's, or None if the decoder refuses a file."""
    files = [trial_file(size, sampling) for size in _SIZES]
    jpegs = list(filter(None, map(plain_jpeg, files)))
    stripped, facts = [jpeg.stripped for jpeg in jpegs], [jpeg.facts for jpeg in jpegs]
    batch = decoder(stripped, facts, [TRIAL_GEOMETRY], _EVERY_MEASURE)
    if len(batch.places) < len(files):
        return None
    (expected,) = shape_batch([files[place] for place in batch.places], Request([TRIAL_GEOMETRY])).pixels
    return np.abs(on_host(batch.pixels[0]).ravel().astype(np.int16) - expected.data)
