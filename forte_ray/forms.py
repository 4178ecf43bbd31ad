"""Check arguments and stored JSON against their annotations, so that a wrong one is named where it comes in."""

import dataclasses
import functools
import inspect
import numbers
import os
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

from forte_ray.errors import InputError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_hints = functools.cache(typing.get_type_hints)
_PLAIN: dict[Any, tuple[Any, str]] = {
    str: (str, "text"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    os.PathLike: (os.PathLike, "a path"),
    types.NoneType: (types.NoneType, "None"),
}


def _is_list(hint: Any) -> bool:
    """Going through one is the slowest check, so it comes last."""
    return typing.get_origin(hint) in (list, Sequence)


def _fits(value: Any, hint: Any) -> bool:
    """Kinds that it doesn't know pass. An iterator is not looked into, since that would use it up."""
    kind, inner = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind in (types.UnionType, typing.Union):
        return any(_fits(value, own) for own in sorted(inner, key=_is_list))
    if kind in _PLAIN:
        return isinstance(value, _PLAIN[kind][0])
    if _is_list(hint):
        several = isinstance(value, Iterable) and not isinstance(value, str | bytes)
        unread = isinstance(value, Iterator) or inner[0] is Any
        return several and (unread or all(_fits(own, inner[0]) for own in value))
    if kind is dict:
        return isinstance(value, Mapping) and all(_fits(own, inner[1]) for own in value.values())
    if typing.is_typeddict(kind):
        known = isinstance(value, Mapping) and kind.__required_keys__ <= value.keys()
        return known and all(_fits(value[name], own) for name, own in _hints(kind).items() if name in value)
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        return isinstance(value, kind) and all(
            _fits(getattr(value, n), own) for n, own in _hints(kind).items()
        )
    return True


def _in_words(hint: Any) -> Iterator[str]:
    kind = typing.get_origin(hint) or hint
    if kind in (types.UnionType, typing.Union):
        for own in sorted(typing.get_args(hint), key=_is_list):
            yield from _in_words(own)
    else:
        yield _PLAIN[kind][1] if kind in _PLAIN else "a list"


def require_types(owner: Any, values: Mapping[str, Any]) -> None:
    """``owner`` is a function or a class with annotations for these names."""
    for name, hint in _hints(owner).items():
        if name in values and not _fits(values[name], hint):
            kinds = " or ".join(word for word in dict.fromkeys(_in_words(hint)) if word != "None")
            raise InputError(f"{name} must be {kinds}, not {values[name]!r:.60}.")


def typed(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """An argument of a wrong type raises ``InputError``."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checked(*args: Arguments.args, **options: Arguments.kwargs) -> Result:
        require_types(function, signature.bind(*args, **options).arguments)
        return function(*args, **options)

    return checked


def conform(value: Any, hint: Any) -> None:
    """For use within ``stored``."""
    if not _fits(value, hint):
        raise TypeError(hint)


def require_version(version: int, latest: int, name: object) -> None:
    """For use within ``stored``."""
    if version > latest:
        raise InputError(f"{name} was written by a later release. Upgrade forte-ray.")
    if version not in range(1, latest + 1):
        raise ValueError(version)


@contextmanager
def stored(name: object, cure: str = "Restore it from a copy") -> Iterator[None]:
    """Around the parsing of what the product once wrote."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        raise InputError(f"{name} is damaged. {cure}.") from None
