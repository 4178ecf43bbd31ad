"""The product's steps on rows in memory, so that a simulation needs no cluster."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from forte_ray import Model
from forte_ray.columns import APPEARANCE_PREFIX, EMBEDDING_PREFIX, ID, ROW
from forte_ray.drift.auditing import Findings, Settings, examine
from forte_ray.drift.in_memory import BatchInMemory
from forte_ray.drift.inspection import Inspection, inspect_rows
from forte_ray.drift.series import alone
from forte_ray.drift.verdict import Verdict
from forte_ray.encoders.compute import Compute
from forte_ray.inputs.encoder_spec import AppearanceParts
from forte_ray.inputs.memory import embedding_rows
from forte_ray.typicality.fitting import FitConfig, fit_rows
from forte_ray.typicality.in_memory import RowsInMemory
from forte_ray.typicality.space import Space

ABOUT = {
    "source": "batch",
    "model": "model",
    "model_fingerprint": "0" * 64,
    "created": "2026-01-01T00:00:00+00:00",
}


class Audited(NamedTuple):
    verdict: Verdict
    scores: pa.Table
    findings: Findings
    batch: BatchInMemory


def _forms(table: pa.Table, parts: AppearanceParts | None) -> tuple[dict[str, int], dict[str, Any]]:
    names = table.column_names
    widths = {
        n.removeprefix(EMBEDDING_PREFIX): len(table[n][0]) for n in names if n.startswith(EMBEDDING_PREFIX)
    }
    return widths, {
        n.removeprefix(APPEARANCE_PREFIX): parts for n in names if n.startswith(APPEARANCE_PREFIX)
    }


def inspected(
    table: pa.Table, parts: AppearanceParts | None, oddest: float = 0.05
) -> tuple[pa.Table, Inspection]:
    (widths, offered), written = _forms(table, parts), list[pa.Table]()
    space, early = Space(widths, unit_length=True), next(iter(offered.items()), None)
    found = inspect_rows(BatchInMemory(numbered(table)), space, early, oddest, "auto", None, written.append)
    return pa.concat_tables(written), found


def fitted(table: pa.Table, parts: AppearanceParts | None, seed: int = 0, **options: Any) -> Model:
    """As ``fit`` would on these stored embeddings. ``parts`` is the form of their one appearance."""
    config, (widths, offered) = FitConfig(shards=1, seed=seed, **options), _forms(table, parts)
    found = fit_rows(RowsInMemory(numbered(table)), widths, {}, config, offered=offered)
    return Model(found, Compute.checked("cpu", "auto", None))


def numbered(table: pa.Table) -> pa.Table:
    table = table.drop_columns([name for name in (ROW, ID) if name in table.column_names])
    rows = pa.array(np.arange(len(table)))
    return table.append_column(ROW, rows).append_column(ID, rows.cast(pa.string()))


def scored(model: Model, table: pa.Table, alpha: float = 0.05) -> pa.Table:
    return model._scorer.score(numbered(table), model._index, alpha)


def audit(
    model: Model,
    views: Mapping[str, np.ndarray] | pa.Table,
    columns: Mapping[str, Sequence[Any]] | None = None,
    parts: int = 1,
    learn: bool = True,
    **options: Any,
) -> Audited:
    table = numbered(views) if isinstance(views, pa.Table) else embedding_rows(views)[0]
    settings, written = Settings(**options), []
    for name, values in (columns or {}).items():
        table = (table.drop_columns(name) if name in table.column_names else table).append_column(
            name, [values]
        )
    batch = BatchInMemory(table, parts)
    findings = examine(batch, model._scorer, model._index, settings, written.append, learn=learn)
    verdict = Verdict.reach(findings, settings, alone(findings.exceedances, settings.risk), None, **ABOUT)
    return Audited(verdict, pa.concat_tables(written).drop_columns(ROW), findings, batch)
