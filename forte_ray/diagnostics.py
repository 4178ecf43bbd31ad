"""Try one machine: a matrix product, an encoder, a search and decoding, each against a plain result from its CPU."""

import platform
import socket
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from forte_ray.encoders.embedding import default_batch_size
from forte_ray.encoders.precisions import fast_precisions
from forte_ray.errors import first_line
from forte_ray.hardware import device_for, device_name, fastest_dtype, fastest_float, has_gpu_driver
from forte_ray.images.gpu_trial import TRIAL_GEOMETRY, trial_file, try_decoder
from forte_ray.images.measuring import Wanted
from forte_ray.images.plain_jpegs import plain_jpeg
from forte_ray.images.shaping import Request, shape_batch

_PACKAGES = ("forte-ray", "ray", "torch", "transformers", "numpy", "numba")
_WIDTH, _NEIGHBOURS, _COMPARED = 384, 5, 4
_PHOTOGRAPH = 500, 375


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    outcome: str  # its rate and its error, or what went wrong


@dataclass(frozen=True)
class Checkup:
    machine: str
    device: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)


def check_machine(gpu: bool) -> Checkup:
    """Try the GPU that this process holds, or else one core. This needs no download."""
    import faiss
    import torch

    torch.set_num_threads(1)
    advice: list[str] = []
    checks = [_tried(check, gpu, advice) for check in (_product, _encoder, _search, _decoding)]
    versions = {"Python": platform.python_version(), **{name: version(name) for name in _PACKAGES}}
    versions |= {"FAISS": faiss.__version__, "CUDA": torch.version.cuda or "none"}
    if not gpu and has_gpu_driver():
        cure = (
            "start Ray there with --num-gpus"
            if torch.cuda.is_available()
            else "install a CUDA build of torch"
        )
        advice.append(f"This machine has a GPU driver, and no GPU was tried. To use one, {cure}.")
    if not gpu and "int8" not in fast_precisions(gpu=False):
        advice.append(
            "This CPU has no int8 products. An x86 one with AVX-512 VNNI is about three times as fast."
        )
    device = "a GPU" if gpu and not checks[0].passed else device_name(device_for(gpu))
    return Checkup(socket.gethostname(), device, versions, checks, advice)


def _tried(check: Callable[[bool, list[str]], tuple[bool, str]], gpu: bool, advice: list[str]) -> Check:
    name = check.__name__.removeprefix("_")
    try:
        return Check(name, *check(gpu, advice))
    except Exception as error:  # whatever it is, it is the finding
        return Check(name, False, first_line(error))


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """Return the result and the duration of the second call, after warm-up."""
    work()
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def _error(actual: np.ndarray, expected: np.ndarray) -> float:
    return float((np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)).max())


def _product(gpu: bool, advice: list[str]) -> tuple[bool, str]:
    import torch

    device = device_for(gpu)
    size = 8192 if gpu else 1024
    times = 10
    dtype = fastest_dtype(device)
    matrix = torch.randn(size, size, generator=torch.Generator().manual_seed(0)).to(device, dtype)
    product, seconds = _timed(lambda: [(matrix @ matrix)[:_COMPARED].clone() for _ in range(times)][-1].cpu())
    exact = matrix.cpu().double().numpy()
    error = _error(product.double().numpy(), exact[:_COMPARED] @ exact)
    rate = times * 2 * size**3 / seconds / 1e9
    return (
        error < 0.02,
        f"{rate:,.0f} GFLOP/s in {fastest_float(device)}, {error:.2%} from float64",
    )


def _encoder(gpu: bool, advice: list[str]) -> tuple[bool, str]:
    """Try an encoder of the shape of `fast`, with random weights."""
    import torch
    import transformers

    from forte_ray.encoders.backends import ROUNDING
    from forte_ray.encoders.hugging_face import HuggingFaceEncoder
    from forte_ray.encoders.network import quietly

    precision = fast_precisions(gpu)[0]
    batch = default_batch_size(gpu)
    images = list(np.random.default_rng(0).integers(0, 256, (4 * batch, 224, 224, 3), np.uint8))
    network = transformers.Dinov2Model(
        transformers.Dinov2Config(hidden_size=_WIDTH, num_attention_heads=6)
    ).eval()
    processor = transformers.ViTImageProcessorPil()
    with tempfile.TemporaryDirectory() as folder, quietly():
        for part in (network, processor):
            part.save_pretrained(Path(folder))
        encoder = HuggingFaceEncoder(HuggingFaceEncoder.describe("trial", folder), gpu, precision)
    encoder.prepare_for_long_job(batch)
    advice += encoder.remarks
    embeddings, seconds = _timed(lambda: encoder(images, batch))
    with torch.inference_mode():
        expected = network(**processor(images=images[:_COMPARED], return_tensors="pt")).pooler_output.numpy()
    error = _error(embeddings[:_COMPARED, :_WIDTH], expected)
    outcome = f"{len(images) / seconds:,.0f} images/s in {precision}, {error:.2%} from the plain network"
    return error < ROUNDING[precision], outcome


def _search(gpu: bool, advice: list[str]) -> tuple[bool, str]:
    import faiss

    from forte_ray.index.flat import faiss_card
    from forte_ray.index.vector_index import VectorIndex

    size = 100_000 if gpu else 10_000
    points = np.random.default_rng(0).standard_normal((size, _WIDTH), np.float32)
    rows = np.arange(size)
    queries = points[: size // 5] + points[::-5]
    index = VectorIndex(points, rows, rows, gpu)
    hits, seconds = _timed(lambda: index.search(queries, _NEIGHBOURS))
    exact = [
        np.sort(np.linalg.norm(points - row.astype(np.float64), axis=1))[:_NEIGHBOURS] for row in queries[:8]
    ]
    # A few queries take another route, which is faiss-gpu's if that is installed.
    found = hits.values[:8], index.search(queries[:8], _NEIGHBOURS).values
    same = all(np.allclose(values, exact, rtol=1e-12, atol=0) for values in found)
    if gpu and faiss.get_num_gpus() and faiss_card(gpu) is None:
        advice.append("This card is too old for faiss-gpu, so torch does all the searching on it.")
    outcome = "as by brute force" if same else "NOT as by brute force"
    return same, f"{len(queries) / seconds:,.0f} rows/s against {size:,}, {outcome}"


def _decoding(gpu: bool, advice: list[str]) -> tuple[bool, str]:
    """Try the path that a job's JPEG files would take. A GPU that can't decode them costs only speed."""
    trial = try_decoder(device_for(gpu)) if gpu else None
    if trial and trial.remark:
        advice.append(trial.remark)
    if trial and (decoder := trial.decoder):
        jpeg = plain_jpeg(trial_file(_PHOTOGRAPH, trial.samplings[-1]))
        assert jpeg
        files, facts = [jpeg.stripped] * 256, [jpeg.facts] * 256
        batch, seconds = _timed(lambda: decoder(files, facts, [TRIAL_GEOMETRY], Wanted(properties=True)))
        outcome = f"{len(files) / seconds:,.0f} JPEG files/s on the GPU, with the pixels of the CPU"
        return len(batch.places) == len(files), outcome
    files = [trial_file(_PHOTOGRAPH, "4:2:0")] * 64
    shaped, seconds = _timed(lambda: shape_batch(files, Request([TRIAL_GEOMETRY], Wanted(properties=True))))
    return not any(shaped.errors), f"{len(files) / seconds:,.0f} JPEG files/s on one core"
