"""The tables in docs/detection.md: `changes.py CACHE [PRESET ...]`. Embeddings are kept in the folder CACHE."""

import sys
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from crawls import DATA, EACH, SEEDS, Study, show, spread
from helpers.in_process import audit, fitted, numbered, scored
from helpers.own_damage import opened, saved, scaled
from helpers.tasks import GENERATED_FOR_TUNING, drawn, joined, load_task, pictures, rows_of
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from timing import hardware, seconds

from forte_ray import Model, Note
from forte_ray.detection.fitting.review import Review
from forte_ray.detection.views import appearance_matrix
from forte_ray.images.measuring import Wanted
from forte_ray.images.shaping import Request, shape_batch
from forte_ray.schema.properties import property_columns
from forte_ray.sources.in_memory.rows import embedding_rows
from forte_ray.sources.runs.id_lists import comparable

PLANTED_ROWS, MISSED_ROWS = 140, 60
# The defect that each kind of the task's damage is. An enlarged thumbnail is blurred.
DEFECTS = {
    "blurred": "blur",
    "grainy": "noise",
    "dark": "dark",
    "blocky": "compression",
    "thumbnail": "blur",
    "half_grey": "truncated",
    "watermarked": "overlay",
    "sideways": "rotated",
}
# Each with the name that its entry should have.
PLANTED = {
    "borders": lambda image: saved(ImageOps.pad(image, (max(image.size),) * 2, color="white")),
    "size": lambda image: saved(scaled(image, 0.5)),
    "format": lambda image: saved(image, kind="WEBP"),
    "brightness": lambda image: saved(ImageEnhance.Brightness(image).enhance(0.5)),
    "compression": lambda image: saved(image, quality=50),
}


def with_badge(image: Image.Image) -> Image.Image:
    """A red disc with a white bar, as a shop might stamp on its pictures."""
    edge = min(image.size)
    left, top = 0.6 * image.width, 0.62 * image.height
    draw = ImageDraw.Draw(image)
    draw.ellipse((left, top, left + 0.2 * edge, top + 0.2 * edge), "red")
    draw.rectangle((left + 0.03 * edge, top + 0.08 * edge, left + 0.17 * edge, top + 0.12 * edge), "white")
    return image


MISSED = {
    "A badge": with_badge,
    "Sepia": lambda image: ImageOps.colorize(image.convert("L"), "#1e1005", "#fff2d8", "#a07850"),
    "Red and blue swapped": lambda image: Image.merge("RGB", image.split()[::-1]),
}


def planted(study: Study, name: str) -> pa.Table:
    originals = pictures(DATA, "objects-fresh")[:PLANTED_ROWS]
    return study.rows(f"planted-{name}", lambda: (PLANTED[name](opened(data)) for data in originals))


def missed(study: Study, name: str) -> pa.Table:
    originals = pictures(DATA, "objects-fresh")[-MISSED_ROWS:]
    return study.rows(f"missed-{name}", lambda: (saved(MISSED[name](opened(data))) for data in originals))


def flagged(model: Model, rows: pa.Table) -> float:
    return 100 * scored(model, rows)["is_outlier"].to_numpy().mean()


def count(events: Sequence[bool]) -> str:
    return f"{sum(events)} of {len(events)}"


def labels_of(name: str) -> np.ndarray:
    return np.unique(pq.read_table(DATA / name)["label"].to_numpy(), return_inverse=True)[1]


def some_classes(labels: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    """The places of the rows of this share of the classes, in a random order."""
    classes = random.permutation(labels.max() + 1)[: round(share * (labels.max() + 1))]
    return random.permutation(np.flatnonzero(np.isin(labels, classes)))


def clean_audits(study: Study) -> dict[str, str]:
    """The 1,300 photographs are dealt to a trusted set of 700 and four batches."""
    pool = pa.concat_tables(map(study.photographs, ("reference", "fresh")), promote_options="default")
    verdicts = []
    for seed in range(50):
        trusted, rest = np.split(np.random.default_rng(seed).permutation(len(pool)), [700])
        model = fitted(pool.take(trusted), study.parts, seed)
        verdicts += [audit(model, pool.take(batch)).verdict for batch in np.split(rest, 4)]
    return {
        "Clean audits with any change": count([bool(verdict.changes) for verdict in verdicts]),
        "Clean audits that alarm": count([verdict.drift for verdict in verdicts]),
    }


def on_photographs(study: Study) -> dict[str, str]:
    reference, fresh = map(study.photographs, ("reference", "fresh"))
    labels = labels_of("images/objects-fresh.parquet")
    events, shares = defaultdict(list), defaultdict(list)
    for seed in SEEDS:
        random, model = np.random.default_rng(seed), fitted(reference, study.parts, seed)
        for name in PLANTED:
            for others in (0, PLANTED_ROWS):
                batch = pa.concat_tables([planted(study, name), fresh[PLANTED_ROWS:][:others]])
                first = [change["name"] for change in audit(model, batch).verdict.changes[:2]]
                events[f"`{name}` among the first two, in {'half' if others else 'all'}"].append(
                    name in first
                )
        for _ in range(4):
            verdict = audit(model, fresh.take(some_classes(labels, 0.5, random))).verdict
            events["Half of the classes: a novel bound of 0"].append(not verdict.novel_fraction_lower_bound)
            events["Half of the classes: `mix` is listed"].append(
                "mix" in [one["name"] for one in verdict.changes]
            )
        verdict = audit(model, fresh.take(some_classes(labels, 0.8, random))).verdict
        shares["A fifth of the classes gone: missing bound"].append(
            100 * verdict.missing_fraction_lower_bound
        )

        scores = scored(model, study.damaged()).to_pandas()
        is_right = scores.defect == np.repeat(list(DEFECTS.values()), EACH)
        shares["`defect` is right, among flagged damage"].append(100 * is_right[scores.is_outlier].mean())
        novel = scored(model, study.photographs("novel"))
        shares["Novel images that get a `defect`"].append(100 * (1 - novel["defect"].null_count / len(novel)))
        for name in MISSED:
            rejected, others = (
                missed(study, name).take(part) for part in np.split(random.permutation(60), [10])
            )
            taught = model._refit(
                numbered(rejected), None, "", Review(rejected=comparable(numbered(rejected)["id"]))
            )
            shares[f"{name}: flagged before"].append(flagged(model, others))
            shares[f"{name}: after 10 are rejected"].append(flagged(taught, others))
            shares["Ordinary rows flagged after a rejection"].append(flagged(taught, fresh))
    return {name: count(values) for name, values in events.items()} | {
        name: spread(values) for name, values in shares.items()
    }


def reviewed(trusted: pa.Table, junk: pa.Table, novel: pa.Table, parts: Any, seed: int) -> list[float]:
    """The novel rows that are flagged with a clean set, with junk in it, and after a review in one round or two.

    The two rounds together show as many images as the one.
    """

    def without_junk(model: Model, shown: list[str]) -> Model:
        found = [name for name in shown if int(name) < len(junk)]
        return model.without(found) if found else model

    dirty = fitted(pa.concat_tables([junk, trusted], promote_options="default"), parts, seed)
    oddest = dirty.oddest["id"].to_pylist()
    first = oddest[: len(oddest) * 2 // 3]
    halfway = without_junk(dirty, first)
    unseen = [name for name in halfway.oddest["id"].to_pylist() if name not in first]
    once = without_junk(dirty, oddest)
    twice = without_junk(halfway, unseen[: len(oddest) - len(first)])
    return [flagged(model, novel) for model in (fitted(trusted, parts, seed), dirty, once, twice)]


def junk_table(runs: Sequence[list[float]], task: str) -> dict[str, str]:
    clean, *others = np.mean(runs, axis=0)
    shares = "; ".join(f"{other / clean:.2f}" for other in others)
    return {f"{task}: junk; reviewed once; twice, over clean": shares}


def with_junk(study: Study) -> dict[str, str]:
    results = {}
    for task, odd in (("Novel classes", study.photographs("novel")), ("Damage", study.damaged())):
        orders = (np.split(np.random.default_rng(seed).permutation(len(odd)), [42]) for seed in SEEDS)
        runs = [
            reviewed(study.photographs("reference"), odd.take(junk), odd.take(rest), study.parts, seed)
            for seed, (junk, rest) in enumerate(orders)
        ]
        results |= junk_table(runs, task)
    return results


def on_embeddings() -> dict[str, str]:
    """On the ready embeddings, which are by the `large` preset and have no appearance."""
    trusted, fresh, novel = load_task(DATA, "cifar")
    labels = labels_of("embeddings/cifar10-fresh.parquet")
    trusted_labels = labels_of("embeddings/cifar10-reference.parquet")
    novel_bounds, missing_bounds, truths, runs = [], [], [], []
    for seed in SEEDS:
        random, model = np.random.default_rng(seed), Model.fit(trusted, seed=seed)
        for _ in range(4):
            novel_bounds.append(
                model.audit(rows_of(fresh, some_classes(labels, 0.5, random))).novel_fraction_lower_bound
            )
            batch = some_classes(labels, 0.8, random)[:1000]
            missing_bounds.append(model.audit(rows_of(fresh, batch)).missing_fraction_lower_bound)
            truths.append(1 - np.isin(trusted_labels, labels[batch]).mean())
        junk, rest = (
            embedding_rows(rows_of(novel, part))[0] for part in np.split(random.permutation(1500), [50])
        )
        runs.append(reviewed(embedding_rows(drawn(trusted, 950, random))[0], junk, rest, None, seed))
    results = {
        "Half of the classes: a novel bound of 0": count([not bound for bound in novel_bounds]),
        "A fifth of the classes gone: missing bound": spread(missing_bounds, 3),
        "That bound is over the truth": count(np.greater(missing_bounds, truths)),
    }
    for task in ("cifar", "cifake"):
        trusted, fresh, novel = load_task(DATA, task)
        novel = rows_of(novel, slice(GENERATED_FOR_TUNING if task == "cifake" else None))
        bounds = []
        for seed in SEEDS:
            random = np.random.default_rng(seed)
            batch = joined(drawn(fresh, 800, random), drawn(novel, 200, random))
            bounds.append(Model.fit(trusted, seed=seed).audit(batch).novel_fraction_lower_bound)
        results[f"A fifth novel, on `{task}`: novel bound"] = spread(bounds, 3)
    return results | junk_table(runs, "CIFAR-100")


def times(study: Study) -> dict[str, str]:
    """Ratios within this run. Neither has the start of a cluster, which would make it smaller."""
    files = pictures(DATA, "objects-reference")[:120]
    preset = study.folder.name
    model = Model.fit(files[:20], encoders=preset)  # the kernels are compiled now
    plain, with_defects = (
        seconds(lambda on=on: Model.fit(files, encoders=preset, defects=on)) for on in (False, True)
    )

    scoring = seconds(lambda: model.score(files, alpha=0.2))
    rows = study.photographs("fresh")[: len(files)]
    scorer = fitted(study.photographs("reference"), study.parts)._scorer
    vectors, heads = scorer.space.vectors(rows)[1], scorer.heads["defects"]
    added = seconds(lambda: shape_batch(files, Request([], Wanted(properties=True))))
    added -= seconds(lambda: shape_batch(files, Request([], Wanted())))
    added += seconds(lambda: heads.scores(heads.outputs(vectors, appearance_matrix(rows, scorer.appearance))))
    added += seconds(lambda: property_columns(rows))
    return {
        f"`fit` with defects over without, on {hardware()}": f"{with_defects / plain:.2f}",
        "Properties and heads, as a share of `score`": f"{added / scoring:.1%}",
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", Note)
    studies = {
        preset: Study(Path(sys.argv[1]), preset) for preset in sys.argv[2:] or ("fast", "default", "large")
    }
    for table in (on_photographs, with_junk, clean_audits, times):
        show({f"`{preset}`": table(study) for preset, study in studies.items()})
    show({"`cifar`": on_embeddings()})
