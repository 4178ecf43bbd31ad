"""The view of patches, which finds what is odd in one small place, and says where that is."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image
from scipy import ndimage

from forte_ray.columns import patches_column, to_matrix
from forte_ray.detection.heads import SureDefects, surely
from forte_ray.detection.tails import neg_log_survival, steepened, tail_of
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.schema.patch_bank import MAPS, MEASURES
from forte_ray.schema.properties import parse_properties, property_texts

# What is added to the score of each of MAPS, and so decides its share of the false alarms.
_AMONG_VARIED = np.array([-3.0, 1.5, -2.0])
_AMONG_ALIKE = np.array([7.0, 2.0, 4.0])
# Among varied pictures, some patch always stirs a head, and some pictures have real writing. So a head's score is
# capped by a line through its output. That reaches the usual threshold only for what is nearly as plain as its own
# examples, and rare among the trusted pictures. Otherwise it would take most false alarms from the other views.
_PLAIN_MARK, _RARE_MARK = 0.68, 0.015  # an output, and a share
_USUAL_THRESHOLD, _MARK_SLOPE = 5.3, 14
_COARSE_HANDICAP = 3  # A mark that fills much of a picture is found by the other views.
_MOST_DETAIL = 1 / 3  # of the picture. What is odd in more of it is no detail.
_REGION_LEVEL = 0.7  # of the way from a heat map's median to its peak


def offsets_for(lead: float) -> np.ndarray:
    """Return what is added to each map's score. ``lead`` is 0 for varied pictures, and 1 for parts."""
    return (1 - lead) * _AMONG_VARIED + lead * _AMONG_ALIKE


def measures_in(table: pa.Table, encoder: str) -> np.ndarray:
    """Return the rows' (n, MEASURES) values, with NaN for rows that lack them."""
    measures = np.full((len(table), len(MEASURES)), np.nan)
    if patches_column(encoder) in table.column_names:
        column = table[patches_column(encoder)]
        present = pc.list_value_length(column).fill_null(0).to_numpy() >= len(MEASURES)
        measures[present] = to_matrix(pc.list_slice(column, 0, len(MEASURES)).filter(present), len(MEASURES))
    return np.where(np.isfinite(measures).all(axis=1, keepdims=True), measures, np.nan)


def tails_of(measures: np.ndarray) -> np.ndarray:
    """Return for each map the tail of some training rows' values, and then the value that few of them pass."""
    return np.array(
        [[*tail_of(values), np.quantile(values, 1 - _RARE_MARK)] for values in measures.T[: len(MAPS)]]
    )


class Details(NamedTuple):
    """Each has a value for each row."""

    scores: np.ndarray  # minus infinity for a row whose patches were not measured
    are_small: np.ndarray  # what is odd lies in a small part of the picture
    stand_out: np.ndarray  # among parts, some patch is odder than ordinary ones get
    marks: SureDefects


@dataclass(frozen=True)
class PatchView:
    encoder: str
    grid: tuple[int, int]  # the rows and columns of patches
    lead: float  # from 0 to 1, by how well the bank finds blemishes in the trusted set
    coarseness: float  # from 0 to 1, by how far its pictures are too small to hold a small mark
    tails: np.ndarray  # as ``tails_of`` gives them

    @classmethod
    def of(cls, spec: EncoderSpec, tails: np.ndarray) -> Self:
        assert spec.patch_grid and spec.bank
        lead, coarseness = spec.bank.arrays["weights"].tolist()
        return cls(spec.name, spec.patch_grid, lead, coarseness, tails)

    @property
    def leads(self) -> bool:
        """Whether it decides most flags, as it does among parts."""
        return self.lead > 0.5

    def details(self, measures: np.ndarray) -> Details:
        values, extents = np.nan_to_num(measures[:, : len(MAPS)]), measures[:, len(MAPS)]
        by_map = np.column_stack(
            [neg_log_survival(*pair) for pair in zip(values.T, self.tails[:, :-1], strict=True)]
        )
        among_varied = steepened(by_map) + _AMONG_VARIED
        caps = _USUAL_THRESHOLD + _MARK_SLOPE * (values - np.maximum(self.tails[:, -1], _PLAIN_MARK))
        among_varied[:, 1:] = np.minimum(among_varied, caps)[:, 1:]
        among_varied -= _COARSE_HANDICAP * self.coarseness
        terms = (1 - self.lead) * among_varied + self.lead * (by_map + _AMONG_ALIKE)
        scores = np.logaddexp.reduce(terms, axis=1)
        # Varied pictures are full of what a head takes for a blemish.
        named = slice(1, None if self.leads else 2)
        marks = surely(MAPS[named], values[:, named], self.tails[named, :-1], 1)
        scores = np.where(np.isnan(extents), -np.inf, scores)
        return Details(scores, extents <= _MOST_DETAIL, self.leads & (extents > 0), marks)

    def heat_maps(self, table: pa.Table, wanted: np.ndarray) -> list[np.ndarray | None]:
        """Return each wanted row's map on the grid, if it has one. Few ordinary pictures have a patch above 0."""
        if patches_column(self.encoder) not in table.column_names:
            return [None] * wanted.sum()
        rows = table[patches_column(self.encoder)].filter(wanted).to_numpy()
        length = len(MEASURES) + self.grid[0] * self.grid[1]
        return [
            row[len(MEASURES) :].reshape(self.grid)
            if row is not None and len(row) == length and np.isfinite(row).all()
            else None
            for row in rows
        ]

    def at_full_size(self, table: pa.Table) -> list[np.ndarray | None]:
        """Return each row's map with its picture's height and width."""
        properties = parse_properties(property_texts(table)).to_pylist()
        maps = self.heat_maps(table, np.ones(len(table), bool))
        return [
            None if heat is None else _stretched(heat, about)
            for heat, about in zip(maps, properties, strict=True)
        ]


def _stretched(heat: np.ndarray, properties: Mapping[str, Any]) -> np.ndarray:
    """A picture's size is the stored one, and its aspect the upright one. They disagree if it is stored on its side."""
    width, height = properties["width"], properties["height"]
    is_turned = (properties["aspect"] - 1) * (width - height) < 0 and properties["pixel_spacing"] is None
    size = (height, width) if is_turned else (width, height)
    return np.array(Image.fromarray(heat).resize(size, Image.Resampling.BILINEAR))


def region_of(heat: np.ndarray) -> list[float]:
    """Return the left, top, right and bottom of the warm patches around a map's peak, as shares of the picture."""
    level = (1 - _REGION_LEVEL) * np.median(heat) + _REGION_LEVEL * heat.max()
    parts, _ = ndimage.label(heat >= min(level, heat.max()), np.ones((3, 3)))
    rows, columns = np.nonzero(parts == parts.flat[heat.argmax()])
    edges = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
    return (edges / np.tile(heat.shape[::-1], 2)).round(4).tolist()
