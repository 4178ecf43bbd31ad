"""Find a few images again, for the page."""

import functools
import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from forte_ray.columns import ERROR, ID, IMAGE, ROW, regrouped
from forte_ray.errors import InputError, Note, Unreadable, first_line, note
from forte_ray.images.formats import IMAGE_SUFFIXES, TAR_SUFFIXES
from forte_ray.images.isolation import isolated
from forte_ray.inputs.opening import Sources, open_source
from forte_ray.inputs.origin import Origin
from forte_ray.inputs.readers.base import RowReader
from forte_ray.inputs.readers.image_files import InputFile
from forte_ray.inputs.readers.samples import Samples
from forte_ray.inputs.rows import Rows
from forte_ray.inputs.scanning import scan
from forte_ray.inputs.source import Item, Source
from forte_ray.report.exhibits import Named
from forte_ray.report.miniature import miniature
from forte_ray.storage.paths import PathLike

_WHOLE_SCANS = (".nii", ".nii.gz", ".mgz", ".mgh", ".nrrd", ".hdr", ".h5")


Wanted = Mapping[Named, int]  # with the edge of each one's picture, the most wanted first

_MOST_CONTAINERS = 100  # tars and scans: each is read whole for the sake of a picture
_DECODERS = 4


@dataclass(frozen=True)
class Album:
    """Where the batch's or the trusted images are, if that is known."""

    name: str
    flag: str  # by which the user can say where
    origins: Sequence[Origin]
    source: Source | Rows | None = None  # the first, if it is open, or even scanned, already

    @classmethod
    def of_batch(cls, batch: Source, named: PathLike | None) -> Self:
        source = _open_images(named) if named else None
        return cls("batch's images", "--images", list(filter(None, [(source or batch).origin])), source)

    def knowing(self, rows: Rows) -> Self:
        """Use these rows if they are the album's own images."""
        if self.source or not rows.source.holds_images:
            return self
        return replace(self, source=rows if rows.counted else rows.source)

    @classmethod
    def of_reference(cls, origins: Sequence[Origin], named: PathLike | None) -> Self:
        source = _open_images(named) if named else None
        return cls(
            "trusted images",
            "--reference-images",
            [source.origin] if source and source.origin else origins,
            source,
        )

    def find(self, wanted: Wanted) -> tuple[dict[Named, str], str | None]:
        """Thumbnails, and why some are missing. The work is done by now, so trouble here only costs pictures."""
        cure = f"Say where they are with {self.flag}."
        if not self.origins:
            return (
                {},
                f"There is no record of where the {self.name} are, since they came as embeddings. {cure}",
            )
        found, wanted, cause = dict[Named, str](), _within_reach(wanted), ""
        for number, origin in enumerate(self.origins):
            if missing := {image: edge for image, edge in wanted.items() if image not in found}:
                try:
                    images = (None if number else self.source) or _open_images(**origin)
                    found |= thumbnails(
                        images if isinstance(images, Rows) else _near(images, missing), missing
                    )
                except (InputError, OSError) as error:
                    cause = f" ({first_line(error).split('. ')[0]})"
        if len(found) == len(wanted):
            return found, None
        excuse = f"Some of the {self.name} can't be found in {self.origins[0]['source'][0]}{cause}. {cure}"
        note(f"The report lacks thumbnails. {excuse}")
        return found, excuse


def _within_reach(wanted: Wanted) -> Wanted:
    def container(name: str) -> str | None:
        file = name.partition("#")[0]
        if file.lower().endswith((*TAR_SUFFIXES, ".zip", *_WHOLE_SCANS)):
            return file
        return file.rpartition("/")[0] if "#slice=" in name else None  # of a DICOM series

    containers = {image: container(image.id) for image in wanted}
    read = {None, *list(dict.fromkeys(filter(None, containers.values())))[:_MOST_CONTAINERS]}
    return {image: edge for image, edge in wanted.items() if containers[image] in read}


def _open_images(
    source: Sources, image_column: str | None = None, image_root: PathLike | None = None
) -> Source:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", Note)  # about files left out, which was said when they were embedded
        images = open_source(source, prefer_images=True, image_column=image_column, image_root=image_root)
    if not images.holds_images:
        raise InputError(f"{images} holds embeddings, and thumbnails need images.")
    return images


def _near(images: Source, wanted: Collection[Named]) -> Rows:
    """Its rows, less those of tars and folders of volumes that no wanted id points into: scanning is slow."""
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
        return not isinstance(item, Samples) or str(item.file.location) in names

    with warnings.catch_warnings(action="ignore", category=Note):
        return scan(replace(images, items=list(filter(needed, images.items))))


def thumbnails(images: Rows, wanted: Wanted) -> dict[Named, str]:
    """Data addresses for those that are found: at their own row, or else as the only one with their id."""
    found: dict[Named, str] = {}
    numbers = np.unique([image.row for image in wanted if image.row is not None]).astype(np.int64)
    with ThreadPoolExecutor(_DECODERS) as pool:
        for table in regrouped(images.take(numbers), 32) if images.counted else ():
            rows = {Named(row[ROW], row[ID]): row[IMAGE] for row in table.to_pylist()}
            own = [image for image in rows if image in wanted]
            found |= zip(own, pool.map(_small, map(rows.get, own), map(wanted.get, own)), strict=True)
        if missing := [image for image in wanted if image not in found]:
            edges = {image.id: wanted[image] for image in sorted(missing, key=wanted.__getitem__)}
            named = [
                pair
                for pairs in pool.map(functools.partial(_by_id, edges=edges), images.readers)
                for pair in pairs
            ]
            counts = Counter(name for name, _ in named)
            unique = {name: address for name, address in named if counts[name] == 1}
            found |= {image: unique.get(image.id, "") for image in missing}
    return {image: address for image, address in found.items() if address}


def _by_id(reader: RowReader, edges: Mapping[str, int]) -> list[tuple[str, str]]:
    """With as little read as the format allows."""
    schema = pa.schema({ID: pa.string(), ERROR: pa.string(), IMAGE: pa.large_binary()})
    if reader.count is None:
        tables = reader.read(schema)
    else:
        ids = (name for table in reader.read(pa.schema([schema.field(ID)])) for name in table[ID].to_pylist())
        offsets = np.flatnonzero([name in edges for name in ids])
        tables = reader.select(offsets, schema) if len(offsets) else iter(())
    rows = (row for table in tables for row in table.to_pylist() if row[ID] in edges)
    return [(row[ID], _small(row[IMAGE], edges[row[ID]])) for row in rows]


def _small(data: bytes | None, edge: int | None) -> str:
    try:
        return isolated(miniature, data, edge)
    except Unreadable:
        return ""
