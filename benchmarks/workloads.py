"""Photographs, encoders and commands for the benchmarks of whole jobs. Nothing is downloaded."""

import functools
import io
import os
import subprocess
import sys
import tarfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from PIL import Image

USUAL_SIZE = 500, 375
MIXED_SIZES = [
    USUAL_SIZE,
    (375, 500),
    (500, 333),
    (333, 500),
    (640, 480),
    (800, 533),
    (1024, 683),
    (300, 240),
]
SHARD_ROWS = 500
RESIZED_EDGE, CROP_EDGE = 224, 196


@functools.cache
def _sources() -> list[Image.Image]:
    """The flowers of the benchmark data, or else scikit-learn's two photographs."""
    if data := os.environ.get("FORTE_RAY_DATA"):
        return [Image.open(path).convert("RGB") for path in sorted(Path(data).glob("images/flowers/*/*.jpg"))]
    from sklearn.datasets import load_sample_images

    return list(map(Image.fromarray, load_sample_images().images))


def photograph(seed: int, sizes: Sequence[tuple[int, int]] = (USUAL_SIZE,), kind: str = "JPEG") -> bytes:
    """A patchwork of real photographs at their own resolution, so that no two are copies."""
    random = np.random.default_rng(seed)
    width, height = sizes[seed % len(sizes)]
    if len(sizes) > 1:
        width, height = width - int(random.integers(40)), height - int(random.integers(40))
    canvas = Image.new("RGB", (width, height))
    for left in range(0, width, 170):
        for top in range(0, height, 130):
            source = _sources()[random.integers(len(_sources()))]
            x, y = (int(random.integers(max(1, edge - 170))) for edge in source.size)
            canvas.paste(source.crop((x, y, x + 170, y + 130)), (left, top))
    canvas.save(file := io.BytesIO(), kind, quality=90, compress_level=3)
    return file.getvalue()


def photographs(
    seeds: range, sizes: Sequence[tuple[int, int]] = (USUAL_SIZE,), kind: str = "JPEG"
) -> list[bytes]:
    _sources()
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda seed: photograph(seed, sizes, kind), seeds))


def write_tars(folder: Path, files: Sequence[bytes], suffix: str = "jpg", rows: int = SHARD_ROWS) -> Path:
    folder.mkdir(parents=True)
    for start in range(0, len(files), rows):
        with tarfile.open(folder / f"{start // rows:05d}.tar", "w") as archive:
            for number, data in enumerate(files[start : start + rows], start):
                header = tarfile.TarInfo(f"{number:09d}.{suffix}")
                header.size = len(data)
                archive.addfile(header, io.BytesIO(data))
    return folder


def files_in(tar: Path) -> list[bytes]:
    with tarfile.open(tar) as archive:
        return [archive.extractfile(member).read() for member in archive]


def bare_loop(data: bytes) -> np.ndarray:
    """Decode, resize and crop one file, as a user would with Pillow."""
    image = Image.open(io.BytesIO(data)).convert("RGB")
    scale = RESIZED_EDGE / min(image.size)
    image = image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.BICUBIC)
    left, top = (image.width - CROP_EDGE) // 2, (image.height - CROP_EDGE) // 2
    return np.array(image.crop((left, top, left + CROP_EDGE, top + CROP_EDGE)))


def save_encoder(folder: Path, width: int, blocks: int) -> Path:
    """Save a DINOv2 with random weights, which takes the default encoder's pixels."""
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=width, num_hidden_layers=blocks, num_attention_heads=width // 64, image_size=CROP_EDGE
    )
    transformers.Dinov2Model(config).save_pretrained(folder)
    crop = {"height": CROP_EDGE, "width": CROP_EDGE}
    transformers.BitImageProcessorPil(size={"shortest_edge": RESIZED_EDGE}, crop_size=crop).save_pretrained(
        folder
    )
    return folder


class Cost(NamedTuple):
    wall: float
    cpu: float  # of the whole machine, since Ray's daemons are nobody's children
    output: str


def cost_of(*arguments: object, checkout: Path | None = None) -> Cost:
    """Run Python with these arguments. ``checkout`` is a folder with another version of the package."""

    def busy() -> float:
        times = psutil.cpu_times()
        return times.user + times.nice + times.system

    checkout = checkout or Path(__file__).parents[1]
    folders = [checkout, Path(__file__).parent, os.environ.get("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, folders)))}
    started, before = time.perf_counter(), busy()
    done = subprocess.run(
        [sys.executable, "-P", *map(str, arguments)],
        env=environment,
        cwd=checkout,  # Ray's workers import from there
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return Cost(time.perf_counter() - started, busy() - before, done.stdout)


def command(*arguments: object, checkout: Path | None = None) -> Cost:
    return cost_of("-m", "forte_ray", *arguments, checkout=checkout)
