"""Write a container again with only some of its rows. Of a damaged one, what can be read is copied."""

import gzip
import json
import posixpath
import tarfile
import tempfile
import zipfile
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from forte_ray.errors import Unreadable
from forte_ray.images.formats import PARQUET_SUFFIXES, require_size
from forte_ray.inputs.access import look_up, parsing, read_file, unzipped
from forte_ray.inputs.readers import path_lists
from forte_ray.inputs.readers.footers import holds_images, holds_several_images, open_parquet
from forte_ray.inputs.readers.path_lists import resolve
from forte_ray.inputs.readers.samples import sample_key
from forte_ray.inputs.readers.tables import cells_in, column_in, open_table, schema_of
from forte_ray.inputs.readers.tars import Archive
from forte_ray.inputs.readers.zips import content_of, stored_in
from forte_ray.storage.paths import File, Location, printable

IN_MEMORY = 32 << 20  # a larger file is made on disk

_GROUP_BYTES = 64 << 20
_ROWS_AT_ONCE = 256


class Members:
    """Which members of an archive to copy. A sample's other members go with any of its images."""

    def __init__(self, file: File, ids: Sequence[str], mask: np.ndarray) -> None:
        self._turns = defaultdict[str, deque[bool]](deque)
        for name, chosen in zip(ids, mask, strict=True):
            self._turns[name.removeprefix(f"{file.location}#")].append(chosen)
        self._samples = {sample_key(name) for name, own in self._turns.items() if any(own)}

    def take(self, path: str) -> tuple[bool, bool]:
        """Whether to copy the next member, and whether it has a row."""
        if self._turns.get(name := printable(path)):
            return self._turns[name].popleft(), True
        return name not in self._turns and sample_key(name) in self._samples, False


def copy_tar(file: File, members: Members, draft: Any) -> int:
    copied = 0
    with ExitStack() as stack:
        if file.location.name.lower().endswith("gz"):
            draft = stack.enter_context(gzip.GzipFile("", "wb", 6, draft, mtime=0))
        copy = stack.enter_context(tarfile.open(fileobj=draft, mode="w"))
        for member, content in _members(file):
            wanted, is_row = members.take(posixpath.normpath(member.name))
            if wanted:
                with suppress(tarfile.ReadError, EOFError), tempfile.SpooledTemporaryFile(IN_MEMORY) as whole:
                    while block := content.read(8 << 20):
                        whole.write(block)
                    whole.seek(0)
                    copy.addfile(member, whole)
                    copied += is_row
    return copied


def copy_zip(file: File, members: Members, draft: IO[bytes]) -> int:
    copied = 0
    with zipfile.ZipFile(draft, "w") as copy:
        for header, data, is_row in _zipped(file, members):
            copy.writestr(zipfile.ZipInfo(header.filename, header.date_time), data, header.compress_type)
            copied += is_row
    return copied


def _zipped(file: File, members: Members) -> Iterator[tuple[zipfile.ZipInfo, bytes, bool]]:
    with suppress(Unreadable), parsing(file, "the zip is damaged", whole=True) as raw:
        archive = zipfile.ZipFile(raw)
        for path, header in stored_in(archive):
            wanted, is_row = members.take(path)
            with suppress(Unreadable):
                if wanted:
                    require_size(header.file_size)
                    yield header, content_of(archive, header), is_row


def copy_parquet(file: File, wanted: np.ndarray, root: Location, draft: IO[bytes]) -> int:
    with open_parquet(file) as parquet:
        schema = parquet.schema_arrow
        sizes = [parquet.metadata.row_group(n).num_rows for n in range(parquet.num_row_groups)]
    batches = (_embedded(batch, root) for batch in _rows(file, np.cumsum([0, *sizes]), wanted))
    with pq.ParquetWriter(draft, schema, compression="zstd") as writer:
        return _write(writer, batches)


def copy_table(file: File, chosen: str | None, mask: np.ndarray, draft: IO[bytes]) -> int:
    """``mask`` has an entry for each image. A row's list keeps only its chosen ones."""
    turns, name, copied = iter(mask), file.location.name.lower(), 0
    schema = schema_of(file)
    column = column_in(schema, chosen, file)

    def batches() -> Iterator[pa.RecordBatch]:
        nonlocal copied
        with suppress(Unreadable), open_table(file) as (_, stored):
            for batch in stored:
                kept = [[one for _, one in cells_in(cell) if next(turns, False)] for cell in batch[column]]
                copied += sum(map(len, kept))
                if holds_several_images(kind := batch[column].type) and not pa.types.is_fixed_size_list(kind):
                    cells = pa.array([[one.as_py() for one in own if one is not None] for own in kept], kind)
                    batch = batch.set_column(
                        place := schema.get_field_index(column), schema.field(place), cells
                    )
                yield _embedded(batch.filter(pa.array(map(bool, kept), pa.bool_())), file.location.parent)

    opening = pa.ipc.new_file if name.endswith(".feather") else pa.ipc.new_stream
    with (pq.ParquetWriter if name.endswith(PARQUET_SUFFIXES) else opening)(draft, schema) as writer:
        _write(writer, batches())
    return copied


def _write(writer: Any, batches: Iterable[pa.RecordBatch]) -> int:
    held, size, count = list[pa.RecordBatch](), 0, 0
    for batch in batches:
        held.append(batch)
        size, count = size + batch.nbytes, count + len(batch)
        if size > _GROUP_BYTES:
            writer.write_table(pa.Table.from_batches(held))
            held, size = [], 0
    if held:
        writer.write_table(pa.Table.from_batches(held))
    return count


def copy_metadata(file: File, target: Location) -> None:
    """The rows of a folder's table whose images lie beside the target."""
    table, name = path_lists.read_table(file, None), file.location.name.lower()
    column = path_lists.path_column(table[:50], None, file.location)
    places = {}
    for row, path in enumerate(table[column].to_pylist() if column else ()):
        with suppress(Unreadable):
            places[row] = resolve(path, target.parent)
    rows = [row for row, found in zip(places, look_up(list(places.values())), strict=True) if found.stamp]
    if not rows:
        return
    table, sink = table.take(rows), pa.BufferOutputStream()
    if name.endswith(".jsonl"):
        sink.write("".join(json.dumps(row, default=str) + "\n" for row in table.to_pylist()).encode())
    elif name.endswith(PARQUET_SUFFIXES):
        pq.write_table(table, sink)
    else:
        pyarrow.csv.write_csv(
            table, sink, pyarrow.csv.WriteOptions(delimiter="\t" if name.endswith("tsv") else ",")
        )
    target.write(sink.getvalue().to_pybytes())


def _members(file: File) -> Iterator[tuple[tarfile.TarInfo, IO[bytes]]]:
    with suppress(Unreadable), parsing(file, "the tar is damaged", whole=True) as raw:
        archive = Archive(fileobj=unzipped(raw))
        for member in iter(archive.next, None):
            archive.members.clear()  # type: ignore[attr-defined]
            if member.isfile():
                yield member, archive.extractfile(member)  # type: ignore[misc]


def _rows(file: File, starts: np.ndarray, wanted: np.ndarray) -> Iterator[pa.RecordBatch]:
    """After a damaged page, the rest of its row group is lost."""
    groups = deque(np.unique(np.searchsorted(starts, wanted, "right") - 1).tolist())
    while groups:
        with suppress(Unreadable), open_parquet(file) as parquet:
            while groups:
                start = starts[number := groups.popleft()]
                for batch in parquet.iter_batches(_ROWS_AT_ONCE, [number], use_threads=False):
                    own = wanted[slice(*np.searchsorted(wanted, [start, start + len(batch)]))] - start
                    start += len(batch)
                    if len(own):
                        yield batch.take(own)


def _embedded(batch: pa.RecordBatch, root: Location) -> pa.RecordBatch:
    """An image that its row only names is put into the row, since the path wouldn't lead to it any more."""

    def filled(cell: dict[str, Any] | None) -> dict[str, Any] | None:
        with suppress(Unreadable):
            if cell and cell["bytes"] is None and cell.get("path"):
                return cell | {"bytes": read_file(look_up([resolve(cell["path"], root)])[0])}
        return cell

    for place, field in enumerate(batch.schema):
        if pa.types.is_struct(field.type) and holds_images(field.type):
            data = batch[place].field("bytes")
            if data.null_count and not pa.types.is_null(data.type):
                batch = batch.set_column(
                    place, field, pa.array(map(filled, batch[place].to_pylist()), field.type)
                )
    return batch
