"""Turn a function of one ``Options`` object into a public function that takes those options as its arguments."""

import functools
import inspect
import textwrap
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from forte_ray.options.base import Options, described, options_of

Arguments = ParamSpec("Arguments")
Declaration = TypeVar("Declaration", bound=Options)
Owner = TypeVar("Owner")
Result = TypeVar("Result")


def takes(
    declaration: Callable[Arguments, Declaration],
) -> Callable[[Callable[[Declaration], Result]], Callable[Arguments, Result]]:
    """Decorate a function. ``help()`` and type checkers then see the declaration's own signature."""
    return functools.partial(_public, declaration, leading=0)


def method_takes(
    declaration: Callable[Arguments, Declaration],
) -> Callable[[Callable[[Owner, Declaration], Result]], Callable[Concatenate[Owner, Arguments], Result]]:
    """Do the same for a method, or for a class method."""
    return functools.partial(_public, declaration, leading=1)


def _public(declaration: Any, function: Callable[..., Any], leading: int) -> Any:
    @functools.wraps(function)
    def public(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments[:leading], declaration(*arguments[leading:], **keywords))

    private = inspect.signature(function)
    declared = inspect.signature(declaration).parameters.values()
    parameters = [parameter.replace(annotation=inspect.Parameter.empty) for parameter in declared]
    signature = private.replace(parameters=[*list(private.parameters.values())[:leading], *parameters])
    public.__signature__ = signature  # type: ignore[attr-defined]
    summary, heading, rest = (inspect.getdoc(function) or "").partition("Returns\n-------")
    public.__doc__ = f"{summary}{_parameters(declaration)}\n{heading}{rest}"
    return public


def _parameters(declaration: type[Options]) -> str:
    """Return the section of a NumPy docstring."""
    lines = ["Parameters", "----------"]
    for option in options_of(declaration):
        lines.append(option.name if option.alternatives == [Any] else f"{option.name} : {option.expected}")
        lines += textwrap.wrap(described(option), 100, initial_indent="    ", subsequent_indent="    ")
    return "\n".join(lines) + "\n"
