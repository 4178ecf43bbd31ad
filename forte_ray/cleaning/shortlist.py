"""The few rows of a batch that a person gets to see. Their number doesn't grow with the batch."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.cleaning.units import EARLIER_ID
from forte_ray.columns import (
    DEFECT,
    ERROR,
    FOLDER,
    HEAT,
    ID,
    PROPERTIES,
    REGION,
    ROW,
    SUSPECT_GROUP,
    are_parts,
    usable,
    with_columns,
)
from forte_ray.index.hits import ranks
from forte_ray.schema.properties import PROPERTY_COLUMNS, joined_properties
from forte_ray.sources.formats.base import text_array

SHOWN = 0.05  # the share that the report shows as the oddest, if the user drops none

# The first that applies of failed, suspect, flagged, leak, copy, conflict, label, oddest and kept.
KIND = "kind"
TAGS = "tags"  # the names of all the report's lists that the row is in
FILED_AS = "__filed_as"  # its class, as ``Classes`` gives it
LABELS = "labels"  # the row's folder and the user's columns, as text
ORDER = "__order"

MOST_LISTED = 10_000
NEAREST_KEPT = 2000  # of the other rows, those with the highest scores
DRAWN = 200  # at random
_FIRST = ("suspect", "oddest", "label", "leak")  # so many of these are listed for each row of another kind:
_PREFERENCE = 8
LONGEST_LABEL = 200
_SHOWN = (
    *("keep", "reason", DEFECT, REGION, HEAT, "score", "p_value", SUSPECT_GROUP, ERROR, FILED_AS),
    *("nearest_id", "copy_of", "leak_of", "suggested_label", "label_score", EARLIER_ID),
)


def random_order(table: pa.Table) -> np.ndarray:
    """Return a uniform uint64 for each row, which depends on its number alone."""
    mixed = table[ROW].to_numpy().astype(np.uint64) + np.uint64(1)
    for factor in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93):
        mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(factor)
    return mixed


@dataclass(frozen=True)
class Lowest:
    """Of all the rows that are added up, those that are lowest in ORDER, in that order."""

    table: pa.Table
    most: int

    @classmethod
    def of(cls, table: pa.Table, most: int) -> Self:
        return cls(table.take(np.lexsort([table[name].to_numpy() for name in (ROW, ORDER)])[:most]), most)

    @classmethod
    def drawn(cls, table: pa.Table, most: int) -> Self:
        """Return a random sample."""
        return cls.of(table.append_column(ORDER, [random_order(table)]), most)

    def __add__(self, other: Self) -> Self:
        return self.of(pa.concat_tables([self.table, other.table]), self.most)


def label_names(passthrough: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([FOLDER, *passthrough]))


def labels_of(table: pa.Table, columns: Mapping[str, str]) -> pa.Array:
    """Return a list of labels for each row. ``columns`` maps each of the user's names to the table's."""
    ids = table[ID].combine_chunks()
    texts = {FOLDER: pc.struct_field(pc.extract_regex(ids, r"(?s)^(?P<folder>.+)[/#][^/#]*$"), FOLDER)}
    texts |= {name: text_array(table[column].combine_chunks()) for name, column in columns.items()}
    ends = (pc.utf8_slice_codeunits(text, -LONGEST_LABEL).to_pylist() for text in texts.values())
    return pa.array(zip(*ends, strict=True), pa.list_(pa.string()))


def _are_plain_junk(table: pa.Table) -> np.ndarray:
    return (table[KIND].to_numpy() == "oddest") & table[DEFECT].is_valid().to_numpy()


def _in_turn(table: pa.Table) -> np.ndarray:
    """Return the places of the rows to list. Each kind, group and reason gives its highest score in turn."""
    kinds, reasons = (
        pc.rank(table[name].fill_null(""), tiebreaker="dense").to_numpy().astype(np.int64)
        for name in (KIND, "reason")
    )
    strata = (table[SUSPECT_GROUP].fill_null(0).to_numpy() * 16 + kinds) * 16 + reasons
    rows, scores = table[ROW].to_numpy(), table["score"].fill_null(0).to_numpy()
    if "label_score" in table.column_names:
        scores = np.where(table[KIND].to_numpy() == "label", table["label_score"].to_numpy(), scores)
    order = np.lexsort((rows, -scores, ~_are_plain_junk(table), strata))
    first = pc.is_in(table[KIND], pa.array(_FIRST)).to_numpy()[order]
    turns = ranks(strata[order]) * np.where(first, 1, _PREFERENCE)
    return order[np.lexsort((rows[order], turns))[:MOST_LISTED]]


@dataclass(frozen=True)
class Shortlist:
    notable: pa.Table  # rows of any KIND but kept, the most telling first
    nearest_kept: Lowest
    drawn: Lowest  # from all rows that have a score
    totals: Counter[str]  # for each tag, of all the rows but scans' slices

    @classmethod
    def of(
        cls,
        table: pa.Table,
        results: Mapping[str, pa.Array],
        tags: Mapping[str, np.ndarray],
        columns: Mapping[str, str],
    ) -> Self:
        """Pick the rows to show from one table. ``results`` has KIND, and those of ``_SHOWN`` that there are.

        ``tags`` has a mask for each of the report's lists. Slices get no tags, since a report lists their scans.
        """
        shown = pa.table({ROW: table[ROW], ID: table[ID], ERROR: table[ERROR], **results})
        shown = shown.select([name for name in (ROW, ID, KIND, *_SHOWN) if name in shown.column_names])
        keep = shown["keep"].to_numpy()
        is_image = ~are_parts(table)
        names = np.array([*tags, "kept", "dropped"])
        masks = np.column_stack([*tags.values(), keep, ~keep]) & is_image[:, None]
        measured = table.select([name for name in PROPERTY_COLUMNS if name in table.column_names])

        def described(rows: pa.Table) -> pa.Table:
            places = pc.index_in(rows[ROW], table[ROW].combine_chunks())
            labels = labels_of(table.select([*{ID, *columns.values()}]).take(places), columns)
            of_rows = pa.array(
                [names[mask].tolist() for mask in masks[places.to_numpy()]], pa.list_(pa.string())
            )
            properties = (
                joined_properties(measured.take(places))
                if measured.num_columns
                else pa.nulls(len(rows), pa.string())
            )
            return with_columns(rows, {LABELS: labels, TAGS: of_rows, PROPERTIES: properties})

        is_plain = pc.equal(shown[KIND], "kept").to_numpy()
        notable = shown.filter(~is_plain)
        kept = shown.filter(is_plain & is_image)
        nearest = Lowest.of(kept.append_column(ORDER, pc.negate(kept["score"])), NEAREST_KEPT)
        drawn = Lowest.drawn(shown.filter(usable(shown)), DRAWN)
        return cls(
            described(notable.take(_in_turn(notable))),
            Lowest(described(nearest.table), NEAREST_KEPT),
            Lowest(described(drawn.table), DRAWN),
            Counter(dict(zip(names.tolist(), masks.sum(axis=0).tolist(), strict=True))),
        )

    @property
    def holds_all(self) -> bool:
        return (
            len(self.notable) + len(self.nearest_kept.table) == self.totals["kept"] + self.totals["dropped"]
        )

    def __add__(self, other: Self) -> Self:
        both = pa.concat_tables([self.notable, other.notable])
        return type(self)(
            both.take(_in_turn(both)),
            self.nearest_kept + other.nearest_kept,
            self.drawn + other.drawn,
            self.totals + other.totals,
        )
