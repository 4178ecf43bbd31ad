"""Does a model that was fitted on bfloat16 embeddings see drift in float32 ones, or rank them worse?

The `cifar` embeddings were made in bfloat16, from images resized whole. This embeds some of them again, in both
precisions. It is slow on a CPU without bfloat16 instructions.
"""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from in_process import audit
from tasks import Views, auroc, load_task, rows_of

from forte_ray import Model
from forte_ray.encoders.catalogue import parse_encoders
from forte_ray.encoders.embedding import Embedder, to_pixels
from forte_ray.encoders.kinds import describe
from forte_ray.inputs.memory import image_rows

DATA = Path(os.environ["FORTE_RAY_DATA"])
ROWS = {"cifar10-fresh": 400, "cifar100": 150}


def embedded(embedder: Embedder, name: str) -> Views:
    images = pq.read_table(DATA / f"images/{name}.parquet")["img"][: ROWS[name]].to_pylist()
    batches = image_rows([image["bytes"] for image in images])
    table = pa.concat_tables(embedder(to_pixels(*batch, embedder.specs)) for batch in batches)
    return {spec.name: np.stack(table[f"embedding_{spec.name}"].to_numpy()) for spec in embedder.specs}


def main() -> None:
    specs = describe(parse_encoders("default"))
    whole = specs[1].geometry  # SigLIP's
    specs = [replace(spec, preprocessing=replace(spec.preprocessing, geometry=whole)) for spec in specs]
    trusted, *stored = load_task(DATA, "cifar")
    sets = {
        "Stored": [rows_of(views, slice(rows)) for views, rows in zip(stored, ROWS.values(), strict=True)]
    }
    for precision in ("float32", "bfloat16"):
        embedder = Embedder(specs, precision=precision)
        sets[precision] = [embedded(embedder, name) for name in ROWS]
    for name in trusted:
        half, full = sets["bfloat16"][0][name], sets["float32"][0][name]
        moved = np.linalg.norm(half - full, axis=1) / np.linalg.norm(full, axis=1)
        print(f"{name}: precision moves an embedding by a median of {np.median(moved):.1%} of its length")
    models = [Model.fit(trusted, seed=seed) for seed in range(10)]
    print("| Scored in | AUROC | Ordinary rows flagged | Audits of them that find drift |\n|---|---|---|---|")
    for precision, (ordinary, novel) in sets.items():
        audits = [audit(model, ordinary) for model in models]
        areas = [
            auroc(found.scores["score"].to_numpy(), model.score(novel)["score"].to_numpy())
            for model, found in zip(models, audits, strict=True)
        ]
        flagged = np.mean([found.verdict.flagged / found.verdict.scored for found in audits])
        drifts = sum(found.verdict.drift for found in audits)
        print(f"| {precision} | {np.mean(areas):.2f} | {flagged:.1%} | {drifts} of {len(audits)} |")


if __name__ == "__main__":
    main()
