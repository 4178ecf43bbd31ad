"""A whole job in one process, from JPEG files to scores, beside the plain Transformers loop with a DataLoader.

It uses a GPU if there is one. The architectures of the `large` preset get random weights, so nothing is downloaded.
"""

import io
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import transformers as hf
from encoders import (
    DEVICE,
    FLOP_PER_IMAGE,
    ON_GPU,
    jpegs,
    matrix_rate,
    processed,
    processors,
    random_checkpoints,
    require_device,
)
from PIL import Image
from timing import hardware, seconds

from forte_ray import Model
from forte_ray.encoders.embedding import default_batch_size
from forte_ray.encoders.feeding import decoded
from forte_ray.hardware import fastest_dtype
from forte_ray.sources.in_memory.rows import image_rows

TRUSTED, SCORED = (512, 8192) if ON_GPU else (60, 16)
CORES = os.cpu_count() or 1
NOT_NEEDED = {"ray", "boto3", "pydicom", "nibabel", "fastapi"}


def write_photographs(folder: Path, count: int) -> list[Path]:
    """Crops of 500 by 375 pixels. The trusted ones all differ."""
    random = np.random.default_rng(0)
    photos = [Image.open(io.BytesIO(file)).convert("RGB") for file in jpegs(1200, 900, 2)]
    files = [folder / f"{number}.jpg" for number in range(count)]
    for number, file in enumerate(files):
        left, top = random.integers(500, size=2)
        photos[number % 2].crop((left, top, left + 500, top + 375)).save(file, quality=90)
    return files


def loader_loop(folders: Sequence[str], files: Sequence[Path]) -> float:
    """Return the seconds that the plain loop takes in the device's fastest floating point, once it is warm."""
    dtype = fastest_dtype(DEVICE)
    models = [hf.AutoModel.from_pretrained(folder).to(DEVICE, dtype).eval() for folder in folders]
    preparers = processors(folders)

    def collate(batch: Sequence[Any]) -> list[torch.Tensor]:
        return [
            inputs["pixel_values"] for inputs in processed([file.read_bytes() for file in batch], preparers)
        ]

    @torch.inference_mode()
    def run(some: Any) -> None:
        options = {"num_workers": CORES, "pin_memory": ON_GPU, "multiprocessing_context": "fork"}
        outputs = [
            model(pixels.to(DEVICE, non_blocking=True).to(dtype)).pooler_output
            for batch in torch.utils.data.DataLoader(some, 64, collate_fn=collate, **options)
            for model, pixels in zip(models, batch, strict=True)
        ]
        assert outputs[0].device.type == DEVICE.type
        torch.cat(outputs).cpu()

    run(files[: len(files) // 16])
    return seconds(lambda: run(files))


def stages(model: Model, files: Sequence[Path]) -> dict[str, float]:
    """Return the seconds that each stage takes by itself. In a job they overlap."""
    embedder = model._embedder
    tables = []
    times = {"decoding": seconds(lambda: tables.extend(decoded(image_rows(files), embedder.specs, CORES)))}
    batch = list(np.zeros((default_batch_size(ON_GPU), 224, 224, 3), np.uint8))
    copies = len(embedder.encoders) * len(files) // len(batch)
    copy = embedder.encoders[0]._on_device
    times["copying"] = seconds(lambda: [copy(batch)[0, 0, 0, 0].clone() for _ in range(copies)][-1].item())
    pixels = pa.concat_tables(tables)
    embedded = []
    times["encoding"] = seconds(lambda: embedded.append(embedder(pixels)))
    times["search"] = seconds(lambda: model._scorer.score(embedded[0], model._index, 0.05))
    return times


def main(work: Path) -> None:
    folders = {spec.name: spec.checkpoint for spec in random_checkpoints(work)}
    files = write_photographs(work, TRUSTED + SCORED)
    trusted, new = files[:TRUSTED], files[TRUSTED:]
    plain = loader_loop(list(folders.values()), new)
    peak = matrix_rate()
    print(f"{hardware()}. Its matrix rate is {peak / 1e9:,.0f} GFLOP/s.")
    print(f"The plain loop: {SCORED / plain:,.1f} images/s.")
    encoders = [f"{name}={folder}" for name, folder in folders.items()]
    for precision in ("auto", "int8") if ON_GPU else ("int8",):  # int8 is a model that was fitted on a laptop
        model = Model.fit(trusted, encoders=encoders, precision=precision, copies="exact", defects=False)
        require_device(model._embedder.encoders)
        assert all(shard.gpu == ON_GPU for shard in model._index.shards)
        took = seconds(lambda model=model: model.score(new))
        times = stages(model, new)
        print(
            f"Ours, in {model._embedder.specs[0].precision}: {SCORED / took:,.1f} images/s, {plain / took:.2f} times "
            f"the loop, and {SCORED * FLOP_PER_IMAGE / took / peak:.0%} of the matrix rate. The encoders alone reach "
            f"{SCORED * FLOP_PER_IMAGE / times['encoding'] / peak:.0%}."
        )
        print(
            f"Of {took:.2f} s, each alone takes:",
            ", ".join(f"{name} {time:.2f}" for name, time in times.items()),
        )
    assert not NOT_NEEDED & sys.modules.keys()


if __name__ == "__main__":
    hf.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
