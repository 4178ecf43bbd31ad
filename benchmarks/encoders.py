"""Decoding and forward passes against the loop that users write. It uses a GPU if there is one, and needs
neither Ray nor downloads: the architectures of the `large` preset get random weights."""

import io
import itertools
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import transformers as hf
from PIL import Image
from sklearn.datasets import load_sample_images
from timing import hardware, seconds
from torch.nn.attention import SDPBackend

from forte_ray.encoders.embedding import Embedder, default_batch_size
from forte_ray.encoders.hugging_face import HuggingFaceEncoder
from forte_ray.encoders.kinds import describe
from forte_ray.encoders.pixels import to_pixels
from forte_ray.encoders.precisions import fast_precisions
from forte_ray.hardware import device_for, fastest_dtype, has_gpu
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.sources.in_memory.rows import image_rows

DEVICE = device_for(has_gpu())
ON_GPU = DEVICE.type == "cuda"
# Twelve blocks of width 768, on 257 tokens and on 196.
FLOP_PER_IMAGE = sum(12 * (24 * tokens * 768**2 + 4 * tokens**2 * 768) for tokens in (257, 196))


def random_checkpoints(folder: Path) -> list[EncoderSpec]:
    square = {"height": 224, "width": 224}
    parts = {
        "dinov2_base": [
            hf.Dinov2Model(hf.Dinov2Config(image_size=518, patch_size=14)),
            hf.BitImageProcessorPil(size={"shortest_edge": 256}, crop_size=square),
        ],
        "siglip": [hf.SiglipVisionModel(hf.SiglipVisionConfig()), hf.SiglipImageProcessorPil(size=square)],
    }
    for name, own in parts.items():
        for part in own:
            part.save_pretrained(folder / name)
    return describe({name: str(folder / name) for name in parts})


@torch.inference_mode()
def require_device(encoders: Sequence[Any]) -> None:
    """Make sure that what is timed runs on the GPU, if there is one."""
    for encoder in encoders:
        embeddings, _ = encoder._pass([np.zeros((224, 224, 3), np.uint8)])
        assert embeddings.device.type == DEVICE.type, embeddings.device


def jpegs(width: int, height: int, count: int) -> list[bytes]:
    """Two photographs, tiled so that a large one has as much detail in each pixel."""
    files = []
    for photo in load_sample_images().images:
        tiled = np.tile(photo, (height // len(photo) + 1, width // len(photo[0]) + 1, 1))
        Image.fromarray(tiled[:height, :width]).save(file := io.BytesIO(), "JPEG", quality=90)
        files.append(file.getvalue())
    return list(itertools.islice(itertools.cycle(files), count))


def processors(folders: Sequence[Any]) -> list[Any]:
    return [hf.AutoImageProcessor.from_pretrained(folder, backend="pil") for folder in folders]


def processed(files: Sequence[bytes], own: Sequence[Any]) -> list[Any]:
    images = [Image.open(io.BytesIO(file)).convert("RGB") for file in files]
    return [processor(images=images, return_tensors="pt") for processor in own]


def plain_loop(folders: Sequence[Any]) -> Callable[[Sequence[bytes]], None]:
    """Pillow, the image processors, float32, batches of 32."""
    models = [hf.AutoModel.from_pretrained(folder).to(DEVICE).eval() for folder in folders]
    towers, own = [getattr(model, "vision_model", model) for model in models], processors(folders)

    @torch.inference_mode()
    def run(files: Sequence[bytes]) -> None:
        for start in range(0, len(files), 32):
            for tower, inputs in zip(towers, processed(files[start : start + 32], own), strict=True):
                tower(**inputs.to(DEVICE)).pooler_output.cpu()

    return run


@torch.inference_mode()
def bare_rate(folders: Sequence[Any], images: int, batch: int) -> float:
    """Transformers' forward passes alone, in the fastest precision, on pixels that are on the device."""
    dtype = fastest_dtype(DEVICE)
    models = [hf.AutoModel.from_pretrained(folder).to(DEVICE, dtype).eval() for folder in folders]
    pixels = torch.randn(batch, 3, 224, 224, device=DEVICE, dtype=dtype)
    assert {model.device.type for model in models} == {DEVICE.type}

    def run() -> None:
        towers = [getattr(model, "vision_model", model) for model in models]
        torch.cat([tower(pixels).pooler_output for tower in towers for _ in range(images // batch)]).cpu()

    return images / seconds(run, 2)


def matrix_rate() -> float:
    size = 8192 if ON_GPU else 2048
    matrix = torch.randn(size, size, device=DEVICE, dtype=fastest_dtype(DEVICE))
    return (
        10 * 2 * size**3 / seconds(lambda: [(matrix @ matrix)[0, 0].clone() for _ in range(10)][-1].item(), 3)
    )


def pixels_of(files: Sequence[bytes], specs: Sequence[EncoderSpec]) -> list[Any]:
    return [to_pixels(table, images, specs) for table, images in image_rows(files)]


def decoding(specs: list[EncoderSpec]) -> None:
    print("| JPEG | Encoders | Processors, images/s | Ours | Ratio |\n|---|---|---|---|---|")
    for (width, height, count), own in itertools.product(
        [(500, 375, 200), (4000, 3000, 8)], [specs[:1], specs]
    ):
        files, theirs = jpegs(width, height, count), processors([spec.checkpoint for spec in own])
        plain = count / seconds(lambda f=files, p=theirs: [processed([file], p) for file in f], 2)
        ours = count / seconds(lambda f=files, s=own: pixels_of(f, s), 2)
        print(
            f"| {width} × {height} | {len(own)} | {plain:.1f} | {ours:.1f} | {ours / plain:.1f} |", flush=True
        )


def forward(specs: list[EncoderSpec]) -> None:
    folders, batch = [spec.checkpoint for spec in specs], default_batch_size(ON_GPU)
    files = jpegs(500, 375, 1024 if ON_GPU else 32)
    loop, table = plain_loop(folders), pa.concat_tables(pixels_of(files, specs))
    loop(files[:2])
    precision = fast_precisions(ON_GPU)[0]
    plain, embedder = (
        len(files) / seconds(lambda: loop(files)),
        Embedder(specs, gpu=ON_GPU, precision=precision),
    )
    require_device(embedder.encoders)
    ours, bare = len(files) / seconds(lambda: embedder(table), 2), bare_rate(folders, len(files), batch)
    print(f"The plain loop: {plain:.2f} images/s. Bare forward passes, {batch} at a time: {bare:.2f}.")
    print(
        f"Ours, from decoded pixels, in {precision}: {ours:.2f} images/s, {ours / plain:.2f} times the plain loop."
    )
    peak = matrix_rate()
    print(
        f"That is {ours * FLOP_PER_IMAGE / peak:.0%} of the matrix rate in floating point, {peak / 1e9:,.0f} GFLOP/s."
    )


def forms(specs: list[EncoderSpec]) -> None:
    """DINOv2-base with each of torch's choices, in full batches and in batches whose size keeps changing."""
    batch = default_batch_size(ON_GPU)
    images = list(np.zeros((8 * batch if ON_GPU else batch, 224, 224, 3), np.uint8))
    for precision in ("auto", "int8"):
        encoder = HuggingFaceEncoder(specs[0], ON_GPU, precision)
        require_device([encoder])
        ours = encoder.attentions
        choices = {
            "uncompiled": ours,
            "uncompiled, with cuDNN's attention": [SDPBackend.CUDNN_ATTENTION, *ours],
        }
        for name, encoder.attentions in choices.items():
            full = len(images) / seconds(lambda e=encoder: e(images, batch), 2)
            sizes = range(1, batch, max(1, batch // 12))
            ragged = sum(sizes) / seconds(lambda e=encoder, own=sizes: [e(images[:n], batch) for n in own])
            print(f"{encoder.precision}, {name}: {full:,.1f} images/s, and {ragged:,.1f} in changing sizes.")
        encoder.attentions = ours
        if ON_GPU:
            took = seconds(lambda e=encoder: e.compile(batch))
            full = len(images) / seconds(lambda e=encoder: e(images, batch), 2)
            print(f"{encoder.precision}, compiled in {took:.0f} s: {full:,.1f} images/s.", *encoder.remarks)


if __name__ == "__main__":
    print(hardware())
    hf.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder:
        checkpoints, parts = (
            random_checkpoints(Path(folder)),
            {"decoding": decoding, "forward": forward, "forms": forms},
        )
        for name in sys.argv[1:] or parts:
            parts[name](checkpoints)
