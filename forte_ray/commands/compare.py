"""``forte-ray compare``."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Unpack

import numpy as np
from tabulate import tabulate

from forte_ray.cluster.faults import retry_storage
from forte_ray.cluster.options import RunOptions
from forte_ray.commands.sets import Sets
from forte_ray.errors import InputError, note, require_count
from forte_ray.evaluation.distances import all_measures
from forte_ray.forms import typed
from forte_ray.storage.addresses import locate
from forte_ray.storage.paths import PathLike

_JSON = "comparison.json"


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The keys of ``comparison.json``."""

    out: str
    k: int
    seed: int
    sets: list[dict[str, Any]]
    measures: dict[str, dict[str, float]]  # for each encoder
    format_version: int = 1

    def __str__(self) -> str:
        sets = "".join(
            f"{label}: {about['name']} ({about['used']:,} of {about['read']:,} rows used)\n"
            for label, about in zip("AB", self.sets, strict=True)
        )
        names = next(iter(self.measures.values()))
        rows = [[name, *(f"{own[name]:.4g}" for own in self.measures.values())] for name in names]
        table = tabulate(rows, ["Measure", *self.measures], disable_numparse=True)
        return f"{sets}\n{table}\n\n{_JSON} is in {self.out}"


@typed
@retry_storage
def compare(
    a: PathLike,
    b: PathLike,
    out: PathLike = "forte-ray-comparison",
    *,
    k: int = 5,
    seed: int = 0,
    encoders: str | Sequence[str] | None = None,
    max_rows: int = 10_000,
    image_column: str | None = None,
    image_root: PathLike | None = None,
    **run_options: Unpack[RunOptions],
) -> Comparison:
    """Distances and tests between the real set ``a`` and the set ``b``, on at most ``max_rows`` of each.

    Parameters
    ----------
    a : str or path
        The real set: images or embeddings.
    b : str or path
        The other set.
    out : str or path, optional
        The folder for the results and the embeddings.
    k : int, default=5
        The neighbour whose distance is a radius.
    seed : int, default=0
        Of every random choice.
    encoders : str or list of str, optional
        Names, presets or checkpoints. By default, all embeddings, or the default encoders.
    max_rows : int, default=10000
        The most rows that are drawn from each set.
    image_column : str, optional
        The column, or the suffix in a tar, that holds the images or their paths.
    image_root : str or path, optional
        Where a list's relative paths start. By default, at the list.
    **run_options
        ``address``, ``batch_size``, ``precision``, ``encoder_plan``, ``gpus_per_actor``, ``progress`` and
        ``verbose``. docs/commands.md describes them.

    Returns
    -------
    Comparison
        The keys of ``comparison.json``.

    Raises
    ------
    InputError
        If the input or an option can't be used, or another command is writing to the output.
    OSError
        If storage or the cluster keeps failing. The same call goes on from the finished work.
    """
    require_count("k", k)
    require_count("seed", seed, least=0)
    sets = Sets(locate(out), encoders, image_column, image_root, max_rows, run_options)
    with sets.claiming([_JSON]) as folder:
        one, other = samples = sets.samples([a, b])
        for sample in samples:
            if len(sample) <= max(k, 3):
                raise InputError(
                    f"{sample.name} has {len(sample)} distinct image(s), and needs more than {max(k, 3)}."
                )
        if any(len(np.unique(sample.groups)) < len(sample) for sample in samples):
            note(
                "Slices of one patient depend on each other, so these p-values are too small. `audit` allows for that."
            )
        measures = {
            name: all_measures(one.vectors[name], other.vectors[name], k, seed) for name in one.vectors
        }
        comparison = Comparison(
            out=str(sets.out), k=k, seed=seed, sets=[s.about() for s in samples], measures=measures
        )
        (folder / _JSON).write(json.dumps(asdict(comparison), indent=1).encode())
    return comparison
