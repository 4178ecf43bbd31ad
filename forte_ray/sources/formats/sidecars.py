"""Columns from the small files that stand beside an image, in a tar or in a folder."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress

from forte_ray.sources.formats.base import Row, spellings, text_of

SIDECAR_SUFFIXES = ("json", "txt", "cls")
MAX_SIDECAR_BYTES = 16 << 20


def sidecar_values(contents: Mapping[str, bytes], wanted: Collection[str]) -> Row:
    """Return the wanted keys of a sample's JSON, and its ``txt`` and ``cls``. ``contents`` is by suffix."""
    if not wanted:
        return {}
    values: Row = {}
    if "txt" in contents:
        values["txt"] = text_of(contents["txt"])
    with suppress(KeyError, ValueError):
        values["cls"] = text_of(contents["cls"]).strip()
        values["cls"] = int(values["cls"])
    with suppress(KeyError, ValueError, TypeError, RecursionError):  # a damaged one doesn't spoil the image
        values |= {**json.loads(text_of(contents["json"]))}
    return {name: values[key] for name, key in spellings(wanted, values).items()}
