"""A row for each volume: its verdict, and the sums of its slices' scores."""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from forte_ray.columns import ID, PATIENT, VOLUME
from forte_ray.inputs.rows import Rows
from forte_ray.pipeline.runs import Run
from forte_ray.pipeline.tables import TablesOnRay
from forte_ray.storage.parts import parts_in, read_part
from forte_ray.storage.paths import File, Location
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


def _of_part(part: Location) -> pa.Table:
    slices = read_part(part, [ID, VOLUME, PATIENT, "score", "is_outlier"]).filter(pc.field(VOLUME).is_valid())
    scores, count = slices["score"], functools.partial(pc.cast, target_type=pa.int64())
    columns = {
        VOLUME: slices[VOLUME],
        PATIENT: slices[PATIENT],
        "scored": count(scores.is_valid()),
        "failed": count(scores.is_null()),
        "flagged": count(slices["is_outlier"].fill_null(False)),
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


def write_volumes(scores: Location, verdicts: pa.Table) -> pa.Table:
    """Written beside the scores, with the highest mean score first. What is returned also has VALUE."""
    with ThreadPoolExecutor(16) as pool:
        table = _merged(
            pa.concat_tables(pool.map(_of_part, (file.location for file in parts_in(scores).values())))
        )
    means = pc.divide(table["total"], table["scored"].cast(pa.float64()))
    table = table.set_column(table.schema.get_field_index("total"), "mean_score", means)
    table = table.sort_by([("mean_score", "descending"), (VOLUME, "ascending")])
    own = verdicts.take(pc.index_in(pc.cast(table[VOLUME], pa.string()), verdicts[VOLUME].combine_chunks()))
    for name in own.column_names[1:]:
        table = table.append_column(name, own[name])
    pq.write_table(table.drop_columns(VALUE), buffer := pa.BufferOutputStream())
    (scores / VOLUMES).write(buffer.getvalue().to_pybytes())
    return table


def slices_of(scores: Location, volumes: Sequence[str]) -> pa.Table:
    """The VOLUME and ID of these volumes' scored slices, in order."""

    def of_part(file: File) -> pa.Table:
        slices = read_part(file.location, [VOLUME, ID, "score"])
        return slices.filter(
            pc.field(VOLUME).isin(pa.array(volumes, pa.string())) & pc.field("score").is_valid()
        )

    with ThreadPoolExecutor(16) as pool:
        return pa.concat_tables(pool.map(of_part, parts_in(scores).values()))


def volume_summary(scores: Location) -> str | None:
    return str(scores / VOLUMES) if (scores / VOLUMES).file() else None
