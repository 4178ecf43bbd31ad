"""Copy the chosen rows of a source, each file in its own form."""

import posixpath
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from forte_ray.columns import ID
from forte_ray.errors import SourceChanged, Unreadable
from forte_ray.inputs.access import look_up, parsing, read_file
from forte_ray.inputs.ledger import Entry, Ledger
from forte_ray.inputs.picks import changed_among
from forte_ray.inputs.readers.registry import reader_for
from forte_ray.inputs.readers.tars import Tar
from forte_ray.inputs.readers.zips import Zip
from forte_ray.inputs.repacking import IN_MEMORY, Members, copy_parquet, copy_table, copy_tar, copy_zip
from forte_ray.inputs.scored import Choice
from forte_ray.storage.addresses import locate
from forte_ray.storage.paths import File, Location, each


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
            if entry.kind in ("archive", "table"):
                with suppress(Unreadable):
                    copied = self._container(entry, ids[rows].to_pylist(), own)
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
            if file.size <= IN_MEMORY:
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

    def _container(self, entry: Entry, ids: Sequence[str], mask: np.ndarray) -> int:
        file, root = entry.file, self.ledger.image_root
        reader, whole = reader_for(file.location.name), mask
        if entry.offsets is not None:
            whole = np.isin(np.arange(max(entry.offsets) + 1), np.array(entry.offsets)[mask])
        with tempfile.SpooledTemporaryFile(IN_MEMORY) as draft:
            if entry.kind == "table":
                copied = copy_parquet(
                    file, np.flatnonzero(whole), locate(root) if root else file.location.parent, draft
                )
            elif reader in (Tar, Zip):
                copied = (copy_tar if reader is Tar else copy_zip)(file, Members(file, ids, mask), draft)
            else:
                copied = copy_table(file, self.ledger.image_column, whole, draft)
            placed(self.out, self.root, file.location).write(draft)
        return copied
