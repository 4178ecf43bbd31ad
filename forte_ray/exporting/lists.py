"""Write the chosen rows of a run as a list."""

import itertools
import tempfile
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from forte_ray.columns import VOLUME, with_columns
from forte_ray.errors import InputError
from forte_ray.exporting.corrections import Corrections
from forte_ray.sources.runs.id_lists import LABEL, ROW_NUMBER, write_list
from forte_ray.sources.runs.scored_runs import Selection
from forte_ray.storage.paths import Location, accessing


def export_list(selection: Selection, corrections: Corrections, out: Location) -> dict[str, int]:
    """Write the selected rows, with one row for a scan. The list is made on this machine's disk, a part at a time."""
    scans = [selection.among_scans()] if selection.scores.volumes else []
    with tempfile.TemporaryFile() as draft:
        count = write_list(itertools.chain(scans, _rows(selection, corrections)), selection.scores.run, draft)
        with accessing(out):
            if not (there := out.file()):
                out.write(draft)
            elif there.size != draft.tell() or draft.seek(0) or out.read() != draft.read():
                raise InputError(
                    f"{out} is there already, and holds something else. Give a new name, or delete it."
                )
    return {"rows": count - sum(map(len, scans)), "scans": sum(map(len, scans))}


def _rows(selection: Selection, corrections: Corrections) -> Iterator[pa.Table]:
    """Yield the selected rows that are no slices, with their numbers and any corrected labels."""
    scores = selection.scores
    for (table, mask), start in zip(selection.tables(None), scores.starts, strict=False):
        table = with_columns(table, {ROW_NUMBER: start + np.arange(len(table))})
        if corrections.labels:
            labels = map(corrections.labels.get, table[ROW_NUMBER].to_pylist())
            table = with_columns(table, {LABEL: pa.array(labels, pa.string())})
        yield table.filter(mask & table[VOLUME].is_null().to_numpy() if scores.volumes else mask)
