"""What int8 loses, and what happens when precisions or CPUs are mixed: `precision.py CACHE [PRESET ...]`.

Embeddings are kept in the folder CACHE. Other CPUs and bfloat16 are tried with `fast` alone.
"""

import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import torch
from crawls import Study
from details import study
from detection import table
from helpers.in_process import audit, fitted
from timing import AVX2, alone

from forte_ray import Note
from forte_ray.encoders import backends, gpu_path
from forte_ray.encoders.embedding import Embedder
from forte_ray.encoders.pixels import to_pixels
from forte_ray.hardware import device_for, has_gpu
from forte_ray.images.plain_jpegs import SAMPLINGS
from forte_ray.sources.in_memory.rows import image_rows

AUDITS, TRUSTED = 40, 800
# What the model is fitted in, what the batch is embedded in, and whether appearance and the classifier are used.
MIXES = [
    ("int8", "int8", True),
    ("float32", "int8", True),
    ("float32", "int8", False),
    ("int8", "float32", False),
]
FURTHER = [
    ("int8", "int8 on AVX2", True),
    ("int8", "int8 as on a GPU", True),
    ("float32", "bfloat16", True),
    ("bfloat16", "float32", True),
]


class StudyOnGpuPath(Study):
    """Decodes and resizes with a GPU's code. With no GPU, that code runs on the CPU."""

    def embedded(self, images: Sequence[bytes], embedder: Embedder) -> pa.Table:
        embedder = Embedder(self.specs, gpu=has_gpu(), precision=self.precision)
        with mock.patch.object(gpu_path, "device_for", lambda gpu: device_for(has_gpu())):
            path = gpu_path.GpuPath(self.specs)
        tables = (to_pixels(*rows, self.specs, gpu_samplings=SAMPLINGS) for rows in image_rows(images))
        return pa.concat_tables(embedder.of_parts(path.parts(table)) for table in tables)


def ordinary(cache: Path, preset: str, form: str) -> pa.Table:
    study = (StudyOnGpuPath if "GPU" in form else Study)(cache / form, preset, form.split()[0])
    as_on_a_gpu = {"native_int8": lambda: "GPU" not in form, "dtype_for_int8": lambda device: torch.float16}
    with mock.patch.multiple(backends, **as_on_a_gpu):
        return pa.concat_tables(map(study.photographs, ("reference", "fresh")), promote_options="default")


def mixing(cache: Path, preset: str) -> dict[str, list[str]]:
    """The 1,300 ordinary photographs are dealt afresh for each audit."""
    mixes, lines, parts = MIXES + FURTHER * (preset == "fast"), {}, Study(cache / "int8", preset).parts
    if preset == "fast":
        with mock.patch.dict(os.environ, AVX2):
            alone(ordinary, cache, preset, "int8 on AVX2")
    for fitted_in, scored_in, whole in mixes:
        trusted, batch, verdicts = ordinary(cache, preset, fitted_in), ordinary(cache, preset, scored_in), []
        for seed in range(AUDITS):
            own, others = np.split(np.random.default_rng(seed).permutation(len(trusted)), [TRUSTED])
            model = fitted(trusted.take(own), parts, seed, appearance=whole)
            verdicts.append(audit(model, batch.take(others), learn=whole).verdict)
        lines[f"`{preset}` | {fitted_in} | {scored_in} | {'all' if whole else 'distance of content'}"] = [
            f"{sum(verdict.drift for verdict in verdicts)} of {AUDITS}",
            f"{sum(bool(verdict.changes) for verdict in verdicts)} of {AUDITS}",
            f"{np.mean([verdict.flagged / verdict.scored for verdict in verdicts]):.1%}",
        ]
    return lines


if __name__ == "__main__":
    warnings.simplefilter("ignore", Note)
    cache, presets = Path(sys.argv[1]), sys.argv[2:] or ("fast", "large")
    for preset in presets:
        for form in ("float32", "int8"):
            print(form)
            study(preset, form, only=("objects", "generated"))
    lines = {name: cells for preset in presets for name, cells in mixing(cache, preset).items()}
    table(["Encoders | Fitted in | Scored in | Evidence", "Alarms", "List a change", "Flagged"], lines)
