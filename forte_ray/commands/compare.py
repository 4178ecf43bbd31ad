"""``forte-ray compare``."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from tabulate import tabulate

from forte_ray.commands.common.sets import Sets
from forte_ray.engine.cluster.faults import retry_storage
from forte_ray.errors import InputError
from forte_ray.evaluation.distances import all_measures, are_different, dealt_again
from forte_ray.notes import Warned, warnings_to_store, with_warnings
from forte_ray.options.commands import CompareOptions
from forte_ray.options.signatures import takes
from forte_ray.storage.addresses import locate

_JSON = "comparison.json"
_VERDICTS = {
    True: "The two sets differ, with 95% confidence.",
    False: "No shift between the two sets was shown. Read each figure beside what chance gives.",
}


@dataclass(frozen=True, kw_only=True)
class Comparison(Warned):
    """The keys of ``comparison.json``."""

    out: str
    k: int
    seed: int
    sets: list[dict[str, Any]]
    measures: dict[str, dict[str, float]]  # for each encoder
    by_chance: dict[str, dict[str, float]]  # the same for two sets of these sizes, dealt at random from both
    differ: bool
    verdict: str
    format_version: int = 2

    def __str__(self) -> str:
        sets = "".join(
            f"{label}: {about['name']} ({about['used']:,} of {about['read']:,} rows used)\n"
            for label, about in zip("AB", self.sets, strict=True)
        )
        names = next(iter(self.measures.values()))
        columns = [side[encoder] for encoder in self.measures for side in (self.measures, self.by_chance)]
        rows = [[name, *(f"{measures[name]:.4g}" for measures in columns)] for name in names]
        header = [title for encoder in self.measures for title in (encoder, "by chance")]
        table = tabulate(rows, ["Measure", *header], disable_numparse=True)
        return f"{self.verdict}\n\n{sets}\n{table}\n\n{_JSON} is in {self.out}"


@takes(CompareOptions)
@with_warnings
@retry_storage
def compare(options: CompareOptions) -> Comparison:
    """Give distances and tests between the real set ``a`` and the set ``b``, on at most ``max_rows`` of each.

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
    k, seed = options.k, options.seed
    sets = Sets(locate(options.out), options)
    with sets.leasing([_JSON]) as folder:
        one, other = samples = [sample.independent(seed) for sample in sets.samples([options.a, options.b])]
        for sample in samples:
            if len(sample) <= max(k, 3):
                raise InputError(
                    f"{sample.name} has {len(sample)} distinct image(s) or group(s), and needs more than {max(k, 3)}."
                )
        measures = {
            name: all_measures(one.vectors[name], other.vectors[name], k, seed) for name in one.vectors
        }
        dealt = {name: dealt_again(one.vectors[name], other.vectors[name], seed) for name in measures}
        by_chance = {name: all_measures(a, b, k, seed) for name, (a, b) in dealt.items()}
        differ = are_different(list(measures.values()))
        comparison = Comparison(
            out=str(sets.out),
            k=k,
            seed=seed,
            sets=[s.about() for s in samples],
            measures=measures,
            by_chance=by_chance,
            differ=differ,
            verdict=_VERDICTS[differ],
            warnings=warnings_to_store(),
        )
        (folder / _JSON).write(json.dumps(asdict(comparison), indent=1).encode())
    return comparison
