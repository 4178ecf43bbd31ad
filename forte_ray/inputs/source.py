"""A source as far as its listing and its Parquet footers tell. ``scanning`` finds its rows."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from forte_ray.errors import InputError
from forte_ray.inputs.encoder_spec import AppearanceParts, EncoderSpec
from forte_ray.inputs.files import Files
from forte_ray.inputs.origin import Origin
from forte_ray.inputs.readers.base import RowReader
from forte_ray.inputs.readers.image_files import InputFile
from forte_ray.storage.paths import File, Listed, Location

Item = InputFile | RowReader


class MissingColumn(InputError):
    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


@dataclass(frozen=True, kw_only=True)
class Source:
    locations: Sequence[Location]
    files: Sequence[File | Files]  # all that its rows depend on
    items: Sequence[Item]
    kept: Sequence[str] = ()  # the columns that the user named
    image_column: str | None = None
    image_root: Location | None = None
    secret: str = field(default="", repr=False)  # for patients' pseudonyms
    widths: dict[str, int] = field(default_factory=dict)  # for each encoder, if the rows are embeddings
    specs: dict[str, EncoderSpec] = field(default_factory=dict)  # how those were made, where recorded
    appearances: dict[str, AppearanceParts] = field(default_factory=dict)  # of the encoders that have one
    made_from: Origin | None = None
    slices: int | None = None  # the most that each volume gives, or gave
    patient_pattern: str | None = None
    picked: dict[File, np.ndarray] = field(default_factory=dict)  # the rows to read, of tars and tables
    tables: Sequence[Location] = ()  # that lie among the images, and were not read
    of_picks: bool = False  # some of its rows were chosen by their scores
    uploaded: bool = False
    of_slices: bool = False  # the embeddings were made from volumes

    def __str__(self) -> str:
        more = len(self.locations) - 1
        return f"{self.locations[0]}" + (f" and {more:,} more" if more else "")

    @property
    def holds_images(self) -> bool:
        return not self.widths

    @property
    def origin(self) -> Origin | None:
        if self.made_from or not self.holds_images:
            return self.made_from
        root = self.image_root.address if self.image_root else None
        return Origin(
            source=[place.address for place in self.locations],
            image_column=self.image_column,
            image_root=root,
        )

    def listing(self) -> Iterator[Listed]:
        for own in self.files:
            yield from own.listing() if isinstance(own, Files) else [(own.location.address, *own[1:])]

    def first_file(self) -> list[Location]:
        """The first that is there, if any is."""
        files = (file for own in self.files for file in (own if isinstance(own, Files) else [own]))
        return next(([file.location] for file in files if file.stamp), [])

    def identity(self) -> dict[str, str | int | None]:
        """Changes when a file is added, removed or rewritten, and with the patients' secret."""
        whole, count = hashlib.sha256(os.fsencode(self.secret)), 0
        for address, size, stamp in self.listing():
            whole.update(os.fsencode(f"{address}\0{size}\0{stamp}\0"))
            count += 1
        for offsets in self.picked.values():
            whole.update(offsets.tobytes() + b"\0")
        chosen = {"slices": self.slices, "patient_pattern": self.patient_pattern}
        about: dict[str, str | int | None] = {
            "files": count,
            "checksum": whole.hexdigest(),
            "image_column": self.image_column,
        }
        return {**about, **{name: value for name, value in chosen.items() if value}}
