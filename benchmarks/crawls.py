"""The figures on bounds and near copies in docs/detection.md: `crawls.py CACHE [PRESET ...]`.

Embeddings are kept in the folder CACHE. The tasks' damage is `damage.py`, beside the data folder.
"""

import os
import runpy
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from detection import table
from helpers.in_process import audit, fitted, scored
from helpers.own_damage import opened, saved
from helpers.tasks import pictures

from forte_ray import Note, novel_fraction_bound
from forte_ray.encoders.catalogue import parse_encoders
from forte_ray.encoders.embedding import Embedder, learning_defects
from forte_ray.encoders.feeding import embed_images
from forte_ray.encoders.kinds import describe
from forte_ray.sources.in_memory.rows import image_rows

DATA, SEEDS = Path(os.environ["FORTE_RAY_DATA"]), range(10)
DAMAGE = runpy.run_path(str(DATA.parent / "damage.py"))
EACH = 50  # rows with each kind of damage
POOL, VERSIONS, AUDITS = 640, 8, 100  # a quarter of the pool's pictures come in so many versions


class Study:
    def __init__(self, cache: Path, preset: str, precision: str = "int8") -> None:
        self.precision = precision
        self.folder, self.specs = cache / preset, describe(parse_encoders(preset))
        self.parts = next(spec.appearance for spec in self.specs if spec.appearance)
        self.damage = DAMAGE
        self.folder.mkdir(parents=True, exist_ok=True)

    def rows(self, name: str, make: Callable[[], Iterable[bytes]]) -> pa.Table:
        """A reference set gets the damaged copies that `fit` would embed."""
        if not (file := self.folder / f"{name}.parquet").exists():
            images = list(make())
            specs = learning_defects(self.specs, len(images)) if name.endswith("reference") else self.specs
            pq.write_table(self.embedded(images, Embedder(specs, precision=self.precision)), file)
        return pq.read_table(file)

    def embedded(self, images: Sequence[bytes], embedder: Embedder) -> pa.Table:
        return embed_images(image_rows(images), embedder)

    def photographs(self, name: str) -> pa.Table:
        return self.rows(name, lambda: (saved(opened(data)) for data in pictures(DATA, f"objects-{name}")))

    def all_photographs(self) -> pa.Table:
        """The fresh ones and then the reference, for a fit on any of them."""
        fresh = (saved(opened(data)) for data in pictures(DATA, "objects-fresh"))
        return pa.concat_tables(
            [self.rows("fresh-as-reference", lambda: fresh), self.photographs("reference")]
        )

    def damaged(self) -> pa.Table:
        kinds = np.repeat(list(self.damage["PHOTOS"].values()), EACH)
        pairs = zip(kinds, pictures(DATA, "objects-fresh"), strict=False)
        return self.rows("damaged", lambda: (saved(kind(opened(data))) for kind, data in pairs))

    def bounds(self, appearance: bool) -> dict[str, str]:
        """There are 1,300 photographs, so a batch of 1,000 takes a smaller reference, or resampled scores."""
        damaged, found = self.damaged(), dict[str, list[float]]()
        rows = joined(self.all_photographs(), damaged)
        for seed in SEEDS:
            random, bounds = np.random.default_rng(seed), {}
            order = np.append(np.arange(500), 500 + random.permutation(800))
            for size in (1000, 500):
                model, places = (
                    fitted(rows.take(order[size:]), self.parts, seed, appearance=appearance),
                    order[:size].copy(),
                )
                places[random.permutation(len(damaged))[: size // 5]] += 1300
                verdict = audit(model, rows.take(places)).verdict
                bounds[f"{size:,}, fitted on {1300 - size}"] = verdict.novel_fraction_lower_bound
            pools = {800: rows[:500], 200: damaged}
            drawn = [
                random.choice(scored(model, pool)["score"].to_numpy(), size) for size, pool in pools.items()
            ]
            calibration = model._scorer.calibration.scores
            bounds["1,000 resampled, fitted on 800"] = novel_fraction_bound(
                calibration, np.concatenate(drawn), 0.975
            )
            for name, bound in bounds.items():
                found.setdefault(name, []).append(bound)
        return {name: spread(values, 3) for name, values in found.items()}

    def repeats(self, rule: str) -> dict[str, str]:
        """The pool is dealt to a trusted set of 400 pictures and a batch of 240, each in a random order."""
        chosen = np.random.default_rng(0).permutation(800)[:POOL]
        owners, originals = np.repeat(chosen[: POOL // 4], VERSIONS - 1), pictures(DATA, "objects-reference")
        copies = self.rows(
            "copies", lambda: (saved(self.damage["near_copy"](opened(originals[i]))) for i in owners)
        )
        rows, owners = (
            joined(self.photographs("reference"), copies),
            np.append(np.arange(800), owners),
        )
        alarms, flagged = [], []
        for seed in range(AUDITS):
            random = np.random.default_rng(seed)
            trusted, batch = (
                rows.take(random.permutation(np.flatnonzero(np.isin(owners, side))))
                for side in np.split(random.permutation(chosen), [400])
            )
            model = fitted(trusted, self.parts, seed, copies=rule)
            alarms.append(audit(model, batch).verdict.drift)
            flagged.append(scored(model, self.photographs("fresh"))["is_outlier"].to_numpy().mean())
        return {
            "Clean audits that alarm": f"{sum(alarms)} of {AUDITS}",
            "Fresh photographs flagged": f"{100 * np.mean(flagged):.1f}%",
        }


def joined(*tables: pa.Table) -> pa.Table:
    return pa.concat_tables(tables, promote_options="default")


def spread(values: Sequence[float], digits: int = 1) -> str:
    return f"{np.mean(values):.{digits}f} ± {np.std(values, ddof=1):.{digits}f}"


def show(columns: dict[str, dict[str, str]]) -> None:
    names = next(iter(columns.values()))
    table(["", *columns], {name: [column[name] for column in columns.values()] for name in names})


if __name__ == "__main__":
    warnings.simplefilter("ignore", Note)
    studies = {
        preset: Study(Path(sys.argv[1]), preset) for preset in sys.argv[2:] or ("fast", "default", "large")
    }
    show(
        {
            f"`{preset}`, {'both views' if both else 'content alone'}": study.bounds(both)
            for preset, study in studies.items()
            for both in (False, True)
        }
    )
    show({f"`{p}`, {rule} copies": s.repeats(rule) for p, s in studies.items() for rule in ("exact", "near")})
