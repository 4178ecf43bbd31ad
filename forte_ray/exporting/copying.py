"""The tasks of an export. Each copies some files, every one in its own form, and counts what it has written."""

import itertools
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import IO, NamedTuple, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import ID, usable
from forte_ray.errors import InputError, SourceChanged, Unreadable
from forte_ray.exporting.corrections import Corrections
from forte_ray.exporting.formats.archives import export_archive
from forte_ray.exporting.formats.chosen_rows import IN_MEMORY, Exported, FileSelection
from forte_ray.exporting.formats.tables import export_parquet, export_table
from forte_ray.notes import WarningRecord, collecting
from forte_ray.sources.access import look_up, read_file
from forte_ray.sources.files import Files, addresses_of, texts_of
from forte_ray.sources.formats.archives import ArchiveReader, sample_key
from forte_ray.sources.formats.base import Reader
from forte_ray.sources.formats.registry import reader_for
from forte_ray.sources.formats.tables import TableReader
from forte_ray.sources.runs.manifest import ManifestEntry, SourceManifest
from forte_ray.sources.runs.scored_runs import Selection
from forte_ray.storage.paths import File, LocalPath, Location, thread_map

_BLOCK = 8 << 20


def safe_path(relative: str) -> str:
    """Return a path that stays within a folder. An object's key may hold `..` and empty names."""
    parts = relative.replace("://", "/").split("/")
    return "/".join("__" if part == ".." else part for part in parts if part not in ("", "."))


@dataclass(frozen=True)
class Destination:
    """Where an export's files go."""

    out: Location
    root: str  # the part of the source's addresses that is left off
    skips_unreadable: bool = False
    moves: Mapping[str, str] = field(
        default_factory=dict
    )  # the addresses that relabelled files are exported as

    def path_of(self, address: str) -> str:
        """Return a file's path in the export. A list of paths may lie elsewhere, and goes to the top."""
        address = self.moves.get(address, address)
        return (
            safe_path(address[len(self.root) :])
            if address.startswith(self.root)
            else address.rpartition("/")[2]
        )

    def paths_of(self, addresses: pa.Array) -> pa.Array:
        """Do the same for many addresses, which are as ``addresses_of`` gives them."""
        root = self.root.encode(errors="surrogatepass")
        paths = pc.binary_slice(addresses, len(root), 1 << 30)
        is_outside = pc.not_equal(pc.binary_slice(addresses, 0, len(root)), pa.scalar(root, addresses.type))
        is_unusual = pc.or_(is_outside, pc.match_substring_regex(paths, r"(^|/)\.{0,2}(/|$)"))
        is_unusual = pc.or_(
            is_unusual, pc.is_in(addresses, addresses_of(self.moves).chunk(0).cast(addresses.type))
        )
        unusual = addresses_of(map(self.path_of, texts_of(addresses.filter(is_unusual))))
        return pc.replace_with_mask(paths, is_unusual, unusual.chunk(0))

    def write(self, original: Location, content: bytes | IO[bytes]) -> None:
        """Write what is exported of a file, no more readable than the original."""
        (self.out / self.path_of(original.address)).write(content, original.mode_for_copies(self.root))

    def copy(self, file: File, is_needed: bool = True) -> bool:
        """Copy a file as it is, and return whether it could be read."""
        try:
            with _content_of(file) as content:
                self.write(file.location, content)
        except Unreadable as error:
            if is_needed:
                self.refuse_loss(f"{file.location}: {error}")
            return False
        return True

    def refuse_loss(self, what: str) -> None:
        if not self.skips_unreadable:
            raise InputError(
                f"Can't export {what}. Mend that and run the command again, or leave it out with --skip-changed."
            )


@contextmanager
def _content_of(file: File) -> Iterator[bytes | IO[bytes]]:
    """Yield a file's bytes. A large file comes as a temporary one."""
    if file.size <= IN_MEMORY:
        yield _checked(read_file(file), file.size, file)
        return
    with _downloaded(file) as draft:
        yield draft


@contextmanager
def _downloaded(file: File) -> Iterator[IO[bytes]]:
    with tempfile.NamedTemporaryFile() as draft:
        for start in range(0, file.size, _BLOCK):
            part = range(start, min(start + _BLOCK, file.size))
            draft.write(_checked(read_file(file, part=part), len(part), file))
        draft.flush()
        yield draft


def _checked(data: bytes, size: int, file: File) -> bytes:
    if len(data) != size:
        raise SourceChanged(file.location)
    return data


class Copied(TypedDict):
    """A task's result, as JSON."""

    counts: dict[str, int]
    missing: list[str]  # the addresses of files that it should have written, and could not read
    samples: dict[str, int]  # by their addresses, how many are left in the archives that have lost some
    warnings: list[WarningRecord]


def copy_files(files: Files, destination: Destination) -> Copied:
    """Copy files that were not scored, as they are by now."""
    current = look_up([file.location for file in files])
    copied = thread_map(destination.copy, current)
    missing = [
        file.location.address for file, is_copied in zip(current, copied, strict=True) if not is_copied
    ]
    return Copied(counts={}, missing=missing, samples={}, warnings=[])


class _Plain(NamedTuple):
    """An image or a scan, whose files are copied as they are."""

    entry: ManifestEntry
    is_chosen: bool  # otherwise it stays for the sake of another
    was_read: bool


@dataclass(frozen=True)
class Copying:
    """A stretch of a source's manifest, which one task copies."""

    manifest: SourceManifest
    taken: np.ndarray  # a mask of its entries that are written
    start: int  # the number of its first row
    selection: Selection
    destination: Destination
    tables: Mapping[str, File]  # by an archive's address, the table beside it that describes its samples
    corrections: Corrections

    def __call__(self) -> Copied:
        tables, masks = zip(*self.selection.tables(), strict=True)
        skip = self.start - int(self.selection.scores.starts[0])
        scores = pa.concat_tables(tables)[skip:]
        chosen = np.concatenate(masks)[skip:]
        is_sound = usable(scores)
        counts = Counter[str]()
        plain = []
        missing = []
        samples = {}
        stops = np.cumsum(self.manifest.counts)
        with collecting(silent=True) as warnings:
            for entry, is_taken, stop in zip(self.manifest, self.taken, stops, strict=True):
                rows = slice(stop - entry.rows, stop)
                if is_taken and entry.kind in ("archive", "table"):
                    ids = scores[ID][rows].to_pylist()
                    written = self._container(
                        entry, self.start + rows.start, ids, chosen[rows], is_sound[rows]
                    )
                    missing += [] if written else [entry.file.location.address]
                    if written and entry.kind == "archive" and not written.rows.all():
                        names = (name.partition("#")[2] for name in itertools.compress(ids, written.rows))
                        samples[entry.file.location.address] = len(set(map(sample_key, names)))
                    counts += _counted(
                        chosen[rows], written or Exported(np.zeros(entry.rows, bool), chosen[rows])
                    )
                elif is_taken:
                    plain.append(_Plain(entry, bool(chosen[rows].any()), bool(is_sound[rows].any())))
        for (entry, is_chosen, _), lost in zip(plain, thread_map(self._files, plain), strict=True):
            missing += lost
            counts["lost" if lost else "scans" if entry.kind == "scan" else "rows"] += 1
            counts["with_sample"] += not lost and not is_chosen
        return Copied(counts=dict(counts), missing=missing, samples=samples, warnings=warnings)

    def _files(self, plain: _Plain) -> list[str]:
        """Copy an image's or a scan's files, and return the addresses of those that can't be read."""
        files = plain.entry.files
        return [file.location.address for file in files if not self.destination.copy(file, plain.was_read)]

    def _container(
        self,
        entry: ManifestEntry,
        first_row: int,
        ids: Sequence[str],
        chosen: np.ndarray,
        is_sound: np.ndarray,
    ) -> Exported | None:
        """Write a tar or a table with its chosen rows. Return None if nothing of it can be read."""
        file = entry.file
        reader_class = reader_for(file.location.name) or TableReader
        table = self.tables.get(file.location.address)
        corrected = self.corrections.between(first_row, first_row + entry.rows).labels
        selection = FileSelection(
            names=[name.removeprefix(f"{file.location}#") for name in ids],
            offsets=np.arange(entry.rows) if entry.offsets is None else np.array(entry.offsets),
            chosen=chosen,
            root=self._root_of(entry),
            tables=[table] if table else [],
            label_column=self.corrections.column,
            class_level=self.corrections.level,
            labels={row - first_row: label for row, label in corrected.items() if chosen[row - first_row]},
        )
        written = None
        cause = "a part of it is damaged"
        try:
            if (
                issubclass(reader_class, ArchiveReader)
                and entry.offsets is None
                and chosen.all()
                and not selection.labels
            ):
                written = (
                    Exported(chosen, ~chosen) if self.destination.copy(file, bool(is_sound.any())) else None
                )
            else:
                written = self._rewritten(entry, reader_class, selection)
        except Unreadable as error:
            cause = str(error)
        if (is_sound & (written.unreadable if written else chosen)).any():
            self.destination.refuse_loss(f"all the chosen rows of {file.location}: {cause}")
        if table and written and table in written.tables:
            self.destination.write(table.location, written.tables[table])
        elif table:
            self.destination.copy(table)
        return written

    def _root_of(self, entry: ManifestEntry) -> Location:
        if entry.kind == "table" and self.manifest.image_root:
            return self.manifest.location_of(self.manifest.image_root)
        return entry.file.location.parent

    def _rewritten(
        self, entry: ManifestEntry, reader_class: type[Reader], selection: FileSelection
    ) -> Exported:
        with tempfile.SpooledTemporaryFile(IN_MEMORY) as draft, ExitStack() as stack:
            file = entry.file
            if issubclass(reader_class, ArchiveReader) and not isinstance(file.location, LocalPath):
                # An archive is gone through more than once.
                (file,) = look_up([LocalPath(stack.enter_context(_downloaded(file)).name)])
            reader = reader_class(file, self.manifest.image_column)
            if entry.kind == "table":
                written = export_parquet(file, selection, draft)
            elif isinstance(reader, ArchiveReader):
                written = export_archive(reader, selection, draft)
            else:
                written = export_table(file, reader.image_column, selection, draft)
            self.destination.write(entry.file.location, draft)
        return written


def _counted(chosen: np.ndarray, written: Exported) -> Counter[str]:
    return Counter(
        rows=int(written.rows.sum()),
        with_sample=int((written.rows & ~chosen).sum()),
        lost=int(written.unreadable.sum()),
        relabelled=written.relabelled,
    )
