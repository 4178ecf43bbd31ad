"""Export a source less some rows, with no encoder and no cluster. The verdicts are given, and all else is real."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa

import forte_ray
from forte_ray.columns import ERROR, ID, ROW, VOLUME, usable
from forte_ray.sources.open_source import open_source
from forte_ray.sources.plan_reads import plan_reads
from forte_ray.sources.runs.manifest import SourceManifest
from forte_ray.storage.addresses import locate
from forte_ray.storage.parts import write_part
from forte_ray.storage.run_folder import RunFolder


def judged(source, run, drops=(), **options):
    """Write the folder of a `score` that drops the failed rows, and those whose ids hold one of ``drops``."""
    rows = plan_reads(open_source(source, **options), count=True)
    table = pa.concat_tables(rows.take())
    is_dropped = np.array([any(drop in name for drop in drops) for name in table[ID].to_pylist()])
    folder = RunFolder(locate(run), {"command": "score", "kept columns": []})
    with folder.writing():
        names = [name for name in (ID, ERROR, ROW, VOLUME) if name in table.column_names]
        write_part(table.select(names).append_column("keep", [usable(table) & ~is_dropped]), folder.location)
        SourceManifest.of(rows, {}).write(folder.location)
        folder.finish({"read": len(table)})
    return rows


def export_here(run, out, **options):
    return forte_ray.export(run, out, progress=False, **options)


def exported(source, work, drops=(), **options):
    """Return the summary of an export to `out` in the folder ``work``."""
    judged(source, work / "run", drops, **options)
    return export_here(work / "run", work / "out")


def write_tree(root, files):
    for name, data in files.items():
        (locate(root) / name).write(data.encode() if isinstance(data, str) else data)
    return root


def tree(root):
    """Return a folder's files by their relative paths, less an export's markers."""
    paths = (Path(folder, name) for folder, _, names in os.walk(root) for name in names)
    files = {str(path.relative_to(root)): path.read_bytes() for path in paths}
    return {name: data for name, data in files.items() if name not in ("_run", "_SUCCESS")}
