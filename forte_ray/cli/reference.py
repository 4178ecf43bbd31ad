"""Print docs/options.md from the declarations of the options: `python -m forte_ray.cli.reference`."""

from collections.abc import Iterable

from forte_ray.cli.arguments import RUN_OPTIONS, flag_of, meaning_of, particular_options
from forte_ray.options.base import Option, is_required
from forte_ray.options.commands import COMMANDS

_OPENING = """# Options

`make reference` writes this page from `forte_ray/options/`.
[Commands](commands.md) has the exit statuses and the Python interface.
"""


def reference_page() -> str:
    """Return the page as Markdown."""
    sections = [_OPENING]
    for name, declaration in COMMANDS.items():
        options = particular_options(name)
        usage = " ".join(["forte-ray", name, *map(_usage, filter(is_required, options))])
        sections.append(f"## {name}\n\n{declaration.__doc__}\n\n```sh\n{usage}\n```\n")
        if name == "monitor":
            options = [option for option in options if option not in particular_options("audit")]
            sections.append("It takes the options of `audit`, with these two changed.\n")
        if options:
            sections.append(_table(options))
    sections += ["## How it runs\n\nEvery command takes these.\n", _table(RUN_OPTIONS)]
    return "\n".join(sections)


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
