"""The row on PatchCore in docs/detection.md, and what patches add to the time of `score`: `patchcore.py`.

PatchCore (Roth and others 2022) is written plainly here, with anomalib's weights and defaults: the second and third
stages of a wide ResNet-50 at 256 pixels, a greedy tenth of all trusted patches, and 9 neighbours.
"""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from crawls import DATA, show
from helpers.own_damage import opened
from helpers.tasks import auroc, pictures
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from timing import hardware, seconds
from torch import Tensor
from torch.nn import functional

from forte_ray import Model, Note

WEIGHTS = load_file(hf_hub_download("timm/wide_resnet50_2.racm_in1k", "model.safetensors"))
MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
BATCH, NEIGHBOURS, SKETCH = 8, 9, 64


def normed_convolution(maps: Tensor, convolution: str, norm: str, stride: int = 1) -> Tensor:
    weight = WEIGHTS[f"{convolution}.weight"]
    maps = functional.conv2d(maps, weight, stride=stride, padding=weight.shape[-1] // 2)
    parts = (WEIGHTS[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
    return functional.batch_norm(maps, *parts)


def stage(maps: Tensor, number: int, blocks: int) -> Tensor:
    for block in range(blocks):
        name, stride = f"layer{number}.{block}", 2 if number > 1 and not block else 1
        inner = normed_convolution(maps, f"{name}.conv1", f"{name}.bn1").relu()
        inner = normed_convolution(inner, f"{name}.conv2", f"{name}.bn2", stride).relu()
        if not block:
            maps = normed_convolution(maps, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        maps = (maps + normed_convolution(inner, f"{name}.conv3", f"{name}.bn3")).relu()
    return maps


def patches(files: Sequence[bytes]) -> Iterator[Tensor]:
    """Yield each image's (1024, 1536) patches."""
    for start in range(0, len(files), BATCH):
        images = [
            opened(data).resize((256, 256), Image.Resampling.BILINEAR)
            for data in files[start : start + BATCH]
        ]
        maps = ((torch.tensor(np.array(images)) / 255 - MEAN) / DEVIATION).permute(0, 3, 1, 2)
        maps = functional.max_pool2d(normed_convolution(maps, "conv1", "bn1", 2).relu(), 3, 2, 1)
        second = stage(stage(maps, 1, 3), 2, 4)
        second, third = (functional.avg_pool2d(one, 3, 1, 1) for one in (second, stage(second, 3, 6)))
        yield from torch.cat([second, functional.interpolate(third, 32, mode="bilinear")], 1).flatten(2).mT


def coreset(points: Tensor) -> Tensor:
    sketches = points @ torch.randn(points.shape[1], SKETCH, generator=torch.Generator().manual_seed(0))
    squares, nearest, chosen = sketches.square().sum(1), torch.full((len(points),), torch.inf), [0]
    while len(chosen) < len(points) // 10:
        nearest = nearest.minimum(squares + squares[chosen[-1]] - 2 * (sketches @ sketches[chosen[-1]]))
        chosen.append(int(nearest.argmax()))
    return points[chosen]


def scores(files: Sequence[bytes], bank: Tensor) -> np.ndarray:
    found = []
    for own in patches(files):
        distances, nearest = torch.cdist(own, bank).min(dim=1)
        worst = distances.argmax()
        support = torch.cdist(bank[nearest[worst]][None], bank)[0].topk(NEIGHBOURS, largest=False).indices
        found.append(distances[worst] * (1 - torch.cdist(own[worst][None], bank[support])[0].softmax(0)[0]))
    return np.array(found)


@torch.inference_mode()
def measured(task: str) -> dict[str, str]:
    trusted, good, defective = (
        pictures(DATA, f"{task}-{name}") for name in ("reference", "fresh", "defective")
    )
    bank = coreset(torch.cat(list(patches(trusted))))
    files = (good + defective)[:96]
    figures = {
        "PatchCore: AUROC": auroc(scores(good, bank), scores(defective, bank)),
        "PatchCore: images a second": len(files) / seconds(lambda: scores(files, bank)),
    }
    for preset in ("fast", "default"):
        models = [Model.fit(trusted, encoders=preset, patches=has_patches) for has_patches in (True, False)]
        times = np.min([[seconds(lambda m=m: m.score(files)) for m in models] for _ in range(4)], axis=0)
        figures[f"`{preset}`: images a second"] = len(files) / times[0]
        figures[f"`{preset}`: percent that patches add"] = 100 * (times[0] / times[1] - 1)
    return {name: f"{value:.1f}" for name, value in figures.items()}


if __name__ == "__main__":
    warnings.simplefilter("ignore", Note)
    print(hardware())
    show({task: measured(task) for task in ("tiles", "cells")})
