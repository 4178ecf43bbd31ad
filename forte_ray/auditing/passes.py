"""The two passes of an audit over its rows: one scores them by distance, and one by the learned ranking."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.annotations.classes import Classes
from forte_ray.auditing.breakdown import VALUE
from forte_ray.auditing.counts import LEARNED, Calibrations
from forte_ray.auditing.evidence.discoveries import Discoveries
from forte_ray.auditing.evidence.learning import Learned
from forte_ray.auditing.suspect_groups import SKETCH, Sketcher
from forte_ray.auditing.unit_samples import SAMPLE_COLUMNS, for_sample
from forte_ray.cleaning.duplicates import Copies
from forte_ray.cleaning.fates import SPLIT
from forte_ray.cleaning.label_check import LABEL_RESULTS, LabelCheck
from forte_ray.cleaning.shortlist import FILED_AS
from forte_ray.cleaning.units import UNIT, UNSEEN, with_keys
from forte_ray.columns import ERROR, ID, KNOWN, ROW, VIEW, spread, usable, with_columns
from forte_ray.detection.scorer import Scorer
from forte_ray.index.sharded import ShardedIndex
from forte_ray.options.shared import AuditSettings
from forte_ray.pages import Pages


def _in_reach(scored: pa.Table, calibrations: Calibrations, fdr: float) -> np.ndarray:
    """Return a mask of the rows that could become suspects. Benjamini–Hochberg names no p-value over its level."""
    p_values = [Discoveries(calibrations, {}).p_values(scored, kind) for kind in calibrations]
    return usable(scored) & (np.min(p_values, axis=0) <= 1.001 * fdr)


@dataclass(frozen=True)
class ScoringPass:
    """Gives each row its scores and its keys, and a sketch if it could become a suspect by distance."""

    scorer: Scorer
    index: ShardedIndex
    settings: AuditSettings
    passthrough: Sequence[str]
    classes: Classes  # which don't know the set's layout yet
    calibration: np.ndarray  # the ascending scores of the calibration units
    sketcher: Sketcher
    batch_rows: int
    labels: LabelCheck | None

    def __call__(self, table: pa.Table) -> pa.Table:
        scorer, settings = self.scorer, self.settings
        keys = with_keys(table, scorer.space, settings.group_by, scorer.appearance_spec)
        scored = scorer.score(table, self.index, settings.alpha, self.passthrough, for_audit=True)
        labels = table[settings.by].to_pylist() if settings.by else [None] * len(table)
        in_reach = _in_reach(scored, {"distance": self.calibration}, settings.fdr)
        added = {
            **{name: keys[name] for name in keys.column_names},
            VALUE: pa.array([None if label is None else str(label) for label in labels], pa.string()),
            FILED_AS: self.classes.of(table),
            SPLIT: self.classes.splits_of(table),
            SKETCH: self.sketcher(table, scorer, scored[VIEW], in_reach),
            **for_sample(table, keys, scorer.space, self.batch_rows),
        }
        if self.labels:
            # No class fits a novel image, so none is suggested for it.
            is_ordinary = pc.invert(scored["is_outlier"]).fill_null(False).to_numpy()
            columns = self.labels.columns(table, is_ordinary, np.zeros(len(table), bool))
            added |= {name: columns[name] for name in LABEL_RESULTS}
        return with_columns(scored, added)


@dataclass(frozen=True)
class RankingPass:
    """Gives each row its learned score, and a sketch of its content if only now it could become a suspect."""

    copies: Copies
    scorer: Scorer
    learned: Learned | None
    calibrations: Calibrations
    fdr: float
    sketcher: Sketcher

    def __call__(self, table: pa.Table) -> pa.Table:
        scored = self.copies.of(table)
        good = usable(scored)
        learned = pa.nulls(len(table), pa.float64())
        if self.learned:
            # A calibration image that comes again is in the pool twice, and each would vouch for the other.
            # A row without an appearance was embedded elsewhere, perhaps with other rounding.
            unranked = scored[KNOWN].drop_null().to_numpy() | scored[UNSEEN].to_numpy()[good]
            vectors = self.scorer.space.vectors(table)[1]
            learned = spread(self.learned.scores(vectors, scored[UNIT].to_numpy()[good], unranked), good)
        in_reach = _in_reach(scored.append_column(LEARNED, learned), self.calibrations, self.fdr)
        sketches = self.sketcher(
            table, self.scorer, scored[VIEW], in_reach & scored[SKETCH].is_null().to_numpy()
        )
        return pa.table(
            {name: scored[name] for name in (ROW, ID, ERROR)} | {LEARNED: learned, SKETCH: sketches}
        )


def completed(scored: pa.Table, copies: Copies, ranked: Pages | None) -> pa.Table:
    """Add to what ``ScoringPass`` gave the copies, and what ``RankingPass`` gave."""
    scored = copies.added_to(scored.drop_columns(list(SAMPLE_COLUMNS)))
    if ranked is None or not len(scored):
        return scored.append_column(LEARNED, pa.nulls(len(scored), pa.float64()))
    ranks = ranked.of(scored)
    return with_columns(scored, {LEARNED: ranks[LEARNED], SKETCH: pc.coalesce(scored[SKETCH], ranks[SKETCH])})


def filed(scored: pa.Table, classes: Classes) -> pa.Table:
    """Add the classes and splits that no column gave, now that the set's layout is known."""
    by_layout = replace(classes, column=None, split_column=None)
    added = {
        FILED_AS: scored[FILED_AS] if classes.column else by_layout.of(scored),
        SPLIT: pc.coalesce(scored[SPLIT], by_layout.splits_of(scored)),
    }
    return with_columns(scored, added)
