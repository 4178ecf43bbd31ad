"""Find a few images again, for the page."""

import functools
import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from forte_ray.columns import ERROR, ID, IMAGE, ROW, rebatch
from forte_ray.errors import InputError, Unreadable, first_line
from forte_ray.images.formats import IMAGE_SUFFIXES
from forte_ray.images.isolation import isolated
from forte_ray.notes import Note, note
from forte_ray.options.base import PathLike
from forte_ray.report.thumbnail import Thumbnail, thumbnail_of
from forte_ray.schema.origin import Origin
from forte_ray.sources.formats.archives import ArchiveReader
from forte_ray.sources.formats.base import RowReader
from forte_ray.sources.formats.image_files import InputFile
from forte_ray.sources.formats.registry import reader_for
from forte_ray.sources.named_rows import rows_named
from forte_ray.sources.origins import open_images
from forte_ray.sources.plan_reads import plan_reads
from forte_ray.sources.rows import Rows
from forte_ray.sources.source import Item, Source


class Named(NamedTuple):
    """An image: its position in its source if that is known, and its id."""

    row: int | None
    id: str


_WHOLE_SCANS = (".nii", ".nii.gz", ".mgz", ".mgh", ".nrrd", ".hdr", ".h5")


Wanted = Mapping[Named, int]  # with the edge of each one's picture, the most wanted first

_MOST_CONTAINERS = 100  # tars and scans: each is read whole for the sake of a picture
_DECODERS = 4


@dataclass(frozen=True)
class ThumbnailSource:
    """Where the batch's or the trusted images are, if that is known."""

    name: str
    flag: str  # by which the user can say where
    origins: Sequence[Origin]
    source: Source | Rows | None = None  # the first, if it is open, or even planned, already

    @classmethod
    def of_batch(cls, batch: Source, named: PathLike | None) -> Self:
        source = open_images(named) if named else None
        return cls("batch's images", "--images", list(filter(None, [(source or batch).origin])), source)

    @classmethod
    def of_trusted(cls, trusted: Source, named: PathLike | None) -> Self:
        return replace(cls.of_batch(trusted, named), name="trusted images")

    @classmethod
    def of_other(cls, other: Source) -> Self:
        return cls("other set's images", "--against", list(filter(None, [other.origin])))

    def also_in(self, origins: Sequence[Origin]) -> Self:
        return replace(
            self, origins=[*self.origins, *(origin for origin in origins if origin not in self.origins)]
        )

    def knowing(self, rows: Rows) -> Self:
        """Use these rows if they are the very images that are wanted."""
        if self.source or not rows.source.holds_images:
            return self
        return replace(self, source=rows if rows.counted else rows.source)

    @classmethod
    def of_reference(cls, origins: Sequence[Origin], named: PathLike | None) -> Self:
        source = open_images(named) if named else None
        return cls(
            "trusted images",
            "--reference-images",
            [source.origin] if source and source.origin else origins,
            source,
        )

    def find(self, wanted: Wanted) -> tuple[dict[Named, Thumbnail], str | None]:
        """Return thumbnails, and why some are missing. The work is done by now, so trouble here only costs pictures."""
        cure = f"Say where they are with {self.flag}."
        if not self.origins:
            return (
                {},
                f"There is no record of where the {self.name} are, since they came as embeddings. {cure}",
            )
        made = dict[Named, Thumbnail]()
        wanted = _within_reach(wanted)
        cause = ""
        for number, origin in enumerate(self.origins):
            if missing := {image: edge for image, edge in wanted.items() if image not in made}:
                try:
                    images = (None if number else self.source) or open_images(**origin)
                    made |= thumbnails(
                        images if isinstance(images, Rows) else _near(images, missing), missing
                    )
                except (InputError, OSError) as error:
                    cause = f" ({first_line(error).split('. ')[0]})"
        if len(made) == len(wanted):
            return made, None
        missing_reason = (
            f"Some of the {self.name} can't be found in {self.origins[0]['source'][0]}{cause}. {cure}"
        )
        note("no_thumbnails", f"The report lacks thumbnails. {missing_reason}")
        return made, missing_reason


def _within_reach(wanted: Wanted) -> Wanted:
    def container(name: str) -> str | None:
        file = name.partition("#")[0]
        reader = reader_for(file)
        if (reader and issubclass(reader, ArchiveReader)) or file.lower().endswith(_WHOLE_SCANS):
            return file
        return file.rpartition("/")[0] if "#slice=" in name else None  # of a DICOM series

    containers = {image: container(image.id) for image in wanted}
    read = {None, *list(dict.fromkeys(filter(None, containers.values())))[:_MOST_CONTAINERS]}
    return {image: edge for image, edge in wanted.items() if containers[image] in read}


def _near(images: Source, wanted: Collection[Named]) -> Rows:
    """Return a source's rows, less those of the tars and scans that no wanted id points into. Those are slow to
    open.
    """
    names = {image.id[:end] for image in wanted for end, mark in enumerate(image.id + "#") if mark == "#"}
    folders = {
        item.file.location.parent
        for item in images.items
        if isinstance(item, InputFile) and item.name in names
    }

    def needed(item: Item) -> bool:
        if isinstance(item, InputFile) and not item.named_as(*IMAGE_SUFFIXES):
            return item.name in names or (
                item.file.location.parent in folders and not item.named_as(*_WHOLE_SCANS)
            )
        return not isinstance(item, ArchiveReader) or str(item.file.location) in names

    with warnings.catch_warnings(action="ignore", category=Note):
        return plan_reads(replace(images, items=list(filter(needed, images.items))))


def thumbnails(images: Rows, wanted: Wanted) -> dict[Named, Thumbnail]:
    """Return thumbnails of the images that are at their own row, or else are the only one with their id."""
    made: dict[Named, Thumbnail | None] = {}
    numbers = np.unique([image.row for image in wanted if image.row is not None]).astype(np.int64)
    with ThreadPoolExecutor(_DECODERS) as pool:
        for table in rebatch(images.take(numbers), 32) if images.counted else ():
            rows = {Named(row[ROW], row[ID]): row[IMAGE] for row in table.to_pylist()}
            in_table = [image for image in rows if image in wanted]
            made |= zip(
                in_table, pool.map(_small, map(rows.get, in_table), map(wanted.get, in_table)), strict=True
            )
        if missing := [image for image in wanted if image not in made]:
            edges = {image.id: wanted[image] for image in sorted(missing, key=wanted.__getitem__)}
            named = [
                pair
                for pairs in pool.map(functools.partial(_by_id, edges=edges), images.readers)
                for pair in pairs
            ]
            counts = Counter(name for name, _ in set(named))  # a list may name one file in several rows
            unique = {name: thumbnail for name, thumbnail in named if counts[name] == 1}
            made |= {image: unique.get(image.id) for image in missing}
    return {image: thumbnail for image, thumbnail in made.items() if thumbnail}


def _by_id(reader: RowReader, edges: Mapping[str, int]) -> list[tuple[str, Thumbnail | None]]:
    """Return the id and the thumbnail of each wanted row, with as little read as the format allows."""
    schema = pa.schema({ID: pa.string(), ERROR: pa.string(), IMAGE: pa.large_binary()})
    rows = (row for table in rows_named(reader, edges, schema) for row in table.to_pylist())
    return [(row[ID], _small(row[IMAGE], edges[row[ID]])) for row in rows]


def _small(data: bytes | None, edge: int | None) -> Thumbnail | None:
    try:
        return isolated(thumbnail_of, data, edge)
    except Unreadable:
        return None
