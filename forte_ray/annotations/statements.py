"""What is said about an image, wherever a set keeps it: in a side file, a mask, a table's row or a COCO file.

Each statement becomes a digest, so that two images' can be compared. An id, an address, a caption or a fact about the
file is no statement. Anything else is, since a label that was overlooked would be lost with its image.
"""

import csv
import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self
from xml.etree import ElementTree

import pyarrow as pa
import xxhash

from forte_ray.annotations.layout import SPLITS, split_in_file_name, split_named
from forte_ray.annotations.outcome import Outcome, family_of
from forte_ray.annotations.references import References
from forte_ray.annotations.side_tables import TABLE_SUFFIXES, filtered
from forte_ray.annotations.sorting import Contents
from forte_ray.errors import InputError, Unreadable
from forte_ray.sources.formats.base import text_of
from forte_ray.sources.formats.csv_files import names_an_image

TEXT_SUFFIXES = (
    *TABLE_SUFFIXES,
    ".xml",
    ".cls",
    ".caption",
)  # Of other files, a digest will do as the content.

_LABEL_WORDS = {"label", "labels", "class", "classes", "cls", "category", "target", "mask", "species"}
_ANYWHERE = {
    *("id", "ids", "uid", "uuid", "key", "hash", "md5", "sha1", "sha256", "phash", "checksum"),
    *("url", "uri", "link", "href", "src", "path", "filepath", "filename", "file"),
    *("caption", "captions", "description", "alt", "prompt"),
}
_AT_THE_TOP = {
    *("index", "idx", "unnamed", "folder", "source", "origin", "domain", "page", "shard", "batch"),
    *("text", "txt", "title", "sentence", "sentences", "language", "lang"),
    *("size", "bytes", "depth", "format", "mime", "exif", "status", "error", "version", "data", "segmented"),
    *(
        "date",
        "time",
        "timestamp",
        "datetime",
        "created",
        "license",
        "licence",
        "author",
        "owner",
        "photographer",
    ),
    *("similarity", "nsfw", "punsafe", "pwatermark", "aesthetic", "embedding"),
}
_SIZE_WORDS = {"width", "height", "w", "h"}  # of the picture, unless the record is of a box
_BOX_WORDS = {"x", "y", "xmin", "ymin", "x1", "y1", "x0", "y0", "cx", "cy", "left", "top"}
_SPLIT_KEYS = {"split", "set", "subset", "partition"}
_WRAPPERS = {"meta", "metadata", "info", "image", "json"}  # whose keys count as the record's own
_SENTENCE = re.compile(r"(?:\S*[^\W\d]{2,}\S*\s+){4,}.*", re.DOTALL)
_WORD = re.compile(r"[A-Z]?[a-z]+\d*|[A-Z]+\d*(?![a-z])")
_UNREADABLE_TABLE = (InputError, ValueError, TypeError, RecursionError, OSError, csv.Error, pa.ArrowException)


class Said(NamedTuple):
    digests: tuple[str, ...] = ()
    split: str | None = None  # that a table puts the image in

    @classmethod
    def that(cls, statement: Any) -> Self:
        """Return what says so. An empty statement says nothing."""
        if statement in (None, "", [], {}):
            return cls()
        return cls((xxhash.xxh3_64_hexdigest(json.dumps(statement, sort_keys=True).encode()),))

    def __add__(self, other: Any) -> Self:
        splits = filter(None, (self.split, other.split))
        return type(self)(self.digests + other.digests, max(splits, key=SPLITS.index, default=None))


def in_record(record: Mapping[Any, Any]) -> Said:
    """Return what a table's row or a JSON object says."""
    stated = (str(value) for key, value in record.items() if str(key).lower() in _SPLIT_KEYS)
    return Said.that(_labels(record)) + Said((), next(filter(None, map(split_named, stated)), None))


def _words(key: Hashable) -> list[str]:
    return [word.lower() for word in _WORD.findall(str(key))]


def _labels(value: Any, at_top: bool = True) -> Any:
    """Return a parsed value without all that is no label. Lists of records are in no order."""
    if isinstance(value, bytes):
        return xxhash.xxh3_128_hexdigest(value)
    if isinstance(value, list | tuple):
        items = [_labels(item, at_top=False) for item in value]
        are_records = all(isinstance(item, dict) for item in items)
        return sorted(filter(None, items), key=repr) if are_records else items
    if not isinstance(value, Mapping):
        return value if isinstance(value, bool | int | float | None) else str(value).strip()
    is_box = any(_BOX_WORDS.intersection(_words(key)) for key in value)
    ignored = _ANYWHERE | (_AT_THE_TOP | (set() if is_box else _SIZE_WORDS) if at_top else set())
    labels = {
        str(key): _labels(item, at_top and str(key).lower() in _WRAPPERS)
        for key, item in value.items()
        if _LABEL_WORDS.intersection(_words(key))
        or not (ignored.intersection(_words(key)) or _is_aside(key, item))
    }
    return {key: item for key, item in labels.items() if item not in (None, "", [], {})}


def _is_aside(key: Hashable, value: Any) -> bool:
    """Return whether a value is an address, a caption or a split, whatever its key is called."""
    if not isinstance(value, str):
        return False
    is_split = str(key).lower() in _SPLIT_KEYS and split_named(value)
    return bool(is_split or "://" in value or names_an_image(value) or _SENTENCE.fullmatch(value))


def _as_record(element: ElementTree.Element) -> Any:
    children = defaultdict[str, list[Any]](list)
    for child in element:
        children[child.tag].append(_as_record(child))
    return {**element.attrib, **children} or (element.text or "").strip()


def in_side_file(path: str, data: bytes, is_beside: bool) -> Said:
    """Return what a file says of the image that it is named after. ``is_beside`` if the two share a folder."""
    suffix = posixpath.splitext(path)[1].lower()
    with suppress(ValueError, RecursionError, ElementTree.ParseError):
        if suffix in (".json", ".xml"):
            parsed = (
                json.loads(text_of(data)) if suffix == ".json" else _as_record(ElementTree.fromstring(data))
            )
            return in_record(parsed if isinstance(parsed, dict) else {"": parsed})
    if suffix not in (".txt", ".cls", ".caption"):
        return Said.that(_labels(data))
    words = text_of(data).split()
    is_prose = len(words) > 1 and 2 * sum(word[0].isalpha() for word in words) > len(words)
    if suffix == ".caption" or (suffix == ".txt" and is_beside and is_prose):
        return Said()
    return Said.that(sorted(filter(None, map(str.split, text_of(data).splitlines()))))


@dataclass
class _Listener(References):
    """Notes what a table's rows say of some images, and keeps every row."""

    wanted: Collection[str] = ()
    said: defaultdict[str, Said] = field(default_factory=lambda: defaultdict(Said))

    def heard(self, images: Collection[str], record: Mapping[Hashable, Any]) -> None:
        name = posixpath.basename(self.path)
        for image in filter(self.wanted.__contains__, images):
            said, split = in_record(record), split_in_file_name(name)
            # A bare list says something by naming an image, as `cats.txt` does.
            membership = Said() if said.digests or split else Said.that(re.sub(r"\d", "", name))
            self.said[image] += said + membership + Said((), None if said.split else split)


def said_of(
    wanted: Collection[str], outcome: Outcome, paths: Sequence[str], contents: Contents
) -> dict[str, Said]:
    """Return what the files at ``paths`` say of the ``wanted`` among an outcome's images."""
    said = defaultdict[str, Said](Said)
    owners = dict(_to_read(wanted, outcome, paths))
    for place, data in contents(list(owners)):
        path = paths[place]
        for image in owners[place]:
            is_beside = posixpath.dirname(image) == posixpath.dirname(path)
            said[image] += (
                Said.that(path) if isinstance(data, Unreadable) else in_side_file(path, data, is_beside)
            )
        if not owners[place] and isinstance(data, bytes):
            with suppress(*_UNREADABLE_TABLE):  # `export` warns of such a table
                filtered(data, _Listener(outcome, path, wanted=wanted, said=said))
    return said


def _to_read(
    wanted: Collection[str], outcome: Outcome, paths: Sequence[str]
) -> Iterator[tuple[int, list[str]]]:
    """Yield the place of each side file of a wanted image with those images, and of each table with none."""
    families = set(map(family_of, wanted))
    for place, path in enumerate(paths):
        family = family_of(path)
        owners = outcome.owners(path) if family in families else []
        if wanted_owners := [image for image in owners if image in wanted]:
            yield place, wanted_owners
        elif path.lower().endswith(TABLE_SUFFIXES) and not (
            owners if family in families else outcome.has_family(family)
        ):
            yield place, []
