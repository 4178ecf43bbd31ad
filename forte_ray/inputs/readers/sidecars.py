"""Columns from the small files that stand beside an image, in a tar or in a folder."""

import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

import pyarrow as pa

from forte_ray.inputs.readers.base import Row, common_type

SIDECAR_SUFFIXES = ("json", "txt", "cls")
MAX_SIDECAR_BYTES = 16 << 20


def sidecar_values(contents: Mapping[str, bytes], wanted: Collection[str]) -> Row:
    """The keys of a sample's JSON, its ``txt`` and its ``cls``. ``contents`` is by suffix."""
    values: Row = {}
    if "txt" in contents:
        values["txt"] = contents["txt"].decode("utf-8-sig", "replace")
    with suppress(KeyError, ValueError):
        values["cls"] = contents["cls"].decode("utf-8-sig", "replace").strip()
        values["cls"] = int(values["cls"])
    with suppress(KeyError, ValueError, TypeError, RecursionError):  # a damaged one doesn't spoil the image
        values |= {**json.loads(contents["json"])}
    return {name: values[name] for name in wanted if name in values}


def sidecar_types(rows: Iterable[Row]) -> dict[str, str]:
    """For each column of these values, the name of its Arrow type."""
    kinds: dict[str, set[pa.DataType]] = {}
    for row in rows:
        for name, value in row.items():
            kinds.setdefault(name, set()).add(_type_of(value))
    return {name: str(pa.null() if own == {pa.null()} else common_type(own)) for name, own in kinds.items()}


def _type_of(value: object) -> pa.DataType:
    if type(value) is int and abs(value) < 2**63:
        return pa.int64()
    return {type(None): pa.null(), bool: pa.bool_(), float: pa.float64()}.get(type(value), pa.string())


def as_types(names: Mapping[str, str]) -> dict[str, pa.DataType]:
    return {column: pa.type_for_alias(name) for column, name in names.items()}
