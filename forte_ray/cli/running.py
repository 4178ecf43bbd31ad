"""Arguments in, text out. Each command is the function of the same name in ``forte_ray``."""

import io
import os
import re
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import forte_ray
from forte_ray.cli.arguments import build_parser
from forte_ray.errors import AllFailed, InputError, without_credentials
from forte_ray.notes import Note
from forte_ray.storage.paths import PAYER_VARIABLE, UNSIGNED_VARIABLE

_GATE = {"drift": 3, "inconclusive": 4, "broken": 4}


def _plain(text: object) -> str:
    """Escape control characters. File names are the user's text, and don't get to drive the terminal."""
    return re.sub(
        r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], str(text)
    )


def _tell(text: str) -> None:
    print(_plain(without_credentials(text)).replace("\n", "\\n"), file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    arguments = vars(build_parser().parse_args(argv))
    command = arguments.pop("command")
    verbose = arguments.get("verbose", False)
    gate = arguments.pop("gate", False)
    if arguments.pop("no_sign_request", False):
        os.environ[UNSIGNED_VARIABLE] = "yes"
    if arguments.pop("requester_pays", False):
        os.environ[PAYER_VARIABLE] = "requester"
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    show_as_usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *where: Any) -> None:
        if issubclass(category, Note):
            _tell(f"Note: {message}")
        elif verbose:
            show_as_usual(message, category, *where)

    try:
        # Ray prints news of lost workers to standard output, which is for results.
        with warnings.catch_warnings(), redirect_stdout(sys.stderr if verbose else io.StringIO()):
            warnings.showwarning = show  # type: ignore[assignment]
            warnings.simplefilter("always", Note)
            summary = getattr(forte_ray, command)(**arguments)
    except InputError as error:
        _tell(f"forte-ray: {error}")
        return _GATE["broken"] if gate and isinstance(error, AllFailed) else 2
    except OSError as error:
        if verbose:
            raise
        _tell(f"forte-ray: {' '.join([str(error).rstrip('.') + '.', *getattr(error, '__notes__', [])])}")
        return 1
    except KeyboardInterrupt:
        _tell("forte-ray: interrupted. The same command goes on from the finished work.")
        return 1
    if summary is not None:
        try:
            print(_plain(summary), flush=True)
        except BrokenPipeError:  # `head` has seen enough, and the flush at exit would fail too
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if command == "doctor":
        return int(not summary.passed)
    return _GATE.get(summary.status, 0) if gate else 0
