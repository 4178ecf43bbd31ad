"""How a command runs, as opposed to what it computes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from forte_ray.columns import ERROR, ID
from forte_ray.encoders.catalogue import PRECISIONS
from forte_ray.errors import InputError, require_choice, require_count
from forte_ray.forms import require_types

ENCODER_PLANS = ("auto", "pools", "shared")


class RunOptions(TypedDict, total=False):
    """The keywords that every command takes. docs/commands.md describes them."""

    address: str | None
    batch_size: int | None
    precision: str
    encoder_plan: str
    gpus_per_actor: float | None
    progress: bool
    verbose: bool


@dataclass(frozen=True)
class Options:
    address: str | None = None
    batch_size: int | None = None
    precision: str = "auto"
    encoder_plan: str = "auto"
    gpus_per_actor: float | None = None
    progress: bool = True
    verbose: bool = False

    def __post_init__(self) -> None:
        require_types(Options, vars(self))
        require_count("batch size", self.batch_size)
        require_choice("precision", self.precision, PRECISIONS)
        require_choice("encoder plan", self.encoder_plan, ENCODER_PLANS)
        if self.gpus_per_actor and not 0.01 <= self.gpus_per_actor <= 1:
            raise InputError(f"GPUs per actor must be 0, or from 0.01 to 1, not {self.gpus_per_actor}.")


def kept_columns(names: str | Sequence[str], written: Sequence[str]) -> list[str]:
    """The source's columns to carry to an output that also has the columns ``written``."""
    parts = [name.strip() for name in names.split(",")] if isinstance(names, str) else names
    kept = [name for name in dict.fromkeys(parts) if name and name != ID]
    if clashes := [name for name in kept if name in (ERROR, *written)]:
        raise InputError(
            f"Can't keep the column {clashes[0]}: the output has its own. Rename it in the source."
        )
    return kept
