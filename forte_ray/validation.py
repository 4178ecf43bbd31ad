"""Check stored JSON against annotations, so that a damaged file is named where it is read."""

import dataclasses
import functools
import numbers
import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from forte_ray.errors import InputError

_hints = functools.cache(typing.get_type_hints)
_PLAIN = {bool: bool, str: str, int: numbers.Integral, float: numbers.Real, types.NoneType: types.NoneType}


def _fits(value: Any, hint: Any) -> bool:
    """Return whether a value has the annotated type. A kind of annotation that is not known here passes."""
    kind = typing.get_origin(hint) or hint
    inner = typing.get_args(hint)
    if kind in (types.UnionType, typing.Union):
        return any(_fits(value, alternative) for alternative in inner)
    if kind in _PLAIN:
        return isinstance(value, _PLAIN[kind])
    if kind in (list, Sequence):
        return isinstance(value, list | tuple) and all(_fits(item, inner[0]) for item in value)
    if kind is dict:
        return isinstance(value, Mapping) and all(_fits(item, inner[1]) for item in value.values())
    if typing.is_typeddict(kind):
        complete = isinstance(value, Mapping) and kind.__required_keys__ <= value.keys()
        return complete and all(
            _fits(value[name], field) for name, field in _hints(kind).items() if name in value
        )
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        return isinstance(value, kind) and all(
            _fits(getattr(value, name), field) for name, field in _hints(kind).items()
        )
    return True


def validate(value: Any, hint: Any) -> None:
    """Raise ``TypeError`` unless the value has the annotated type. Call this within ``parsing_stored``."""
    if not _fits(value, hint):
        raise TypeError(hint)


def require_version(version: int, latest: int, name: object) -> None:
    """Refuse a format version that this release can't read. Call this within ``parsing_stored``."""
    if version > latest:
        raise InputError(f"{name} was written by a later release. Upgrade forte-ray.")
    if version not in range(1, latest + 1):
        raise ValueError(version)


@contextmanager
def parsing_stored(name: object, cure: str = "Restore it from a copy") -> Iterator[None]:
    """Turn any fault in the parsing of a stored file into an ``InputError`` that names the file."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        raise InputError(f"{name} is damaged. {cure}.") from None
