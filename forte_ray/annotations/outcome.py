"""Which of a folder's or an archive's images an export takes, looked up by the names that other files have for them."""

import functools
import posixpath
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import xxhash

from forte_ray.sources.files import texts_of
from forte_ray.sources.formats.label_maps import IMAGE_ENDING, LABEL_ENDING, in_label_folder
from forte_ray.sources.mri.bids import BidsName, served_by

_Endings = dict[str, dict[str, tuple[str, bool]]]

_ENDING = re.compile(f"(?:{LABEL_ENDING})$", re.IGNORECASE)
# The ending that the name of an image's label lacks. nnU-Net has numbers.
_CHANNEL = re.compile(rf"(_000\d|{IMAGE_ENDING})$")
_SLICE = re.compile(r"(\.(dcm|dicom|ima|\d+)|/[^./]*)$", re.IGNORECASE)
_SUFFIX = re.compile(r"\.[^./]*(\.gz)?$")


def family_of(path: str) -> int:
    """Return a number that is equal for an image and for all that may be named after it."""
    name = unicodedata.normalize("NFC", posixpath.basename(path)).partition(".")[0]
    while (shorter := _CHANNEL.sub("", _ENDING.sub("", name))) != name:
        name = shorter
    return xxhash.xxh3_64_intdigest(name.encode(errors="surrogatepass")) >> 1


def _case_of(path: str) -> str:
    """Return an image's path less its suffix and its channel, which is how its label is named."""
    return _CHANNEL.sub("", _SUFFIX.sub("", path))


def _shortened(path: str) -> Iterator[str]:
    """Yield a path, and then the same with one suffix less each time."""
    yield path
    while "." in posixpath.basename(path)[1:]:
        path = path.rpartition(".")[0]
        yield path


def _in_parallel(path: str) -> Iterator[str]:
    """Yield a path with each of its folders blanked in turn. YOLO and Pascal VOC keep their labels so."""
    parts = path.split("/")
    for place in range(len(parts) - 1):
        yield "/".join([*parts[:place], "\0", *parts[place + 1 :]])


def _any_by_key(pairs: Iterable[tuple[str, bool]]) -> dict[str, bool]:
    result: dict[str, bool] = {}
    for key, flag in pairs:
        result[key] = result.get(key, False) or flag
    return result


def _by_key(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    result: dict[str, list[str]] = {}
    for key, path in pairs:
        result.setdefault(key, []).append(path)
    return result


class _Family:
    """The images with one ``family_of``."""

    def __init__(self, images: Iterable[tuple[str, bool]]) -> None:
        self.exported = _any_by_key(images)  # by their paths

    @functools.cached_property
    def beside(self) -> dict[str, list[str]]:
        """Their paths, by the same less any suffixes. An image's whole stem comes before a part of another's."""
        shortened = _by_key((short, path) for path in self.exported for short in _shortened(path))
        cases = _by_key((_case_of(path), path) for path in self.exported)
        return shortened | cases | _by_key((_SUFFIX.sub("", path), path) for path in self.exported)

    @functools.cached_property
    def parallel(self) -> dict[str, list[str]]:
        beside = self.beside.items()
        return _by_key((key, path) for stem, paths in beside for key in _in_parallel(stem) for path in paths)

    @functools.cached_property
    def endings(self) -> _Endings:
        """By each ending of their paths, with or without the suffix, and then by the folder before that ending."""
        endings: _Endings = {}
        for path, flag in sorted(self.exported.items(), key=lambda image: image[1]):  # an exported one wins
            composed = unicodedata.normalize("NFC", path)
            for name in (composed, _SUFFIX.sub("", composed)):
                for start in (0, *(slash.end() for slash in re.finditer("/", name))):
                    endings.setdefault(name[start:], {})[name[:start]] = path, flag
        return endings


class Outcome:
    """Images by their relative paths, each exported or not. They stay packed, but for those that are looked up."""

    def __init__(self, paths: pa.Array, exported: np.ndarray, scans: Sequence[int] = ()) -> None:
        """``paths`` are as ``addresses_of`` gives them, and ``scans`` has the places of the scans' files."""
        self.paths = paths
        self.exported = exported
        self.scans = scans
        self._family = functools.lru_cache(1024)(self._read_family)

    def _images(self, places: Sequence[int] | np.ndarray) -> Iterator[tuple[str, bool]]:
        places = np.asarray(places, int)
        return zip(texts_of(self.paths.take(places)), self.exported[places].tolist(), strict=True)

    @functools.cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray]:
        families = np.fromiter(map(family_of, texts_of(self.paths)), np.int64, len(self.paths))
        order = np.argsort(families)
        return families[order], order

    def _read_family(self, family: int) -> _Family:
        families, order = self._index
        return _Family(
            self._images(order[families.searchsorted(family) : families.searchsorted(family, "right")])
        )

    @functools.cached_property
    def folders(self) -> dict[str, list[int]]:
        """How many images lie in each folder itself, and how many of those are exported."""
        counts: dict[str, list[int]] = {}
        for path, flag in zip(texts_of(self.paths), self.exported, strict=True):
            count = counts.setdefault(path.rpartition("/")[0], [0, 0])
            count[0] += 1
            count[1] += int(flag)
        return counts

    @functools.cached_property
    def _trees(self) -> dict[str, bool]:
        """Whether any image below each folder is exported."""
        return _any_by_key(
            (above, count[1] > 0) for folder, count in self.folders.items() for above in _and_above(folder)
        )

    @functools.cached_property
    def _scan_folders(self) -> _Endings:
        """As ``_Family.endings``, for the folders that hold scans."""
        folders = {
            above for path, _ in self._images(self.scans) for above in _and_above(posixpath.dirname(path))
        }
        return _Family((folder, self._trees[folder]) for folder in folders).endings

    @functools.cached_property
    def subjects(self) -> dict[str, list[tuple[BidsName, bool]]]:
        """The scans of each subject of a BIDS set, by its label."""
        subjects: dict[str, list[tuple[BidsName, bool]]] = {}
        for path, flag in self._images(self.scans):
            if (name := BidsName.of(path)) and "sub" in name.entities:
                subjects.setdefault(name.entities["sub"], []).append((name, flag))
        return subjects

    def of_owners(self, path: str) -> bool | None:
        """Return whether any image that a file is named after is exported, or None if it is named after none."""
        flags = [self._family(family_of(path)).exported[image] for image in self.owners(path)]
        if not flags and (name := BidsName.of(path)):
            flags = served_by(name, self.subjects.get(name.entities.get("sub", ""), ()))
        return any(flags) if flags else None

    def has_family(self, family: int) -> bool:
        families, _ = self._index
        return bool(families.searchsorted(family, "right") > families.searchsorted(family))

    def owners(self, path: str) -> list[str]:
        """Return the nearest images with a file's name: beside it, in a parallel folder, or anywhere."""
        family = self._family(family_of(path))
        stems = [stem for short in _shortened(path) for stem in (short, _ENDING.sub("", short))]
        if beside := next((family.beside[stem] for stem in stems if stem in family.beside), None):
            return beside
        # Every DICOM series has the same names. So may every folder of images.
        is_slice = bool(_SLICE.search(path)) and not in_label_folder(path)
        if is_slice or posixpath.dirname(path) in self.folders:
            return []
        for stem in stems:
            if images := [image for key in _in_parallel(stem) for image in family.parallel.get(key, ())]:
                return images
        for stem in stems if in_label_folder(path) else ():
            if namesakes := family.endings.get(posixpath.basename(stem)):
                return [image for image, _ in namesakes.values()]
        return []

    def of_folder(self, path: str) -> bool:
        """Return whether the nearest folder of images above a file has any exported. The top counts as having."""
        folders = (folder for folder in _and_above(posixpath.dirname(path)) if folder in self._trees)
        return self._trees.get(next(folders, ""), True)

    def cases_dropped(self, folder: str) -> int:
        """Return how many of nnU-Net's cases in a folder have no exported channel."""
        images = zip(texts_of(self.paths), self.exported, strict=True)
        inside = ((path, flag) for path, flag in images if posixpath.dirname(path) == folder)
        cases = _any_by_key((_case_of(path), flag) for path, flag in inside)
        return list(cases.values()).count(False)

    def named(self, reference: str) -> dict[str, tuple[str, bool]]:
        """Return the images that a table may mean by a path or an id, by the folder that the path would start from.

        Each comes as its path, and whether it is exported.
        """
        reference = posixpath.normpath(unicodedata.normalize("NFC", reference.strip()).replace("\\", "/"))
        reference = re.sub(r"^(\.\./)+", "", reference)
        for endings in (self._family(family_of(reference)).endings, self._scan_folders):
            if reference in endings:
                return endings[reference]
            for slash in re.finditer("/", reference):  # it may start above the top, or on another machine
                ending = reference[slash.end() :]
                folders = endings.get(ending, {})
                if folders and "/" in ending:
                    return folders
                if "" in folders:
                    return {"": folders[""]}
        return {}


def _and_above(folder: str) -> Iterator[str]:
    """Yield a relative folder and those above it, but not the top."""
    while folder:
        yield folder
        folder = folder.rpartition("/")[0]
