"""The tables in docs/detection.md on wrong labels and leaks: `labels.py [labels] [leaks] [report]`.

The other tools come from `pip install 'cleanlab[datalab]' cleanvision`.
"""

import contextlib
import io
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from crawls import DATA, show, spread
from helpers.in_process import inspected
from helpers.own_damage import opened, saved, scaled
from helpers.tasks import ENCODERS, pictures
from PIL import Image, ImageOps
from playwright.sync_api import sync_playwright
from timing import hardware
from workloads import command

import forte_ray
from forte_ray.cleaning.label_check import LabelColumn

# The settings were chosen on cifar10-reference and on the first 500 flowers.
LABELLED = {"cifar": ("cifar10-fresh", 0), "flowers": ("flowers", 500)}
FILES, FILE_ROWS, WIDTH = 10, 100_000, 64
FLIPPED, SEEDS = 0.05, range(5)
COPIED = 150  # test images of each kind
CLASSES = 1000


def flipped(
    truth: np.ndarray, vectors: np.ndarray, to_similar: bool, random: np.random.Generator
) -> np.ndarray:
    classes = truth.max() + 1
    means = np.array([vectors[truth == number].mean(axis=0) for number in range(classes)])
    most_similar = np.linalg.norm(means[:, None] - means, axis=2).argsort(axis=1)[:, 1]
    others = (
        most_similar[truth] if to_similar else (truth + random.integers(1, classes, len(truth))) % classes
    )
    return np.where(random.permutation(len(truth)) < FLIPPED * len(truth), others, truth)


def ours(table: pa.Table, given: np.ndarray) -> np.ndarray:
    """Return each row's label once the suggestions are taken."""
    rows = table.append_column("label", [given]).append_column("error", pa.nulls(len(table), pa.string()))
    suggested = inspected(rows, None, oddest=0, labels=LabelColumn("label"))[0]["suggested_label"]
    return suggested.cast(pa.int64()).fill_null(pa.array(given)).to_numpy()


def cleanlab(vectors: np.ndarray, given: np.ndarray, with_classifier: bool) -> np.ndarray:
    """Datalab on the embeddings alone, or on a cross-validated logistic regression, as its tutorials advise."""
    from cleanlab import Datalab
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    inputs = {"features": vectors}
    if with_classifier:
        inputs = {
            "pred_probs": cross_val_predict(LogisticRegression(), vectors, given, method="predict_proba")
        }
    lab = Datalab({"label": given}, label_name="label", verbosity=0)
    lab.find_issues(**inputs, issue_types={"label": {}})
    issues = lab.get_issues("label")
    return np.where(issues.is_label_issue, issues.predicted_label.astype(int), given)


def labels() -> None:
    columns = defaultdict(dict)
    for task, (name, first) in LABELLED.items():
        table = pq.read_table(DATA / f"embeddings/{name}.parquet")[first:]
        truth = np.unique(table["label"].to_numpy(), return_inverse=True)[1]
        table = table.select([f"embedding_{encoder}" for encoder in ENCODERS])
        views = [np.stack(column.to_numpy()) for column in table.columns]
        vectors = np.hstack([view / np.linalg.norm(view, axis=1, keepdims=True) for view in views])
        for to_similar in (False, True):
            figures = defaultdict(list)
            for seed in SEEDS:
                given = flipped(truth, vectors, to_similar, np.random.default_rng(seed))
                results = {
                    "forte-ray": ours(table, given),
                    "cleanlab, on embeddings": cleanlab(vectors, given, False),
                    "cleanlab, with a classifier": cleanlab(vectors, given, True),
                }
                for tool, result in results.items():
                    is_wrong = given != truth
                    figures[tool].append(
                        [(result == truth)[is_wrong].mean(), is_wrong[result != given].mean()]
                    )
            row = f"`{task}`, to {'the most similar' if to_similar else 'any'} class"
            for tool, values in figures.items():
                columns[tool][row] = "; ".join(map(spread, 100 * np.transpose(values)))
    show(columns)


def cropped(image: Image.Image, random: np.random.Generator) -> Image.Image:
    corner = 0.2 * random.random(2)
    return image.crop(tuple(np.append(corner, corner + 0.8) * np.tile(image.size, 2)))


def write_splits(work: Path) -> None:
    """The training set has copies of test images, each with its original's name, and 700 other photographs."""
    random = np.random.default_rng(0)
    kinds = {
        "resized": lambda image: scaled(image, random.uniform(0.5, 0.9)),
        "mirrored": ImageOps.mirror,
        "cropped": lambda image: cropped(image, random),
    }
    files = {}
    for number, data in enumerate(pictures(DATA, "objects-fresh")[: COPIED * len(kinds)]):
        kind = list(kinds)[number % len(kinds)]
        files[f"test/{number}.jpg"] = data
        files[f"train/{kind}/{number}.jpg"] = saved(kinds[kind](opened(data)), int(random.integers(60, 96)))
    others = [*pictures(DATA, "objects-reference")[:500], *pictures(DATA, "objects-novel")]
    files |= {f"train/other/x{number}.jpg": data for number, data in enumerate(others)}
    for name, data in files.items():
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_bytes(data)


def cleanvision(work: Path) -> dict[str, str]:
    """Return the test image that each training image is a duplicate of."""
    from cleanvision import Imagelab

    with contextlib.redirect_stdout(io.StringIO()):
        lab = Imagelab(filepaths=list(map(str, work.rglob("*.jpg"))))
        lab.find_issues({"exact_duplicates": {}, "near_duplicates": {}}, verbose=False)
    sets = [*lab.info["exact_duplicates"]["sets"], *lab.info["near_duplicates"]["sets"]]
    return {name: other for names in sets for name in names for other in names if "/test/" in other}


def leaks(work: Path) -> None:
    write_splits(work)
    forte_ray.inspect(work / "train", work / "run", against=work / "test", encoders="fast", thumbnails=False)
    rows = pd.read_parquet(work / "run/scores").set_index("id")
    columns = {}
    for tool, found in {
        "forte-ray": rows.leak_of[rows.reason == "leak"].to_dict(),
        "CleanVision": cleanvision(work),
    }.items():
        counts = defaultdict(list)
        for file in map(Path, rows.index):
            kind, original = file.parent.name, found.get(str(file))
            counts[kind].append(
                bool(original) if kind == "other" else original == str(work / "test" / file.name)
            )
        columns[tool] = {kind: f"{sum(hits)} of {len(hits)}" for kind, hits in counts.items()}
    show(columns)
    print("To look at:", rows.leak_of[rows.index.str.contains("/other/")].dropna().to_dict())


def write_classes(path: Path, seed: int) -> None:
    random = np.random.default_rng(seed)
    truth = random.integers(CLASSES, size=FILE_ROWS)
    means = np.random.default_rng(0).standard_normal((CLASSES, WIDTH), np.float32)
    vectors = means[truth] + random.standard_normal((FILE_ROWS, WIDTH), np.float32)
    columns = {
        "id": seed * FILE_ROWS + np.arange(FILE_ROWS),
        "embedding_a": pa.FixedSizeListArray.from_arrays(vectors.ravel(), WIDTH),
        "label": np.where(random.random(FILE_ROWS) < FLIPPED, (truth + 1) % CLASSES, truth),
    }
    pq.write_table(pa.table(columns), path, row_group_size=8192, use_dictionary=["label"])


def write_pictures(path: Path) -> None:
    """A picture for every id. Noise is the most that a thumbnail can weigh."""
    names = [f"{number}.jpg" for number in range(1000)]
    for seed, name in enumerate(names):
        pixels = np.random.default_rng(seed).integers(256, size=(200, 200, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(path.with_name(name))
    rows = np.arange((FILES + 1) * FILE_ROWS)
    table = pa.table({"id": rows, "path": pa.array(names).take(rows % len(names))})
    pq.write_table(table, path, row_group_size=8192)


def open_report(report: Path) -> None:
    """It is usable once a click on an image has opened the larger view."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, started = browser.new_context(offline=True).new_page(), time.perf_counter()
        page.goto(report.as_uri())
        page.locator("#units .open").first.click()
        page.locator("dialog[open]").wait_for()
        took = time.perf_counter() - started
    print(
        f"The report has {report.stat().st_size / 1e6:.1f} MB, and is usable after {took:.1f} s.", flush=True
    )


def large_report(work: Path) -> None:
    files = [work / f"{number}.parquet" for number in range(FILES)]
    for seed, file in enumerate(files, 1):
        write_classes(file, seed)
    write_pictures(images := work / "pictures.parquet")
    print(hardware())
    command("inspect", *files, "--label-column", "label", "--images", images, "--out", work / "run")
    open_report(work / "run/report.html")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("labels", "leaks", "report"):
        with tempfile.TemporaryDirectory() as folder:
            {"labels": lambda _: labels(), "leaks": leaks, "report": large_report}[part](Path(folder))
