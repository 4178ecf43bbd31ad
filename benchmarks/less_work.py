"""Smaller inputs and merged tokens, in int8: `less_work.py CACHE`. The presets were chosen by this table.

It uses only `objects-reference`, with each quarter of the classes as the novel ones in turn, and our own damage.
"""

import functools
import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from detection import table
from helpers.in_process import fitted, scored
from helpers.own_damage import KINDS, opened, saved
from helpers.tasks import auroc, pictures
from timing import hardware, seconds

from forte_ray import Note
from forte_ray.columns import list_array
from forte_ray.encoders.catalogue import parse_encoders
from forte_ray.encoders.hugging_face import HuggingFaceEncoder
from forte_ray.encoders.kinds import describe

DATA, EVERY = Path(os.environ["FORTE_RAY_DATA"]), 4  # one row in so many is a test row, and is also damaged
# An encoder, the edge of its images, and after how many blocks its tokens are merged to half as many.
CHOICES = [
    [("dinov2_base", 224, 0), ("siglip", 224, 0)],
    [("dinov2_base", 224, 8), ("siglip", 224, 4)],
    [("dinov2_base", 168, 0), ("siglip", 160, 0)],
    [("dinov2_base", 112, 0), ("siglip", 112, 0)],
    [("dinov2_base", 168, 0)],
    [("dinov2_base", 112, 0)],
    [("dinov2_small", 224, 0)],
    [("dinov2_small", 168, 0)],
]


def merged(tokens: torch.Tensor) -> torch.Tensor:
    """Each odd token is averaged into the even one most like it (Bolya and others, 2023). A class token stays."""
    first = tokens.shape[1] % 2
    kept, gone = tokens[:, first::2], tokens[:, first + 1 :: 2]
    partners = (gone @ torch.nn.functional.normalize(kept, dim=2).mT).argmax(dim=2, keepdim=True)
    return torch.cat(
        [tokens[:, :first], kept.scatter_reduce(1, partners.expand_as(gone), gone, "mean")], dim=1
    )


@functools.cache
def images() -> list:
    clean, random = [opened(data) for data in pictures(DATA, "objects-reference")], np.random.default_rng(0)
    kinds = random.permutation(np.resize(list(KINDS.values()), len(clean) // EVERY))
    damaged = [kind(image, random) for kind, image in zip(kinds, clean[::EVERY], strict=True)]
    return [opened(saved(image)) for image in clean + damaged]


def embedded(cache: Path, name: str, edge: int, merge: int) -> tuple[dict, object, Callable]:
    """Its columns, the form of its appearance, and a pass to time."""
    (spec,) = describe(parse_encoders(name), appearance=name != "siglip")
    encoder = HuggingFaceEncoder(spec := spec.at_size(edge), False, "int8")
    if merge:
        block = encoder.backend.blocks[merge]
        encoder.backend.blocks[merge] = lambda tokens, only_first: block(merged(tokens), only_first)
    if not (file := cache / f"{name}-{edge}-{merge}.npy").exists():
        np.save(file, encoder([spec.geometry.apply(image) for image in images()], 4))
    some = [spec.geometry.apply(image) for image in images()[:4]]
    columns = dict(zip(spec.columns, map(list_array, np.hsplit(np.load(file), [spec.width])), strict=False))
    return columns, spec.appearance, lambda: encoder(some, 4)


def accuracy(rows: pa.Table, parts: object) -> list[float]:
    labels = pq.read_table(DATA / "images/objects-reference.parquet")["label"].to_numpy()
    rows = rows.append_column("error", pa.nulls(len(rows), pa.string()))
    tested, figures = np.arange(len(labels)) % EVERY == 0, []
    for seed in range(8):
        classes = np.random.default_rng(seed // 4).permutation(np.unique(labels))
        novel = np.isin(labels, classes[seed % 4 :: 4])
        model = fitted(rows.take(np.flatnonzero(~tested & ~novel)), parts, seed)
        found = scored(model, rows)
        scores, flags = (
            found["score"].to_numpy()[: len(labels)],
            found["is_outlier"].to_numpy()[len(labels) :],
        )
        figures.append([auroc(scores[tested & ~novel], scores[novel]), 100 * flags[~novel[tested]].mean()])
    return list(np.mean(figures, axis=0))


if __name__ == "__main__":
    warnings.simplefilter("ignore", Note)
    torch.set_num_threads(1)
    (cache := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    once, lines = functools.cache(functools.partial(embedded, cache)), {}
    passes = {one: once(*one)[2] for selection in CHOICES for one in selection}
    rounds = [[seconds(run) for run in passes.values()] for _ in range(8)]
    times = dict(zip(passes, np.median(rounds, axis=0), strict=True))
    for selection in CHOICES:
        columns, parts, _ = zip(*(once(*one) for one in selection), strict=True)
        speed = sum(map(times.get, CHOICES[0])) / sum(map(times.get, selection))
        found = accuracy(pa.table({name: own[name] for own in columns for name in own}), parts[0])
        title = ", ".join(
            f"`{n}` at {edge}" + f", merged after {merge}" * bool(merge) for n, edge, merge in selection
        )
        lines[title] = [f"{figure:.1f}" for figure in (speed, *found)]
    print(hardware())
    table(["Encoders", "Speed", "AUROC", "Damage flagged"], lines)
