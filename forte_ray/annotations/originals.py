"""Read some of a run's images again, with all that is said about them. Each archive is gone through once."""

import functools
import itertools
import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import xxhash

from forte_ray.annotations.members import images_among, samples_in
from forte_ray.annotations.outcome import Outcome, family_of
from forte_ray.annotations.statements import TEXT_SUFFIXES, Said, in_record, said_of
from forte_ray.annotations.surroundings import Surroundings
from forte_ray.columns import ID
from forte_ray.errors import InputError, Unreadable
from forte_ray.images.formats import require_size
from forte_ray.sources.access import look_up, read_file
from forte_ray.sources.files import addresses_of, texts_of
from forte_ray.sources.formats.archives import ArchiveReader, Member
from forte_ray.sources.formats.registry import reader_for
from forte_ray.sources.formats.tables import TableReader, cells_in, column_in, open_table
from forte_ray.sources.in_memory.rows import ImageLike
from forte_ray.sources.list_files import is_system
from forte_ray.sources.runs.manifest import ManifestEntry, SourceManifest
from forte_ray.storage.addresses import locate
from forte_ray.storage.paths import File, Location, printable, thread_map

_ARCHIVE = re.compile(r"\.(tar|tgz|tar\.gz|zip)(#|$)", re.IGNORECASE)
# These repeat what the shard's own members say.
_ABOUT_A_SHARD = re.compile(r"(\.parquet|_stats\.json|\.idx)$")


class Asked(NamedTuple):
    row: int
    id: str
    with_file: bool


class Original(NamedTuple):
    file: bytes | None = None  # unless it wasn't asked for, or can't be read
    said: Said = Said()
    address: str | None = None  # if it is a file of its own, which several rows may name


@dataclass(frozen=True)
class Originals:
    """Consecutive files of a run's source."""

    manifest: SourceManifest
    out: Location  # the run's folder, which may lie in the source
    gives_files: bool  # Stored embeddings are judged without the images that they were made from.
    gives_statements: bool = True
    start: int = 0  # the number of its first row
    outside: Mapping[int, Said] = field(default_factory=dict)  # by row, what files other than its own say

    @property
    def stop(self) -> int:
        return self.start + int(self.manifest.counts.sum())

    def knowing_labels(
        self, wanted: Callable[[], Mapping[int, str]], all_ids: Callable[[], Sequence[str]]
    ) -> Self:
        """Read the source's loose side files and tables. All the ids are asked for only if one could be of use."""
        files = _other_files(self.manifest, self.out)
        if not files:
            return self
        root, rows = self.manifest.root(), wanted()
        if self.manifest.of_kind("archive").all() and not _may_speak_of(rows.values(), files):
            return self
        has_containers = (self.manifest.of_kind("archive") | self.manifest.of_kind("table")).any()
        ids = all_ids() if has_containers else ()
        addresses = np.array(list(texts_of(self.manifest.table["address"])), object)
        is_plain = self.manifest.of_kind("image") | self.manifest.of_kind("scan")
        of_rows = enumerate(np.repeat(np.where(is_plain, addresses, ""), self.manifest.counts))
        paths = [unpacked_path(address or (ids[row] if ids else ""), root) for row, address in of_rows]
        contents = _contents_of(files, root, {family_of(paths[row]) for row in rows})
        said = _said_among({paths[row] for row in rows}, list(dict.fromkeys(paths)), contents)
        return replace(self, outside={row: said[paths[row]] for row in rows if paths[row] in said})

    def shares(self, count: int) -> Iterator[Self]:
        """Cut it between files, into about so many stretches of rows."""
        starts = np.append(0, np.cumsum(self.manifest.counts))
        cuts = np.unique(
            [*np.searchsorted(starts, np.linspace(0, starts[-1], count + 1)[:-1]), len(self.manifest)]
        )
        for first, last in itertools.pairwise(cuts.tolist()):
            outside = {row: said for row, said in self.outside.items() if starts[first] <= row < starts[last]}
            yield replace(self, manifest=self.manifest[first:last], start=int(starts[first]), outside=outside)

    def read(self, asked: Sequence[Asked]) -> list[Original]:
        """Return the originals of some of its rows, which ascend."""
        stops = self.start + np.cumsum(self.manifest.counts)
        places = np.searchsorted(stops, [one.row for one in asked], "right")
        by_entry = defaultdict[int, list[Asked]](list)
        for place, one in zip(places.tolist(), asked, strict=True):
            by_entry[place].append(one._replace(with_file=one.with_file and self.gives_files))

        def of_entry(pair: tuple[int, ManifestEntry]) -> list[Original]:
            place, entry = pair
            own = by_entry[place]
            if self.gives_statements or any(one.with_file for one in own):
                # Of a file that can't be read, nothing is proved. `export` will say what is wrong.
                with suppress(Unreadable, InputError):
                    return self._in_entry(entry, int(stops[place]) - entry.rows, own)
            address = entry.file.location.address if entry.kind == "image" else None
            return [Original(address=address)] * len(own)

        entries = zip(by_entry, self.manifest[np.array(list(by_entry), np.int64)], strict=True)
        found = itertools.chain(*thread_map(of_entry, list(entries)))
        return [
            original._replace(said=original.said + self.outside.get(one.row, Said()))
            for one, original in zip(asked, found, strict=True)
        ]

    def _in_entry(self, entry: ManifestEntry, first_row: int, asked: Sequence[Asked]) -> list[Original]:
        file = entry.file
        if entry.kind == "image":
            return [
                Original(read_file(file) if one.with_file else None, address=file.location.address)
                for one in asked
            ]
        if entry.kind not in ("archive", "table"):
            return [Original()] * len(asked)
        reader = (reader_for(file.location.name) or TableReader)(file, self.manifest.image_column)
        if isinstance(reader, ArchiveReader):
            return _in_archive(reader, asked)
        offsets = entry.offsets or range(entry.rows)
        root = (
            self.manifest.location_of(self.manifest.image_root)
            if self.manifest.image_root
            else file.location.parent
        )
        assert isinstance(reader, TableReader)
        return _in_table(reader, {offsets[one.row - first_row]: one for one in asked}, root)


@dataclass(frozen=True)
class GivenOriginals:
    """The files that a caller has given in Python, one for each row. Nothing is said about them."""

    images: Sequence[ImageLike]
    start = 0

    @property
    def stop(self) -> int:
        return len(self.images)

    @property
    def gives_files(self) -> bool:
        return all(isinstance(image, bytes | str | os.PathLike) for image in self.images)

    def knowing_labels(self, *_: object) -> Self:
        return self

    def shares(self, count: int) -> Iterator[Self]:
        yield self

    def read(self, asked: Sequence[Asked]) -> list[Original]:
        return [self._original(self.images[one.row], one.with_file) for one in asked]

    def _original(self, image: ImageLike, with_file: bool) -> Original:
        if not isinstance(image, str | os.PathLike):
            return Original(image if isinstance(image, bytes) else None)
        location, content = locate(image), None
        with suppress(Unreadable):
            content = read_file(look_up([location])[0]) if with_file else None
        return Original(content, address=location.address)


AnyOriginals = Originals | GivenOriginals
_Content = Callable[[], bytes | Unreadable]


def unpacked_path(address: str, root: str) -> str:
    """Return the path that a file or a member would have, if the source's archives were unpacked."""
    return _ARCHIVE.sub("/", address.removeprefix(root))


def _other_files(manifest: SourceManifest, out: Location) -> list[File]:
    """Return the source's files that gave no rows."""
    around = Surroundings.of(manifest, out)
    files = [*itertools.chain(*around.others, *around.nearby), *around.lists]
    archives = list(manifest[np.flatnonzero(manifest.of_kind("archive"))])
    shards = {posixpath.splitext(entry.file.location.address)[0] for entry in archives}
    files = [file for file in files if _ABOUT_A_SHARD.sub("", file.location.address) not in shards]
    return files + [entry.file for entry in archives if not entry.rows]


def _may_speak_of(members: Iterable[str], files: Sequence[File]) -> bool:
    """Return whether any file is a table or an archive, or is named after one of some archives' members."""
    families = {family_of(unpacked_path(name, "")) for name in members}
    names = (file.location.name for file in files)
    return any(
        name.lower().endswith(TEXT_SUFFIXES) or reader_for(name) or family_of(name) in families
        for name in names
    )


def _contents_of(files: Sequence[File], root: str, families: set[int]) -> dict[str, _Content]:
    """Return a function that reads each of some files, and each member of those that are archives."""
    contents: dict[str, _Content] = {}
    for file in files:
        path, reader = unpacked_path(file.location.address, root), reader_for(file.location.name)
        if reader and issubclass(reader, ArchiveReader):
            members = _held(reader(file, None), families, set())
            contents |= {path + name: _constant(content) for name, content in members if content is not None}
        else:
            contents[path] = functools.partial(_or_error, functools.partial(read_file, file))
    return contents


def _constant(content: bytes | Unreadable) -> _Content:
    return lambda: content


def _or_error(read: Callable[[], bytes]) -> bytes | Unreadable:
    try:
        return read()
    except Unreadable as error:
        return error


def _said_among(wanted: set[str], images: Sequence[str], others: Mapping[str, _Content]) -> dict[str, Said]:
    paths = list(others)

    def contents(places: Sequence[int]) -> Iterator[tuple[int, bytes | Unreadable]]:
        for start in range(0, len(places), 64):
            yield from thread_map(lambda place: (place, others[paths[place]]()), places[start : start + 64])

    return said_of(
        wanted, Outcome(addresses_of(images).chunk(0), np.ones(len(images), bool)), paths, contents
    )


def _held(
    reader: ArchiveReader, families: set[int], files: set[str]
) -> list[tuple[str, bytes | Unreadable | None]]:
    """Return each member's path and what is needed of it: a text, one of ``files``, or a digest of its ``families``."""

    def content(member: Member, is_whole: bool) -> bytes:
        require_size(member.size)
        return member.read(-1) if is_whole else xxhash.xxh3_128_digest(member.read(-1))

    held = []
    for member in reader.members(True):
        if isinstance(member, Member) and not is_system(path := printable(member.path)):
            is_whole = path in files or path.lower().endswith(TEXT_SUFFIXES)
            is_needed = is_whole or family_of(path) in families
            held.append(
                (path, _or_error(functools.partial(content, member, is_whole)) if is_needed else None)
            )
    return held


def _in_archive(reader: ArchiveReader, asked: Sequence[Asked]) -> list[Original]:
    names = [one.id.removeprefix(f"{reader.file.location}#") for one in asked]
    files = {name for name, one in zip(names, asked, strict=True) if one.with_file}
    members = _held(reader, set(map(family_of, names)), files)
    paths, contents, wanted = [path for path, _ in members], dict(members), set(names)
    everywhere = range(len(paths))
    images = images_among(
        reader.file, paths, everywhere, {place for place in everywhere if paths[place] in wanted}
    )
    image_paths = dict.fromkeys(paths[place] for place in images)
    others = {path: _constant(data) for path, data in members if data is not None and path not in image_paths}
    said = defaultdict(Said, _said_among(wanted, list(image_paths), others))
    for sample in samples_in(paths, everywhere, set(images)) if reader.has_samples else ():
        # The images of one sample belong together, so no other image stands in for any of them.
        for place in sample if len(sample) > 1 else ():
            said[paths[place]] += Said.that(f"{reader.file.location}#{paths[place]}")
    repeated = {path for path, count in Counter(paths).items() if count > 1}
    return [
        Original(
            data if name in files - repeated and isinstance(data := contents.get(name), bytes) else None,
            said[name],
        )
        for name in names
    ]


def _in_table(reader: TableReader, asked: Mapping[int, Asked], root: Location) -> list[Original]:
    """``asked`` is by the place of each image among the file's."""
    found: dict[int, Original] = {}
    with open_table(reader.file) as (schema, batches):
        column = column_in(schema, reader.image_column, reader.file)
        offset = 0
        for batch in batches if column else ():
            for place, cell in enumerate(batch[column]):
                images = cells_in(cell)
                for _, image in images:
                    if one := asked.get(offset):
                        record = _record_of(batch.slice(place, 1), [ID, column] if len(images) == 1 else [ID])
                        file = reader.image_of(image, root) if one.with_file else None
                        found[offset] = Original(file, in_record(record))
                    offset += 1
    return [found.get(offset, Original()) for offset in asked]


def _record_of(row: pa.RecordBatch, without: Sequence[str | None]) -> dict[str, Any]:
    return {name: row[name][0].as_py() for name in row.schema.names if name not in without}
