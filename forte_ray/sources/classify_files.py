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
from forte_ray.sources.formats.label_maps import label_maps, looks_like_a_map
from forte_ray.sources.formats.registry import reader_for
from forte_ray.sources.formats.sidecars import SIDECAR_SUFFIXES
from forte_ray.sources.list_files import Listing
from forte_ray.sources.mri.bids import parts_of_sets
from forte_ray.sources.mri.layouts import bare, naming
from forte_ray.sources.unsupported import advice, poses_as_tiff
from forte_ray.storage.paths import File, Location, thread_map

_CRAWL_SUMMARY = re.compile(r"(.*/\d+)(\.parquet|_stats\.json)")
_BESIDE_A_SCAN = re.compile(r"(.+)\.(?:img|img\.gz|json|bval|bvec)", re.IGNORECASE)
_ABOUT_A_DATASET = re.compile(r"(state|dataset_info|dataset_dict)\.json")  # of Hugging Face
_CACHE = re.compile(r"cache-.*\.arrow")
_TEXTS = (
    "txt",
    "json",
    "xml",
    "yaml",
    "yml",
    "csv",
    "tsv",
    "cls",
)  # many such files are labels, and no images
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
    side_files: int = 0  # that have an image's or a scan's name
    descriptions: int = 0  # files that a layout defines, such as those of BIDS
    caches: list[File] = field(default_factory=list)  # of a Hugging Face data set, with its images once more
    hidden: Sequence[File] = ()
    exports: Sequence[Location] = ()  # as in ``Listing``
    order: Sequence[str] = ()  # as in ``Listing``
    derived: Files | None = None  # masks and the like

    @classmethod
    def of(cls, listing: Listing, with_sidecars: bool) -> Self:
        """Classify a listing by the files' names, and by their first bytes or footers where names don't tell.

        Label maps and derivatives are set aside, unless there is nothing else.
        """
        files = listing.files
        require_restored(files.where(files.within(listing.archived)))
        bids = parts_of_sets(files)
        given = re.sub(r"/[^/]*[*?[{].*", "", listing.location.address)  # up to any pattern
        derived = (label_maps(files, given, looks_like_a_map) | bids.outside) & ~files.within(
            place.address for place in listing.named
        )
        contents = cls._of(listing, files.where(~derived & ~bids.about), with_sidecars)
        if derived.any() and not (
            contents.images or contents.entries or contents.archives or contents.footers
        ):
            contents = cls._of(listing, files.where(~bids.about), with_sidecars)
        else:
            contents.derived = files.where(derived)
        contents._sort_scans(files.where(bids.about))
        return contents

    @classmethod
    def _of(cls, listing: Listing, files: Files, with_sidecars: bool) -> Self:
        is_image = files.ending_in(IMAGE_SUFFIXES)
        images = files.where(is_image)
        others = files.where(~is_image)
        contents = cls(
            listing.location,
            listing.named,
            images,
            order=listing.order,
            hidden=listing.hidden,
            exports=listing.exports,
        )
        datasets = saved_datasets(others)
        tables: list[File] = []
        unknown: list[File] = []
        for file in contents._without_sidecars(others, with_sidecars):
            name = file.location.name.lower()
            if name.endswith(VOLUME_SUFFIXES):
                contents.entries.append(InputFile(file))
            elif _ABOUT_A_DATASET.fullmatch(name) and file.location.parent in datasets:
                contents.descriptions += 1
            elif _CACHE.fullmatch(name) and file.location.parent in datasets:
                contents.caches.append(file)
            elif reader_for(name):
                contents.archives.append(file)
            elif name.endswith(PARQUET_SUFFIXES):
                tables.append(file)
            else:
                unknown.append(file)
        contents._add_tables(tables, contents._crawled_shards(unknown, images))
        not_statistics = [file for file in unknown if not _CRAWL_SUMMARY.fullmatch(file.location.address)]
        contents.descriptions += len(unknown) - len(not_statistics)
        contents._add_unknown(not_statistics)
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
            else:
                self.descriptions += 1  # a table with no rows has only its schema to give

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
        self.side_files += int(is_sidecar.sum())
        return others.where(~is_sidecar)

    def _sort_scans(self, about_bids: Files) -> None:
        """Give each scan its side files. ``about_bids`` has the texts and tables of BIDS sets."""
        stems = {bare(entry.file.location.address) for entry in self.entries}
        beside: dict[str, list[File]] = {}
        for file in (*self.others, *about_bids, *(entry.file for entry in self.entries)):
            if (side := _BESIDE_A_SCAN.fullmatch(file.location.address)) and side[1] in stems:
                beside.setdefault(side[1], []).append(file)
        taken = {file for files in beside.values() for file in files}
        self.side_files += len(taken)
        self.descriptions += sum(file not in taken for file in about_bids)
        self.others = [file for file in self.others if file not in taken]
        self.entries = [
            entry._replace(sidecars=beside.get(bare(entry.file.location.address), entry.sidecars))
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
        empty |= {file for file in files if counts[_suffix(file)] > _FEW and _suffix(file) in _TEXTS}
        # An empty or cut file that is named like its neighbours may be a slice of their series.
        namings = {naming(file) for file in files if file not in empty}
        empty -= {file for file in few if naming(file) in namings}
        for file in files:
            is_list = file.location.name.lower().endswith(LIST_SUFFIXES)
            if file not in empty or (file.location in self.named and not (is_list or advice(file))):
                self.entries.append(InputFile(file, promised=file.location in self.named))
            else:
                (self.lists if is_list else self.others).append(file)


def saved_datasets(files: Files) -> set[Location]:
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
