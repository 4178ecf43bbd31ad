"""The labels that a reviewer has corrected, and the files that they change."""

import itertools
import posixpath
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.annotations.layout import Layout
from forte_ray.columns import FOLDER
from forte_ray.errors import InputError
from forte_ray.exporting.formats.relabelling import moved, sidecar_with, table_with
from forte_ray.images.formats import LIST_SUFFIXES, PARQUET_SUFFIXES
from forte_ray.sources.access import read_file
from forte_ray.sources.files import Files, addresses_of, texts_of
from forte_ray.sources.formats.hugging_face import is_metadata
from forte_ray.sources.runs.id_lists import LABEL, LABEL_COLUMN, IdList, read_list
from forte_ray.sources.runs.manifest import SourceManifest
from forte_ray.sources.runs.scored_runs import ScoredRun, Selection, record_in
from forte_ray.storage.paths import File, Location

_SUFFIX = r"\.[^./]*$"


@dataclass(frozen=True)
class Corrections:
    column: str = FOLDER
    labels: Mapping[int, str] = field(default_factory=dict)  # by row
    level: int | None = None  # of the folders that are labels

    @classmethod
    def read(cls, location: Location, scores: ScoredRun) -> Self:
        table = read_list(location)
        columns = table[LABEL_COLUMN].filter(table[LABEL].is_valid()).unique().to_pylist()
        if len(columns) > 1 or None in columns:
            raise InputError(
                f"Each corrected label in {location} needs the same {LABEL_COLUMN}, or `{FOLDER}`."
            )
        wanted = np.array(table[LABEL].to_pylist(), object)
        labels: dict[int, str] = {}
        for label in filter(None, dict.fromkeys(wanted)):
            if columns == [FOLDER] and (
                label in (".", "..") or set(label) & set("/\\\0") or label.startswith(".")
            ):
                raise InputError(f"The label {label!r} in {location} can't be the name of a folder.")
            rows = Selection.of(scores, False, [IdList.of(location, table, wanted == label)]).listed
            labels |= dict.fromkeys(() if rows is None else rows.tolist(), label)
        return cls(
            next(iter(columns), FOLDER),
            dict(sorted(labels.items())),
            record_in(scores.run).get("class_level"),
        )

    def between(self, start: int, stop: int) -> Self:
        return replace(self, labels={row: label for row, label in self.labels.items() if start <= row < stop})

    def of_files(self, manifest: SourceManifest, taken: np.ndarray) -> dict[str, str]:
        """Return the labels of the exported images that are files of their own, by their addresses."""
        places = np.searchsorted(np.cumsum(manifest.counts), list(self.labels), "right")
        is_file = (manifest.of_kind("image") & taken)[places]
        addresses = texts_of(manifest.table["address"].take(places[is_file]))
        return dict(zip(addresses, itertools.compress(self.labels.values(), is_file), strict=True))


def _side_files(images: Collection[str], copies: Sequence[Files]) -> Iterator[File]:
    """Yield the files that lie beside these images and are named after them."""
    stems = addresses_of({*images, *(posixpath.splitext(address)[0] for address in images)})
    for files in copies:
        yield from files.where(files.within(stems, _SUFFIX))


def moves_for(
    labels: Mapping[str, str], copies: Sequence[Files], exported: pa.ChunkedArray, layout: Layout
) -> dict[str, str]:
    """Return the address that each image, and each of its side files, would have in its new folder."""

    def is_taken(address: str) -> bool:
        return pc.any(pc.equal(exported, addresses_of([address])[0])).as_py()

    side_files = [file.location.address for file in _side_files(labels, copies)]
    return moved(labels, side_files, is_taken, layout)


def rewritten_for(
    column: str,
    labels: Mapping[str, str],
    copies: Sequence[Files],
    rewritten: Mapping[File, bytes],
    lists: Collection[File],
    image_root: Location | None,
) -> tuple[dict[File, bytes], set[str]]:
    """Return the side files and tables with their new labels, and the addresses of the images that got one."""
    contents: dict[File, bytes] = {}
    corrected = set()
    by_stem = {name: address for address in labels for name in (posixpath.splitext(address)[0], address)}
    for file in _side_files(labels, copies):
        image = by_stem[posixpath.splitext(file.location.address)[0]]
        if content := sidecar_with(file.location.name, read_file(file), column, labels[image]):
            contents[file] = content
            corrected.add(image)
    tables = (
        file for files in copies for file in files.where(files.ending_in([*LIST_SUFFIXES, *PARQUET_SUFFIXES]))
    )
    for file in (file for file in (*rewritten, *tables) if file in lists or is_metadata(file)):
        root = image_root if image_root and file in lists else file.location.parent
        content, named = table_with(
            file.location, rewritten.get(file) or read_file(file), column, labels, root
        )
        if named:
            contents[file] = content
            corrected |= named
    return contents, corrected
