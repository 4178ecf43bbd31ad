"""Find a few images again, for the page."""

import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from forte_ray.columns import ERROR, ID, IMAGE, ROW
from forte_ray.errors import InputError, Note, Unreadable, first_line, note
from forte_ray.images.formats import IMAGE_SUFFIXES
from forte_ray.images.isolation import isolated
from forte_ray.inputs.opening import Sources, open_source
from forte_ray.inputs.origin import Origin
from forte_ray.inputs.readers.base import Reader, RowReader
from forte_ray.inputs.readers.image_files import InputFile
from forte_ray.inputs.rows import Rows
from forte_ray.inputs.scanning import scan
from forte_ray.inputs.source import Item, Source
from forte_ray.report.cards import Card
from forte_ray.report.exhibits import Named, Suspect
from forte_ray.report.miniature import miniature
from forte_ray.storage.paths import PathLike

_WHOLE_SCANS = (".nii", ".nii.gz", ".mgz", ".mgh", ".nrrd", ".hdr", ".h5")


@dataclass(frozen=True)
class Album:
    """Where the batch's or the reference's images are, if that is known."""

    name: str
    flag: str  # by which the user can say where
    origin: Origin | None
    source: Source | Rows | None = None  # if it is open, or even scanned, already

    @classmethod
    def of_batch(cls, batch: Source, named: PathLike | None) -> Self:
        source = _open_images(named) if named else None
        return cls("batch", "--images", (source or batch).origin, source)

    def knowing(self, rows: Rows) -> Self:
        """Use these rows if they are the album's own images."""
        if self.source or not rows.source.holds_images:
            return self
        return replace(self, source=rows if rows.counted else rows.source)

    @classmethod
    def of_reference(cls, origin: Origin | None, named: PathLike | None) -> Self:
        source = _open_images(named) if named else None
        return cls("reference", "--reference-images", source.origin if source else origin, source)

    def find(self, wanted: Collection[Named]) -> tuple[dict[Named, str], str | None]:
        """Thumbnails, and why some are missing. The audit is done by now, so trouble here only costs pictures."""
        cure = f"Say where they are with {self.flag}."
        if not self.origin:
            return {}, f"The {self.name} came as embeddings, with no record of its images. {cure}"
        try:
            images = self.source or _open_images(**self.origin)
            found, cause = (
                thumbnails(images if isinstance(images, Rows) else _near(images, wanted), wanted),
                "",
            )
        except (InputError, OSError) as error:
            found, cause = {}, f" ({first_line(error).split('. ')[0]})"
        if len(found) == len(wanted):
            return found, None
        excuse = f"Some images of the {self.name} can't be found in {self.origin['source'][0]}{cause}. {cure}"
        note(f"The report lacks thumbnails. {excuse}")
        return found, excuse


@dataclass(frozen=True)
class Pictures:
    batch: Mapping[Named, str]
    reference: Mapping[Named, str]
    excuses: list[str]  # why some are missing

    @classmethod
    def find(
        cls,
        shown: Mapping[str, Sequence[Suspect]],
        albums: tuple[Album, Album] | None,
        cards: Sequence[Card] = (),
    ) -> Self:
        if not albums:
            return cls({}, {}, ["Thumbnails are turned off."])
        suspects = [suspect for kind in shown.values() for suspect in kind]
        new = {*(suspect.image for suspect in suspects), *(image for card in cards for image in card.slices)}
        trusted = {image for suspect in suspects for image in suspect.neighbours}
        batch, why = albums[0].find(new)
        reference, also = albums[1].find(trusted.union(*(card.nearest_slices for card in cards)))
        return cls(batch, reference, [excuse for excuse in (why, also) if excuse])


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
        return not isinstance(item, Reader) or str(item.file.location) in names

    with warnings.catch_warnings(action="ignore", category=Note):
        return scan(replace(images, items=list(filter(needed, images.items))))


def thumbnails(images: Rows, wanted: Collection[Named]) -> dict[Named, str]:
    """Data addresses for those that are found: at their own row, or else as the only one with their id."""
    found: dict[Named, str] = {}
    for table in images.take(np.unique([image.row for image in wanted])) if images.counted else ():
        rows = ((Named(row[ROW], row[ID]), row[IMAGE]) for row in table.to_pylist())
        found |= {image: _small(data) for image, data in rows if image in wanted}
    if missing := [image for image in wanted if image not in found]:
        names = {image.id for image in missing}
        named = [pair for reader in images.readers for pair in _by_id(reader, names)]
        counts = Counter(name for name, _ in named)
        unique = {name: address for name, address in named if counts[name] == 1}
        found |= {image: unique.get(image.id, "") for image in missing}
    return {image: address for image, address in found.items() if address}


def _by_id(reader: RowReader, names: Collection[str]) -> Iterator[tuple[str, str]]:
    """With as little read as the format allows."""
    schema = pa.schema({ID: pa.string(), ERROR: pa.string(), IMAGE: pa.large_binary()})
    if reader.count is None:
        tables = reader.read(schema)
    else:
        ids = (name for table in reader.read(pa.schema([schema.field(ID)])) for name in table[ID].to_pylist())
        offsets = np.flatnonzero([name in names for name in ids])
        tables = reader.select(offsets, schema) if len(offsets) else iter(())
    for row in (row for table in tables for row in table.to_pylist() if row[ID] in names):
        yield row[ID], _small(row[IMAGE])


def _small(data: bytes | None) -> str:
    try:
        return isolated(miniature, data)
    except Unreadable:
        return ""
