"""Counts over every row of a batch, with the causes of its failures."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from forte_ray.columns import ERROR, ID, ROW, count_partly_read, have_failed
from forte_ray.sources.formats.registry import CONTAINER_SUFFIXES
from forte_ray.sources.formats.tars import CUT_SHORT

MAX_CAUSES = 30
_EXAMPLES = 3


def cause_of(error: str) -> str:
    """Return an error without the numbers in which errors with one cause differ."""
    return re.sub(r"\b\d+\b", "N", error)


def lost_files(table: pa.Table) -> np.ndarray:
    """Return a mask of the failed rows that each stand for all that is lost of a damaged archive or table."""
    lost = np.zeros(len(table), bool)
    failed = np.flatnonzero(have_failed(table))
    for place, row in zip(failed, table.select([ID, ERROR]).take(failed).to_pylist(), strict=True):
        is_container = row[ID].lower().endswith(CONTAINER_SUFFIXES)
        lost[place] = is_container or row[ERROR].startswith(CUT_SHORT)
    return lost


@dataclass(frozen=True)
class RowCounts:
    """Counts over every row of a batch, copies included."""

    counts: Counter[str]
    histogram: np.ndarray  # of scores
    failures: Counter[str]  # for the commonest causes
    examples: dict[str, list[tuple[int, str, str]]]  # the first rows with each cause: row, id and error

    @classmethod
    def of(cls, table: pa.Table, flags: dict[str, np.ndarray], edges: np.ndarray) -> Self:
        failed = have_failed(table)
        failures = Counter[str]()
        examples: dict[str, list[tuple[int, str, str]]] = {}
        for row in table.filter(failed).select([ROW, ID, ERROR]).to_pylist():
            cause = cause_of(row[ERROR])
            failures[cause] += 1
            if failures[cause] <= _EXAMPLES:
                examples.setdefault(cause, []).append((row[ROW], row[ID], row[ERROR]))
        counts = Counter({name: int(mask.sum()) for name, mask in {"failed": failed, **flags}.items()})
        scores = np.clip(table["score"].drop_null().to_numpy(), edges[0], edges[-1])
        return cls(
            counts + Counter(read=len(table), partly_read=count_partly_read(table)),
            np.histogram(scores, edges)[0],
            failures,
            examples,
        )

    def causes(self) -> list[dict[str, Any]]:
        """Return the causes of the failures, the commonest first."""
        causes = sorted(self.failures, key=lambda cause: (-self.failures[cause], cause))[:MAX_CAUSES]
        described = []
        for cause in causes:
            _, ids, errors = zip(*self.examples[cause], strict=True)
            wording = errors[0] if len(errors) == self.failures[cause] and len(set(errors)) == 1 else cause
            described.append({"cause": wording, "count": self.failures[cause], "examples": list(ids)})
        if rest := self.counts["failed"] - sum(self.failures[cause] for cause in causes):
            described.append({"cause": "other causes", "count": rest, "examples": []})
        return described

    def __add__(self, other: Self) -> Self:
        failures = Counter(dict((self.failures + other.failures).most_common(10 * MAX_CAUSES)))
        examples = {
            cause: sorted(self.examples.get(cause, []) + other.examples.get(cause, []))[:_EXAMPLES]
            for cause in failures
        }
        return type(self)(self.counts + other.counts, self.histogram + other.histogram, failures, examples)


def example_failure(causes: list[dict[str, Any]]) -> str | None:
    """Return the first row with the commonest of ``RowCounts.causes``, as its id and that cause."""
    return f"{causes[0]['examples'][0]}: {causes[0]['cause']}" if causes else None
