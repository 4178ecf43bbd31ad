"""A row for each volume: its verdict, and the sums of its slices' scores."""

import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from forte_ray.columns import ID, PATIENT, VOLUME, beside
from forte_ray.inputs.rows import Rows
from forte_ray.pipeline.runs import Run
from forte_ray.pipeline.tables import TablesOnRay
from forte_ray.storage.parts import parts_in, read_part
from forte_ray.storage.paths import File, Location, each
from forte_ray.storage.run_folder import VOLUMES
from forte_ray.typicality.scan_summaries import KEY, VALUE
from forte_ray.typicality.scorer import Scorer

_TASK_SLICES = 50_000
_SUMS = ("scored", "failed", "flagged", "total")


def _merged(table: pa.Table) -> pa.Table:
    ranked = table.sort_by([("max_score", "descending"), ("most_atypical", "ascending")])
    operations = [*((name, "sum") for name in _SUMS), ("max_score", "max"), ("most_atypical", "first")]
    merged = ranked.group_by([VOLUME, PATIENT], use_threads=False).aggregate(operations)
    names = {f"{name}_{operation}": name for name, operation in operations}
    return merged.rename_columns(names)


def _of_part(file: File, flag: str) -> pa.Table:
    """``flag`` is true for a flagged slice, or is not null for a copy."""
    slices = read_part(file.location, [ID, VOLUME, PATIENT, "score", flag]).filter(
        pc.field(VOLUME).is_valid()
    )
    scores, count = slices["score"], functools.partial(pc.cast, target_type=pa.int64())
    columns = {
        VOLUME: slices[VOLUME],
        PATIENT: slices[PATIENT],
        "scored": count(scores.is_valid()),
        "failed": count(scores.is_null()),
        "flagged": count(slices[flag].fill_null(False) if flag == "is_outlier" else slices[flag].is_valid()),
        "total": scores,
        "max_score": scores,
        "most_atypical": pc.if_else(scores.is_valid(), slices[ID], pa.scalar(None, pa.string())),
    }
    return _merged(pa.table(columns))


def judged(run: Run, embeddings: Rows, scorer: Scorer, alpha: float, by: str | None = None) -> pa.Table:
    """Slices are summed where they are read, and scans judged where their sums meet."""
    if run.session.in_process:
        return scorer.judge(
            pa.concat_tables(scorer.summariser.sums(table, by) for table in embeddings.take()), alpha
        )
    tables = TablesOnRay([[partition] for partition in embeddings.partitions(_TASK_SLICES)])
    sums = tables.regroup(functools.partial(scorer.summariser.sums, by=by), KEY)
    return pa.concat_tables(sums.total(lambda table: [scorer.judge(table, alpha)]))


def _summed(scores: Location, flag: str) -> pa.Table:
    table = _merged(pa.concat_tables(each(functools.partial(_of_part, flag=flag), parts_in(scores).values())))
    means = pc.divide(table["total"], table["scored"].cast(pa.float64()))
    table = table.set_column(table.schema.get_field_index("total"), "mean_score", means)
    return table.sort_by([("mean_score", "descending"), (VOLUME, "ascending")])


def _write(table: pa.Table, scores: Location) -> None:
    pq.write_table(table, buffer := pa.BufferOutputStream())
    (scores / VOLUMES).write(buffer.getvalue().to_pybytes())


def write_inspected_volumes(scores: Location, oddest: float, kept: Sequence[str]) -> dict[str, int]:
    """A scan is not kept if it failed, if all its slices are copies, or if its mean score is among the highest."""
    table = _summed(scores, beside(kept, "copy_of"))
    failed, copy = table["failed"].to_numpy() > 0, table["flagged"].to_numpy() == table["scored"].to_numpy()
    sound = ~failed & ~copy
    reasons = np.select(
        [failed, copy, np.cumsum(sound) <= round(oddest * sound.sum())], ["failed", "copy", "oddest"], ""
    )
    table = table.drop_columns("flagged").append_column("keep", [reasons == ""])
    _write(table.append_column("reason", pa.array(reasons, pa.string(), mask=reasons == "")), scores)
    return {"scans": len(table), "kept": int(np.sum(reasons == ""))}


def write_volumes(scores: Location, verdicts: pa.Table) -> pa.Table:
    """Written beside the scores, with the highest mean score first. What is returned also has VALUE."""
    table = _summed(scores, "is_outlier")
    own = verdicts.take(pc.index_in(pc.cast(table[VOLUME], pa.string()), verdicts[VOLUME].combine_chunks()))
    for name in own.column_names[1:]:
        table = table.append_column(name, own[name])
    _write(table.drop_columns(VALUE), scores)
    return table


def slices_of(scores: Location, volumes: Sequence[str]) -> pa.Table:
    """The VOLUME and ID of these volumes' scored slices, in order."""

    def of_part(file: File) -> pa.Table:
        slices = read_part(file.location, [VOLUME, ID, "score"])
        return slices.filter(
            pc.field(VOLUME).isin(pa.array(volumes, pa.string())) & pc.field("score").is_valid()
        )

    return pa.concat_tables(each(of_part, parts_in(scores).values()))


def volume_summary(scores: Location) -> str | None:
    return str(scores / VOLUMES) if (scores / VOLUMES).file() else None
