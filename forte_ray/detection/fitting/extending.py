"""A model's own rows, read back so that they can be fitted on again with more."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import (
    ID,
    NEAR_HASH,
    PROPERTIES,
    ROW,
    VOLUME,
    appearance_column,
    embedding_column,
    list_array,
    patches_column,
    spread,
)
from forte_ray.dedup.clusters import COPY, PERCEPTUAL_HASH
from forte_ray.detection.appearance import AppearanceSpec, appearances
from forte_ray.detection.fitting.examples import Examples
from forte_ray.detection.fitting.sides import STORED_LABEL, STORED_VOLUME
from forte_ray.detection.provenance import Provenance
from forte_ray.detection.row_keys import GROUP, PICKED, SIDE
from forte_ray.detection.scorer import Scorer
from forte_ray.encoders.catalogue import parse_encoders
from forte_ray.errors import DeadEnd, InputError
from forte_ray.images.perceptual_hash import COARSE, FINE, SIZE
from forte_ray.index.shard import Shard, Side, Vectors
from forte_ray.index.sharded import ShardedIndex, ShardMaker
from forte_ray.options.base import Names
from forte_ray.options.shared import FitSettings
from forte_ray.schema.properties import property_texts
from forte_ray.sources.formats.base import RowReader, conformed, key_of

LabelReader = Callable[[pa.Table], Sequence[str | None]]

_AT_ONCE = 1024
_NO_HASH = bytes(COARSE + FINE + SIZE)
_SAME_IMAGE = 0.1  # of the distance to the next calibration row


class EarlierModel(NamedTuple):
    """The model that is being extended."""

    scorer: Scorer
    fingerprint: str | None  # None if it was never saved
    fair: bool  # the new rows are a fair sample of their source
    examples: Examples

    def with_lineage(self, provenance: Provenance, added: int) -> Provenance:
        """Return the new model's provenance, with what it has from this one."""
        before = self.scorer.provenance
        return replace(
            provenance,
            extends=[*before.extends, *filter(None, [self.fingerprint])],
            added=added,
            picked=before.picked + (0 if self.fair else added),
            earlier_images=before.origins,
            left_out=before.left_out + provenance.left_out,
            rejected=before.rejected + provenance.rejected,
            measures_images=before.measures_images,
            has_labels=before.has_labels or provenance.has_labels,
            has_hashes=before.has_hashes,
        )

    def without_hashes(self) -> "EarlierModel":
        """Return the model as one whose rows can't be known again by their exact hashes."""
        provenance = replace(self.scorer.provenance, has_hashes=False)
        return self._replace(scorer=replace(self.scorer, provenance=provenance))

    def inherited(self, settings: FitSettings, encoders: Names | None = None) -> FitSettings:
        """Return the settings with this model's in their place. One that is neither its nor the default is refused."""
        scorer = self.scorer
        defaults = FitSettings()
        inherited = {
            "detector": scorer.detector.name,
            "k": scorer.k,
            "index": scorer.provenance.index,
            "copies": scorer.provenance.copies,
            "appearance": bool(scorer.appearance),
            "patches": bool(scorer.patches),
            "slices": scorer.provenance.slices,
            "bit_depth": next((spec.bit_depth for spec in scorer.specs.values()), None),
        }
        changed = [
            name
            for name, value in inherited.items()
            if getattr(settings, name) not in (value, getattr(defaults, name))
        ]
        if encoders is not None and list(parse_encoders(encoders)) != list(scorer.space.widths):
            changed.append("encoders")
        if changed:
            raise InputError(
                f"A model that is extended keeps its {changed[0]}. Leave that option out, or fit afresh."
            )
        return FitSettings(**settings.shared_with(FitSettings, **inherited))


def extras_of(
    keys: pa.Table,
    table: pa.Table,
    appearance_spec: AppearanceSpec | None,
    wanted: np.ndarray,
    labels_of: LabelReader | None,
) -> dict[str, np.ndarray]:
    """Return what a shard keeps of these rows besides their vectors. Only the ``wanted`` rows keep their appearance."""
    hashes = b"".join(near or _NO_HASH for near in keys[PERCEPTUAL_HASH].to_pylist())
    extras = {
        "keys": np.column_stack([keys[name].to_numpy() for name in (COPY, GROUP)]),
        "hashes": np.frombuffer(hashes, np.uint8).reshape(len(keys), len(_NO_HASH)),
        "properties": _as_bytes(property_texts(table)),
        "volumes": _as_bytes(_volumes_of(table)),
    }
    labels = pa.array(labels_of(table) if labels_of else [None] * len(table), pa.string())
    if STORED_LABEL in table.column_names:
        labels = pc.if_else(table[SIDE].is_valid(), table[STORED_LABEL], labels)
    extras["labels"] = _as_bytes(labels)
    if appearance_spec:
        extras["seen"] = np.isin(table[ROW].to_numpy(), wanted)
        extras["appearance"] = appearances(table.filter(extras["seen"]), *appearance_spec)[1]
    return extras


def _volumes_of(table: pa.Table) -> pa.ChunkedArray:
    columns = [
        table[name].cast(pa.string()) for name in (VOLUME, STORED_VOLUME) if name in table.column_names
    ]
    return pc.coalesce(pa.chunked_array([pa.nulls(len(table), pa.string())]), *columns)


def _as_bytes(texts: pa.ChunkedArray) -> np.ndarray:
    """Return texts in a form that is saved without pickle. ``Shard.texts`` reads them."""
    return np.array(texts.cast(pa.binary()).fill_null(b"").to_pylist(), bytes)


def mark_picked(shard: Shard, rows: np.ndarray) -> None:
    shard.extras["picked"] = np.isin(shard.members.rows, rows)


def rows_of(shard: Shard, schema: pa.Schema, appearance_spec: AppearanceSpec | None) -> Iterator[pa.Table]:
    """Yield a shard's rows as embeddings, with the columns of EARLIER_SIDES. Format version 1 has no extras."""
    members, extras = shard.members, shard.extras
    keys = extras.get("keys")
    places = np.cumsum(extras["seen"]) - 1 if appearance_spec else members.rows
    for start in range(0, len(members.rows), _AT_ONCE):
        block = slice(start, start + _AT_ONCE)
        columns = {ID: pa.array(shard.ids[block], pa.string()), SIDE: pa.array(members.sides[block])}
        for encoder, vectors in shard.vectors(members.rows[block])[1].items():
            columns[embedding_column(encoder)] = list_array(vectors)
        columns[PICKED] = pa.array(extras.get("picked", np.zeros(len(places), bool))[block])
        columns[PROPERTIES] = shard.texts("properties", block)
        columns[STORED_VOLUME] = shard.texts("volumes", block)
        columns[STORED_LABEL] = shard.texts("labels", block)
        if keys is None:
            columns[GROUP] = pa.array(members.groups[block])
        else:
            columns |= {COPY: pa.array(keys[block, 0]), GROUP: pa.array(keys[block, 1])}
            hashes = [row.tobytes().hex() if row.any() else None for row in extras["hashes"][block]]
            columns[NEAR_HASH] = pa.array(hashes, pa.string())
        if appearance_spec:
            seen = extras["seen"][block]
            columns[appearance_column(appearance_spec.encoder)] = spread(
                list_array(extras["appearance"][places[block][seen]]), seen
            )
            if "patches" in extras:
                columns[patches_column(appearance_spec.encoder)] = list_array(extras["patches"][block])
        yield conformed(columns, schema)


@dataclass(frozen=True)
class StoredRows(RowReader):
    """Reads the rows of one shard of a model's folder."""

    load: ShardMaker
    name: str  # of the model and the shard
    rows: int
    appearance_spec: AppearanceSpec | None

    @property
    def count(self) -> int:
        return self.rows

    def units(self) -> Sequence[tuple[int, int]]:
        return [(key_of(self.name), self.rows)]

    def read(self, schema: pa.Schema) -> Iterator[pa.Table]:
        return rows_of(self.load(), schema, self.appearance_spec)


def require_unseen(index: ShardedIndex, new: Iterable[tuple[pa.Table, Vectors]]) -> None:
    """Refuse new rows that are calibration rows already, for a model whose hashes can't tell them.

    A calibration row that is also fitted on would make ordinary images look odd.
    """
    for table, vectors in new:
        first = next(iter(vectors))
        rows = table[ROW].to_numpy()
        near = index.search(Side.CALIBRATION, {first: vectors[first]}, 2, own_rows=rows)[first]
        if len(known := np.flatnonzero(near.values[:, 0] <= _SAME_IMAGE * near.values[:, 1])):
            raise DeadEnd(
                f"{table[ID][known[0]]} is in the model already, as {near.ids[known[0]]}, and hashes of "
                "different releases can't show that. Give only new images, or fit on all of them afresh."
            )
