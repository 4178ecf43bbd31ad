"""Archives of files. A sample is the members that have one name up to its first dot."""

import functools
import itertools
import posixpath
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import pyarrow as pa

from forte_ray.columns import ERROR, FOLDER, ID, IMAGE
from forte_ray.errors import Unreadable
from forte_ray.images.formats import HEAD_BYTES, IMAGE_SUFFIXES, VOLUME_SUFFIXES, file_kind, require_size
from forte_ray.sources.formats.base import Reader, Row
from forte_ray.sources.formats.marks import START
from forte_ray.sources.formats.sidecars import MAX_SIDECAR_BYTES, SIDECAR_SUFFIXES, sidecar_values
from forte_ray.sources.list_files import is_hidden
from forte_ray.storage.paths import printable

NO_IMAGE = "the sample has no image"
_FIRST_MEMBERS = 16
_SAMPLE_MEMBERS = 256  # more than this with one key are plain files with dots in their names


class Member(NamedTuple):
    path: str
    size: int
    read: Callable[[int], bytes]  # so many bytes, or all for -1. It may raise ``Unreadable``.
    image: Callable[[bool], bytes | None]  # the same for a member that has a row, if its bytes are wanted
    start: int | None = None  # the byte of its header, if the archive can be read from there


class Gap(NamedTuple):
    """What is lost of a damaged archive."""

    place: str  # for the id
    error: str


@dataclass
class _Sample:
    key: str
    start: int | None = None
    members: int = 0
    rows: list[tuple[str, Row]] = field(default_factory=list)  # each with its image's stem
    sidecars: dict[str, dict[str, bytes]] = field(
        default_factory=dict
    )  # by their stem, and then by their suffix


class _Index(NamedTuple):
    """What only a pass over the whole archive can tell."""

    with_images: set[str]  # keys
    usual_sidecars: set[str]  # the suffixes of the side files that stand beside images
    values: dict[str, Row]  # by stem, from side files that lie apart from their image

    def lacks_image(self, sample: _Sample) -> bool:
        """Return whether some side files look like a sample. Others, such as labels in a folder of their own, don't."""
        suffixes = sample.sidecars.get(sample.key, ())
        is_usual = any(suffix in self.usual_sidecars or not self.with_images for suffix in suffixes)
        return is_usual and sample.key not in self.with_images


class ArchiveReader(Reader):
    """Reads an archive. The image column, if one is chosen, is the suffix of the members to read."""

    has_samples: ClassVar[bool]  # as WebDataset defines them

    @abstractmethod
    def members(self, whole: bool) -> Iterator[Member | Gap]:
        """Yield the members in their stored order. Each can be read until the next is asked for."""

    def in_full(self) -> "ArchiveReader":
        """Return the reader of the whole archive, if this one reads only parts of it."""
        return self

    def filing_schema(self) -> pa.Schema:
        members = itertools.islice(self.members(False), _FIRST_MEMBERS)
        has_class = any(isinstance(member, Member) and member.path.endswith(".cls") for member in members)
        return pa.schema({"cls": pa.string()} if has_class else {})

    def rows(self, wanted: Collection[str], with_images: bool) -> Iterator[Row]:
        """Yield a row for each image. The archive is gone through a second time only if a sample lacks something."""
        wanted = [name for name in wanted if name not in (ID, FOLDER)]
        index = functools.cache(functools.partial(self.in_full()._index, wanted))
        for sample in self._samples(wanted, with_images):
            if isinstance(sample, Gap):
                yield self._row(*sample)
                continue
            folder = f"{self.file.location}#{printable(posixpath.dirname(sample.key))}".removesuffix("#")
            about = {FOLDER: folder, START: sample.start}
            beside = {stem: sidecar_values(contents, wanted) for stem, contents in sample.sidecars.items()}
            for stem, row in sample.rows:
                values = beside.get(sample.key, {}) | beside.get(stem, {})
                if len(values) < len(wanted):
                    values = index().values.get(sample.key, {}) | index().values.get(stem, {}) | values
                yield about | values | row
            if not sample.rows and self.has_samples and index().lacks_image(sample):
                yield about | beside[sample.key] | self._row(f"#{printable(sample.key)}", NO_IMAGE)

    def _index(self, wanted: Collection[str]) -> _Index:
        index = _Index(set(), set(), {})
        suffixes: dict[str, set[str]] = {}
        for sample in self._samples(wanted, False):
            if isinstance(sample, Gap):
                continue
            if sample.rows:
                index.with_images.add(sample.key)
            suffixes.setdefault(sample.key, set()).update(sample.sidecars.get(sample.key, ()))
            for stem, contents in sample.sidecars.items():
                index.values.setdefault(stem, {}).update(sidecar_values(contents, wanted))
        index.usual_sidecars.update(suffix for key in index.with_images for suffix in suffixes[key])
        return index

    def contents(self, places: Sequence[int]) -> Iterator[tuple[int, bytes | Unreadable]]:
        wanted = set(places)
        members = (member for member in self.members(True) if isinstance(member, Member)) if wanted else ()
        for place, member in enumerate(members):
            if place in wanted:
                try:
                    require_size(member.size)
                    yield place, member.read(-1)
                except Unreadable as error:
                    yield place, error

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
                    sample = _Sample(key, member.start)
                self._add(sample, member, wanted, with_images)
        if sample.rows or sample.sidecars:
            yield sample

    def _add(self, sample: _Sample, member: Member, wanted: Collection[str], with_images: bool) -> None:
        suffix = member.path[len(sample.key) + 1 :].lower()
        row = self._row(f"#{printable(member.path)}", None)
        stem, last = posixpath.splitext(member.path)
        last = last[1:].lower()
        sample.members += 1
        is_image = False
        try:
            if last in SIDECAR_SUFFIXES:
                owner = posixpath.splitext(stem)[0] if stem.lower().endswith(IMAGE_SUFFIXES) else stem
                is_read = wanted and member.size <= MAX_SIDECAR_BYTES
                sample.sidecars.setdefault(owner, {})[last] = member.read(-1) if is_read else b""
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
            sample.rows.append((stem, row))

    def _row(self, place: str, error: str | None) -> Row:
        return {ID: f"{self.file.location}{place}", ERROR: error}


def sample_key(path: str) -> str:
    """Return a member's path up to the first dot in its name. WebDataset takes all with one key for a sample."""
    folder, _, name = path.rpartition("/")
    return posixpath.join(folder, name.partition(".")[0])
