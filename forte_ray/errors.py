"""How the product tells its user that something is wrong, or worth knowing."""

import numbers
import warnings
from collections.abc import Collection, Iterable

LEAST_SHARE = 1e-300  # its inverse is still finite


class InputError(ValueError):
    """The user's input or options can't be used. The message names the cause and the cure."""


class DeadEnd(InputError):
    """The same command can never finish, so what it has written is of no use."""


class EmptySource(InputError):
    """It holds no image and no row."""


class AllFailed(InputError):
    """It has rows, and none could be used."""


class TooLarge(InputError):
    """A request is past one of the server's limits."""


class SourceChanged(InputError):
    def __init__(self, file: object) -> None:
        super().__init__(file)

    def __str__(self) -> str:
        return f"{self.args[0]} changed while it was being read. Run the command again once it is complete."


class FolderInUse(InputError):
    """Another command is writing to the output folder."""


class MachineFault(OSError):
    """A machine can't do its share of the work, and would fail again."""


class Unreadable(Exception):
    """One image or file can't be used. The message is its row's ``error``."""


class Note(UserWarning):
    """The work goes on, but the result may not mean what the user expects."""


def note(message: str) -> None:
    warnings.warn(message, Note, stacklevel=2)


def listed(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"


def first_line(error: BaseException) -> str:
    """What another library said, short enough to quote."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")


def require_count(name: str, value: int | None, least: int = 1) -> None:
    if value is not None and (not isinstance(value, numbers.Integral) or value < least):
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def require_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {listed(choices)}, not {value!r}.")


def require_share(name: str, value: float) -> None:
    if not LEAST_SHARE <= value < 1:
        raise InputError(f"{name} must be between 0 and 1, not {value}.")
