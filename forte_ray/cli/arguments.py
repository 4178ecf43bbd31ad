"""The command line's grammar, made from the declarations of the commands' options."""

import argparse
import types
import typing
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from forte_ray.cli.examples import FOR_RESEARCH, USUAL, example_of
from forte_ray.options.base import Help, Option, Options, described, is_required, options_of
from forte_ray.options.commands import COMMANDS
from forte_ray.options.shared import RunOptions
from forte_ray.version import __version__


@dataclass(frozen=True)
class _CommandLineOnly(Options):
    """Python has other ways to do these."""

    gate: Annotated[
        bool, Help("Exit with status 3 on drift, and 4 if the batch is broken or the audit inconclusive.")
    ] = False
    no_sign_request: Annotated[
        bool, Help("Read public buckets without credentials. In Python, set `AWS_NO_SIGN_REQUEST=yes`.")
    ] = False
    requester_pays: Annotated[
        bool,
        Help("Pay for requests to S3 buckets that demand it. In Python, set `AWS_REQUEST_PAYER=requester`."),
    ] = False


_GATE, *_STORE_OPTIONS = options_of(_CommandLineOnly)
RUN_OPTIONS = [*options_of(RunOptions), *_STORE_OPTIONS]


def particular_options(command: str) -> tuple[list[Option], list[Option]]:
    """Return a command's common options and its further ones, less those that every command has."""
    options = [option for option in options_of(COMMANDS[command]) if option not in RUN_OPTIONS]
    options += [_GATE] if command in ("audit", "monitor") else []
    by_name = {option.name: option for option in options}
    common = [*filter(is_required, options), *(by_name[name] for name in USUAL[command].options)]
    return common, [option for option in options if option not in common]


class _WithExample(argparse.HelpFormatter):
    """Shows an example in the place of the list of all flags."""

    def add_usage(self, usage: str | None, actions: Any, groups: Any, prefix: str | None = None) -> None:
        super().add_usage(usage, actions, groups, "example: " if prefix is None else prefix)


def flag_of(option: Option) -> str:
    """Return how an option is written on the command line. One that is on by default has a flag to turn it off."""
    if option.help.positional:
        return str(option.help.metavar)
    prefix = "--no-" if option.default is True else "--"
    return option.help.flag or prefix + option.name.replace("_", "-")


def meaning_of(option: Option) -> str:
    """Return what giving the flag does."""
    text = described(option)
    return f"Don't {text[0].lower()}{text[1:]}" if option.default is True else text


def build_parser() -> argparse.ArgumentParser:
    """Return the parser. An option that is left out is not passed on, so the declared default applies."""
    parser = argparse.ArgumentParser(
        prog="forte-ray",
        usage=example_of("inspect"),
        formatter_class=_WithExample,
        description="Find the images that don't belong, with a false alarm rate that holds.",
    )
    parser.add_argument("--version", action="version", version=f"forte-ray {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND", prog="forte-ray")
    for name, declaration in COMMANDS.items():
        # No abbreviations: one that works today would break when a later flag starts the same way.
        command = commands.add_parser(
            name,
            usage=example_of(name),
            formatter_class=_WithExample,
            help=declaration.__doc__,
            description=declaration.__doc__,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        common, further = particular_options(name)
        groups = {
            command: common,
            command.add_argument_group("further options"): [
                option for option in further if option.name not in FOR_RESEARCH
            ],
            command.add_argument_group("how it runs"): RUN_OPTIONS,
            command.add_argument_group("for research"): [
                option for option in further if option.name in FOR_RESEARCH
            ],
        }
        for group, options in groups.items():
            for option in options:
                _add(group, option)
    return parser


def _add(parser: Any, option: Option) -> None:
    meaning = meaning_of(option).replace("`", "")
    metavar = option.help.metavar
    if option.help.positional:
        several = any(typing.get_origin(hint) is Sequence for hint in option.alternatives)
        if types.NoneType in typing.get_args(typing.get_args(option.hint)[0]):
            parser.add_argument(option.name, metavar=metavar, nargs="*", default=None, help=meaning)
        else:
            parser.add_argument(option.name, metavar=metavar, nargs="+" if several else None, help=meaning)
    elif option.alternatives == [bool]:
        action = "store_false" if option.default else "store_true"
        parser.add_argument(flag_of(option), dest=option.name, action=action, help=meaning)
    else:
        parser.add_argument(
            flag_of(option),
            dest=option.name,
            metavar=metavar,
            type=next((kind for kind in (int, float) if kind in option.alternatives), str),
            choices=option.choices or None,
            required=is_required(option),
            **(
                {"action": "extend", "nargs": "+" if is_required(option) else 1}
                if option.help.repeated
                else {}
            ),
            help=meaning,
        )
