"""Archives of files. A sample is the members that have one name up to its first dot."""

import posixpath
from abc import abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from forte_ray.columns import ERROR, FOLDER, ID, IMAGE
from forte_ray.errors import Unreadable
from forte_ray.images.formats import HEAD_BYTES, IMAGE_SUFFIXES, VOLUME_SUFFIXES, file_kind, require_size
from forte_ray.sources.formats.base import FileSelection, Reader, Row
from forte_ray.sources.formats.sidecars import MAX_SIDECAR_BYTES, SIDECAR_SUFFIXES, sidecar_values
from forte_ray.sources.list_files import is_hidden
from forte_ray.storage.paths import File, printable

_SAMPLE_MEMBERS = 256  # more than this with one key are plain files with dots in their names


class Member(NamedTuple):
    path: str
    size: int
    read: Callable[[int], bytes]  # so many bytes, or all for -1. It may raise ``Unreadable``.
    image: Callable[[bool], bytes | None]  # the same for a member that has a row, if its bytes are wanted


class Gap(NamedTuple):
    """What is lost of a damaged archive."""

    place: str  # for the id
    error: str


def sample_key(path: str) -> str:
    folder, _, name = path.rpartition("/")
    return posixpath.join(folder, name.partition(".")[0])


class MemberSelection:
    """Which members of an archive to copy. A sample's other members go with any of its images."""

    def __init__(self, file: File, selection: FileSelection) -> None:
        self._turns = defaultdict[str, deque[bool]](deque)
        for name, chosen in zip(selection.ids, selection.chosen, strict=True):
            self._turns[name.removeprefix(f"{file.location}#")].append(chosen)
        self._samples = {sample_key(name) for name, turns in self._turns.items() if any(turns)}

    def take(self, path: str) -> tuple[bool, bool]:
        """Return whether to copy the next member, and whether it has a row."""
        if self._turns.get(name := printable(path)):
            return self._turns[name].popleft(), True
        return name not in self._turns and sample_key(name) in self._samples, False


@dataclass
class _Sample:
    key: str
    members: int = 0
    rows: list[Row] = field(default_factory=list)
    sidecars: dict[str, bytes] = field(default_factory=dict)


class _Index(NamedTuple):
    with_images: set[str]
    strays: dict[str, Row]  # from side files that lie apart from their image


class ArchiveReader(Reader):
    """Reads an archive. The image column, if one is chosen, is the suffix of the members to read."""

    every_sample_has_an_image: ClassVar[bool]

    @abstractmethod
    def members(self, whole: bool) -> Iterator[Member | Gap]:
        """Yield the members in their stored order. Each can be read until the next is asked for."""

    def rows(self, wanted: Collection[str], with_images: bool) -> Iterator[Row]:
        """Yield a row for each image. The archive is gone through a second time only if a sample lacks something."""
        wanted = [name for name in wanted if name not in (ID, FOLDER)]
        index = None
        for sample in self._samples(wanted, with_images):
            if isinstance(sample, Gap):
                yield self._row(*sample)
                continue
            rows = sample.rows
            values = sidecar_values(sample.sidecars, wanted)
            if rows and len(values) < len(wanted):
                index = index or self._index(wanted)
                values = index.strays.get(sample.key, {}) | values
            elif not rows and self.every_sample_has_an_image:
                index = index or self._index(wanted)
                if sample.key not in index.with_images:
                    rows = [self._row(f"#{printable(sample.key)}", "the sample has no image")]
            folder = f"{self.file.location}#{printable(posixpath.dirname(sample.key))}".removesuffix("#")
            yield from ({FOLDER: folder} | values | row for row in rows)

    def _index(self, wanted: Collection[str]) -> _Index:
        index = _Index(set(), {})
        for sample in self._samples(wanted, False):
            if isinstance(sample, Gap):
                continue
            if sample.rows:
                index.with_images.add(sample.key)
            elif values := sidecar_values(sample.sidecars, wanted):
                index.strays.setdefault(sample.key, {}).update(values)
        return index

    def _samples(self, wanted: Collection[str], with_images: bool) -> Iterator[_Sample | Gap]:
        """Yield each run of members with one key, and the gaps between them."""
        sample = _Sample("")
        for member in self.members(with_images):
            if isinstance(member, Gap):
                if sample.rows:  # otherwise its image was lost with the rest
                    yield sample
                yield member
                sample = _Sample("")
            elif not is_hidden(member.path):
                if (key := sample_key(member.path)) != sample.key or sample.members == _SAMPLE_MEMBERS:
                    if sample.rows or sample.sidecars:
                        yield sample
                    sample = _Sample(key)
                self._add(sample, member, wanted, with_images)
        if sample.rows or sample.sidecars:
            yield sample

    def _add(self, sample: _Sample, member: Member, wanted: Collection[str], with_images: bool) -> None:
        suffix = member.path[len(sample.key) + 1 :].lower()
        row = self._row(f"#{printable(member.path)}", None)
        before, _, last = suffix.rpartition(".")
        sample.members += 1
        is_image = False
        try:
            if last in SIDECAR_SUFFIXES and (not before or f".{before}" in IMAGE_SUFFIXES):
                sample.sidecars[last] = (
                    member.read(-1) if wanted and member.size <= MAX_SIDECAR_BYTES else b""
                )
            elif self.image_column:
                is_image = suffix == self.image_column.lower()
            else:
                is_image = f".{suffix}".endswith(IMAGE_SUFFIXES + VOLUME_SUFFIXES)
                is_image = is_image or file_kind(member.read(HEAD_BYTES)) is not None
            if is_image:
                require_size(member.size)
                row[IMAGE] = member.image(with_images)
        except Unreadable as error:
            row[ERROR] = str(error)
        if is_image:
            sample.rows.append(row)

    def _row(self, place: str, error: str | None) -> Row:
        return {ID: f"{self.file.location}{place}", ERROR: error}
