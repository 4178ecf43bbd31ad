"""List a source again, to find the files that gave its run no row."""

import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.errors import EmptySource, Unreadable
from forte_ray.images.formats import LIST_SUFFIXES, PARQUET_SUFFIXES
from forte_ray.notes import note
from forte_ray.sources.classify_files import ClassifiedFiles, saved_datasets
from forte_ray.sources.files import Files, addresses_of, joined_addresses, texts_of
from forte_ray.sources.formats.footers import Footer
from forte_ray.sources.formats.hugging_face import is_metadata
from forte_ray.sources.formats.label_maps import IMAGE_FOLDER
from forte_ray.sources.formats.path_lists import resolve_path
from forte_ray.sources.formats.registry import DATA_SUFFIXES
from forte_ray.sources.formats.tables import nested_columns
from forte_ray.sources.list_files import Listing, is_hidden, list_files
from forte_ray.sources.mri.bids import about_sets
from forte_ray.sources.runs.manifest import SourceManifest
from forte_ray.storage.addresses import locate
from forte_ray.storage.paths import File, Location, thread_map

_LABEL_FOLDERS = ("labels", "Annotations", "labelsTr")  # of YOLO, Pascal VOC and nnU-Net


@dataclass
class Surroundings:
    """The files in and around a source that its run didn't read."""

    others: list[Files] = field(default_factory=list)  # in the source or its BIDS set, and no images
    nearby: list[Files] = field(default_factory=list)  # beside images whose folder is not in the source
    unscored: list[Files] = field(default_factory=list)  # with images that the run has no row for
    passed_over: list[File] = field(default_factory=list)  # hidden files, caches, and links to nothing
    lists: list[File] = field(default_factory=list)  # of paths, which the user named
    saved_datasets: set[Location] = field(default_factory=set)  # these folders need all their shards
    linked: int = 0  # images that go into the tables which name them

    @classmethod
    def of(cls, manifest: SourceManifest, out: Location) -> "Surroundings":
        """List the source. Anything in the export's own folder is passed over."""
        surroundings = cls()
        read = manifest[np.flatnonzero(~manifest.of_kind("skipped"))].addresses()
        probed = manifest.table["address"].filter(manifest.of_kind("skipped"))
        is_read = pc.is_in(addresses_of(place.address for place in manifest.locations), read).to_numpy()
        seen = [read]
        folders = []
        for listing in _listings(itertools.compress(manifest.locations, ~is_read), out):
            surroundings._add(listing, manifest, joined_addresses(seen), probed)
            seen.append(listing.files.addresses())
            folders.append(f"{listing.location.address}/")
        scans = texts_of(manifest.table["address"].filter(manifest.of_kind("scan")))
        if about := about_sets(map(manifest.location_of, scans)):
            packed = Files.in_order(about)
            surroundings.others.append(packed.where(~packed.within(joined_addresses(seen))))
            seen.append(packed.addresses())
        surroundings.nearby = list(_nearby(manifest, tuple(folders), joined_addresses(seen)))
        return surroundings

    def _add(
        self, listing: Listing, manifest: SourceManifest, seen: pa.ChunkedArray, probed: pa.ChunkedArray
    ) -> None:
        contents = ClassifiedFiles.of(listing, with_sidecars=False)
        tables = [footer for footer in contents.footers if _holds_rows(footer, manifest.image_column)]
        may_have_rows = [*(entry.file for entry in contents.entries), *contents.archives, *contents.damaged]
        may_have_rows += [footer.file for footer in tables]
        files = listing.files.where(~listing.files.within(seen))
        has_images = files.within(file.location.address for file in may_have_rows) | files.within(
            contents.images.addresses()
        )
        is_linked = files.within(place.address for footer in tables for place in _linked(footer, manifest))
        is_unscored = has_images & ~files.within(probed) & ~is_linked
        is_cache = files.within(file.location.address for file in contents.caches)
        is_passed_over = (is_cache | (pc.binary_length(files.table["etag"]).to_numpy() == 0)) & ~is_unscored
        is_list = files.within(place.address for place in listing.named) & ~is_unscored
        is_list &= files.ending_in(LIST_SUFFIXES + PARQUET_SUFFIXES) & (len(listing.named) == 1)
        self.linked += int(is_linked.sum())
        self.unscored.append(files.where(is_unscored))
        self.passed_over += files.where(is_passed_over)
        self.lists += files.where(is_list)
        self.others.append(files.where(~(is_unscored | is_linked | is_passed_over | is_list)))
        self.saved_datasets |= saved_datasets(listing.files)
        for file in listing.hidden:
            if file.location.name == ".bidsignore":
                self.others.append(Files.in_order([file]))
            else:
                self.passed_over.append(file)


def _listings(places: Iterable[Location], out: Location) -> Iterator[Listing]:
    for place in places:
        with suppress(EmptySource):  # it has gone, which the check of the files will tell
            listing = list_files(place)
            is_outside = np.ones(len(listing.files), bool)
            is_outside[listing.files.below(out.address)] = False
            yield replace(listing, files=listing.files.where(is_outside))


def _holds_rows(footer: Footer, image_column: str | None) -> bool:
    return bool(footer.image_columns or footer.encoders or nested_columns(footer.schema, image_column))


def _linked(footer: Footer, manifest: SourceManifest) -> Iterator[Location]:
    root = locate(manifest.image_root) if manifest.image_root else footer.file.location.parent
    for path in itertools.chain(*map(footer.linked_paths, footer.image_columns)):
        with suppress(Unreadable):
            yield resolve_path(path, root)


def _nearby(manifest: SourceManifest, listed: tuple[str, ...], seen: pa.ChunkedArray) -> Iterator[Files]:
    """Yield the files that may be side files of images that were named by a list, by a pattern or one by one."""
    images = manifest.table["address"].filter(manifest.of_kind("image") | manifest.of_kind("scan"))
    folders = texts_of(pc.replace_substring_regex(images, "/[^/]*$", "").unique())
    unlisted = [
        manifest.location_of(folder or "/") for folder in folders if not f"{folder}/".startswith(listed)
    ]
    by_storage: dict[type, list[File]] = {}
    for files in thread_map(_side_files_in, unlisted):
        for file in files:
            by_storage.setdefault(type(file.location), []).append(file)
    for group in by_storage.values():
        packed = Files.in_order(group)
        yield packed.where(~packed.within(seen))


def _side_files_in(folder: Location) -> list[File]:
    files = (file for file in folder.children() if file.etag and not is_hidden(file.location.name))
    return [
        file for file in files if is_metadata(file) or not file.location.name.lower().endswith(DATA_SUFFIXES)
    ]


def warn_of_labels_outside(root: Location) -> None:
    """Warn if the source is only the images' folder of a set that keeps its labels beside that."""
    if not (match := re.match(f"(.*)/{IMAGE_FOLDER}/", f"{root.address}/", re.IGNORECASE | re.DOTALL)):
        return
    top = root.at(match[1])
    for folder in (top / name for name in _LABEL_FOLDERS):
        with suppress(PermissionError):
            if any(folder.files()):
                note(
                    "files_not_exported",
                    f"{folder} is not in the source, so its labels are not exported. Run the command on {top}.",
                )
                return
