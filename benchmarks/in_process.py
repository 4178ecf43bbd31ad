"""The product's audit steps on rows in memory, so that a simulation needs no cluster."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from forte_ray import Model
from forte_ray.columns import ROW
from forte_ray.drift.auditing import Findings, Settings, examine
from forte_ray.drift.series import alone
from forte_ray.drift.tables import Arrays, Step
from forte_ray.drift.verdict import Verdict
from forte_ray.inputs.memory import embedding_rows

ABOUT = {
    "source": "batch",
    "model": "model",
    "model_fingerprint": "0" * 64,
    "created": "2026-01-01T00:00:00+00:00",
}


@dataclass(frozen=True)
class TablesInMemory:
    tables: Sequence[pa.Table]

    def regroup(self, step: Step, key: str) -> "TablesInMemory":
        table, count = pa.concat_tables(map(step, self.tables)), len(self.tables)
        return TablesInMemory(
            [table.filter(table[key].to_numpy() % count == place) for place in range(count)]
        )

    def total(self, step: Callable[[pa.Table], Any]) -> Any:
        return functools.reduce(operator.add, map(step, self.tables))


@dataclass(frozen=True)
class BatchInMemory:
    table: pa.Table
    parts: int

    def store(self, step: Step, label: str) -> TablesInMemory:
        blocks = np.array_split(np.arange(len(self.table)), self.parts)
        return TablesInMemory([step(self.table.take(rows)) for rows in blocks])

    def take(self, rows: np.ndarray, label: str) -> pa.Table:
        return self.table.take(rows)

    def once(self, make: Callable[[], Arrays], label: str) -> Arrays:
        return make()


class Audited(NamedTuple):
    verdict: Verdict
    scores: pa.Table
    findings: Findings
    batch: BatchInMemory


def audit(
    model: Model,
    views: Mapping[str, np.ndarray],
    columns: Mapping[str, Sequence[Any]] | None = None,
    parts: int = 1,
    **options: Any,
) -> Audited:
    table, settings, written = embedding_rows(views)[0], Settings(**options), []
    for name, values in (columns or {}).items():
        table = (table.drop_columns(name) if name in table.column_names else table).append_column(
            name, [values]
        )
    batch = BatchInMemory(table, parts)
    findings = examine(batch, model._scorer, model._index, settings, written.append)
    verdict = Verdict.reach(findings, settings, alone(findings.exceedances, settings.risk), None, **ABOUT)
    return Audited(verdict, pa.concat_tables(written).drop_columns(ROW), findings, batch)
