"""Find the images of a list whose cells are no paths from its folder: bare names, ids, or the ends of paths."""

import csv
import itertools
import posixpath
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from forte_ray.errors import InputError, Unreadable, listed
from forte_ray.images.formats import IMAGE_SUFFIXES, JSON_LINES_SUFFIXES, PARQUET_SUFFIXES, VOLUME_SUFFIXES
from forte_ray.notes import note
from forte_ray.sources.access import look_up
from forte_ray.sources.files import Files
from forte_ray.sources.formats.base import as_text, text_of
from forte_ray.sources.formats.csv_files import DELIMITERS, FIRST_ROWS, names_an_image, records
from forte_ray.sources.formats.label_maps import label_maps, looks_like_a_map
from forte_ray.sources.formats.path_lists import NamesNoImages, resolve_path
from forte_ray.sources.formats.spaced_lists import LABEL, PATH, table_of, words_in
from forte_ray.sources.list_files import is_hidden
from forte_ray.storage.paths import File, Location

FOUND = "__found"  # the column of paths that is added

_SUFFIX = re.compile(r"\.[^./]*(\.gz)?$")
_USUAL_FOLDERS = ("", "images/", "JPEGImages/", "Images/", "img/")
_USUAL_SUFFIXES = (".jpg", ".png", ".JPEG", ".jpeg")
_ABOVE = 2  # folders, as from Pascal VOC's ImageSets/Main


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]+|\d+", text.lower()))


@dataclass(frozen=True)
class ImagesBelow:
    """The images below a folder, less their masks."""

    root: Location
    by_name: dict[str, list[str]]  # their relative paths, by their last part with and without its suffix

    @classmethod
    def of(cls, root: Location) -> Self:
        start = len(root.address.rstrip("/")) + 1
        files = Files.of(root / "", (file for file in root.listing() if not is_hidden(file[0][start:])))
        files = files.where(files.ending_in(IMAGE_SUFFIXES + VOLUME_SUFFIXES))
        by_name: dict[str, list[str]] = {}
        for address, _, _ in files.where(~label_maps(files, is_map=looks_like_a_map)).listing():
            name = unicodedata.normalize("NFC", posixpath.basename(address))
            for key in {name, _SUFFIX.sub("", name)}:
                by_name.setdefault(key, []).append(address[start:])
        return cls(root, by_name)

    def named(self, cell: object) -> list[str]:
        """Return the paths that a cell may mean. It may lack their first folders, or have those of another machine."""
        *folders, name = (
            unicodedata.normalize("NFC", (as_text(cell) or "").strip()).replace("\\", "/").split("/")
        )
        folders = [folder for folder in folders if folder not in ("", ".", "..")]

        def shared(path: str) -> int:
            pairs = zip(
                reversed(folders), reversed(unicodedata.normalize("NFC", path).split("/")[:-1]), strict=False
            )
            return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))

        paths = [] if "://" in (as_text(cell) or "") else self.by_name.get(name, [])
        # A namesake in a folder of another name is another picture.
        paths = [path for path in paths if shared(path) >= min(1, len(folders), path.count("/"))]
        most = max(map(shared, paths), default=0)
        return [path for path in paths if shared(path) == most]

    def count_in(self, cells: Iterable[object]) -> int:
        """Return how many distinct cells name an image."""
        return len({text for text in map(as_text, cells) if self.named(text)})

    def with_paths(self, table: pa.Table, column: str, location: Location) -> pa.Table:
        """Add FOUND. Among namesakes, the one is meant whose folders the row or the list's name mentions most."""
        paths = []
        for row in (row for batch in table.to_batches(4096) for row in batch.to_pylist()):
            if len(namesakes := self.named(row[column])) > 1:
                said = _words(
                    " ".join(
                        [_SUFFIX.sub("", location.name), *(str(row[name]) for name in row if name != column)]
                    )
                )
                fits = [len(said & _words(posixpath.dirname(path))) for path in namesakes]
                namesakes = [path for path, fit in zip(namesakes, fits, strict=True) if fit == max(fits)]
            if len(namesakes) > 1:
                raise self._ambiguous(table[column], row[column], namesakes, location)
            paths.append(next(iter(namesakes), as_text(row[column])))
        _warn_of_another_split(location, paths)
        return table.append_column(FOUND, pa.array(paths, pa.string()))

    def _ambiguous(
        self, cells: pa.ChunkedArray, cell: str, paths: Sequence[str], location: Location
    ) -> InputError:
        tops = {
            path.rsplit("/", str(cell).count("/") + 1)[0]
            for path in paths
            if path.count("/") > str(cell).count("/")
        }
        found = list(filter(None, map(self.named, cells[:FIRST_ROWS].to_pylist())))
        whole = [
            top
            for top in sorted(tops)
            if all(sum(p.startswith(f"{top}/") for p in own) == 1 for own in found)
        ]
        cure = (
            f"Give the right folder, as in --image-root {self.root / whole[0]}"
            if whole
            else "Give each its whole path"
        )
        return NamesNoImages(f"In {location}, {cell} may be {paths[0]} or {paths[1]}. {cure}.")


def _warn_of_another_split(location: Location, paths: Sequence[str | None]) -> None:
    """The images of `train.csv` may be missing, and those of `test/` have the same names."""
    first = next((path for path in paths if path and "/" in path), "")
    of_list, of_folder = (
        _words(text) & {"train", "test"} for text in (location.name, posixpath.dirname(first))
    )
    if of_list and of_folder and of_list.isdisjoint(of_folder):
        note(
            "metadata_mismatch",
            f"The names in {location} were found in another split, as {first} was. Check that.",
        )


def by_names(file: File, table: pa.Table, column: str | None, root: Location) -> pa.Table:
    """Return a list with FOUND. ``table`` is how it was read, and ``column`` has no file that is there, or is None.

    Raises ``NamesNoImages``, whose advice has been checked.
    """
    images = ImagesBelow.of(root)
    readings = [(table, column)] if column else []
    if column and images.count_in(table[column].to_pylist()):
        return images.with_paths(table, column, file.location)
    for other in _other_readings(file, table, images):
        sample = other[:FIRST_ROWS]
        # Small numbers may be classes as well as names, so the column that names the most images is taken.
        counts = {name: images.count_in(sample[name].to_pylist()) for name in other.column_names}
        best = max(counts, key=counts.__getitem__, default="")
        cells = set(map(as_text, sample[best].to_pylist())) if best else set()
        if 2 * counts.get(best, 0) > len(cells) and 10 * len(cells) > len(sample):
            return images.with_paths(other, best, file.location)
        readings += [(other, name) for name in other.column_names[:1]]
    raise _none_there(file.location, table, column, root, readings)


def _other_readings(file: File, table: pa.Table, images: ImagesBelow) -> Iterator[pa.Table]:
    """Yield the table with its cells parted in each usual way. A full row above the first image is its header."""
    if file.location.name.lower().endswith(PARQUET_SUFFIXES + JSON_LINES_SUFFIXES):
        yield table
        return
    text = text_of(file.location.read())
    if not text.strip():
        raise InputError(f"The list {file.location} is empty. Give one that names some images.")
    for delimiter in (*(one for one in DELIMITERS if one in text), None):
        with suppress(csv.Error):
            rows = [row.cells for row in records(text, delimiter)] if delimiter else words_in(text)
            start = next((place for place, row in enumerate(rows[:FIRST_ROWS]) if images.count_in(row)), 0)
            header = next((row for row in reversed(rows[:start]) if all(row)), [])
            if rows:
                yield table_of(
                    rows[start:], header, (PATH, LABEL) if images.count_in(rows[start][:1]) else ()
                )


def _none_there(
    location: Location,
    table: pa.Table,
    column: str | None,
    root: Location,
    readings: Sequence[tuple[pa.Table, str]],
) -> InputError:
    cells = [as_text(cell) or "" for other, name in readings for cell in other[name][:3].to_pylist()]
    texts = (
        as_text(cell) or "" for other, _ in readings for row in other[:3].to_pylist() for cell in row.values()
    )
    if elsewhere := next(_roots_above(root, cells), None):
        return NamesNoImages(f"The images of {location} are not below {root}. Give --image-root {elsewhere}.")
    if any(text.startswith(("http://", "https://")) for text in texts):
        return NamesNoImages(
            f"{location} has web addresses, which are never fetched. Download the images first, as with img2dataset."
        )
    if column:
        return NamesNoImages(
            f"None of the files in the column {column} of {location} is there. The first is {cells[0]}, and no "
            f"folder below {root} has it. Put the list in a folder above its images, or give their whole paths."
        )
    return NamesNoImages(
        f"{location} has no column of images or embeddings, and none that names images below {root}. Its columns "
        f"are: {listed(table.column_names)}. A column of embeddings must be called embedding_NAME."
    )


def _roots_above(root: Location, cells: Sequence[str]) -> Iterator[Location]:
    """Yield the usual folders near the list from which one of these cells leads to a file."""
    for _ in range(_ABOVE):
        root = root.parent
        for folder in _USUAL_FOLDERS if root.name and root.parent.name else ():
            with suppress(OSError, Unreadable):
                start = root.at((root / folder).address.rstrip("/"))
                names = (
                    cell + end
                    for cell in cells
                    for end in ([""] if names_an_image(cell) else _USUAL_SUFFIXES)
                )
                if any(file.etag for file in look_up([resolve_path(name, start) for name in names])):
                    yield start
