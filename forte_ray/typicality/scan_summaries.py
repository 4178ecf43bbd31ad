"""A scan as a few slabs along its stack: sums over slices, which can be taken in parts and added up anywhere."""

from collections.abc import Iterable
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

SLABS = 8
KEY = "__volume_key"
VALUE = "__by"  # of the column that an audit is broken down by

_SUMS = "__sums"  # for each slab: its usable slices, and then each view's values summed over them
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

    @property
    def columns(self) -> dict[str, slice]:
        """Of a slab. Of the appearance it has two parts: the others vary too much between patients."""
        token, mean, *_ = self.appearance.parts if self.appearance else (0, 0)
        widths = {
            "slices": 1,
            "content": sum(self.widths.values()),
            "token": token,
            "mean": mean,
            "extent": 3,
            "spacing": 2,
        }
        stops = zip(widths.items(), np.cumsum([*widths.values()]), strict=True)
        return {name: slice(stop - width, stop) for (name, width), stop in stops if width}

    @property
    def _width(self) -> int:
        return self.columns["spacing"].stop

    def sums(self, table: pa.Table, by: str | None = None) -> pa.Table:
        """A row for each volume of these rows. What a usable slice lacks is NaN, and so is its slab's sum."""
        table, vectors = Space(self.widths, unit_length=True).vectors(table.filter(table[VOLUME].is_valid()))
        good, columns = usable(table), self.columns
        own = table.filter(good)
        placings = np.full((len(own), len(Placing._fields)), np.nan)
        if GEOMETRY in own.column_names:
            placed = pc.list_value_length(own[GEOMETRY]).fill_null(0).to_numpy() == placings.shape[1]
            placings[placed] = to_matrix(own[GEOMETRY].filter(placed), placings.shape[1])
        looks = np.full((len(own), columns["extent"].start - columns["content"].stop), np.nan)
        if self.appearance:
            seen, matrix = appearances(own, self.appearance.encoder, sum(self.appearance.parts))
            looks[seen] = matrix[:, : looks.shape[1]]
        sizes = np.log(np.maximum(placings[:, 1:], 1e-6))

        about, scans = _merged(
            pa.table({name: _texts(table, by if name == VALUE else name) for name in _TEXTS})
        )
        sums = np.zeros((len(about), SLABS, self._width))
        slabs = np.clip(np.nan_to_num(placings[:, 0]) * SLABS, 0, SLABS - 1).astype(int)
        np.add.at(
            sums, (scans[good], slabs), np.column_stack([np.ones(len(own)), *vectors.values(), looks, sizes])
        )
        keys = pa.array([key_of(name.encode()) for name in about[VOLUME].to_pylist()], pa.int64())
        return about.append_column(KEY, keys).append_column(
            _SUMS, list_array(sums.reshape(-1, SLABS * self._width))
        )

    def summaries(self, sums: pa.Table) -> tuple[pa.Table, np.ndarray]:
        """From all the sums of some volumes: a row for each, and its (SLABS, width) counts and means."""
        about, scans = _merged(sums.select(_TEXTS))
        totals = np.zeros((len(about), SLABS, self._width))
        np.add.at(totals, scans, to_matrix(sums[_SUMS], SLABS * self._width).reshape(-1, SLABS, self._width))
        totals[..., 1:] /= np.maximum(totals[..., :1], 1)
        return about, totals.astype(np.float32)

    def of(self, tables: Iterable[pa.Table]) -> tuple[pa.Table, np.ndarray]:
        return self.summaries(pa.concat_tables(map(self.sums, tables)))


def whole(summaries: np.ndarray) -> np.ndarray:
    """(scans, width): the means over all of each scan's slices."""
    counts = summaries[..., :1]
    return (counts * summaries).sum(axis=1, dtype=np.float64) / counts.sum(axis=1)


def _merged(texts: pa.Table) -> tuple[pa.Table, np.ndarray]:
    """A row for each volume in the order of their names, with its first values; and each given row's place there."""
    others = [name for name in _TEXTS if name != VOLUME]
    firsts = texts.group_by(VOLUME, use_threads=False).aggregate([(name, "first") for name in others])
    about = pa.table({VOLUME: firsts[VOLUME], **{name: firsts[f"{name}_first"] for name in others}}).sort_by(
        VOLUME
    )
    return about, pc.index_in(texts[VOLUME], about[VOLUME].combine_chunks()).to_numpy()
