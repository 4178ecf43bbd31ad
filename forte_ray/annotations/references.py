"""Find the column in which a table names images, and the rows whose images are not exported."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from forte_ray.annotations.outcome import Outcome
from forte_ray.errors import InputError
from forte_ray.sources.formats.csv_files import names_an_image
from forte_ray.sources.formats.hugging_face import FILE_COLUMN

Column = Sequence[Sequence[str]]  # the texts in each row's cell. A cell may hold a list.

_SAMPLED = 1000  # rows, by which the column is chosen
_OF_CLASSES = re.compile(r"class|categor|names|label_?map|synset|^labels\.txt$", re.IGNORECASE)
_OF_IMAGES = re.compile(r"image|img|file|path", re.IGNORECASE)
_SMALL_NUMBER = re.compile(r"0|[1-9]\d{0,3}")


def texts_in(cell: object) -> list[str]:
    """Return what may name an image in a parsed cell."""
    if isinstance(cell, list):
        return [text for text in cell if isinstance(text, str) and text]
    return [str(cell)] if cell != "" and type(cell) in (str, int) else []


@dataclass
class References:
    """The references of the table at one relative path."""

    outcome: Outcome
    path: str
    companions: set[str] = field(default_factory=set)  # images that a row needs together with an exported one
    understood: bool = False  # whether a column of images was found

    def heard(self, images: Collection[str], record: Mapping[Hashable, Any]) -> None:
        """Take note of a row that names some images. ``record`` has its other values."""

    def rows_to_keep(
        self, columns: Mapping[Hashable, Column], records: Sequence[Mapping[Any, Any]]
    ) -> list[bool]:
        """Return a flag for each row. One stays unless it names an image of the source that is not exported."""
        chosen = [name for name in columns if FILE_COLUMN.fullmatch(str(name))]
        if not chosen:
            scores = {name: self._score(str(name), column) for name, column in columns.items()}
            chosen = [max(scores, key=scores.__getitem__)] if any(scores.values()) else []
        self.understood |= bool(chosen)
        images: list[dict[str, bool]] = [{} for _ in records]
        for name in chosen:
            for row, resolved in zip(images, self._resolved(columns[name]), strict=True):
                row |= resolved
        for row, record in zip(images, records, strict=True):
            self.heard(row, {name: value for name, value in record.items() if name not in chosen})
            if any(row.values()):
                self.companions.update(path for path, exported in row.items() if not exported)
        return [all(row.values()) for row in images]

    def _score(self, name: str, column: Column) -> int:
        """Return how many distinct images a column's sample names, or 0 if it is no column of images."""
        sample = column[:: len(column) // _SAMPLED + 1]
        named = {text: folders for cell in sample for text in cell if (folders := self.outcome.named(text))}
        has_suffix = [any(map(names_an_image, cell)) for cell in sample]
        filled = [
            any(text in named for text in cell) or flag for cell, flag in zip(sample, has_suffix, strict=True)
        ]
        # A header names no image. Where no more than every other line does, the lines between belong to those.
        if not named or 2 * sum(filled) <= len(filled) - (not filled[0]):
            return 0
        if any(has_suffix) or _OF_IMAGES.search(name):
            return len(named)
        if _OF_CLASSES.search(posixpath.basename(self.path)):
            return 0
        if all(map(_SMALL_NUMBER.fullmatch, named)):  # these may number anything, unless they cover a folder
            sizes = (
                self.outcome.folders.get(folder.rstrip("/"), [0])[0] for folder in next(iter(named.values()))
            )
            return len(named) if 2 * len({text for cell in column for text in cell}) >= min(sizes) else 0
        return len(named)

    def _resolved(self, column: Column) -> list[dict[str, bool]]:
        """Return each row's images, with whether they are exported."""
        named = {text: self.outcome.named(text) for cell in column for text in cell}
        coverage = Counter(folder for folders in named.values() for folder in folders)
        home = self.path[: self.path.rfind("/") + 1]

        def fit(folder: str) -> tuple[bool, int, int]:
            """Paths start from the table's folder, or from one that it is named after, or where most are found."""
            return (
                folder == home,
                sum(part in self.path.lower() for part in folder.lower().split("/")),
                coverage[folder],
            )

        images: dict[str, tuple[str, bool]] = {}
        for text, folders in named.items():
            best = max(map(fit, folders), default=None)
            readings = {exported: path for folder, (path, exported) in folders.items() if fit(folder) == best}
            if len(readings) > 1:
                raise InputError(
                    f"In {self.path}, {text} may be {readings[True]}, which is exported, or "
                    f"{readings[False]}, which is not. Put the right folder's name into the table's name."
                )
            for exported, path in readings.items():
                images[text] = path, exported
        return [dict(images[text] for text in cell if text in images) for cell in column]
