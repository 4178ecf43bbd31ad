"""How an option is declared and checked."""

import functools
import json
import os
import types
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from typing import Annotated, Any, Literal, NamedTuple

from annotated_types import Interval

from forte_ray.errors import LEAST_SHARE, InputError, listed


@dataclass(frozen=True)
class Help:
    """Describes an option, inside its ``Annotated`` type."""

    text: str  # one or two sentences. The default is added wherever they are shown.
    metavar: str | None = None
    flag: str | None = None  # if that is not the option's own name
    positional: bool = False  # on the command line
    repeated: bool = False  # its flag may be given several times
    in_identity: bool = True  # a run with another value is another run


@dataclass(frozen=True)
class Expected:
    """What an error says that a value must be, inside its ``Annotated`` type."""

    words: str


PathLike = str | os.PathLike[str]
Sources = PathLike | Sequence[PathLike]
Names = str | Sequence[str]
Count = Annotated[int, Interval(ge=1), Expected("a whole number of at least 1")]
Seed = Annotated[int, Interval(ge=0), Expected("a whole number of at least 0")]
Share = Annotated[float, Interval(ge=LEAST_SHARE, lt=1), Expected("between 0 and 1")]
ShareOrZero = Annotated[float, Interval(ge=0, lt=1), Expected("at least 0 and below 1")]
Seconds = Annotated[float, Interval(gt=0, lt=1e9), Expected("a number of seconds above 0")]

_WORDS = {str: "text", bool: "True or False", int: "a whole number", float: "a number", os.PathLike: "a path"}


class Option(NamedTuple):
    """One field of an ``Options`` class."""

    name: str
    hint: Any
    default: Any  # MISSING, if the option is required
    help: Help

    @property
    def alternatives(self) -> list[Any]:
        """The types that a value may have, without their annotations and without None."""
        return [hint for hint, _ in _alternatives(self.hint)]

    @property
    def expected(self) -> str:
        """What a value must be, in words."""
        return " or ".join(dict.fromkeys(words for _, words in _alternatives(self.hint)))

    @property
    def choices(self) -> tuple[str, ...]:
        literals = (hint for hint in self.alternatives if typing.get_origin(hint) is Literal)
        return typing.get_args(next(literals, None))


def _alternatives(hint: Any, words: str | None = None) -> Iterator[tuple[Any, str]]:
    origin = typing.get_origin(hint)
    arguments = typing.get_args(hint)
    if origin is Annotated:
        expected = (note.words for note in arguments if isinstance(note, Expected))
        yield from _alternatives(arguments[0], next(expected, words))
    elif origin in (types.UnionType, typing.Union):
        for argument in arguments:
            yield from _alternatives(argument, words)
    elif origin is Literal:
        yield hint, f"one of {listed(arguments)}"
    elif hint is not types.NoneType:
        yield hint, words or _WORDS.get(origin or hint, "a list")


@dataclass(frozen=True)
class Options:
    """A subclass is a dataclass whose fields each have a ``Help``. pydantic checks them when it is made."""

    def __post_init__(self) -> None:
        for option in options_of(type(self)):
            if option.alternatives != [Any]:
                object.__setattr__(self, option.name, _checked(option, getattr(self, option.name)))

    def identity(self) -> dict[str, Any]:
        """Return the options that decide a run's result, as JSON holds them."""
        deciding = [option.name for option in options_of(type(self)) if option.help.in_identity]
        return json.loads(json.dumps({name: getattr(self, name) for name in deciding}))

    def shared_with(self, other: type["Options"], **changes: Any) -> dict[str, Any]:
        """Return the values of the options that another class has too, and the changes, as keywords for it."""
        names = {option.name for option in options_of(other)}
        return {name: value for name, value in vars(self).items() if name in names} | changes


def options_of(declaration: type[Options]) -> list[Option]:
    """Return a class's options in the order of its signature: the positional ones first."""
    hints = typing.get_type_hints(declaration, include_extras=True)
    options = []
    for field in sorted(fields(declaration), key=lambda field: bool(field.kw_only)):
        helps = [note for note in typing.get_args(hints[field.name]) if isinstance(note, Help)]
        options.append(Option(field.name, hints[field.name], field.default, helps[-1]))
    return options


def _checked(option: Option, value: Any) -> Any:
    if value is option.default:
        return value
    from pydantic import ValidationError  # a tenth of a second, which `--help` does without

    plain = _plain(value)
    try:
        _adapter(option.hint).validate_python(plain, strict=True)
    except ValidationError:
        raise InputError(f"{option.name} must be {option.expected}, not {value!r:.60}.") from None
    return plain


@functools.cache
def _adapter(hint: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(hint)


def _plain(value: Any) -> Any:
    """Return Python's own type for a path, one of NumPy's numbers, or any collection of those."""
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if getattr(value, "shape", None) == ():
        return value.item()
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        return [_plain(item) for item in value]
    return value


def is_required(option: Option) -> bool:
    return option.default is MISSING


def described(option: Option) -> str:
    """Return an option's help, with its default if that is a value worth naming."""
    if is_required(option) or option.default in (None, ()) or isinstance(option.default, bool):
        return option.help.text
    return f"{option.help.text} The default is {option.default}."
