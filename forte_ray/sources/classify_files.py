"""Sort the files at one address by what they hold."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from forte_ray.errors import Unreadable
from forte_ray.images.formats import (
    IMAGE_SUFFIXES,
    LIST_SUFFIXES,
    PARQUET_SUFFIXES,
    VOLUME_SUFFIXES,
)
from forte_ray.sources.access import require_restored
from forte_ray.sources.file_contents import sniff
from forte_ray.sources.files import Files
from forte_ray.sources.formats.footers import Footer
from forte_ray.sources.formats.image_files import InputFile
from forte_ray.sources.formats.registry import reader_for
from forte_ray.sources.formats.sidecars import SIDECAR_SUFFIXES
from forte_ray.sources.list_files import Listing
from forte_ray.sources.mri.layouts import bare, is_no_scan
from forte_ray.sources.unsupported import advice, poses_as_tiff
from forte_ray.storage.paths import File, Location, thread_map

_CRAWL_SUMMARY = re.compile(r"(.*/\d+)(\.parquet|_stats\.json)")
_BESIDE_A_SCAN = re.compile(r"(.+)\.(?:img|img\.gz|json|bval|bvec)", re.IGNORECASE)
ABOUT_BIDS = re.compile(r"/(dataset_description\.json|participants\.(tsv|json))$")
ABOUT_A_DATASET = r"(state|dataset_info|dataset_dict)\.json"  # of Hugging Face
_BESIDE_A_DATASET = re.compile(rf"cache-.*\.arrow|{ABOUT_A_DATASET}")
_SUFFIX, _NAME = r"\.[^.]*$", "/[^/]*$"
_FEW = 100  # files with one unknown suffix. So few are looked into at once, and more by the cluster.


@dataclass
class ClassifiedFiles:
    """The files at one address, sorted by what they hold."""

    location: Location
    named: set[Location]  # by the user, one by one
    images: Files  # by their names, and with no sidecar to read
    entries: list[InputFile] = field(default_factory=list)  # other images, volumes, and files that may be
    archives: list[File] = field(default_factory=list)  # each has a `Reader`
    footers: list[Footer] = field(default_factory=list)
    damaged: dict[File, str] = field(default_factory=dict)  # Parquet files, with the reason
    lists: list[File] = field(default_factory=list)  # text files that may be lists of paths
    others: list[File] = field(default_factory=list)
    crawl_summaries: int = 0
    order: Sequence[str] = ()  # as in ``Listing``
    derived: list[File] = field(default_factory=list)  # from scans: masks and the like

    @classmethod
    def of(cls, listing: Listing, with_sidecars: bool) -> Self:
        """Classify a listing by the files' names, and by their first bytes or footers where names don't tell."""
        require_restored(listing.files.where(listing.files.within(listing.archived)))
        is_image = listing.files.ending_in(IMAGE_SUFFIXES)
        images, others = listing.files.where(is_image), listing.files.where(~is_image)
        contents = cls(listing.location, listing.named, images, order=listing.order)
        datasets = _saved_datasets(others)
        tables: list[File] = []
        unknown: list[File] = []
        for file in contents._without_sidecars(others, with_sidecars):
            name = file.location.name.lower()
            if name.endswith(VOLUME_SUFFIXES):
                contents.entries.append(InputFile(file))
            elif _BESIDE_A_DATASET.fullmatch(name) and file.location.parent in datasets:
                continue
            elif reader_for(name):
                contents.archives.append(file)
            elif name.endswith(PARQUET_SUFFIXES):
                tables.append(file)
            else:
                unknown.append(file)
        contents._add_tables(tables, contents._crawled_shards(unknown, images))
        contents._add_unknown(
            [file for file in unknown if not _CRAWL_SUMMARY.fullmatch(file.location.address)]
        )
        contents._sort_scans()
        return contents

    def _crawled_shards(self, files: Sequence[File], images: Files) -> set[str]:
        """Return the stems of img2dataset's shards, if their tables only describe tars or folders of images."""
        stems = {match[1] for file in files if (match := _CRAWL_SUMMARY.fullmatch(file.location.address))}
        has_images = not stems.isdisjoint(map(_stem, self.archives)) or images.within(stems, _NAME).any()
        return stems if has_images else set()

    def _add_tables(self, tables: Sequence[File], crawled: set[str]) -> None:
        for file, footer in zip(tables, thread_map(_footer, tables), strict=True):
            is_data = isinstance(footer, Footer) and (footer.image_columns or footer.encoders)
            if _stem(file) in crawled and not is_data:
                self.crawl_summaries += 1
            elif isinstance(footer, str):
                self.damaged[file] = footer
            elif footer.rows:
                self.footers.append(footer)

    def _without_sidecars(self, others: Files, wanted: bool) -> Files:
        """Return the files that are no image's sidecar. If sidecars are ``wanted``, the images with some become
        entries.
        """
        is_sidecar = others.ending_in(f".{suffix}" for suffix in SIDECAR_SUFFIXES)
        if is_sidecar.any():
            beside = others.within(self.images.addresses(_SUFFIX), _SUFFIX)
            if (is_sidecar & ~beside).any():  # these may have an image's whole name, as in a.jpg.json
                beside = beside | others.within(self.images.addresses(), _SUFFIX)
            is_sidecar &= beside
        if wanted:
            sidecars: dict[str, list[File]] = {}
            for file in others.where(is_sidecar):
                sidecars.setdefault(_stem(file), []).append(file)
            described = self.images.within(sidecars, _SUFFIX) | self.images.within(sidecars)
            self.entries += [
                InputFile(
                    file, sidecars=[*sidecars.get(_stem(file), ()), *sidecars.get(file.location.address, ())]
                )
                for file in self.images.where(described)
            ]
            self.images = self.images.where(~described)
        return others.where(~is_sidecar)

    def _sort_scans(self) -> None:
        """Set aside what is derived from scans, unless there is nothing else, and their side files."""
        shared = len(re.sub(r"/[^/]*[*?[{].*", "", self.location.address))  # up to any pattern
        derived = {
            entry.file
            for entry in self.entries
            if entry.file.location not in self.named and is_no_scan(entry.file.location.address[shared:])
        }
        if len(derived) < len(self.entries) or self.images:
            self.derived = [entry.file for entry in self.entries if entry.file in derived]
            self.entries = [entry for entry in self.entries if entry.file not in derived]

        stems = {
            bare(file.location.address) for file in (*self.derived, *(entry.file for entry in self.entries))
        }
        beside: dict[str, list[File]] = {}
        for file in (*self.others, *(entry.file for entry in self.entries)):
            if (side := _BESIDE_A_SCAN.fullmatch(file.location.address)) and side[1] in stems:
                beside.setdefault(side[1], []).append(file)
        taken = {file for files in beside.values() for file in files}
        self.others = [
            file for file in self.others if file not in taken and not ABOUT_BIDS.search(file.location.address)
        ]
        self.lists = [
            file for file in self.lists if not (self.entries and ABOUT_BIDS.search(file.location.address))
        ]
        self.entries = [
            entry._replace(sidecars=sidecars)
            if (sidecars := beside.get(bare(entry.file.location.address)))
            else entry
            for entry in self.entries
            if entry.file not in taken
        ]

    def _add_unknown(self, files: Sequence[File]) -> None:
        """Sort files by their first bytes. A stray log is dropped here, so that its growth is no change of the
        source.
        """
        self.others += filter(poses_as_tiff, files)
        files = [file for file in files if not poses_as_tiff(file)]
        counts = Counter(map(_suffix, files))
        few = [file for file in files if counts[_suffix(file)] <= _FEW]
        empty = {file for file, may_be in zip(few, thread_map(_may_be_image, few), strict=True) if not may_be}
        for file in files:
            is_list = file.location.name.lower().endswith(LIST_SUFFIXES)
            if file not in empty or (file.location in self.named and not (is_list or advice(file))):
                self.entries.append(InputFile(file, promised=file.location in self.named))
            else:
                (self.lists if is_list else self.others).append(file)


def _saved_datasets(files: Files) -> set[Location]:
    """Return the folders that Hugging Face's ``save_to_disk`` wrote."""
    if not files.ending_in([".arrow"]).any():
        return set()
    return {file.location.parent for file in files.where(files.matching(r"(^|/)(state|dataset_dict)\.json$"))}


def _stem(file: File) -> str:
    return file.location.address.rpartition(".")[0]


def _suffix(file: File) -> str:
    """Return a name's suffix, or nothing if that is a number, as in the names that scanners give."""
    stem, _, suffix = file.location.name.lower().rpartition(".")
    return suffix if stem and suffix.isalpha() else ""


def _footer(file: File) -> Footer | str:
    try:
        return Footer.read(file)
    except Unreadable as error:
        return str(error)


def _may_be_image(file: File) -> bool:
    try:
        return sniff(file) is not None
    except Unreadable:
        return True  # so that it gets a row with the reason
