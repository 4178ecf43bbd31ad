"""The audit for each value of a column, such as a site or a scanner."""

import functools
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.auditing.counts import Calibrations, scores_of
from forte_ray.auditing.evidence.bounds import Exceedances, orders, ranks
from forte_ray.auditing.evidence.discoveries import COUNTED_AS, Discoveries
from forte_ray.cleaning.units import counted
from forte_ray.columns import usable
from forte_ray.detection.row_keys import hash_key
from forte_ray.executor import Blocks

VALUE = "__value"
MAX_VALUES = 100

_KEY = "__key"
_SHOWN = ("scored", "failed", "units", "flagged", "suspects", *COUNTED_AS.values())


def _summed(table: pa.Table) -> pa.Table:
    names = [name for name in table.column_names if name not in (VALUE, _KEY)]
    sums = table.group_by(VALUE, use_threads=False).aggregate([(name, "sum") for name in names])
    return pa.table({VALUE: sums[VALUE], **{name: sums[f"{name}_sum"].cast(pa.int64()) for name in names}})


def _partial_sums(table: pa.Table, discoveries: Discoveries) -> pa.Table:
    """Return one table's counts for each value. A group that has several values is a unit in each."""
    values = pc.dictionary_encode(table[VALUE].combine_chunks(), null_encoding="encode")
    good = usable(table)
    units = counted(table, values.indices.to_numpy())
    columns = {"scored": good, "failed": ~good, "units": units}
    columns["flagged"] = table["is_outlier"].fill_null(False).to_numpy()
    columns["suspects"] = discoveries.suspects(table)
    columns |= {COUNTED_AS[kind]: mask for kind, mask in discoveries.among(table).items()}
    for kind, scores in discoveries.calibrations.items():
        places = ranks(scores, scores_of(table, kind))
        columns |= {f"{kind} {order}": units & (places < order) for order in orders(len(scores))}
    sums = _summed(pa.table({VALUE: table[VALUE], **columns}))
    keys = [hash_key(str(value).encode()) for value in sums[VALUE].to_pylist()]
    return sums.append_column(_KEY, pa.array(keys, pa.int64()))


@dataclass(frozen=True)
class _Suspects:
    """The values with the most rows above the thresholds, beyond what chance would put there."""

    values: int  # in all
    rows: list[dict[str, Any]]

    @classmethod
    def of(cls, table: pa.Table, calibrations: Calibrations) -> Self:
        sums = _summed(table)
        excess = []
        for kind, scores in calibrations.items():
            for order in orders(len(scores)):
                expected = sums["units"].to_numpy() * order / (len(scores) + 1)
                excess.append((sums[f"{kind} {order}"].to_numpy() - expected) / np.sqrt(expected + 1))
        sums = sums.append_column("excess", [np.max(excess, axis=0)])
        return cls(
            len(sums), sums.sort_by([("excess", "descending"), (VALUE, "ascending")])[:MAX_VALUES].to_pylist()
        )

    def __add__(self, other: Self) -> Self:
        rows = sorted(
            self.rows + other.rows, key=lambda row: (-row["excess"], row[VALUE] is None, row[VALUE])
        )
        return type(self)(self.values + other.values, rows[:MAX_VALUES])


def break_down(units: Blocks, column: str, discoveries: Discoveries, risk: float) -> dict[str, Any]:
    """Return the counts and a bound for each value. All values share ``risk``, so their bounds hold together."""
    calibrations = discoveries.calibrations
    sums = units.mapped(functools.partial(_partial_sums, discoveries=discoveries)).shuffle(_KEY, "Values")
    suspects = sums.map_reduce(functools.partial(_Suspects.of, calibrations=calibrations))

    def bound(row: dict[str, Any], kind: str) -> float:
        n = len(calibrations[kind])
        exceedances = Exceedances(n, row["units"], tuple(row[f"{kind} {order}"] for order in orders(n)))
        return exceedances.bound(risk / len(calibrations) / suspects.values)

    rows: list[dict[str, Any]] = [
        {"value": row[VALUE]}
        | {name: row.get(name) for name in _SHOWN}
        | {"novel_fraction_lower_bound": max(bound(row, kind) for kind in calibrations)}
        for row in suspects.rows
    ]
    rows.sort(key=lambda row: (-row["novel_fraction_lower_bound"], -row["flagged"] / (row["scored"] or 1)))
    return {"column": column, "values": suspects.values, "rows": rows}
