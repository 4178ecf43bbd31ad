"""The table on what an audit drops, in docs/detection.md: `drops.py CACHE [PRESET]`. CACHE is that of `crawls.py`."""

import sys
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
from crawls import EACH, Study, joined, show
from helpers.in_process import audit, fitted
from helpers.own_damage import saved
from PIL import Image

from forte_ray import Model, Note

FITS = 50
RULES = "likely", "flagged"
RARE_SHARES = 0.001, 0.005, 0.02


def dropped(model: Model, batch: pa.Table, rule: str) -> np.ndarray:
    return ~audit(model, batch, drop=rule).scores["keep"].to_numpy()


def one_fit(study: Study, seed: int) -> dict[tuple[str, str], float]:
    """Return the shares that each rule drops. A damaged image takes the place of its original."""
    random, damaged = np.random.default_rng(seed), study.damaged()
    photographs = study.all_photographs()
    black = study.rows("black", lambda: (saved(Image.new("RGB", (300 + n, 240))) for n in range(EACH)))
    order = np.append(np.arange(len(damaged)), len(damaged) + random.permutation(1300 - len(damaged)))

    def with_junk(size: int, junk: pa.Table, originals: np.ndarray) -> pa.Table:
        others = order[:size][~np.isin(order[:size], originals)]
        return joined(junk, photographs.take(others[: size - len(junk)]))

    large, small = (fitted(photographs.take(order[size:]), study.parts, seed) for size in (500, 1000))
    fifth = random.permutation(len(damaged))[:100]
    trials = {
        "A clean batch": (large, photographs.take(order[:500]), 500),
        "Junk that is a fifth": (large, with_junk(500, damaged.take(fifth), fifth), 100),
    }
    for kind in ("black", "blurred", "half_grey"):
        for share in RARE_SHARES:
            places = random.permutation(EACH)[: round(1000 * share)]
            if kind != "black":
                places += EACH * list(study.damage["PHOTOS"]).index(kind)
            junk = (black if kind == "black" else damaged).take(places)
            trials[f"{kind}, {share:.1%}"] = small, with_junk(1000, junk, places), len(junk)
    return {
        (rule, name): dropped(model, batch, rule)[:count].mean()
        for name, (model, batch, count) in trials.items()
        for rule in RULES
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", Note)
    study = Study(Path(sys.argv[1]), [*sys.argv[2:], "fast"][0])
    fits = [one_fit(study, seed) for seed in range(FITS)]
    columns: dict[str, dict[str, str]] = {rule: {} for rule in RULES}
    for rule, name in fits[0]:
        columns[rule][name] = f"{100 * np.mean([fit[rule, name] for fit in fits]):.1f}%"
    show(columns)
