"""A model's own rows, read back so that they can be fitted on again with more."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from forte_ray.columns import ID, NEAR_HASH, ROW, appearance_column, embedding_column, list_array, spread
from forte_ray.errors import DeadEnd
from forte_ray.images.near_hash import COARSE, FINE, SIZE
from forte_ray.index.shard import Shard, Split, Vectors
from forte_ray.index.sharded import ShardedIndex, ShardMaker
from forte_ray.inputs.readers.base import RowReader, conformed, key_of
from forte_ray.typicality.appearance import Early, appearances
from forte_ray.typicality.copies import COPY, LIKENESS
from forte_ray.typicality.scorer import Scorer
from forte_ray.typicality.splits import GROUP, PICKED, SIDE

_AT_ONCE = 1024
_NO_HASH = bytes(COARSE + FINE + SIZE)
_SAME_IMAGE = 0.1  # of the distance to the next calibration row


class Earlier(NamedTuple):
    """The model that is being extended."""

    scorer: Scorer
    fingerprint: str | None  # None if it was never saved
    fair: bool  # the new rows are a fair sample of their source

    def lineage(self, added: int) -> dict[str, Any]:
        """For the new model's provenance."""
        return {
            "extends": [*self.scorer.ancestors, *filter(None, [self.fingerprint])],
            "added": added,
            "picked": self.scorer.picked + (0 if self.fair else added),
            "earlier_images": self.scorer.origins,
        }


def extras_of(
    keys: pa.Table, table: pa.Table, early: Early | None, wanted: np.ndarray
) -> dict[str, np.ndarray]:
    """What a shard keeps of these rows besides their vectors. Only the ``wanted`` rows keep their appearance."""
    hashes = b"".join(near or _NO_HASH for near in keys[LIKENESS].to_pylist())
    extras = {
        "keys": np.column_stack([keys[name].to_numpy() for name in (COPY, GROUP)]),
        "hashes": np.frombuffer(hashes, np.uint8).reshape(len(keys), len(_NO_HASH)),
    }
    if early:
        extras["seen"] = np.isin(table[ROW].to_numpy(), wanted)
        extras["appearance"] = appearances(table.filter(extras["seen"]), early[0], sum(early[1]))[1]
    return extras


def mark_picked(shard: Shard, rows: np.ndarray) -> None:
    shard.extras["picked"] = np.isin(shard.members.rows, rows)


def rows_of(shard: Shard, schema: pa.Schema, early: Early | None) -> Iterator[pa.Table]:
    """Its members as rows of embeddings, with SETTLED. Format version 1 has no extras."""
    members, extras = shard.members, shard.extras
    keys = extras.get("keys")
    places = np.cumsum(extras["seen"]) - 1 if early else members.rows
    for start in range(0, len(members.rows), _AT_ONCE):
        own = slice(start, start + _AT_ONCE)
        columns = {ID: pa.array(shard.ids[own], pa.string()), SIDE: pa.array(members.sides[own])}
        for encoder, vectors in shard.vectors(members.rows[own])[1].items():
            columns[embedding_column(encoder)] = list_array(vectors)
        columns[PICKED] = pa.array(extras.get("picked", np.zeros(len(places), bool))[own])
        if keys is None:
            columns[GROUP] = pa.array(members.groups[own])
        else:
            columns |= {COPY: pa.array(keys[own, 0]), GROUP: pa.array(keys[own, 1])}
            hashes = [row.tobytes().hex() if row.any() else None for row in extras["hashes"][own]]
            columns[NEAR_HASH] = pa.array(hashes, pa.string())
        if early:
            seen = extras["seen"][own]
            columns[appearance_column(early[0])] = spread(
                list_array(extras["appearance"][places[own][seen]]), seen
            )
        yield conformed(columns, schema)


@dataclass(frozen=True)
class StoredRows(RowReader):
    """One shard of a model's folder."""

    load: ShardMaker
    name: str  # of the model and the shard
    rows: int
    early: Early | None

    @property
    def count(self) -> int:
        return self.rows

    def units(self) -> Sequence[tuple[int, int]]:
        return [(key_of(self.name), self.rows)]

    def read(self, schema: pa.Schema) -> Iterator[pa.Table]:
        return rows_of(self.load(), schema, self.early)


def require_unseen(index: ShardedIndex, new: Iterable[tuple[pa.Table, Vectors]]) -> None:
    """For a model without hashes. A calibration row that is also fitted on would make ordinary images look odd."""
    for table, vectors in new:
        first = next(iter(vectors))
        near = index.search(Split.CALIBRATION, {first: vectors[first]}, 2, own_rows=table[ROW].to_numpy())[
            first
        ]
        if len(known := np.flatnonzero(near.values[:, 0] <= _SAME_IMAGE * near.values[:, 1])):
            raise DeadEnd(
                f"{table[ID][known[0]]} is in the model already, as {near.ids[known[0]]}, and a model of format "
                "version 1 can't count such copies once. Give only new images, or fit on all of them afresh."
            )
