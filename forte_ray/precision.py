"""The precisions that embeddings are computed in."""

from enum import StrEnum


class Precision(StrEnum):
    FLOAT32 = "float32"
    BFLOAT16 = "bfloat16"
    FLOAT16 = "float16"
    INT8 = "int8"
    MIXED = "mixed"  # of stored embeddings whose files differ. No encoder runs in it.


def same_precision(one: Precision | None, other: Precision | None) -> bool:
    """Return whether nothing is known that tells two roundings apart. None stands for some floating point."""
    if Precision.MIXED in (one, other):
        return False
    return one == other or (None in (one, other) and Precision.INT8 not in (one, other))


def precision_to_run(recorded: Precision | None, asked: str) -> str:
    """Return what an encoder is told. Where none is recorded, that is the user's option, which may be ``auto``."""
    return asked if recorded in (None, Precision.MIXED) else str(recorded)
