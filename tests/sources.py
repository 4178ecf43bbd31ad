"""Write sources as their makers do, and read them without a cluster."""

import io
import os
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq

from forte_ray.columns import ROW
from forte_ray.inputs.opening import open_source
from forte_ray.inputs.scanning import scan
from forte_ray.storage.addresses import locate


def read(path, piece_rows=7, **options):
    rows = scan(open_source(path, **options))
    table = pa.concat_tables(table for piece in rows.pieces(piece_rows) for table in piece.read())
    assert table[ROW].to_pylist() == list(range(rows.count))
    assert table["id"].to_pylist() == list(rows.ids())
    return table


def put(root, *names):
    """Each file holds its own name."""
    for name in names:
        (locate(root) / name).write(os.fsencode(name))


def put_table(path, table, **options):
    buffer = pa.BufferOutputStream()
    pq.write_table(pa.table(table), buffer, **options)
    locate(path).write(buffer.getvalue().to_pybytes())


def tar_of(members, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, data in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return buffer.getvalue()
