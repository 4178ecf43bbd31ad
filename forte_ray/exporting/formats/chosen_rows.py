"""What a format's writer is given, and what it reports."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from forte_ray.columns import FOLDER
from forte_ray.storage.paths import File, Location

IN_MEMORY = 32 << 20  # a larger file is exported through the disk


class FileSelection(NamedTuple):
    """The rows of one file that were scored, and those of them that an export takes."""

    names: Sequence[str]  # their ids, less the file's address and the `#` after it
    offsets: np.ndarray  # their ascending places among the file's rows
    chosen: np.ndarray  # a mask
    root: Location  # where the relative paths in the file start
    tables: Sequence[File] = ()  # beside the file, with rows about its images
    label_column: str = FOLDER
    class_level: int | None = None
    labels: Mapping[int, str] = {}  # corrected ones, by the places of their rows in the fields above

    def labels_between(self, start: int, stop: int) -> dict[int, str]:
        """Return the corrected labels of a stretch of the file's rows, by their places in that stretch."""
        by_offset = ((int(self.offsets[place]), label) for place, label in self.labels.items())
        return {offset - start: label for offset, label in by_offset if start <= offset < stop}


class Exported(NamedTuple):
    """What a writer took. The masks are of the rows of a ``FileSelection``."""

    rows: np.ndarray  # also those that were not chosen, and stay with their sample
    unreadable: np.ndarray  # chosen, and lost to damage
    tables: Mapping[File, bytes] = {}  # what is left of those of ``FileSelection.tables`` that lose rows
    relabelled: int = 0  # images that got a corrected label
