"""The files by which Hugging Face's `datasets` loads a folder."""

import fnmatch
import functools
import json
import re
from collections.abc import Callable, Iterable
from typing import Any

import yaml

from forte_ray.storage.paths import File

METADATA = re.compile(r"metadata\.(csv|tsv|jsonl|parquet)", re.IGNORECASE)
FILE_COLUMN = re.compile(r"(.*_)?file_names?")  # of a metadata table. Each names files that a row needs.

_FRONT_MATTER = re.compile(rb"\A---\r?\n(.*?\n)(?=---)", re.DOTALL)
_SIZES = ("splits", "download_size", "dataset_size", "download_checksums", "size_in_bytes")


def is_metadata(file: File) -> bool:
    """Return whether this is the table that describes a folder's images, as `imagefolder` has it."""
    return bool(METADATA.fullmatch(file.location.name))


def _without_sizes(info: Any) -> Any:
    if isinstance(info, list):
        return list(map(_without_sizes, info))
    return (
        {key: value for key, value in info.items() if key not in _SIZES} if isinstance(info, dict) else info
    )


def _edited(card: bytes, key: str, edit: Callable[[Any], Any]) -> bytes:
    """Return a README with one key of its front matter changed."""
    if not (match := _FRONT_MATTER.match(card)) or key.encode() not in match[1]:
        return card
    try:
        about = dict(yaml.safe_load(match[1]))
        edited = about | {key: edit(about[key])}
    except (yaml.YAMLError, KeyError, TypeError, ValueError, AttributeError):
        return card
    front = yaml.safe_dump(edited, sort_keys=False, allow_unicode=True).encode()
    return card if edited == about else b"---\n" + front + card[match.end() :]


def card_without_sizes(card: bytes) -> bytes:
    """Return a README without the sizes of its splits. `load_dataset` refuses a set that has fewer rows."""
    return _edited(card, "dataset_info", _without_sizes)


def card_for_files(card: bytes, paths: Iterable[str]) -> bytes:
    """Return a README without the splits that have none of these files. One such split keeps all from loading."""
    all_paths = functools.cache(lambda: list(paths))

    def has_files(split: Any) -> bool:
        patterns = split["path"] if isinstance(split, dict) else split
        patterns = [patterns] if isinstance(patterns, str) else patterns
        return any(
            fnmatch.filter(all_paths(), pattern.removeprefix("./").replace("**/", "*"))
            for pattern in patterns
        )

    def fitting(config: dict[str, Any]) -> dict[str, Any]:
        splits = config.get("data_files")
        return (
            config | {"data_files": list(filter(has_files, splits))} if isinstance(splits, list) else config
        )

    return _edited(
        card, "configs", lambda configs: [c for c in map(fitting, configs) if c.get("data_files") != []]
    )


def infos_without_sizes(infos: bytes) -> bytes:
    """Do the same for `dataset_infos.json`, which older sets have."""
    return json.dumps({name: _without_sizes(info) for name, info in dict(json.loads(infos)).items()}).encode()
