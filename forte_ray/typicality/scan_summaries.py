"""A scan as one row: sums over its slices, which can be taken in parts and added up anywhere."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import (
    CONTRAST,
    ERROR,
    GEOMETRY,
    PATIENT,
    VOLUME,
    Placing,
    list_array,
    to_matrix,
    usable,
)
from forte_ray.inputs.readers.base import text_array
from forte_ray.typicality.appearance import Appearance, appearances
from forte_ray.typicality.space import Space
from forte_ray.typicality.splits import key_of

KEY = "__volume_key"
VALUE = "__by"  # of the column that an audit is broken down by

_SUMS = "__sums"  # the usable slices, and then each view's values summed over them
_TEXTS = (VOLUME, PATIENT, CONTRAST, VALUE, ERROR)


def _texts(table: pa.Table, name: str | None) -> pa.Array:
    return (
        text_array(table[name].combine_chunks())
        if name in table.column_names
        else pa.nulls(len(table), pa.string())
    )


@dataclass(frozen=True)
class Summariser:
    widths: dict[str, int]
    appearance: Appearance | None

    def _widths(self) -> dict[str, int]:
        """Of the appearance, the first two parts: the others vary too much between patients."""
        content, (token, mean, *_) = (
            sum(self.widths.values()),
            self.appearance.parts if self.appearance else (0, 0),
        )
        return {"content": content, "order": content, "token": token, "mean": mean, "extent": 3, "spacing": 2}

    def views(self) -> Iterator[tuple[str, slice]]:
        """The columns of a summary that each has."""
        widths = self._widths()
        for (name, width), stop in zip(widths.items(), np.cumsum([*widths.values()]), strict=True):
            if width:
                yield name, slice(stop - width, stop)

    def sums(self, table: pa.Table, by: str | None = None) -> pa.Table:
        """A row for each volume of these rows. What a usable slice lacks is NaN, and so is its scan's sum."""
        table = table.filter(table[VOLUME].is_valid())
        table, vectors = Space(self.widths, unit_length=True).vectors(table)
        good, width = usable(table), len(Placing._fields)
        content, own = np.hstack(list(vectors.values())), table.filter(good)
        placings = np.full((len(own), width), np.nan)
        if GEOMETRY in own.column_names:
            placed = pc.list_value_length(own[GEOMETRY]).fill_null(0).to_numpy() == width
            placings[placed] = to_matrix(own[GEOMETRY].filter(placed), width)
        widths = self._widths()
        looks = np.full((len(own), widths["token"] + widths["mean"]), np.nan)
        if self.appearance:
            seen, matrix = appearances(own, self.appearance.encoder, sum(self.appearance.parts))
            looks[seen] = matrix[:, : looks.shape[1]]
        # Weighted by half a cosine along the stack, content changes sign when the slices' order is reversed.
        order, sizes = content * np.cos(np.pi * placings[:, :1]), np.log(np.maximum(placings[:, 1:], 1e-6))
        sums = np.zeros((len(table), 1 + sum(widths.values())))
        sums[good] = np.column_stack([np.ones(len(own)), content, order, looks, sizes])
        return _merged(
            pa.table({name: _texts(table, by if name == VALUE else name) for name in _TEXTS}), sums
        )

    def summaries(self, sums: pa.Table) -> tuple[pa.Table, np.ndarray]:
        """From all the sums of some volumes: a row for each, and its means. Those of no usable slice are NaN."""
        width = 1 + sum(self._widths().values())
        merged = _merged(sums.select(_TEXTS), to_matrix(sums[_SUMS], width))
        totals = to_matrix(merged[_SUMS], width)
        means = totals[:, 1:] / np.where(totals[:, :1] > 0, totals[:, :1], np.nan)
        return merged.select(_TEXTS), means.astype(np.float32)

    def of(self, tables: Iterable[pa.Table]) -> tuple[pa.Table, np.ndarray]:
        return self.summaries(pa.concat_tables(map(self.sums, tables)))


def _merged(texts: pa.Table, sums: np.ndarray) -> pa.Table:
    """In the order of their names, each with the first value that it has in each column."""
    others = [name for name in _TEXTS if name != VOLUME]
    firsts = texts.group_by(VOLUME, use_threads=False).aggregate([(name, "first") for name in others])
    firsts = firsts.sort_by(VOLUME)
    totals = np.zeros((len(firsts), sums.shape[1]))
    np.add.at(totals, pc.index_in(texts[VOLUME], firsts[VOLUME].combine_chunks()).to_numpy(), sums)
    keys = pa.array([key_of(name.encode()) for name in firsts[VOLUME].to_pylist()], pa.int64())
    columns = {VOLUME: firsts[VOLUME], **{name: firsts[f"{name}_first"] for name in others}}
    return pa.table({**columns, KEY: keys, _SUMS: list_array(totals)})
