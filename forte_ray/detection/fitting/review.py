"""What a user has said of some rows, for ``fit`` to act on: which to leave out, and which to learn to flag."""

import functools
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import ID, VOLUME
from forte_ray.detection.fitting.sides import STORED_VOLUME
from forte_ray.detection.row_keys import SIDE
from forte_ray.errors import DeadEnd, InputError
from forte_ray.notes import note
from forte_ray.sources.runs.id_lists import comparable

LEFT_OUT_AS = "__left_out_as"  # the name by which the row is left out, or null
IS_REJECTED = "__is_rejected"


def _no_names() -> pa.Array:
    return pa.array([], pa.large_string())


@dataclass(frozen=True)
class Review:
    left_out: pa.Array = field(
        default_factory=_no_names
    )  # ids of images or of scans, as ``comparable`` gives them
    rejected: pa.Array = field(default_factory=_no_names)  # the same, of new rows

    @classmethod
    def leaving_out(cls, ids: Any) -> Self:
        """Return the review that leaves out some ids, which may be in any collection or column."""
        values = ids.to_pylist() if isinstance(ids, pa.Array | pa.ChunkedArray) else ids
        if isinstance(values, str) or not isinstance(values, Collection) or not len(values):
            raise InputError("ids must be a list of at least one id.")
        return cls(left_out=comparable(pa.chunked_array([list(map(str, values))])))

    def columns(self, table: pa.Table) -> dict[str, pa.Array]:
        """Return LEFT_OUT_AS and IS_REJECTED for these rows."""
        names = [
            comparable(table[name]) for name in (ID, VOLUME, STORED_VOLUME) if name in table.column_names
        ]
        listed = [pc.if_else(pc.is_in(name, self.left_out), name, None) for name in names]
        is_rejected = functools.reduce(pc.or_, (pc.is_in(name, self.rejected) for name in names))
        if SIDE in table.column_names:
            is_rejected = pc.and_(is_rejected, table[SIDE].is_null())
        return {LEFT_OUT_AS: pc.coalesce(*listed), IS_REJECTED: is_rejected}

    def check_names(self, keys: pa.Table) -> None:
        """Warn of names that no row has, and refuse a list that has only those."""
        unknown = self.left_out.filter(pc.invert(pc.is_in(self.left_out, keys[LEFT_OUT_AS].combine_chunks())))
        if not len(unknown):
            return
        if len(unknown) == len(self.left_out):
            raise DeadEnd(
                f"None of the ids to leave out is among the trusted images. The first is {unknown[0].as_py()!r}. Give "
                "ids as the report of this set has them."
            )
        note(
            "unknown_ids",
            f"{len(unknown):,} of the ids to leave out are not among the trusted images, such as "
            f"{unknown[0].as_py()!r}.",
        )


def is_named(keys: pa.Table) -> np.ndarray:
    """Return a mask of the rows that are left out or rejected by name."""
    return keys[LEFT_OUT_AS].is_valid().to_numpy() | keys[IS_REJECTED].to_numpy()
