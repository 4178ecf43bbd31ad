"""The tables on damage and on small defects in docs/detection.md: `details.py [PRESET ...]`.

Each model is fitted on image files, as a user's is. The tasks' damage is `damage.py`, beside the data folder.
"""

import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import xxhash
from crawls import DAMAGE, DATA, EACH, show, spread
from helpers.in_process import audit, scored
from helpers.own_damage import opened, saved
from helpers.tasks import auroc, pictures
from PIL import Image, ImageOps

from forte_ray import Model, Note
from forte_ray.encoders.hugging_face import HuggingFaceEncoder
from forte_ray.options.python import DataOptions

SEEDS = {"tiles": 5, "cells": 5, "objects": 5, "generated": 2, "cifar": 2}
MARKED = 200  # photographs
SHAPES = {"16 by 9": 16 / 9, "9 by 16": 9 / 16, "3 by 1": 3}
AUDITS = 8  # of clean batches, for each seed


@contextmanager
def remembering() -> Iterator[None]:
    """Run the network only once for each picture, so that further seeds cost little."""
    run, passes = HuggingFaceEncoder._pass, {}

    def remembered(
        encoder: HuggingFaceEncoder, images: Sequence[np.ndarray]
    ) -> tuple[torch.Tensor, list[torch.Tensor]]:
        keys = [(encoder.spec.name, xxhash.xxh3_128_digest(image.tobytes())) for image in images]
        if not all(key in passes for key in keys):
            embeddings, layers = run(encoder, images)
            for place, key in enumerate(keys):
                passes[key] = [embeddings[place], *(layer[place, :, :384].half() for layer in layers)]
        embeddings, *layers = (
            torch.stack(parts).float() for parts in zip(*map(passes.get, keys), strict=True)
        )
        return embeddings, layers

    with mock.patch.object(HuggingFaceEncoder, "_pass", remembered):
        yield


def embedded(model: Model, images: Sequence[bytes]) -> pa.Table:
    return model._read(DataOptions(images), None, "secret")[1]


def flagged(scores: pa.Table) -> float:
    return 100 * scores["is_outlier"].to_numpy().mean()


def without_patches(model: Model) -> Model:
    scorer = replace(model._scorer, uses_patches=False)
    return Model(model._fitted._replace(scorer=scorer), model._compute)


def is_on(region: Sequence[float], mask: np.ndarray, patches: int) -> bool:
    """Whether a region's centre is within a patch of the mask."""
    rows, columns = np.nonzero(mask)
    left, top, right, bottom = region
    gaps = np.abs([columns / mask.shape[1] - (left + right) / 2, rows / mask.shape[0] - (top + bottom) / 2])
    return len(rows) and gaps.max(axis=0).min() <= 1 / patches


def parts(model: Model, rows: dict[str, Any]) -> dict[str, float]:
    good, defective = (scored(model, rows[name]) for name in ("fresh", "defective"))
    figures = {
        "AUROC": auroc(good["score"].to_numpy(), defective["score"].to_numpy()),
        # The layers and the weights of the patches were chosen on the other half.
        "AUROC on every second row": auroc(
            good["score"].to_numpy()[1::2], defective["score"].to_numpy()[1::2]
        ),
        "defective flagged": flagged(defective),
        "good flagged": flagged(good),
    }
    if "masks" in rows and model._scorer.patch_view:
        placed = [
            pair for pair in zip(defective["region"].to_pylist(), rows["masks"], strict=True) if pair[0]
        ]
        patches = model._scorer.patches.grid[0]
        figures["regions on the mask"] = 100 * np.mean([is_on(*pair, patches) for pair in placed])
        figures["median area"] = 100 * np.median([(r - x) * (b - y) for (x, y, r, b), _ in placed])
    return figures


def novelty(model: Model, rows: dict[str, Any]) -> dict[str, float]:
    ordinary, novel = (scored(model, rows[name]) for name in ("fresh", "novel"))
    return {
        "AUROC": auroc(ordinary["score"].to_numpy(), novel["score"].to_numpy()),
        "novel flagged": flagged(novel),
        "ordinary flagged": flagged(ordinary),
    }


def photographs(model: Model, rows: dict[str, Any]) -> dict[str, float]:
    damaged = 100 * scored(model, rows["damaged"])["is_outlier"].to_numpy().reshape(-1, EACH)
    batches = (
        np.random.default_rng(number).permutation(len(rows["fresh"]))[:250] for number in range(AUDITS)
    )
    return {
        **novelty(model, rows),
        **dict(zip(DAMAGE["PHOTOS"], damaged.mean(axis=1), strict=True)),
        "all damage": damaged.mean(),
        **{
            name: flagged(scored(model, rows[name]))
            for name in ("corner_word", *SHAPES, "a third, in its shape")
        },
        "clean audits that alarm": 100
        * np.mean([audit(model, rows["fresh"].take(b)).verdict.drift for b in batches]),
    }


def cut_to(image: Image.Image, aspect: float) -> Image.Image:
    """The largest part of a picture that has another shape."""
    width = min(image.width, image.height * aspect)
    return ImageOps.fit(image, (round(width), round(width / aspect)))


def tasks() -> Iterator[tuple[str, list[bytes], dict[str, list[bytes]], Callable[..., dict[str, float]]]]:
    """Yield each task's name, its trusted images, its other sets, and what measures a model on those."""
    for name in ("tiles", "cells"):
        sets = {kind: pictures(DATA, f"{name}-{kind}") for kind in ("fresh", "defective")}
        yield name, pictures(DATA, f"{name}-reference"), sets, parts
    trusted, fresh, novel = (
        list(map(opened, pictures(DATA, f"objects-{n}"))) for n in ("reference", "fresh", "novel")
    )
    kinds = np.repeat(list(DAMAGE["PHOTOS"].values()), EACH)
    sets = {
        "fresh": fresh,
        "novel": novel,
        "damaged": [kind(image) for kind, image in zip(kinds, fresh, strict=False)],
        "corner_word": map(DAMAGE["corner_word"], fresh[:MARKED]),
        "a third, in its shape": [
            ImageOps.crop(image, tuple(int(0.19 * edge) for edge in image.size)) for image in fresh[::5]
        ],
        **{name: [cut_to(image, aspect) for image in fresh[::5]] for name, aspect in SHAPES.items()},
    }
    yield (
        "objects",
        list(map(saved, trusted)),
        {name: list(map(saved, one)) for name, one in sets.items()},
        photographs,
    )
    sets = {kind: pictures(DATA, f"generated-{kind}") for kind in ("fresh", "novel")}
    yield "generated", pictures(DATA, "generated-reference"), sets, novelty
    sets = {"fresh": pictures(DATA, "cifar10-fresh"), "novel": pictures(DATA, "cifar100")}
    yield "cifar", pictures(DATA, "cifar10-reference"), sets, novelty


def masks() -> list[np.ndarray]:
    cells = pq.read_table(DATA / "images/tiles-defective.parquet")["mask"].to_pylist()
    return [
        np.asarray(opened(cell["bytes"] if isinstance(cell, dict) else cell))[..., 0] > 127 for cell in cells
    ]


def study(preset: str, precision: str = "int8", only: Sequence[str] = ()) -> None:
    for task, trusted, sets, measure in tasks():
        if only and task not in only:
            continue
        found = defaultdict(lambda: defaultdict(list))
        with remembering():
            for seed in range(SEEDS[task]):
                model = Model.fit(trusted, encoders=preset, seed=seed, precision=precision)
                rows = {name: embedded(model, images) for name, images in sets.items()}
                rows |= {"masks": masks()} if task == "tiles" else {}
                for column, judge in ((preset, model), ("without patches", without_patches(model))):
                    for name, value in measure(judge, rows).items():
                        found[column][f"`{task}`: {name}"].append(value)
        show(
            {
                column: {name: spread(of[name]) if name in of else "" for name in found[preset]}
                for column, of in found.items()
            }
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", Note)
    for preset in sys.argv[1:] or ("fast", "default"):
        study(preset)
