"""What a set's folders mean: which are splits, which are classes, and which are trees of companions.

No name tells that by itself, so it is worked out from all the folders together. An archive or a table counts as one.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import xxhash

from forte_ray.errors import listed
from forte_ray.storage.addresses import SCHEMES

SPLITS = ("train", "val", "test")  # each outranks those before it

_SPLIT = r"(?:(?P<train>train(?:ing)?)|(?P<test>test(?:ing)?)|(?P<val>val(?:id(?:ation)?)?))\d*"
_OF_IMAGES = r"(?:images?|imgs?|data|set|split)"
_SPLIT_FOLDER = re.compile(rf"\s*(?:{_OF_IMAGES}[-_ ])?{_SPLIT}(?:[-_ ]?{_OF_IMAGES})?\s*", re.IGNORECASE)
_DATE = r"(?:19|20)\d\d(?:[-_.]?[01]\d(?:[-_.]?[0-3]\d)?(?:[-_T ]?[\d:_.-]+Z?)?)?"
_BATCH_WORD = (
    r"(?:batch|part|shard|chunk|delivery|crawl|dump|upload|download|export|year|month|week|day|hour|date|dt)"
)
_BATCH = re.compile(rf"{_BATCH_WORD}(?:[-_ =]?(?:\d+|{_DATE})|[-_ =][a-z])|{_DATE}", re.IGNORECASE)
_CONTAINER = r"\.(?:parquet|pq|arrows?|feather|tar|tgz|tar\.gz|zip)#"
_FOLDER = re.compile(
    rf"(?:(?:/|{'|'.join(SCHEMES)})(?:.*?{_CONTAINER}(?:.*/)?|(?:.*/)?))", re.IGNORECASE | re.DOTALL
)
_PART = re.compile(rf"(?P<name>[^/]*?)(?:(?P<container>{_CONTAINER})|/)", re.IGNORECASE)
_SERIAL = re.compile(r"\d+|of|[0-9a-f]{8,}", re.IGNORECASE)  # a word in a shard's name
_SCALE = re.compile(r"[-_]?x\d$")  # as the small files of a super-resolution set end


def split_named(name: str) -> str | None:
    """Return the split that a folder's name or a column's value stands for."""
    return match.lastgroup if (match := _SPLIT_FOLDER.fullmatch(name)) else None


def split_in_file_name(name: str) -> str | None:
    """Return the split that is a word of a table's or an archive's name, as in `instances_val2017.json`."""
    return next(filter(None, map(split_named, re.split(r"[-_. ]", name))), None)


def folder_of(name: str) -> str | None:
    """Return the folder of an id that is an address, up to its last `/` or `#`. Other ids have none."""
    return match[0] if (match := _FOLDER.match(name)) else None


class Tally(NamedTuple):
    """What a folder's images add up to."""

    images: int = 0
    names: int = 0  # the sum of their names' hashes, without suffixes
    numbered_after_it: int = 0  # the names that go on from the folder's number, as in img2dataset's shards


@dataclass(frozen=True)
class Census:
    folders: Mapping[str, Tally]

    @classmethod
    def of(cls, images: Iterable[tuple[str, str]]) -> Self:
        """Count images, each of which comes as its folder and its name there."""
        folders = defaultdict[str, Tally](Tally)
        for folder, name in images:
            stem = _SCALE.sub("", name.rpartition(".")[0])
            number = folder[:-1].rpartition("/")[2]
            goes_on = stem.isdecimal() and len(number) > 2 and stem.startswith(number)
            hashed = xxhash.xxh3_64_intdigest(stem.encode(errors="surrogatepass")) if stem else 0
            images_so_far, names, numbered = folders[folder]
            folders[folder] = Tally(images_so_far + 1, names + hashed, numbered + goes_on)
        return cls(dict(folders))

    def __add__(self, other: Self) -> Self:
        folders = dict(self.folders)
        for folder, tally in other.folders.items():
            folders[folder] = Tally(*map(sum, zip(tally, folders.get(folder, Tally()), strict=True)))
        return type(self)(folders)


class Place(NamedTuple):
    """What a folder says of its images."""

    split: str | None = None
    classes: tuple[str, ...] = ()  # the outermost first
    depth: int = 0  # how many of those lead to the one that is the images' label
    below_class: int = 0  # how many folders lie between that one and the images
    is_paired: bool = False  # another folder has a companion for each of its images, by name

    @property
    def label(self) -> str | None:
        return self.classes[self.depth - 1] if self.classes else None


class _Part(NamedTuple):
    """One folder of a path."""

    name: str  # empty if it only names a batch, a date or a shard
    split: str | None  # that it may stand for
    below: int  # how many folders follow it
    is_container: bool


@dataclass(frozen=True)
class Layout:
    places: Mapping[str, Place] = field(default_factory=dict)  # by folder
    is_guessed: bool = False  # folders at several levels could be the labels

    @classmethod
    def of(cls, census: Census, level: int | None = None) -> Self:
        """``level`` counts the folders that may be classes from the outermost, and says which is the label."""
        folders = census.folders
        root = _shared_folder(folders)
        parts = {folder: _parts(folder[len(root) :], tally) for folder, tally in folders.items()}
        splits = _take_splits(parts)
        classes = _with_siblings(parts)
        levels = [level] if level else _levels_of_labels(list(map(_names, classes.values())))
        places = {}
        for folder, own in classes.items():
            depth = min(levels[-1], len(own))
            places[folder] = Place(splits.get(folder), _names(own), depth, own[depth - 1].below if own else 0)
        twins = defaultdict[tuple[object, ...], set[tuple[str, ...]]](set)
        keys = {folder: (places[folder].split, *tally[:2]) for folder, tally in folders.items()}
        for folder, key in keys.items():
            twins[key].add(tuple(part.name for part in parts[folder] if part.name))
        for folder, tally in folders.items():
            is_paired = tally.images > 1 and bool(tally.names) and len(twins[keys[folder]]) > 1
            places[folder] = places[folder]._replace(is_paired=is_paired)
        return cls(places, len(levels) > 1)

    @classmethod
    def of_paths(cls, paths: Iterable[str], level: int | None = None) -> Self:
        return cls.of(
            Census.of((folder, path[len(folder) :]) for path in paths if (folder := folder_of(path))), level
        )

    def __getitem__(self, folder: str | None) -> Place:
        return self.places.get(folder or "", Place())

    def __str__(self) -> str:
        places = self.places.values()
        classes = sorted({"/".join(place.classes[: place.depth]) for place in places} - {""})
        splits = [split for split in SPLITS if any(place.split == split for place in places)]
        paired = sum(place.is_paired for place in places)
        said = [
            f"{len(classes):,} folder(s) as classes ({listed(classes[:3])}{', ...' * (len(classes) > 3)})"
        ]
        said = said if classes else ["no folder as a class"]
        said += [f"{listed(splits)} as splits"] if splits else []
        said += [f"{paired:,} folders as companions of each other"] if paired else []
        return "; ".join(said)


def _levels_of_labels(paths: Sequence[tuple[str, ...]]) -> list[int]:
    """Return the levels of folders that could be the labels, from 1. The last is taken."""
    lengths = {len(path) for path in paths if path} or {1}
    # A label is no deeper than some folder's images lie.
    levels = list(range(1, min(lengths) + 1))

    def is_index(level: int) -> bool:
        """Letters, as of Places365, and numbered patients or videos only sort the images."""
        names = {path[level - 1] for path in paths if path}
        are_numbered = len({re.sub(r"\d+", "", name) for name in names}) == 1
        return are_numbered or all(len(name) == 1 for name in names)

    return [level for level in levels if not is_index(level)] or levels


def _shared_folder(folders: Iterable[str]) -> str:
    """Return the folder that holds all the others. Its own name, which may be `test`, tells no image from another."""
    first, last = min(folders, default=""), max(folders, default="")
    shared = next(
        (place for place, (a, b) in enumerate(zip(first, last, strict=False)) if a != b), len(first)
    )
    return first[: first.rfind("/", 0, shared) + 1]


def _parts(path: str, tally: Tally) -> list[_Part]:
    matches = list(_PART.finditer(path))
    parts: list[_Part] = []
    in_date = False
    for below, match in zip(range(len(matches) - 1, -1, -1), matches, strict=True):
        name = match["name"]
        if match["container"]:
            words = (
                word
                for word in re.split(r"[-_. ]", name)
                if not (_SERIAL.fullmatch(word) or _BATCH.fullmatch(word))
            )
            plain = "-".join(re.sub(r"\d{3,}", "", word) for word in words if not split_named(word))
            parts.append(_Part(plain, split_in_file_name(name), below, True))
            continue
        # A month and a day may follow a year, each as a folder of its own.
        in_date = bool(re.fullmatch(_DATE, name) or (in_date and re.fullmatch(r"[0-3]\d", name)))
        is_shard = not below and tally.numbered_after_it == tally.images
        parts.append(
            _Part(
                "" if in_date or is_shard or _BATCH.fullmatch(name) else name, split_named(name), below, False
            )
        )
    return parts


def _take_splits(parts: dict[str, list[_Part]]) -> dict[str, str]:
    """Return each folder's split, and take the split's name out of its parts.

    The outermost part with such a name is one, unless its siblings are classes, as `bus` and `car` are beside `train`.
    """
    siblings = defaultdict[tuple[str, ...], set[_Part]](set)
    for own in parts.values():
        for place, part in enumerate(own):
            siblings[_names(own[:place])].add(part._replace(below=0))
    among_classes = {
        above
        for above, beside in siblings.items()
        if len({part.split for part in beside} - {None}) < 2
        and any(part.name and not part.split for part in beside)
    }
    splits = {}
    for folder, own in parts.items():
        for place, part in enumerate(own):
            if part.split and _names(own[:place]) not in among_classes:
                splits[folder] = part.split
                own[place] = part if part.is_container else part._replace(name="")
                break
            own[place] = part._replace(name=part.name or part.split or "")
    return splits


def _names(parts: Iterable[_Part]) -> tuple[str, ...]:
    return tuple(name for part in parts if (name := part.name or part.split))


def _with_siblings(parts: Mapping[str, list[_Part]]) -> dict[str, list[_Part]]:
    """Return each folder's parts that are classes. A lone folder, such as `images`, tells no image from another."""
    named = {folder: [part for part in own if part.name] for folder, own in parts.items()}
    siblings = defaultdict[tuple[str, ...], set[str]](set)
    for own in named.values():
        for place, part in enumerate(own):
            siblings[_names(own[:place])].add(part.name)
    return {
        folder: [part for place, part in enumerate(own) if len(siblings[_names(own[:place])]) > 1]
        for folder, own in named.items()
    }
