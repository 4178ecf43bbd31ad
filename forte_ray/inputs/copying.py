"""Copy the chosen rows of a source, each file in its own form."""

import gzip
import posixpath
import tarfile
import tempfile
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from forte_ray.columns import ID
from forte_ray.errors import SourceChanged, Unreadable
from forte_ray.inputs.access import look_up, parsing, read_file, unzipped
from forte_ray.inputs.ledger import Entry, Ledger
from forte_ray.inputs.picks import changed_among
from forte_ray.inputs.readers.footers import holds_images, open_parquet
from forte_ray.inputs.readers.path_lists import resolve
from forte_ray.inputs.readers.samples import sample_key
from forte_ray.inputs.readers.tars import Archive
from forte_ray.inputs.scored import Choice
from forte_ray.storage.addresses import locate
from forte_ray.storage.paths import File, Location, each, printable

_IN_MEMORY = 32 << 20  # a larger file is made on disk
_GROUP_BYTES = 64 << 20
_ROWS_AT_ONCE = 256


def placed(out: Location, root: str, file: Location) -> Location:
    """An object's key may hold `..`, which must not lead out of the folder."""
    parts = file.address.removeprefix(root).replace("://", "/").split("/")
    return out / "/".join("__" if part == ".." else part for part in parts if part not in ("", "."))


def changes(ledger: Ledger) -> list[str]:
    return [
        file.location.address for file in changed_among([file for entry in ledger for file in entry.files])
    ]


@dataclass(frozen=True)
class Copying:
    """A stretch of a ledger, which one task copies."""

    ledger: Ledger
    start: int  # the number of its first row
    choice: Choice
    out: Location
    root: str
    suffixes: Sequence[str]  # that side files may have
    changed: frozenset[str]  # addresses to leave out

    def __call__(self) -> dict[str, int]:
        tables, masks = zip(*self.choice.tables(), strict=True)
        skip = self.start - int(self.choice.scores.starts[0])
        ids, mask = pa.concat_tables(tables)[ID][skip:], np.concatenate(masks)[skip:]
        counts, plain, start = Counter[str](), list[File](), 0
        for entry in self.ledger:
            rows, start = slice(start, start + entry.rows), start + entry.rows
            own = mask[rows]
            if not (self.choice.of_file(own) if entry.kind == "scan" else own.any()):
                continue
            wanted = 1 if entry.kind == "scan" else int(own.sum())
            if any(file.location.address in self.changed for file in entry.files):
                counts["changed"] += wanted
                continue
            copied = 0
            if entry.kind == "archive":
                copied = self._archive(entry, ids[rows].to_pylist(), own)
            elif entry.kind == "table":
                copied = self._table(entry, own)
            elif entry.kind == "scan":
                copied = all(each(self._file, entry.files))
            elif entry.kind == "image":
                plain.append(entry.file)
                continue
            counts += Counter({"scans" if entry.kind == "scan" else "rows": copied, "lost": wanted - copied})
        copied = sum(each(self._file, plain))
        each(self._file, self._beside(plain))
        return counts + Counter(rows=copied, lost=len(plain) - copied)

    def _beside(self, files: Sequence[File]) -> list[File]:
        places = {
            file.location.at(f"{stem}.{suffix}")
            for file in files
            for stem in (posixpath.splitext(file.location.address)[0], file.location.address)
            for suffix in self.suffixes
        }
        return [file for file in look_up(list(places - {file.location for file in files})) if file.stamp]

    def _file(self, file: File) -> bool:
        target = placed(self.out, self.root, file.location)
        try:
            if file.size <= _IN_MEMORY:
                data = read_file(file)
                if len(data) != file.size:
                    raise SourceChanged(file.location)
                target.write(data)
                return True
            with tempfile.TemporaryFile() as draft:
                with parsing(file, "it can't be read", whole=True) as stream:
                    while block := stream.read(8 << 20):
                        draft.write(block)
                target.write(draft)
        except Unreadable:
            return False
        return True

    def _archive(self, entry: Entry, ids: Sequence[str], mask: np.ndarray) -> int:
        """A sample's other members go with any of its images. Of a damaged tar, what can be read is copied."""
        turns = defaultdict[str, deque[bool]](deque)
        for name, chosen in zip(ids, mask, strict=True):
            turns[name.removeprefix(f"{entry.file.location}#")].append(chosen)
        samples, copied = {sample_key(name) for name, own in turns.items() if any(own)}, 0
        with tempfile.SpooledTemporaryFile(_IN_MEMORY) as draft:
            with ExitStack() as stack:
                stream: Any = draft
                if entry.file.location.name.lower().endswith("gz"):
                    stream = stack.enter_context(gzip.GzipFile("", "wb", 6, draft, mtime=0))
                copy = stack.enter_context(tarfile.open(fileobj=stream, mode="w"))
                for member, content in _members(entry.file):
                    name = printable(posixpath.normpath(member.name))
                    is_row = bool(turns.get(name))
                    if turns[name].popleft() if is_row else name not in turns and sample_key(name) in samples:
                        with (
                            suppress(tarfile.ReadError, EOFError),
                            tempfile.SpooledTemporaryFile(_IN_MEMORY) as whole,
                        ):
                            while block := content.read(8 << 20):
                                whole.write(block)
                            whole.seek(0)
                            copy.addfile(member, whole)
                            copied += is_row
            placed(self.out, self.root, entry.file.location).write(draft)
        return copied

    def _table(self, entry: Entry, mask: np.ndarray) -> int:
        wanted = np.flatnonzero(mask) if entry.offsets is None else np.array(entry.offsets)[mask]
        root = locate(self.ledger.image_root) if self.ledger.image_root else entry.file.location.parent
        with open_parquet(entry.file) as parquet:
            schema, sizes = (
                parquet.schema_arrow,
                [parquet.metadata.row_group(n).num_rows for n in range(parquet.num_row_groups)],
            )
        held, size, copied = list[pa.RecordBatch](), 0, 0
        with tempfile.SpooledTemporaryFile(_IN_MEMORY) as draft:
            with pq.ParquetWriter(draft, schema, compression="zstd") as writer:
                for batch in _rows(entry.file, np.cumsum([0, *sizes]), wanted):
                    held.append(_embedded(batch, root))
                    size, copied = size + held[-1].nbytes, copied + len(batch)
                    if size > _GROUP_BYTES:
                        writer.write_table(pa.Table.from_batches(held))
                        held, size = [], 0
                if held:
                    writer.write_table(pa.Table.from_batches(held))
            placed(self.out, self.root, entry.file.location).write(draft)
        return copied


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
