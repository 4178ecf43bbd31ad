"""The first step of ``fit``: check the trusted rows, count each image once, and split them in three."""

import functools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from forte_ray.columns import (
    CONTRAST,
    ERROR,
    GEOMETRY,
    HAS_DAMAGED_COPY,
    ID,
    PATIENT,
    ROW,
    VOLUME,
    appearance_column,
    have_damaged_copies,
    usable,
    with_columns,
)
from forte_ray.dedup.clusters import COPY
from forte_ray.dedup.confirmation import confirmed_places
from forte_ray.detection.appearance import TRAINING_ROWS, AppearanceSpec, appearances
from forte_ray.detection.centres import MOST_CLUSTERED
from forte_ray.detection.fitting.examples import MOST_EXAMPLES
from forte_ray.detection.fitting.extending import EarlierModel
from forte_ray.detection.fitting.review import IS_REJECTED, Review, is_named
from forte_ray.detection.fitting.sides import deal, deal_further
from forte_ray.detection.row_keys import GROUP, PICKED, SIDE, propose_copies, row_keys
from forte_ray.detection.space import Space
from forte_ray.errors import DeadEnd, InputError
from forte_ray.executor import Executor
from forte_ray.index.shard import Side, TrustedRows
from forte_ray.notes import note
from forte_ray.options.shared import FitSettings
from forte_ray.sources.formats.base import text_array

_HAS_APPEARANCE = "__has_appearance"


@dataclass(frozen=True)
class SplitRows:
    """What ``fit`` knows of the trusted rows before any vector is indexed. The arrays hold ascending row numbers."""

    keys: pa.Table  # a few numbers for each row that was read
    failures: list[dict[str, str]]
    copy_rule: str
    members: TrustedRows
    added: np.ndarray  # the members that an earlier model didn't have
    picked: np.ndarray  # the members that a user accepted, now or earlier
    removed: np.ndarray  # the rows that the user left out or rejected, and their copies
    rejected: np.ndarray
    appearance_spec: AppearanceSpec | None  # the form of the appearance, if every new row has one
    appearance_rows: np.ndarray  # the members that the appearance is fitted on
    accepted_appearances: np.ndarray  # those of them that were picked, and so become further centres
    head_rows: np.ndarray  # the members that heads are fitted on

    def on(self, side: Side) -> np.ndarray:
        return self.members.rows[self.members.sides == side]

    def copy_keys(self, rows: np.ndarray) -> np.ndarray:
        return self.keys[COPY].to_numpy()[np.searchsorted(self.keys[ROW].to_numpy(), rows)]

    def counts(self) -> dict[str, int]:
        """Return how many rows were read, failed, were copies, and went to each side."""
        copies = len(self.keys) - len(self.failures) - len(self.members.rows) - len(self.removed)
        counts = {"read": len(self.keys), "failed": len(self.failures), "skipped": 0, "copies": copies}
        return counts | {side.name.lower(): len(self.on(side)) for side in Side}


def split_rows(
    executor: Executor,
    space: Space,
    appearance_spec: AppearanceSpec | None,
    settings: FitSettings,
    earlier: EarlierModel | None,
    review: Review,
    chosen_rows: np.ndarray | None = None,
) -> SplitRows:
    """Read a few numbers for each row, and deal the distinct images to the sides. No chosen row calibrates."""
    keys_of = functools.partial(
        _keys_of, space=space, group_by=settings.group_by, appearance_spec=appearance_spec, review=review
    )
    keys = executor.gather(keys_of, "Checking")
    review.check_names(keys)
    failures = keys.filter(~usable(keys)).select([ID, ERROR]).to_pylist()
    good = keys.filter(usable(keys))
    proposed, copy_rule = propose_copies(good, settings.copies, settings.k)
    trusted, representatives = _less_the_named(good, confirmed_places(executor, proposed))
    if earlier:
        members = deal_further(trusted, representatives, earlier.fair, settings.k, settings.seed)
        new = good.filter(good[SIDE].is_null())
        picked = np.intersect1d(good[ROW].filter(good[PICKED].fill_null(not earlier.fair)), members.rows)
    else:
        members = _split_usable(trusted, representatives, failures, settings, chosen_rows)
        new = trusted
        picked = members.rows[:0]
    added = np.intersect1d(new[ROW].to_numpy(), members.rows)
    if not len(added) and len(trusted) == len(good):
        raise DeadEnd("There is nothing to add: each of these images has failed, or is in the model already.")

    appearance_spec = appearance_spec and _if_all_have(appearance_spec, new, extending=bool(earlier))
    in_line, accepted = _training_rows(good, members, picked, bool(appearance_spec), settings.seed)
    return SplitRows(
        keys=keys,
        failures=failures,
        copy_rule=copy_rule,
        members=members,
        added=added,
        picked=picked,
        removed=np.setdiff1d(good[ROW], trusted[ROW]),
        rejected=good[ROW].filter(good[IS_REJECTED]).to_numpy(),
        appearance_spec=appearance_spec,
        appearance_rows=np.sort(in_line[:TRAINING_ROWS]),
        accepted_appearances=accepted,
        head_rows=np.sort(in_line[:MOST_EXAMPLES]),
    )


def _less_the_named(keys: pa.Table, representatives: np.ndarray) -> tuple[pa.Table, np.ndarray]:
    """Remove the rows that the user named, with all their copies. Return the rest, and their representatives."""
    stays = ~np.isin(representatives, representatives[is_named(keys)])
    return keys.filter(stays), np.cumsum(stays)[representatives[stays]] - 1


def _keys_of(
    table: pa.Table,
    space: Space,
    group_by: str | None,
    appearance_spec: AppearanceSpec | None,
    review: Review,
) -> pa.Table:
    has_appearance = (
        appearances(table, *appearance_spec)[0] if appearance_spec else np.zeros(len(table), bool)
    )
    keys = with_columns(
        row_keys(table, space, group_by),
        {
            _HAS_APPEARANCE: has_appearance,
            HAS_DAMAGED_COPY: have_damaged_copies(table),
            **review.columns(table),
        },
    )
    if {VOLUME, PATIENT, GEOMETRY} <= {*table.column_names}:  # they are slices, and not just named so
        keys = keys.append_column(PATIENT, keys[GROUP] if group_by else table[PATIENT])
        for name in (VOLUME, CONTRAST):
            keys = keys.append_column(name, text_array(table[name].combine_chunks()))
    return keys


def _split_usable(
    keys: pa.Table,
    representatives: np.ndarray,
    failures: list[dict[str, str]],
    settings: FitSettings,
    chosen_rows: np.ndarray | None,
) -> TrustedRows:
    """Side the usable rows. If they are too few, say how many failed, since that is the likely cause."""
    rows = keys[ROW].to_numpy()
    chosen = None if chosen_rows is None else np.isin(rows, chosen_rows)
    try:
        return deal(rows, representatives, keys[GROUP].to_numpy(), settings.k, settings.seed, chosen)
    except InputError as error:
        if not failures:
            raise
        first = failures[0]
        raise DeadEnd(
            f"{error} {len(failures):,} rows failed, such as {first[ID]}: {first[ERROR]}."
        ) from None


def _if_all_have(appearance_spec: AppearanceSpec, new: pa.Table, extending: bool) -> AppearanceSpec | None:
    lacking = np.count_nonzero(~new[_HAS_APPEARANCE].to_numpy())
    if not lacking:
        return appearance_spec
    problem = f"{lacking:,} row(s) have no {appearance_column(appearance_spec.encoder)}"
    if extending:
        raise DeadEnd(f"{problem}, which the model needs. Give the images.")
    note("embed_again", f"{problem}, so the model judges content alone.")
    return None


def _training_rows(
    keys: pa.Table, members: TrustedRows, picked: np.ndarray, need_appearance: bool, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the members outside the calibration set, in the order in which samples take them; and the picked ones.

    Picked rows come first, and then those with a damaged copy. Otherwise the order is random.
    """
    eligible = members.rows[members.sides != Side.CALIBRATION]
    if need_appearance:
        eligible = eligible[np.isin(eligible, keys[ROW].filter(keys[_HAS_APPEARANCE]))]
    eligible = np.random.default_rng(seed).permutation(eligible)
    accepted = eligible[np.isin(eligible, picked)][:MOST_CLUSTERED]
    has_copy = np.isin(eligible, keys[ROW].filter(keys[HAS_DAMAGED_COPY]))
    return eligible[np.lexsort([~has_copy, ~np.isin(eligible, accepted)])], accepted
