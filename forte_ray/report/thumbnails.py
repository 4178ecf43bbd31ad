"""Find a few images again, and make them small enough to put in the page."""

import base64
import io
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image

from forte_ray.columns import ID, IMAGE, ROW
from forte_ray.errors import InputError, Note, first_line, note
from forte_ray.inputs.decoding import UnreadableImage, decode
from forte_ray.inputs.opening import open_source
from forte_ray.inputs.source import Origin, Source
from forte_ray.report.exhibits import Named, Suspect
from forte_ray.storage.paths import PathLike, locate

_EDGE = 160


@dataclass(frozen=True)
class Album:
    """Where the batch's or the reference's images are, if that is known."""

    name: str
    flag: str  # by which the user can say where
    origin: Origin | None
    source: Source | None = None  # if it is open already

    @classmethod
    def of_batch(cls, batch: Source, named: PathLike | None) -> Self:
        source = _open_images(named) if named else batch if batch.holds_images else None
        return cls("batch", "--images", (source or batch).origin, source)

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
            found, cause = thumbnails(self.source or _open_images(**self.origin), wanted), ""
        except (InputError, OSError) as error:
            found, cause = {}, f" ({first_line(error).split('. ')[0]})"
        if len(found) == len(wanted):
            return found, None
        excuse = f"Some images of the {self.name} can't be found in {self.origin['source']}{cause}. {cure}"
        note(f"The report lacks thumbnails. {excuse}")
        return found, excuse


@dataclass(frozen=True)
class Pictures:
    batch: Mapping[Named, str]
    reference: Mapping[Named, str]
    excuses: list[str]  # why some are missing

    @classmethod
    def find(cls, shown: Mapping[str, Sequence[Suspect]], albums: tuple[Album, Album] | None) -> Self:
        if not albums:
            return cls({}, {}, ["Thumbnails are turned off."])
        suspects = [suspect for kind in shown.values() for suspect in kind]
        batch, why = albums[0].find({suspect.image for suspect in suspects})
        reference, also = albums[1].find({image for suspect in suspects for image in suspect.neighbours})
        return cls(batch, reference, [excuse for excuse in (why, also) if excuse])


def _open_images(source: PathLike, image_column: str | None = None) -> Source:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", Note)  # about files left out, which was said when they were embedded
        images = open_source(locate(source), prefer_images=True, image_column=image_column)
    if not images.holds_images:
        raise InputError(f"{images.location} holds embeddings, and thumbnails need images.")
    return images


def thumbnails(images: Source, wanted: Collection[Named]) -> dict[Named, str]:
    """Data addresses for those that are found: at their own row, or else as the only one with their id."""
    found = dict(_at_their_rows(images, wanted))
    if missing := {image.id: image for image in wanted if image not in found}:
        rows, counts = {}, Counter[str]()
        for row, name in enumerate(images.ids()):
            if name in missing:
                rows[name] = row
                counts[name] += 1
        moved = [Named(row, name) for name, row in rows.items() if counts[name] == 1]
        found |= {missing[image.id]: address for image, address in _at_their_rows(images, moved)}
    return {image: address for image, address in found.items() if address}


def _at_their_rows(images: Source, wanted: Collection[Named]) -> Iterator[tuple[Named, str]]:
    for table in images.take(np.unique([image.row for image in wanted if image.row < images.rows])):
        for row in table.to_pylist():
            if (image := Named(row[ROW], row[ID])) in wanted:
                yield image, _thumbnail(row[IMAGE])


def _thumbnail(data: bytes | None) -> str:
    """Only pixels reach the page: a file's metadata may name a person."""
    try:
        image = decode(data)
    except UnreadableImage:
        return ""
    if max(image.size) > _EDGE:
        scale = _EDGE / max(image.size)
        image = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
    buffer = io.BytesIO()
    Image.fromarray(np.asarray(image)).save(buffer, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
