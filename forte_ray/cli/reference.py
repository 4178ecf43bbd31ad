"""Print docs/options.md from the declarations of the options: `python -m forte_ray.cli.reference`."""

from collections.abc import Iterable

from forte_ray.cli.arguments import RUN_OPTIONS, flag_of, meaning_of, particular_options
from forte_ray.cli.examples import FOR_RESEARCH, example_of
from forte_ray.options.base import Option
from forte_ray.options.commands import COMMANDS

_OPENING = """# Options

This page is generated from the same declarations as `--help`. Each command's common options come first, and
those for research last. [Python and exit statuses](commands.md) covers the functions of the same names.
"""


def reference_page() -> str:
    """Return the page as Markdown."""
    sections = [_OPENING]
    for name, declaration in COMMANDS.items():
        options = _options_of(name)
        sections.append(f"## {name}\n\n{declaration.__doc__}\n\n```sh\n{example_of(name)}\n```\n")
        if name == "monitor":
            options = [option for option in options if option not in _options_of("audit")]
            sections.append("It takes the options of `audit`, and these.\n")
        if options:
            sections.append(_table(options))
    sections += ["## How it runs\n\nEvery command takes these.\n", _table(RUN_OPTIONS)]
    return "\n".join(sections)


def _options_of(command: str) -> list[Option]:
    common, further = particular_options(command)
    return [*common, *sorted(further, key=lambda option: option.name in FOR_RESEARCH)]


def _usage(option: Option) -> str:
    if option.help.positional or not option.help.metavar:
        return flag_of(option)
    return f"{flag_of(option)} {option.help.metavar}"


def _table(options: Iterable[Option]) -> str:
    lines = ["| Option | Meaning |", "|---|---|"]
    for option in options:
        choices = (
            f" One of {', '.join(f'`{choice}`' for choice in option.choices)}." if option.choices else ""
        )
        lines.append(f"| `{_usage(option)}` | {meaning_of(option)}{choices} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(reference_page(), end="")
