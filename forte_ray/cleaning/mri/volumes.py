"""A row for each volume: its verdict, and the sums of its slices' scores."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from forte_ray.cleaning.shortlist import SHOWN
from forte_ray.columns import ID, PATIENT, REGION, VOLUME, with_columns
from forte_ray.detection.mri.scan_summaries import GROUP_VALUE, VALUE
from forte_ray.keeping import keep_and_reason
from forte_ray.schema.properties import PROPERTY_COLUMNS
from forte_ray.storage.parts import parts_in, read_part
from forte_ray.storage.paths import File, Location, thread_map
from forte_ray.storage.run_folder import VOLUMES

_SUMS = ("scored", "failed", "flagged", "total")


def _merged(table: pa.Table) -> pa.Table:
    ranked = table.sort_by([("max_score", "descending"), ("most_atypical", "ascending")])
    operations = [*((name, "sum") for name in _SUMS), ("max_score", "max"), ("most_atypical", "first")]
    merged = ranked.group_by([VOLUME, PATIENT], use_threads=False).aggregate(operations)
    names = {f"{name}_{operation}": name for name, operation in operations}
    return merged.rename_columns(names)


def _of_part(file: File, reason: str | None) -> pa.Table:
    """Sum one part's slices by volume. A slice counts as flagged if it is an outlier, or else has this ``reason``."""
    flag = "reason" if reason else "is_outlier"
    slices = read_part(file.location, [ID, VOLUME, PATIENT, "score", flag]).filter(
        pc.field(VOLUME).is_valid()
    )
    scores = slices["score"]
    count = functools.partial(pc.cast, target_type=pa.int64())
    columns = {
        VOLUME: slices[VOLUME],
        PATIENT: slices[PATIENT],
        "scored": count(scores.is_valid()),
        "failed": count(scores.is_null()),
        "flagged": count((pc.equal(slices[flag], reason) if reason else slices[flag]).fill_null(False)),
        "total": scores,
        "max_score": scores,
        "most_atypical": pc.if_else(scores.is_valid(), slices[ID], pa.scalar(None, pa.string())),
    }
    return _merged(pa.table(columns))


def _summed(scores: Location, reason: str | None = None) -> pa.Table:
    table = _merged(
        pa.concat_tables(thread_map(functools.partial(_of_part, reason=reason), parts_in(scores).values()))
    )
    means = pc.divide(table["total"], table["scored"].cast(pa.float64()))
    table = table.set_column(table.schema.get_field_index("total"), "mean_score", means)
    return table.sort_by([("mean_score", "descending"), (VOLUME, "ascending")])


def _has_any(summed: pa.Table) -> np.ndarray:
    return summed["flagged"].to_numpy() > 0


def _write(table: pa.Table, scores: Location) -> None:
    pq.write_table(table, buffer := pa.BufferOutputStream())
    (scores / VOLUMES).write(buffer.getvalue().to_pybytes())


def write_inspected_volumes(scores: Location, oddest: float) -> pa.Table:
    """Write `inspect`'s row for each scan. Return those rows, with `is_oddest` for the ones that a report shows.

    A scan is not kept if it failed, if it is a leak or a copy, or if its mean score is among the
    ``oddest``.
    """
    table = _summed(scores, "copy")
    failed = table["failed"].to_numpy() > 0
    copy, leak = _has_any(table), _has_any(_summed(scores, "leak"))
    sound = ~failed & ~leak & ~copy
    is_dropped = sound & (np.cumsum(sound) <= round(oddest * sound.sum()))
    fate = keep_and_reason(
        failed=failed, leak=leak, copy=copy, odd=is_dropped, how_odd=pa.repeat("oddest", len(table))
    )
    table = with_columns(table.drop_columns("flagged"), fate)
    _write(table, scores)
    shown = sound & (np.cumsum(sound) <= math.ceil(SHOWN * sound.sum()))
    return table.append_column("is_oddest", [is_dropped if oddest else shown])


def write_volumes(scores: Location, verdicts: pa.Table, with_copies: bool = False) -> pa.Table:
    """Write a row for each scan beside the scores, with the highest mean score first, and return those rows."""
    table = _summed(scores)
    in_order = verdicts.take(
        pc.index_in(pc.cast(table[VOLUME], pa.string()), verdicts[VOLUME].combine_chunks())
    )
    for name in in_order.drop_columns([VOLUME, PATIENT, VALUE, GROUP_VALUE]).column_names:
        table = table.append_column(name, in_order[name])
    table = table.append_column(REGION, _regions(scores, table))
    if with_copies:
        is_kept = table["reason"].is_null().to_numpy()
        failed = pc.equal(table["reason"], "failed").fill_null(False).to_numpy()
        leak, copy = (_has_any(_summed(scores, reason)) & is_kept for reason in ("leak", "copy"))
        fate = keep_and_reason(failed=failed, leak=leak, copy=copy, odd=~is_kept, how_odd=table["reason"])
        # A model without trusted scans gives no verdict, and then `keep` is null.
        table = with_columns(table, fate | {"keep": pc.and_kleene(table["keep"], fate["keep"])})
    _write(table, scores)
    return table


def _regions(scores: Location, volumes: pa.Table) -> pa.Array:
    """Return the region of each flagged scan's oddest slice."""
    worst = pc.if_else(volumes["is_outlier"], volumes["most_atypical"], None).combine_chunks()

    def of_part(file: File) -> pa.Table:
        return read_part(file.location, [ID, REGION]).filter(pc.field(ID).isin(worst.drop_null()))

    slices = pa.concat_tables(thread_map(of_part, parts_in(scores).values())).combine_chunks()
    return slices[REGION].take(pc.index_in(worst, slices[ID]))


def slices_of(scores: Location, volumes: Sequence[str]) -> pa.Table:
    """Return the VOLUME, the ID and the properties of these volumes' scored slices, in order."""

    def of_part(file: File) -> pa.Table:
        slices = read_part(file.location, [VOLUME, ID, "score", *PROPERTY_COLUMNS])
        return slices.filter(
            pc.field(VOLUME).isin(pa.array(volumes, pa.string())) & pc.field("score").is_valid()
        )

    return pa.concat_tables(thread_map(of_part, parts_in(scores).values()))


def volume_summary(scores: Location) -> str | None:
    return str(scores / VOLUMES) if (scores / VOLUMES).file() else None
