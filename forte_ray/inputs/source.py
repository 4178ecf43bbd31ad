"""A source as far as its listing and its Parquet footers tell. ``scanning`` finds its rows."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from forte_ray.errors import InputError
from forte_ray.inputs.encoder_spec import EncoderSpec
from forte_ray.inputs.origin import Origin
from forte_ray.inputs.readers.base import RowReader
from forte_ray.inputs.readers.image_files import InputFile
from forte_ray.storage.paths import File, Location

Item = InputFile | RowReader


class MissingColumn(InputError):
    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


@dataclass(frozen=True, kw_only=True)
class Source:
    locations: Sequence[Location]
    files: Sequence[File]  # all that its rows depend on
    items: Sequence[Item]
    kept: Sequence[str] = ()  # the columns that the user named
    image_column: str | None = None
    image_root: Location | None = None
    secret: str = field(default="", repr=False)  # for patients' pseudonyms
    widths: dict[str, int] = field(default_factory=dict)  # for each encoder, if the rows are embeddings
    specs: dict[str, EncoderSpec] = field(default_factory=dict)  # how those were made, where recorded
    made_from: Origin | None = None
    of_slices: bool = False  # the embeddings were made from volumes

    def __str__(self) -> str:
        more = len(self.locations) - 1
        return f"{self.locations[0]}" + (f" and {more:,} more" if more else "")

    @property
    def holds_images(self) -> bool:
        return not self.widths

    @property
    def origin(self) -> Origin | None:
        if not self.holds_images:
            return self.made_from
        root = self.image_root.address if self.image_root else None
        return Origin(
            source=[place.address for place in self.locations],
            image_column=self.image_column,
            image_root=root,
        )

    def identity(self) -> dict[str, str | int | None]:
        """Changes when a file is added, removed or rewritten, and with the patients' secret."""
        whole = hashlib.sha256(os.fsencode(self.secret))
        for file in self.files:
            whole.update(os.fsencode(f"{file.location.address}\0{file.size}\0{file.stamp}\0"))
        return {"files": len(self.files), "checksum": whole.hexdigest(), "image_column": self.image_column}
