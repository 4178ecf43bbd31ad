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
    SliceGeometry,
    list_array,
    to_matrix,
    usable,
)
from forte_ray.detection.appearance import Appearance, appearances
from forte_ray.detection.row_keys import hash_key
from forte_ray.detection.space import Space
from forte_ray.schema.properties import QUALITY, parse_properties, property_texts
from forte_ray.sources.formats.base import text_array

SLABS = 8
VOLUME_KEY = "__volume_key"
VALUE = "__by"  # of the column that an audit is broken down by
GROUP_VALUE = "__group_value"  # of the column that an audit is grouped by

_SUMS = "__sums"  # for each slab: its usable slices, and then each view's values summed over them
_TEXTS = (VOLUME, PATIENT, CONTRAST, VALUE, GROUP_VALUE, ERROR)


def _texts(table: pa.Table, name: str | None) -> pa.Array:
    return (
        text_array(table[name].combine_chunks())
        if name in table.column_names
        else pa.nulls(len(table), pa.string())
    )


@dataclass(frozen=True)
class Summariser:
    """Reduces the slices of each scan to the means of a few slabs."""

    widths: dict[str, int]
    appearance: Appearance | None
    uses_appearance: bool = True  # if not, its columns are NaN, as for rows that have none

    @property
    def columns(self) -> dict[str, slice]:
        """Where each view lies in a slab's values.

        Only two parts of the appearance are there, since the others vary too much between patients.
        """
        token, mean, *_ = self.appearance.parts if self.appearance else (0, 0)
        widths = {
            "slices": 1,
            "content": sum(self.widths.values()),
            "token": token,
            "mean": mean,
            "extent": 3,
            "spacing": 2,
            "quality": len(QUALITY),  # with 0 where a slice lacks a measure
            "measured": len(QUALITY),  # 1 where it has one
        }
        stops = zip(widths.items(), np.cumsum([*widths.values()]), strict=True)
        return {name: slice(stop - width, stop) for (name, width), stop in stops if width}

    @property
    def width(self) -> int:
        return self.columns["measured"].stop

    def sums(self, table: pa.Table, by: str | None = None, group_by: str | None = None) -> pa.Table:
        """Return a row of sums for each volume among these rows. What a slice lacks is NaN, and so is its slab's
        sum.
        """
        table, vectors = Space(self.widths, unit_length=True).vectors(table.filter(table[VOLUME].is_valid()))
        good = usable(table)
        columns = self.columns
        slices = table.filter(good)
        geometries = np.full((len(slices), len(SliceGeometry._fields)), np.nan)
        if GEOMETRY in slices.column_names:
            has_geometry = (
                pc.list_value_length(slices[GEOMETRY]).fill_null(0).to_numpy() == geometries.shape[1]
            )
            geometries[has_geometry] = to_matrix(slices[GEOMETRY].filter(has_geometry), geometries.shape[1])
        appearance = np.full((len(slices), columns["extent"].start - columns["content"].stop), np.nan)
        if self.appearance and self.uses_appearance:
            has_appearance, matrix = appearances(slices, self.appearance.encoder, self.appearance.parts)
            appearance[has_appearance] = matrix[:, : appearance.shape[1]]
        sizes = np.log(np.maximum(geometries[:, 1:], 1e-6))
        properties = parse_properties(property_texts(slices))
        quality = np.column_stack([properties[name].to_numpy() for name in QUALITY])

        sources = {VALUE: by, GROUP_VALUE: group_by}
        about, scans = _merged(pa.table({name: _texts(table, sources.get(name, name)) for name in _TEXTS}))
        sums = np.zeros((len(about), SLABS, self.width))
        slabs = np.clip(np.nan_to_num(geometries[:, 0]) * SLABS, 0, SLABS - 1).astype(int)
        np.add.at(
            sums,
            (scans[good], slabs),
            np.column_stack(
                [
                    np.ones(len(slices)),
                    *vectors.values(),
                    appearance,
                    sizes,
                    np.nan_to_num(quality),
                    ~np.isnan(quality),
                ]
            ),
        )
        keys = pa.array([hash_key(name.encode()) for name in about[VOLUME].to_pylist()], pa.int64())
        return about.append_column(VOLUME_KEY, keys).append_column(
            _SUMS, list_array(sums.reshape(-1, SLABS * self.width))
        )

    def summaries(self, sums: pa.Table) -> tuple[pa.Table, np.ndarray]:
        """Add up all the sums of some volumes. Return a row for each, and its (SLABS, width) counts and means."""
        about, scans = _merged(sums.select(_TEXTS))
        totals = np.zeros((len(about), SLABS, self.width))
        np.add.at(totals, scans, to_matrix(sums[_SUMS], SLABS * self.width).reshape(-1, SLABS, self.width))
        totals[..., 1:] /= np.maximum(totals[..., :1], 1)
        return about, totals.astype(np.float32)

    def of(self, tables: Iterable[pa.Table]) -> tuple[pa.Table, np.ndarray]:
        return self.summaries(pa.concat_tables(map(self.sums, tables)))


def scan_means(summaries: np.ndarray) -> np.ndarray:
    """Return the (scans, width) means over all of each scan's slices."""
    counts = summaries[..., :1]
    return (counts * summaries).sum(axis=1, dtype=np.float64) / counts.sum(axis=1)


def first_of_each_volume(table: pa.Table) -> pa.Table:
    """Return a row for each volume, in the order of their names, with the first value of each other column."""
    others = [name for name in table.column_names if name != VOLUME]
    firsts = table.group_by(VOLUME, use_threads=False).aggregate([(name, "first") for name in others])
    columns = {name: firsts[f"{name}_first"] for name in others}
    return pa.table({VOLUME: firsts[VOLUME], **columns}).sort_by(VOLUME)


def _merged(texts: pa.Table) -> tuple[pa.Table, np.ndarray]:
    """Return a row for each volume, and the place among those of each given row."""
    about = first_of_each_volume(texts)
    return about, pc.index_in(texts[VOLUME], about[VOLUME].combine_chunks()).to_numpy()
