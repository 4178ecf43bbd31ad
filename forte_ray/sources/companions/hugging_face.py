"""The files by which Hugging Face's `datasets` loads a folder."""

import json
import re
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


def card_without_sizes(card: bytes) -> bytes:
    """Return a README without the sizes of its splits. `load_dataset` refuses a set that has fewer rows."""
    if not (match := _FRONT_MATTER.match(card)) or b"dataset_info" not in match[1]:
        return card
    try:
        about = dict(yaml.safe_load(match[1]))
        about["dataset_info"] = _without_sizes(about["dataset_info"])
    except (yaml.YAMLError, KeyError, TypeError, ValueError):
        return card
    return (
        b"---\n" + yaml.safe_dump(about, sort_keys=False, allow_unicode=True).encode() + card[match.end() :]
    )


def infos_without_sizes(infos: bytes) -> bytes:
    """Do the same for `dataset_infos.json`, which older sets have."""
    return json.dumps({name: _without_sizes(info) for name, info in dict(json.loads(infos)).items()}).encode()
