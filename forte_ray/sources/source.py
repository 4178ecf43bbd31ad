"""A source as far as its listing and its Parquet footers tell. ``plan_reads`` finds its rows."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from forte_ray.columns import CLASS_COLUMNS
from forte_ray.errors import InputError
from forte_ray.images.formats import DECODER_VERSION
from forte_ray.schema.embedding_record import EmbeddingRecord
from forte_ray.schema.encoder_spec import AppearanceParts
from forte_ray.schema.origin import Origin
from forte_ray.sources.files import Files
from forte_ray.sources.formats.base import RowReader
from forte_ray.sources.formats.image_files import InputFile
from forte_ray.sources.requirements import Requirement
from forte_ray.storage.paths import File, Listed, Location, printable

Item = InputFile | RowReader

SAME_ROWS_AS = "same rows as"  # a key of its identity
_PATTERN = re.compile(r"[*?[{]")


def shared_folder_of(locations: Sequence[Location]) -> Location:
    """Return the folder that holds a whole source. A file's own name can be a patient's."""
    first = locations[0]
    if len(locations) == 1 and not _PATTERN.search(first.address) and not first.file():
        return first
    shared = os.path.commonprefix([place.address for place in locations])  # noqa: RUF071
    return first.at(_PATTERN.split(shared)[0]).parent


class MissingColumn(InputError):
    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


@dataclass(frozen=True, kw_only=True)
class Source:
    locations: Sequence[Location]
    files: Sequence[File | Files]  # all that its rows depend on
    items: Sequence[Item]
    # What each scan inherits in BIDS.
    descriptions: Mapping[Location, Sequence[File]] = field(default_factory=dict)
    file_counts: Counter[str] = field(default_factory=Counter)  # of the listed files, by what becomes of them
    exports: Sequence[Location] = ()  # the folders further down that hold one
    guessed_columns: Sequence[str] = ()  # of ``passthrough``: those that are there for their names alone
    class_names: Mapping[str, list[str]] = field(
        default_factory=dict
    )  # for the columns that hold classes' numbers
    with_grids: bool = False  # PIXEL_GRID is read of embeddings, and written with them
    passthrough: Sequence[str] = ()  # the columns that the user named
    image_column: str | None = None
    image_root: Location | None = None
    secret: str = field(default="", repr=False)  # for patients' pseudonyms
    widths: dict[str, int] = field(default_factory=dict)  # for each encoder, if the rows are embeddings
    record: EmbeddingRecord = field(default_factory=EmbeddingRecord)  # how those were made
    appearances: dict[str, AppearanceParts] = field(default_factory=dict)  # of the encoders that have one
    made_from: Origin | None = None
    slices: int | None = None  # the most that each volume gives
    patient_pattern: str | None = None
    picked: dict[File, np.ndarray] = field(default_factory=dict)  # the rows to read, of tars and tables
    tables: Sequence[Location] = ()  # that lie among the images, and were not read
    runs: Sequence[Location] = ()  # that some of its rows were chosen from, by a list or by `keep`
    same_rows_as: Location | None = None  # a run, if these are all the embeddings that it has kept
    is_picked: bool = False  # some of those were chosen by their embeddings
    requirements: Sequence[Requirement] = ()  # a row that fails one is marked as it is read
    uploaded: bool = False
    raw_patients: bool = True  # a kept column of patients holds the user's own ids, and not pseudonyms
    decoder: int = DECODER_VERSION  # of the model that the scans are read for

    def __str__(self) -> str:
        more = len(self.locations) - 1
        return f"{self.locations[0]}" + (f" and {more:,} more" if more else "")

    @property
    def label_column(self) -> str | None:
        return next((name for name in CLASS_COLUMNS if name in self.guessed_columns), None)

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
        for file in self.files:
            yield from file.listing() if isinstance(file, Files) else [(file.location.address, *file[1:])]

    def arrived_in(self) -> str:
        """Return the deepest folder that holds all the files, which is how users name one batch of a stream."""
        first, last = (end(address for address, _, _ in self.listing()) for end in (min, max))
        folder = os.path.commonprefix([first, last]).rpartition("/")[0]  # noqa: RUF071
        if any(folder.startswith(f"{place.address}/") for place in self.locations):
            return printable(folder)
        return printable(first) + ("" if last == first else " and others")

    def first_file(self) -> list[Location]:
        """Return the first file that is there, if any is."""
        files = (file for entry in self.files for file in (entry if isinstance(entry, Files) else [entry]))
        return next(([file.location] for file in files if file.etag), [])

    def identity(self) -> dict[str, str | int | None]:
        """Return what changes when a file is added, removed or rewritten, and with the patients' secret."""
        checksum = hashlib.sha256(os.fsencode(self.secret))
        count = 0
        for address, size, etag in self.listing():
            checksum.update(os.fsencode(f"{address}\0{size}\0{etag}\0"))
            count += 1
        for offsets in self.picked.values():
            checksum.update(offsets.tobytes() + b"\0")
        chosen = {
            "slices": self.slices,
            "patient_pattern": self.patient_pattern,
            SAME_ROWS_AS: self.same_rows_as and self.same_rows_as.address,
        }
        about: dict[str, str | int | None] = {
            "files": count,
            "checksum": checksum.hexdigest(),
            "image_column": self.image_column,
        }
        return {**about, **{name: value for name, value in chosen.items() if value}}
