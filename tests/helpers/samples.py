"""Small made-up inputs, and the brute force that results are checked against."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from scipy.stats import binom

from forte_ray import AppearanceParts


def assert_at_most(rates, limit):
    """Up to three standard errors of the simulation."""
    assert np.mean(rates) <= limit + 3 * np.std(rates) / np.sqrt(len(rates))


def assert_rare(events, chance=0.05):
    """No more of them than this chance would give in 99 simulations of 100.

    There must be enough runs to tell the chance from twice as much: 1,000 for 5%. A slow simulation asks for a
    lower confidence, at which the same mistake shows in fewer runs.
    """
    assert len(events) * chance >= 49.9, "too few runs"
    assert np.sum(events) <= binom.ppf(0.99, len(events), chance)


def distances(a, b):
    return np.linalg.norm(a.astype(np.float64)[:, None] - b.astype(np.float64)[None], axis=2)


def kth_other(points, k):
    between = distances(points, points)
    np.fill_diagonal(between, np.inf)
    return np.sort(between, axis=1)[:, k - 1]


def brute_counts(reference, queries, query_radii, k):
    d = distances(queries, reference)
    holding, within = d < kth_other(reference, k), d < query_radii[:, None]
    recall = within.sum(1) / len(reference)
    return np.column_stack([holding.any(1), recall, holding.sum(1) / k, d.min(1) < query_radii])


def embeddings(n, seed=0, novel=False):
    """Two encoders' views of rows from one cluster, or from a novel one."""
    random = np.random.default_rng(seed)
    views = {"a": random.normal(size=(n, 12)), "b": random.normal(size=(n, 7))}
    for view in views.values():
        view[:, int(novel)] += 6
    return {name: view.astype(np.float32) for name, view in views.items()}


PARTS = AppearanceParts(token=5, mean=3, peaks=2)


def with_appearance(n, seed=0, novel=False, damaged=False):
    """Stored embeddings, with an appearance that has a heavy tail."""
    random = np.random.default_rng([seed, 1])
    looks = random.standard_t(3, (n, 1)) * random.normal(size=(n, sum(PARTS))) + 60 * damaged
    columns = {f"embedding_{name}": list(view) for name, view in embeddings(n, seed, novel).items()}
    return pa.table(
        {**columns, "appearance_a": list(looks.astype(np.float32)), "error": pa.nulls(n, pa.string())}
    )


def write_embeddings(path, views, row_group_size=None, **columns):
    table = pa.table({**columns, **{f"embedding_{name}": list(view) for name, view in views.items()}})
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=row_group_size)
    return path


def picture(seed, novel=False, size=(48, 40)):
    """Smooth reddish blobs, or bluish ones."""
    cells = np.random.default_rng(seed).integers(0, 90, (4, 4, 3))
    cells[..., 2 if novel else 0] += 160
    return Image.fromarray(cells.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)


def photograph(seed, size=(240, 180)):
    """Blobs at three scales, around a colour of its own, so that a part of it is known by that colour."""
    random = np.random.default_rng(seed)
    levels = random.integers(60, 200, 3) + np.zeros((size[1], size[0], 3))
    for cells in (3, 8, 20):
        blobs = Image.fromarray(random.normal(0, 14, (cells, cells)).astype(np.float32))
        levels += np.asarray(blobs.resize(size, Image.Resampling.BICUBIC))[..., None]
    return Image.fromarray(np.clip(levels, 0, 255).astype(np.uint8))


def part(seed, size=(320, 240)):
    """A brushed metal plate."""
    random = np.random.default_rng(seed)
    grain = random.normal(0, 5, (1, size[0])) + random.normal(0, 3, size[::-1])
    light = random.uniform(110, 150) + np.linspace(0, random.uniform(-20, 20), size[1])[:, None]
    return Image.fromarray(np.uint8(light + grain)).convert("RGB")


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def write_pictures(folder, seeds, novel=False):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        picture(seed, novel).save(folder / f"{'novel' if novel else 'plain'}-{seed:03d}.png")
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
