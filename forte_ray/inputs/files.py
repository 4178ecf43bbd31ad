"""A source with one image in each file."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from forte_ray.columns import ERROR, ID, IMAGE, ROW
from forte_ray.errors import first_line
from forte_ray.inputs.source import Piece, Source
from forte_ray.storage.paths import Location

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".tif", ".tiff", ".bmp", ".avif"),
    *(".pbm", ".pgm", ".ppm", ".jp2"),
    *(".heic", ".heif", ".dcm"),  # these can't be decoded, but a row with an error beats silence
)
FOLDER = "folder"  # the one column that image files have
IMAGES_AT_ONCE = 8


def read_image_file(location: Location) -> tuple[bytes | None, str | None]:
    """The bytes, or the row's error. Trouble with the storage as a whole is raised instead."""
    try:
        return location.read(), None
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        return None, f"the file can't be read: {error.strerror or first_line(error)}"


@dataclass(frozen=True)
class _FilesPiece(Piece):
    locations: Sequence[Location]
    with_folder: bool

    def read(self) -> Iterator[pa.Table]:
        with ThreadPoolExecutor(IMAGES_AT_ONCE) as pool:  # hides S3's latency
            for start in range(0, self.rows, IMAGES_AT_ONCE):
                locations = self.locations[start : start + IMAGES_AT_ONCE]
                contents, errors = zip(*pool.map(read_image_file, locations), strict=True)
                columns = {
                    ROW: self.first_row + start + np.arange(len(locations)),
                    ID: [str(location) for location in locations],
                    ERROR: pa.array(errors, pa.string()),
                    IMAGE: pa.array(contents, pa.large_binary()),
                }
                if self.with_folder:
                    columns[FOLDER] = [str(location.parent) for location in locations]
                yield pa.table(columns)


@dataclass(frozen=True, kw_only=True)
class ImageFiles(Source):
    def pieces(self, rows: int) -> list[Piece]:
        locations = [file.location for file in self.files]
        slices = ((start, locations[start : start + rows]) for start in range(0, self.rows, rows))
        return [_FilesPiece(start, len(part), part, FOLDER in self.kept) for start, part in slices]

    def take(self, rows: np.ndarray) -> Iterator[pa.Table]:
        for row in rows:
            yield from _FilesPiece(row, 1, [self.files[row].location], FOLDER in self.kept).read()

    def ids(self) -> Iterator[str]:
        return (str(file.location) for file in self.files)
