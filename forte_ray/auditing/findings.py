"""All that an audit has measured of a batch. A verdict is reached from this."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from forte_ray.auditing.changes.candidates import Candidate
from forte_ray.auditing.changes.missing import Missing
from forte_ray.auditing.counts import Calibrations, RankHistogram
from forte_ray.auditing.evidence.bounds import Exceedances
from forte_ray.auditing.evidence.discoveries import Discoveries
from forte_ray.auditing.evidence.ranking import Rule
from forte_ray.auditing.memory import Batch
from forte_ray.cleaning.row_counts import RowCounts
from forte_ray.cleaning.shortlist import Shortlist
from forte_ray.cleaning.units import (
    DuplicateStats,
)


class SampleFindings(NamedTuple):
    """What samples of the batch and of the trusted images show."""

    candidates: list[Candidate]  # for changes of properties and of the mix
    missing: Missing | None
    mix_matched: bool  # the calibration units were thinned to the batch's mix
    frozen_share: float  # of the batch's units, which are one frame but for noise


@dataclass(frozen=True)
class Findings:
    duplicates: DuplicateStats
    calibrations: Calibrations
    rank_histogram: RankHistogram
    discoveries: Discoveries
    rules: dict[str, Rule]  # none, if nothing was learned
    edges: np.ndarray  # of the histogram in ``row_counts``
    row_counts: RowCounts
    breakdown: dict[str, Any] | None
    groups: list[dict[str, Any]]  # of suspects, as in `audit.json`
    shortlist: Shortlist
    labels: list[str]  # the names of its rows' labels
    views: list[str]  # that the scores by distance are of
    possible_views: int  # how many such lists this model may give
    lacks_main_view: bool
    near_copies: bool  # whether all rows' were looked for
    reference_scores: np.ndarray  # of all calibration rows, ascending
    least_alpha: float  # at which every image or scan could have been flagged
    model_has_groups: bool
    comparison: SampleFindings
    layout: str  # what the source's folders were taken for
    requirements: list[str]
    checks_labels: bool
    remembered_in: Batch | None  # the history's memory, which has yet to be closed
    judged_scans: pa.Table | None = None  # a row for each
    scans: dict[str, Any] | None = None  # as in `audit.json`
    scan_exceedances: Exceedances | None = None
    files: int | None = None  # in the source, if the batch was read from files
    drawn_from: int | None = None  # the source's rows or scans, if the batch is a sample of them
    by_rows: bool = False  # the bound is on a share of all rows, and not of the distinct images

    @property
    def units(self) -> int:
        return int(self.rank_histogram.units["distance"].sum())

    @property
    def things(self) -> str:
        """What a unit is called in a sentence."""
        return "scans" if self.scans else "images"

    @property
    def repeats(self) -> int:
        """The rows that count as failed, since they only repeat others."""
        frozen = 0 if self.scans else round(self.comparison.frozen_share * self.units)
        return self.rank_histogram.repeats.suspicious + frozen

    @property
    def unseen(self) -> int:
        """The rows that lack something which the model judges by."""
        return self.duplicates.scored if self.lacks_main_view else self.duplicates.unseen

    @property
    def exceedances(self) -> dict[str, Exceedances]:
        """The counts that the bounds rest on, for each kind of evidence.

        A sample can't tell a source's distinct images. So its copies count too, and each as an ordinary row.
        """
        by_kind = {kind: Exceedances.of(histogram) for kind, histogram in self.rank_histogram.units.items()}
        scored = self.duplicates.scored - self.duplicates.seen
        if self.by_rows:
            by_kind = {kind: replace(counts, batch=scored) for kind, counts in by_kind.items()}
        return by_kind | ({"scans": self.scan_exceedances} if self.scan_exceedances else {})
