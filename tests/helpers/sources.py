"""Write sources as their makers do, and read them without a cluster."""

import io
import os
import tarfile
import warnings
import zipfile
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from forte_ray.columns import ROW
from forte_ray.sources.formats.base import WiderColumns
from forte_ray.sources.open_source import open_unscored
from forte_ray.sources.plan_reads import plan_reads
from forte_ray.storage.addresses import locate


def read(path, partition_rows=7, encoders=None, **options):
    """As a job reads it. The rows are the same if they are counted first."""
    source = open_unscored(path, encoders, **options)
    counted = plan_reads(source, count=True)
    table = pa.concat_tables(t for partition in counted.partitions(partition_rows) for t in partition.read())
    assert table[ROW].to_pylist() == list(range(counted.count))
    with warnings.catch_warnings(action="ignore"), suppress(WiderColumns):
        streamed = pa.concat_tables(plan_reads(source).take())
        assert repr(streamed.drop_columns(ROW).to_pydict()) == repr(table.drop_columns(ROW).to_pydict())
    return table


def put(root, *names):
    """Each file holds its own name."""
    for name in names:
        (locate(root) / name).write(os.fsencode(name))


def put_table(path, table, **options):
    buffer = pa.BufferOutputStream()
    pq.write_table(pa.table(table), buffer, **options)
    locate(path).write(buffer.getvalue().to_pybytes())


def zip_of(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return buffer.getvalue()


def tar_of(members, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, data in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return buffer.getvalue()
