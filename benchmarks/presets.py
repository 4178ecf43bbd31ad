"""Speed against accuracy for some choices of encoders, in int8: `presets.py CACHE`. The default was chosen by this.

It uses only trusted rows. Each fifth of the classes is novel in turn, and the damage is our own.
"""

import functools
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from crawls import DATA
from detection import table
from encoders import pixels_of
from helpers.in_process import fitted, scored
from helpers.own_damage import KINDS, opened, saved
from helpers.tasks import auroc, pictures
from timing import hardware, seconds

from forte_ray import Note
from forte_ray.encoders.catalogue import parse_encoders
from forte_ray.encoders.embedding import Embedder, learning_defects
from forte_ray.encoders.feeding import embed_images
from forte_ray.encoders.kinds import describe
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.sources.in_memory.rows import image_rows

EVERY = 4  # one row in so many is a test row, and is also damaged
FOLDS = 5


class Sized(NamedTuple):
    """An encoder, and the edge of its images."""

    name: str
    edge: int

    @property
    def spec(self) -> EncoderSpec:
        (spec,) = describe(parse_encoders(self.name), appearance=self.name != "siglip")
        return spec.reshaped(lambda geometry: geometry.scaled_to(self.edge))


CHOICES = [
    [Sized("dinov2_base", 224), Sized("siglip", 224)],
    [Sized("dinov2_base", 224)],
    [Sized("dinov2_base", 196)],
    [Sized("dinov2_base", 168)],
]


def images_of(name: str) -> list[bytes]:
    if name == "cifar10-reference":
        return pictures(DATA, name)
    photographs = [opened(data) for data in pictures(DATA, "objects-reference")]
    if name == "objects-reference":
        return list(map(saved, photographs))
    random = np.random.default_rng(0)
    kinds = random.permutation(np.resize(list(KINDS.values()), len(photographs) // EVERY))
    return [saved(kind(image, random)) for kind, image in zip(kinds, photographs[::EVERY], strict=True)]


def embedded(cache: Path, encoder: Sized, name: str) -> pa.Table:
    file = cache / f"{encoder.name}-{encoder.edge}-{name}.parquet"
    if not file.exists():
        images = images_of(name)
        specs = [encoder.spec] if name == "damaged" else learning_defects([encoder.spec], len(images))
        pq.write_table(embed_images(image_rows(images), Embedder(specs, precision="int8")), file)
    return pq.read_table(file)


def joined(cache: Path, choice: list[Sized], name: str) -> pa.Table:
    """Return the columns of all the encoders side by side."""
    tables = [embedded(cache, encoder, name) for encoder in reversed(choice)]
    return pa.table({column: rows[column] for rows in tables for column in rows.column_names})


def accuracy(cache: Path, choice: list[Sized], name: str) -> tuple[float, float]:
    """Return the AUROC on novel classes, and the percentage of damaged photographs that is flagged."""
    rows = joined(cache, choice, name)
    damaged = joined(cache, choice, "damaged") if name == "objects-reference" else None
    labels = pq.read_table(DATA / f"images/{name}.parquet")["label"].to_numpy()
    classes = np.random.default_rng(0).permutation(np.unique(labels))
    tested = np.arange(len(labels)) % EVERY == 0
    parts = choice[0].spec.appearance
    areas = []
    flagged = []
    for fold in range(FOLDS):
        novel = np.isin(labels, classes[fold::FOLDS])
        model = fitted(rows.filter(~tested & ~novel), parts, fold)
        ordinary_scores, novel_scores = (
            scored(model, rows.filter(mask))["score"].to_numpy() for mask in (tested & ~novel, novel)
        )
        areas.append(auroc(ordinary_scores, novel_scores))
        if damaged:
            flagged += scored(model, damaged.filter(~novel[tested]))["is_outlier"].to_pylist()
    return float(np.mean(areas)), 100 * float(np.mean(flagged or [np.nan]))


def pass_times() -> dict[Sized, float]:
    """Time the encoders in turns, so that the machine's changes of pace fall on all of them."""
    images = images_of("objects-reference")[:8]
    passes = {}
    for encoder in {encoder for choice in CHOICES for encoder in choice}:
        specs = [encoder.spec]
        pixels = pa.concat_tables(pixels_of(images, specs))
        passes[encoder] = functools.partial(Embedder(specs, precision="int8"), pixels)
    rounds = [[seconds(run) for run in passes.values()] for _ in range(5)]
    return dict(zip(passes, np.median(rounds, axis=0), strict=True))


if __name__ == "__main__":
    warnings.simplefilter("ignore", Note)
    cache = Path(sys.argv[1])
    cache.mkdir(parents=True, exist_ok=True)
    times = pass_times()
    lines = {}
    for choice in CHOICES:
        speed = sum(times[encoder] for encoder in CHOICES[0]) / sum(times[encoder] for encoder in choice)
        on_cifar, _ = accuracy(cache, choice, "cifar10-reference")
        figures = speed, on_cifar, *accuracy(cache, choice, "objects-reference")
        title = " and ".join(f"`{name}` at {edge}" for name, edge in choice)
        lines[title] = [f"{figure:.1f}" for figure in figures]
    print(hardware())
    table(["Encoders", "Speed", "AUROC on CIFAR-10", "AUROC on objects", "Damage flagged"], lines)
