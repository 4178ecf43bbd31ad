"""Copy the chosen rows of a source, each file in its own form."""

import posixpath
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa

from forte_ray.columns import ID
from forte_ray.errors import SourceChanged, Unreadable
from forte_ray.sources.access import look_up, parsing, read_file
from forte_ray.sources.formats.base import IN_MEMORY, FileSelection
from forte_ray.sources.formats.parquet import export_parquet
from forte_ray.sources.formats.registry import reader_for
from forte_ray.sources.formats.tables import TableReader
from forte_ray.sources.manifest import ManifestEntry, SourceManifest
from forte_ray.sources.scored_runs import Selection
from forte_ray.sources.selection import changed_among
from forte_ray.storage.addresses import locate
from forte_ray.storage.paths import File, Location, thread_map


def placed(out: Location, root: str, file: Location) -> Location:
    """Return where a file goes in an export. An object's key may hold `..`, which must not lead out of the folder."""
    parts = file.address.removeprefix(root).replace("://", "/").split("/")
    return out / "/".join("__" if part == ".." else part for part in parts if part not in ("", "."))


def write_copy(out: Location, root: str, original: Location, content: bytes | IO[bytes]) -> None:
    """Write what is exported of a file, no more readable than the original."""
    placed(out, root, original).write(content, original.mode_for_copies(root))


def changes(manifest: SourceManifest) -> list[str]:
    return [
        file.location.address for file in changed_among([file for entry in manifest for file in entry.files])
    ]


@dataclass(frozen=True)
class Copying:
    """A stretch of a source's manifest, which one task copies."""

    manifest: SourceManifest
    start: int  # the number of its first row
    selection: Selection
    out: Location
    root: str
    suffixes: Sequence[str]  # that side files may have
    changed: frozenset[str]  # addresses to leave out

    def __call__(self) -> dict[str, int]:
        tables, masks = zip(*self.selection.tables(), strict=True)
        skip = self.start - int(self.selection.scores.starts[0])
        ids, mask = pa.concat_tables(tables)[ID][skip:], np.concatenate(masks)[skip:]
        counts = Counter[str]()
        plain = list[File]()
        start = 0
        for entry in self.manifest:
            rows = slice(start, start + entry.rows)
            start = start + entry.rows
            selected = mask[rows]
            if not (self.selection.of_file(selected) if entry.kind == "scan" else selected.any()):
                continue
            wanted = 1 if entry.kind == "scan" else int(selected.sum())
            if any(file.location.address in self.changed for file in entry.files):
                counts["changed"] += wanted
                continue
            copied = 0
            if entry.kind in ("archive", "table"):
                with suppress(Unreadable):
                    copied = self._container(entry, ids[rows].to_pylist(), selected)
            elif entry.kind == "scan":
                copied = all(thread_map(self._file, entry.files))
            elif entry.kind == "image":
                plain.append(entry.file)
                continue
            counts += Counter({"scans" if entry.kind == "scan" else "rows": copied, "lost": wanted - copied})
        copied = sum(thread_map(self._file, plain))
        thread_map(self._file, self._beside(plain))
        return counts + Counter(rows=copied, lost=len(plain) - copied)

    def _beside(self, files: Sequence[File]) -> list[File]:
        places = {
            file.location.at(f"{stem}.{suffix}")
            for file in files
            for stem in (posixpath.splitext(file.location.address)[0], file.location.address)
            for suffix in self.suffixes
        }
        return [file for file in look_up(list(places - {file.location for file in files})) if file.etag]

    def _file(self, file: File) -> bool:
        try:
            if file.size <= IN_MEMORY:
                data = read_file(file)
                if len(data) != file.size:
                    raise SourceChanged(file.location)
                write_copy(self.out, self.root, file.location, data)
                return True
            with tempfile.TemporaryFile() as draft:
                with parsing(file, "it can't be read", whole=True) as stream:
                    while block := stream.read(8 << 20):
                        draft.write(block)
                write_copy(self.out, self.root, file.location, draft)
        except Unreadable:
            return False
        return True

    def _container(self, entry: ManifestEntry, ids: Sequence[str], mask: np.ndarray) -> int:
        file = entry.file
        in_file = mask
        if entry.offsets is not None:
            in_file = np.isin(np.arange(max(entry.offsets) + 1), np.array(entry.offsets)[mask])
        with tempfile.SpooledTemporaryFile(IN_MEMORY) as draft:
            if entry.kind == "table":
                root = locate(self.manifest.image_root) if self.manifest.image_root else file.location.parent
                copied = export_parquet(file, np.flatnonzero(in_file), root, draft)
            else:
                reader = (reader_for(file.location.name) or TableReader)(file, self.manifest.image_column)
                copied = reader.export(FileSelection(ids, mask, in_file), draft)
            write_copy(self.out, self.root, file.location, draft)
        return copied
