"""A row for each volume, from the scores of its slices."""

import functools
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from forte_ray.columns import ID, PATIENT, VOLUME
from forte_ray.storage.parts import parts_in, read_part
from forte_ray.storage.paths import Location
from forte_ray.storage.run_folder import VOLUMES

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


def summarise_volumes(scores: Location) -> None:
    """Written beside the scores, with the highest mean score first."""
    with ThreadPoolExecutor(16) as pool:
        table = _merged(
            pa.concat_tables(pool.map(_of_part, (file.location for file in parts_in(scores).values())))
        )
    means = pc.divide(table["total"], table["scored"].cast(pa.float64()))
    table = table.set_column(table.schema.get_field_index("total"), "mean_score", means)
    buffer = pa.BufferOutputStream()
    pq.write_table(table.sort_by([("mean_score", "descending"), (VOLUME, "ascending")]), buffer)
    (scores / VOLUMES).write(buffer.getvalue().to_pybytes())


def volume_summary(scores: Location) -> str | None:
    return str(scores / VOLUMES) if (scores / VOLUMES).file() else None
