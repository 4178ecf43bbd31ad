"""Sums over a scored batch. Their size depends on the calibration set, never on the batch."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from forte_ray.columns import ERROR, ID, ROW, usable
from forte_ray.drift.bounds import ranks
from forte_ray.drift.units import DISTINCT, counted

LEARNED = "learned_score"
TOP_ROWS = 24
MAX_CAUSES = 30
_EXAMPLES = 3

# Each kind of evidence, by name, with its column.
EVIDENCE = {"distance": "score", "learned": LEARNED}
Calibrations = dict[str, np.ndarray]  # ascending scores of the calibration units, for each kind in use


def scores_of(table: pa.Table, kind: str) -> np.ndarray:
    """A row without a score is below every threshold."""
    return table[EVIDENCE[kind]].fill_null(-np.inf).to_numpy()


@dataclass(frozen=True)
class Tally:
    units: dict[str, np.ndarray]  # for each kind, (n + 1,): the units with each rank among calibration
    images: dict[str, np.ndarray]  # the same of distinct images
    top: dict[str, list[tuple[float, int]]]  # for each kind, minus the highest scores, with their rows

    @classmethod
    def of(cls, table: pa.Table, calibrations: Calibrations) -> Self:
        def histogram(rows: pa.Table, kind: str) -> np.ndarray:
            places = ranks(calibrations[kind], scores_of(rows, kind))
            return np.bincount(places, minlength=len(calibrations[kind]) + 1)

        def top(kind: str) -> list[tuple[float, int]]:
            negated, rows = -scores_of(images, kind), images[ROW].to_numpy()
            return [(float(negated[i]), int(rows[i])) for i in np.lexsort((rows, negated))[:TOP_ROWS]]

        units, images = table.filter(counted(table)), table.filter(table[DISTINCT])
        return cls(
            {kind: histogram(units, kind) for kind in calibrations},
            {kind: histogram(images, kind) for kind in calibrations},
            {kind: top(kind) for kind in calibrations},
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(
            {kind: self.units[kind] + other.units[kind] for kind in self.units},
            {kind: self.images[kind] + other.images[kind] for kind in self.images},
            {kind: sorted(self.top[kind] + other.top[kind])[:TOP_ROWS] for kind in self.top},
        )


@dataclass(frozen=True)
class Totals:
    """Of every row, copies included."""

    counts: Counter[str]
    histogram: np.ndarray  # of scores
    failures: Counter[str]  # for the commonest causes
    examples: dict[str, list[tuple[int, str, str]]]  # the first rows with each cause: row, id and error

    @classmethod
    def of(cls, table: pa.Table, flags: dict[str, np.ndarray], edges: np.ndarray) -> Self:
        good, failures = usable(table), Counter[str]()
        examples: dict[str, list[tuple[int, str, str]]] = {}
        for row in table.filter(~good).select([ROW, ID, ERROR]).to_pylist():
            cause = re.sub(r"\b\d+\b", "N", row[ERROR])
            failures[cause] += 1
            if failures[cause] <= _EXAMPLES:
                examples.setdefault(cause, []).append((row[ROW], row[ID], row[ERROR]))
        counts = Counter({name: int(mask.sum()) for name, mask in {"failed": ~good, **flags}.items()})
        scores = np.clip(table["score"].drop_null().to_numpy(), edges[0], edges[-1])
        return cls(counts + Counter(read=len(table)), np.histogram(scores, edges)[0], failures, examples)

    def causes(self) -> list[dict[str, Any]]:
        """Of the failures, commonest first."""
        causes = sorted(self.failures, key=lambda cause: (-self.failures[cause], cause))[:MAX_CAUSES]
        found = []
        for cause in causes:
            _, ids, errors = zip(*self.examples[cause], strict=True)
            wording = errors[0] if len(errors) == self.failures[cause] and len(set(errors)) == 1 else cause
            found.append({"cause": wording, "count": self.failures[cause], "examples": list(ids)})
        if rest := self.counts["failed"] - sum(self.failures[cause] for cause in causes):
            found.append({"cause": "other causes", "count": rest, "examples": []})
        return found

    def __add__(self, other: Self) -> Self:
        failures = Counter(dict((self.failures + other.failures).most_common(10 * MAX_CAUSES)))
        examples = {
            cause: sorted(self.examples.get(cause, []) + other.examples.get(cause, []))[:_EXAMPLES]
            for cause in failures
        }
        return type(self)(self.counts + other.counts, self.histogram + other.histogram, failures, examples)
