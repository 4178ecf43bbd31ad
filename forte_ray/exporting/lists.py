"""Write the chosen rows of some runs as a list."""

import functools
import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from forte_ray.columns import VOLUME, with_columns
from forte_ray.errors import InputError
from forte_ray.exporting.corrections import Corrections
from forte_ray.sources.runs.id_lists import LABEL, PICKED, ROW_NUMBER, RUN, write_list
from forte_ray.sources.runs.scored_runs import Selection
from forte_ray.storage.paths import Location, accessing


def export_lists(chosen: Sequence[tuple[Selection, Corrections]], out: Location) -> dict[str, int]:
    """Write the selected rows of some runs, with one row for a scan."""
    tables: list[Iterable[pa.Table]] = []
    scans = 0
    for selection, corrections in chosen:
        of_scans = [selection.among_scans()] if selection.scores.volumes else []
        scans += sum(map(len, of_scans))
        tables.append(
            map(
                functools.partial(_traceable, selection),
                itertools.chain(of_scans, _rows(selection, corrections)),
            )
        )
    return {
        "rows": write_lists(itertools.chain(*tables), out, may_grow=len(chosen) > 1) - scans,
        "scans": scans,
    }


def _traceable(selection: Selection, table: pa.Table) -> pa.Table:
    about = {PICKED: True} if selection.is_picked else {}
    return with_columns(
        table,
        {
            name: pa.repeat(value, len(table))
            for name, value in (about | {RUN: str(selection.scores.run)}).items()
        },
    )


def write_lists(tables: Iterable[pa.Table], out: Location, may_grow: bool = False) -> int:
    """Write a list, which is made on this machine's disk. If it ``may_grow``, it replaces one that it begins with."""
    with tempfile.TemporaryFile() as draft:
        count, size = write_list(tables, draft), draft.tell()
        with accessing(out):
            there = out.file()
            draft.seek(0)
            if there and not ((may_grow or there.size == size) and out.read() == draft.read(there.size)):
                raise InputError(
                    f"{out} is there already, and holds something else. Give a new name, or delete it."
                )
            if not there or there.size < size:
                out.write(draft)
    return count


def _rows(selection: Selection, corrections: Corrections) -> Iterator[pa.Table]:
    """Yield the selected rows that are no slices, with their numbers and any corrected labels."""
    scores = selection.scores
    for (table, mask), start in zip(selection.tables(None), scores.starts, strict=False):
        table = with_columns(table, {ROW_NUMBER: start + np.arange(len(table))})
        if corrections.labels:
            labels = map(corrections.labels.get, table[ROW_NUMBER].to_pylist())
            table = with_columns(table, {LABEL: pa.array(labels, pa.string())})
        yield table.filter(mask & table[VOLUME].is_null().to_numpy() if scores.volumes else mask)
