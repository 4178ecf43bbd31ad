"""The steps of ``audit``, from a batch of embeddings to the evidence, on any executor.

The rows are read whole only once, to score them. Their signatures are read again to confirm copies, and their
embeddings for the learned ranking. All else goes through the stored scores, or a sample.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from forte_ray.annotations.classes import Classes
from forte_ray.annotations.layout import Census
from forte_ray.annotations.originals import AnyOriginals
from forte_ray.auditing.breakdown import VALUE, break_down
from forte_ray.auditing.changes.missing import Missing
from forte_ray.auditing.changes.mix import Mix
from forte_ray.auditing.changes.properties import property_changes, warn_if_unmeasured
from forte_ray.auditing.counts import LEARNED, Calibrations, RankHistogram
from forte_ray.auditing.evidence.discoveries import Discoveries, OddRows
from forte_ray.auditing.evidence.learning import Learned, learn
from forte_ray.auditing.evidence.ranking import Rule
from forte_ray.auditing.findings import Findings, SampleFindings
from forte_ray.auditing.frozen import frozen_share
from forte_ray.auditing.labels import class_shifts, trusted_label_check
from forte_ray.auditing.memory import Batch
from forte_ray.auditing.mri.scan_evidence import scan_counts, scan_exceedances, with_scans
from forte_ray.auditing.passes import RankingPass, ScoringPass, completed, filed
from forte_ray.auditing.repeats import Stream, remembered
from forte_ray.auditing.row_results import flags_of, output_of, results_of
from forte_ray.auditing.rules import held_to
from forte_ray.auditing.suspect_groups import SKETCH, Sketcher, SuspectGroups
from forte_ray.auditing.unit_samples import Samples, TrustedUnits
from forte_ray.cleaning.duplicates import COPY_OF, Copies
from forte_ray.cleaning.fates import DropRule, Fates, warn_of_copies
from forte_ray.cleaning.label_check import LabelColumn
from forte_ray.cleaning.row_counts import RowCounts
from forte_ray.cleaning.shortlist import LABELS, Shortlist, label_names
from forte_ray.cleaning.units import DISTINCT, EARLIER_ID, IS_SEEN, REPEATS, UNIT, DuplicateStats
from forte_ray.columns import (
    ERROR,
    ROW,
    contrasts_of,
    have_failed,
    note_partly_read,
)
from forte_ray.dedup.clusters import COPY
from forte_ray.detection.scorer import Scorer
from forte_ray.detection.scoring import judge_scans
from forte_ray.executor import Blocks, Both, Declared, Executor
from forte_ray.index.sharded import ShardedIndex
from forte_ray.notes import note
from forte_ray.options.shared import AuditSettings
from forte_ray.sources.requirements import Requirement

_CENTRED_ON = 1000  # trusted rows


class Extras(NamedTuple):
    """What only the commands give an audit."""

    requirements: Sequence[Requirement] = ()  # that the rows have been marked by
    labels: LabelColumn | None = None  # the column to check
    stream: Stream | None = None


def audit_rows(
    executor: Executor,
    scorer: Scorer,
    index: ShardedIndex,
    settings: AuditSettings,
    passthrough: Sequence[str] = (),
    of_slices: bool = False,
    classes: Classes | None = None,
    originals: AnyOriginals | None = None,
    extras: Extras | None = None,
) -> Findings:
    """Write each row once with its results, and return what they add up to.

    ``scorer`` is bound to the rows. ``settings.group_by`` and ``settings.by`` name columns that the rows have, and
    ``passthrough`` those to copy to the output. Without ``originals``, only exact copies are dropped.
    """
    extras = extras or Extras()
    scorer = held_to(extras.requirements, scorer, index)
    trusted = TrustedUnits.draw(index, scorer.calibration)
    sketcher = Sketcher.around(index.vectors(np.sort(trusted.others[:_CENTRED_ON])))
    classes = classes or Classes()
    check = extras.labels and trusted_label_check(
        extras.labels.laid_out(executor, classes), scorer.space, trusted, index
    )
    scoring = ScoringPass(
        scorer,
        index,
        settings,
        passthrough,
        classes,
        np.sort(trusted.scores),
        sketcher,
        executor.count,
        check,
    )
    stored = executor.store(scoring, "Scoring")
    copies = Copies.find(executor, stored, scorer.near_copies)
    duplicates, census = stored.blocks.mapped(copies.added_to).map_reduce(
        functools.partial(_counted, classes)
    )
    classes = classes.knowing(census)
    drop_rule = DropRule(settings.ignore_labels, originals=originals)
    with_classes = functools.partial(filed, classes=classes)
    remembered_in = None
    if extras.stream:
        repeats, remembered_in = extras.stream.repeats(
            executor, stored.blocks.mapped(with_classes), scorer.near_copies, drop_rule
        )
        if len(repeats):
            copies = replace(copies, repeats=repeats)
            duplicates = stored.blocks.mapped(copies.added_to).map_reduce(DuplicateStats.of)
    _warn_of_lacks(duplicates, scorer)
    if 0 < duplicates.unseen == duplicates.scored:
        scorer = replace(scorer.content_only(), learns_ranking=False)
        trusted = TrustedUnits.draw(index, scorer.calibration)
        stored = executor.store(
            replace(scoring, scorer=scorer, calibration=np.sort(trusted.scores)), "Rescoring"
        )
        copies = replace(copies, keys=stored.pages)

    samples = Samples.draw(executor, stored.blocks, duplicates, trusted, scorer, index)
    trusted, learned, comparison = _compare(executor, samples, trusted, scorer, index, of_slices)
    if check:  # two tests of the mix then share its risk
        candidates = [*comparison.candidates, *class_shifts(stored.blocks, samples, index)]
        halved = [
            one._replace(p_value=2 * one.p_value) if one.change["kind"] == "mix" else one
            for one in candidates
        ]
        comparison = comparison._replace(candidates=halved)
    calibrations = {"distance": np.sort(trusted.scores)} | (
        {"learned": learned.calibration} if learned else {}
    )
    rules = Rule.both(learned.calibration, settings.alpha, settings.risk) if learned else {}

    ranked = None
    if learned or comparison.mix_matched:
        ranking = RankingPass(copies, scorer, learned, calibrations, settings.fdr, sketcher)
        ranked = executor.store(Declared(ranking, scorer.space.columns, [LEARNED, SKETCH]), "Ranking").pages
    scored = stored.blocks.mapped(functools.partial(completed, copies=copies, ranked=ranked))
    rank_histogram, discoveries, breakdown = _weigh(scored, calibrations, settings)

    columns = {name: name for name in passthrough} | ({settings.by: VALUE} if settings.by else {})
    groups = SuspectGroups.none()
    if min(discoveries.thresholds.values()) < np.inf:
        groups = SuspectGroups.find(scored, discoveries.suspects, discoveries.reasons, columns)
    edges = _edges(scorer.calibration.scores, rank_histogram)
    telling = [row for _, row in rank_histogram.top.get("learned", [])]
    odd = OddRows.among(discoveries, rank_histogram.images["distance"], settings.drop)
    scored = scored.mapped(with_classes)
    fates = Fates.settle(
        executor, scored, classes, drop_rule, lambda table: odd.dropped(table) | table[IS_SEEN].to_numpy()
    )
    finish = _Finishing(
        executor.writer(), odd, fates, rules, settings.rule, groups, columns, telling, edges, remembered_in
    )
    row_counts, shortlist = scored.map_reduce(finish)
    warn_of_copies(row_counts.counts, shortlist, drop_rule)
    note_partly_read(row_counts.counts["partly_read"])

    labels = label_names(list(columns))
    described = groups.described(labels, shortlist.drawn.table[LABELS].to_pylist())
    findings = Findings(
        duplicates=duplicates,
        calibrations=calibrations,
        rank_histogram=rank_histogram,
        discoveries=discoveries,
        rules=rules,
        edges=edges,
        row_counts=row_counts,
        breakdown=breakdown,
        groups=described,
        shortlist=shortlist,
        labels=labels,
        views=scorer.views,
        possible_views=1 + bool(scorer.appearance) + bool(scorer.patches),
        lacks_main_view=scorer.lacks_main_view,
        near_copies=scorer.near_copies and not duplicates.unhashed,
        reference_scores=scorer.calibration.scores,
        least_alpha=scorer.least_alpha(of_slices=False),
        model_has_groups=bool(scorer.provenance.group_by),
        comparison=comparison,
        requirements=[one.text for one in extras.requirements],
        checks_labels=bool(check),
        remembered_in=remembered_in,
        layout="" if of_slices else str(classes.layout),
    )
    return _with_scans(findings, executor, scorer, settings) if of_slices else findings


def _counted(classes: Classes, table: pa.Table) -> Both[DuplicateStats, Census]:
    return Both(DuplicateStats.of(table), classes.census_of(table))


def _compare(
    executor: Executor,
    samples: Samples,
    trusted: TrustedUnits,
    scorer: Scorer,
    index: ShardedIndex,
    of_slices: bool,
) -> tuple[TrustedUnits, Learned | None, SampleFindings]:
    """Do all that takes only a sample of each side. Return the calibration units to use, and what was learned."""
    things = "scans" if of_slices else "images"
    if scorer.provenance.measures_images:
        warn_if_unmeasured(samples)
    candidates = property_changes(samples, things)
    kinds = None
    if mix := Mix.of(executor, samples):
        candidates.append(mix.candidate(things))
        if matched := mix.matched(trusted, index):
            trusted, kinds = matched, mix.kinds
    learned = learn(executor, samples, trusted, kinds, scorer, index)
    return (
        trusted,
        learned,
        SampleFindings(candidates, Missing.of(samples), kinds is not None, frozen_share(samples)),
    )


def _warn_of_lacks(duplicates: DuplicateStats, scorer: Scorer) -> None:
    if duplicates.unhashed and scorer.near_copies:
        note(
            "embed_again",
            f"{duplicates.unhashed:,} row(s) have no near_hash, so only their exact copies count once. Resized "
            "copies among them can raise a false alarm. Give the images, or embed them again.",
        )
    if duplicates.unseen:
        note(
            "embed_again",
            f"{duplicates.unseen:,} row(s) have no appearance, so they are judged by the distance of their content "
            "alone. The result holds, and damage such as blur will mostly go unseen in them. Give the images, or embed "
            "them again.",
        )


def _weigh(
    scored: Blocks, calibrations: Calibrations, settings: AuditSettings
) -> tuple[RankHistogram, Discoveries, dict[str, Any] | None]:
    """Rank one row of each unit among the calibration scores, and find the thresholds for suspects."""
    units = scored
    if settings.group_by:  # otherwise one row stands for a unit, wherever the others are
        narrow = [
            ROW,
            ERROR,
            COPY,
            UNIT,
            DISTINCT,
            EARLIER_ID,
            REPEATS,
            "score",
            "is_outlier",
            LEARNED,
            VALUE,
        ]
        units = scored.mapped(lambda table: table.select(narrow)).shuffle(UNIT, "Units")
    rank_histogram = units.map_reduce(functools.partial(RankHistogram.of, calibrations=calibrations))
    discoveries = Discoveries.at(calibrations, rank_histogram.images, settings.fdr)
    breakdown = break_down(units, settings.by, discoveries, settings.risk) if settings.by else None
    return rank_histogram, discoveries, breakdown


@dataclass(frozen=True)
class _Finishing:
    """Writes scored rows with their results, counts them, and picks some for the report."""

    write: Callable[[pa.Table], None]
    odd: OddRows
    fates: Fates
    rules: dict[str, Rule]
    chosen_rule: str
    groups: SuspectGroups
    columns: dict[str, str]  # from the user's names to the table's
    most_telling: list[int]  # rows that are listed even if they are kept
    edges: np.ndarray
    remembered_in: Batch | None

    def __call__(self, table: pa.Table) -> Both[RowCounts, Shortlist]:
        table = self.fates.added_to(table)
        flags = flags_of(table, self.odd, self.rules)
        results = results_of(
            table, flags, self.odd.discoveries, self.groups, np.isin(table[ROW], self.most_telling)
        )
        flags["kept"] = results["keep"].to_numpy(zero_copy_only=False)
        self.write(output_of(table, flags, results, self.chosen_rule))
        if self.remembered_in:
            is_remembered = remembered(table)
            self.remembered_in.write(table.filter(is_remembered), results["keep"].filter(is_remembered))
        tags = {
            "suspects": flags["suspects"],
            "flagged": flags["flagged"],
            "copies": table[COPY_OF].is_valid().to_numpy(),
            "conflicts": flags["conflict"],
            "failed": have_failed(table),
            "rule": flags["rule"],
            "seen": flags["seen"],
            "labels": flags["suggested"],
        }
        listed = Shortlist.of(table, results, tags, self.columns)
        return Both(RowCounts.of(table, flags, self.edges), listed)


def _with_scans(findings: Findings, executor: Executor, scorer: Scorer, settings: AuditSettings) -> Findings:
    judged = judge_scans(executor, scorer, settings.alpha, settings.by, settings.group_by)
    contrasts = contrasts_of(judged)
    scorer.check_alpha(settings.alpha, True, contrasts, refuse=False)
    return replace(
        findings,
        judged_scans=judged,
        scans=scan_counts(judged, scorer),
        scan_exceedances=scan_exceedances(judged, scorer.scans) if scorer.scans and len(judged) else None,
        least_alpha=scorer.least_alpha(True, contrasts),
        breakdown=findings.breakdown and with_scans(findings.breakdown, judged),
    )


def _edges(calibration: np.ndarray, rank_histogram: RankHistogram) -> np.ndarray:
    """Return bins that show the reference's shape, and as much of the batch's tail as leaves room for that."""
    low, high = np.quantile(calibration, [0.002, 0.998])
    top = max((-negated for negated, _ in rank_histogram.top["distance"]), default=high)
    bins = np.clip(1.5 * np.sqrt(min(len(calibration), rank_histogram.images["distance"].sum())), 10, 40)
    return np.linspace(low, np.clip(top, high, 2 * high - low) + (low == high), int(bins) + 1)
