"""The steps of ``inspect``, on any executor: a set's failures, copies, leaks, wrong labels and oddest rows.

Every row is compared with one random sample of the distinct images, so the time is linear. There is no error rate.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.annotations.classes import Classes
from forte_ray.cleaning.duplicates import CLUSTER, COPY_OF, DESCRIPTION, Copies
from forte_ray.cleaning.fates import (
    CROSSING,
    HELD_OUT,
    PROVED_LEAK,
    SPLIT,
    WHOLES,
    DropRule,
    Fates,
    copy_flags,
    warn_of_copies,
)
from forte_ray.cleaning.label_check import (
    LABEL_RESULTS,
    SUGGESTED_LABEL,
    LabelCheck,
    LabelColumn,
    LabelFindings,
    no_labels,
)
from forte_ray.cleaning.phases import phase
from forte_ray.cleaning.row_counts import RowCounts
from forte_ray.cleaning.shortlist import FILED_AS, KIND, SHOWN, Lowest, Shortlist, label_names
from forte_ray.cleaning.units import DISTINCT, REPEATS, UNIT, DuplicateStats, with_keys
from forte_ray.columns import (
    DEFECT,
    ERROR,
    HAS_DAMAGED_COPY,
    ID,
    PIXEL_GRID,
    PROPERTIES,
    ROW,
    SUSPECT_GROUP,
    VIEW,
    VOLUME,
    final_errors,
    have_damaged_copies,
    note_partly_read,
    ruled_out,
    spread,
    usable,
    with_columns,
)
from forte_ray.dedup.clusters import COPY, QUALITY
from forte_ray.detection.appearance import Appearance, AppearanceSpec
from forte_ray.detection.fitting.examples import MOST_EXAMPLES
from forte_ray.detection.row_keys import propose_copies
from forte_ray.detection.space import Space
from forte_ray.executor import Blocks, Both, Executor
from forte_ray.inspection.comparison_sample import FEWEST, SCORES, ComparisonSample
from forte_ray.inspection.defects import DefectCheck
from forte_ray.inspection.leaks import LEAK_OF, Leaks
from forte_ray.inspection.pictures import PictureSet
from forte_ray.inspection.recuts import Recuts
from forte_ray.keeping import keep_and_reason
from forte_ray.notes import note
from forte_ray.pages import Pages
from forte_ray.schema.properties import property_columns, property_texts

INSPECT_COLUMNS = (*SCORES.names[:-1], "keep", "reason", DEFECT, "copy_of", LEAK_OF, *LABEL_RESULTS)
SAMPLED = 10_000

_BINS = 40
# The report's list for each kind of row.
_TAGS = {
    "rule": "rule",
    "failed": "failed",
    "leak": "leaks",
    "copy": "copies",
    "conflict": "conflicts",
    "oddest": "oddest",
}


@dataclass(frozen=True, kw_only=True)
class InspectSettings:
    space: Space
    appearance_spec: AppearanceSpec | None = None
    oddest: float = 0  # the share of the distinct images to drop
    copy_rule: str = "auto"
    group_by: str | None = None
    passthrough: Sequence[str] = ()
    classes: Classes = field(default_factory=Classes)
    drop_rule: DropRule = field(default_factory=DropRule)
    labels: LabelColumn | None = None  # the column to check


class OtherSet(NamedTuple):
    """A set whose images must not be in the one that is inspected."""

    executor: Executor
    space: Space  # of an encoder that both have


@dataclass(frozen=True)
class Inspection:
    row_counts: RowCounts  # its counts are by reason
    edges: np.ndarray  # of its histogram
    cutoff: float  # the score that the oddest are above
    shortlist: Shortlist
    labels: list[str]
    views: list[str]
    near_copies: bool
    drops_oddest: bool
    label_findings: LabelFindings | None  # if labels were checked
    crossings: dict[str, int] | None  # if there are splits: the copies, or the patients, in each pair of them
    layout: str  # what its folders were taken for


def inspect_rows(executor: Executor, settings: InspectSettings, other: OtherSet | None = None) -> Inspection:
    """Write each row once with its results, and return what they add up to."""
    space, appearance_spec = settings.space, settings.appearance_spec
    keys = executor.store(functools.partial(_keys_of, settings), "Checking")
    settings = replace(
        settings, classes=settings.classes.knowing(keys.blocks.map_reduce(settings.classes.census_of))
    )
    near_copies = _tells_near_copies(keys.blocks, settings.copy_rule)
    copies = Copies.find(executor, keys, near_copies)
    duplicates, (lowest, teaching) = keys.blocks.mapped(copies.added_to).map_reduce(_count_and_draw)
    drawn = lowest.table.sort_by(ROW)
    if appearance_spec and duplicates.unseen:
        note("embed_again", f"{duplicates.unseen:,} row(s) have no appearance, so only content is judged.")
        appearance_spec = None

    scoring = _Checking(settings, copies)
    cutoff, edges = np.inf, np.linspace(0, 1, _BINS + 1)
    if duplicates.distinct:
        table = executor.take(drawn[ROW].to_numpy(), "Sampling")
        units = drawn[UNIT].to_numpy()
        sample = ComparisonSample.of(table, units, space, appearance_spec)
        cutoff, edges = _cutoff_and_edges(sample.scores(table, units)["score"].to_numpy(), settings.oddest)
        scoring = _with_checks(replace(scoring, sample=sample), executor, table, near_copies, other)
        if sample.appearance:
            scoring = replace(
                scoring, defects=_defect_check(executor, teaching.table, space, sample.appearance)
            )

    scored = executor.store(scoring, "Scoring").blocks
    originals_scores = phase(
        executor,
        "Shared",
        lambda: scored.mapped(_of_clusters).shuffle(CLUSTER, "Clusters").mapped(_as_the_best),
    )
    judging = _Judging(originals_scores, cutoff, settings.oddest > 0)
    fates = Fates.settle(executor, scored, settings.classes, settings.drop_rule, judging.is_dropped)
    finish = functools.partial(
        _finish, write=executor.writer(), judging=judging, fates=fates, edges=edges, settings=settings
    )
    (row_counts, shortlist), (label_findings, crossings) = scored.map_reduce(finish)
    warn_of_copies(row_counts.counts, shortlist, settings.drop_rule)
    note_partly_read(row_counts.counts["partly_read"])
    if count := row_counts.counts["may_leak"]:
        note(
            "unconfirmed_copies",
            f"{count:,} row(s) look like images of the other set, and are kept, since the files differ in some detail "
            "or can't be read. The column leak_of names the image that each looks like.",
        )
    for one, other_class in label_findings.alike()[:1]:
        note(
            "classes_alike",
            f"The classes {one!r} and {other_class!r} can't be told apart, so don't trust the labels that are "
            "suggested between them.",
        )
    has_splits = (
        any(place.split for place in settings.classes.layout.places.values()) or settings.classes.split_column
    )
    if has_splits and settings.group_by:
        units = scored.mapped(lambda table: table.select([UNIT, SPLIT])).shuffle(UNIT, "Units")
        crossings = units.map_reduce(_shared_patients)
    return Inspection(
        row_counts,
        edges,
        cutoff,
        shortlist,
        label_names(settings.passthrough),
        ["content", "appearance"] if scoring.sample and scoring.sample.appearance else ["content"],
        near_copies,
        drops_oddest=settings.oddest > 0,
        label_findings=label_findings if settings.labels else None,
        crossings=dict(sorted(crossings.items())) if has_splits or crossings else None,
        layout="" if VOLUME in settings.passthrough else str(settings.classes.layout),
    )


def _keys_of(settings: InspectSettings, table: pa.Table) -> pa.Table:
    keys = with_keys(table, settings.space, settings.group_by, settings.appearance_spec)
    return with_columns(keys, {HAS_DAMAGED_COPY: have_damaged_copies(table)})


def _defect_check(
    executor: Executor, drawn: pa.Table, space: Space, appearance: Appearance
) -> DefectCheck | None:
    if not len(drawn := drawn.sort_by(ROW)):
        return None
    table = executor.take(drawn[ROW].to_numpy(), "Examples")
    return DefectCheck.fit(table, drawn[COPY].to_numpy(), space, appearance)


def _tells_near_copies(keys: Blocks, copy_rule: str) -> bool:
    """Decide from a sample whether perceptual hashes suit these images."""
    sample = keys.map_reduce(lambda table: Lowest.drawn(table.filter(usable(table)), SAMPLED)).table.sort_by(
        ROW
    )
    return bool(len(sample)) and propose_copies(sample, copy_rule, k=0)[1] == "near"


def _count_and_draw(table: pa.Table) -> Both[DuplicateStats, Both[Lowest, Lowest]]:
    """Return the counts of duplicates, a random sample of the distinct images, and one of those with damaged copies."""
    distinct = table.filter(table[DISTINCT]).select([ROW, UNIT, COPY, HAS_DAMAGED_COPY])
    teaching = distinct.filter(distinct[HAS_DAMAGED_COPY])
    samples = Both(Lowest.drawn(distinct, SAMPLED), Lowest.drawn(teaching, MOST_EXAMPLES))
    return Both(DuplicateStats.of(table), samples)


def _cutoff_and_edges(sample_scores: np.ndarray, oddest: float) -> tuple[float, np.ndarray]:
    """Return the score that the oddest rows are above, and the bins of a histogram."""
    low, high = np.quantile(sample_scores, [0.002, 0.998])
    edges = np.linspace(low, max(high, low + 1e-3), _BINS + 1)
    if len(sample_scores) < FEWEST:
        note("too_few_images", f"With under {FEWEST} distinct images, none is called odd.")
        return np.inf, edges
    return float(np.quantile(sample_scores, 1 - (oddest or SHOWN))), edges


@dataclass(frozen=True)
class _Checking:
    """Gives each row the results of all the checks that are made."""

    settings: InspectSettings
    copies: Copies
    sample: ComparisonSample | None = None
    defects: DefectCheck | None = None
    recuts: Recuts | None = None
    leaks: Leaks | None = None
    labels: LabelCheck | None = None

    def __call__(self, table: pa.Table) -> pa.Table:
        keys = self.copies.of(table)
        cluster = {name: keys[name] for name in (*DESCRIPTION, COPY, QUALITY)}
        good = usable(keys)
        scores = SCORES.empty_table()
        if self.sample:
            scores = self.sample.scores(table.filter(good), cluster[UNIT].to_numpy()[good])
        columns = {name: spread(scores[name].combine_chunks(), good) for name in SCORES.names}
        columns |= cluster | dict.fromkeys((LEAK_OF, DEFECT), pa.nulls(len(table), pa.string()))
        if self.defects:
            columns[DEFECT] = spread(
                self.defects.names(table.filter(good), cluster[COPY].to_numpy()[good]), good
            )
        if self.recuts:
            columns[WHOLES] = self.recuts.wholes(table)
        if self.leaks:
            columns[LEAK_OF], columns[HELD_OUT] = self.leaks.of(table, good)
        columns |= no_labels(len(table))
        if self.labels:
            columns |= self.labels.columns(table, good, cluster[DISTINCT].to_numpy())
        classes = self.settings.classes
        columns |= {
            FILED_AS: classes.of(table),
            SPLIT: classes.splits_of(table),
            PROPERTIES: property_texts(table),
        }
        carried = {name: table[name] for name in (*self.settings.passthrough, ROW)}
        return pa.table({ID: table[ID], **columns, ERROR: keys[ERROR], **carried})


def _with_checks(
    scoring: _Checking, executor: Executor, sample: pa.Table, near_copies: bool, other: OtherSet | None
) -> _Checking:
    """Prepare the checks that the settings ask for and the rows allow. ``sample`` has some rows' embeddings."""
    settings, copies = scoring.settings, scoring.copies
    has_grids = PIXEL_GRID in sample.column_names and sample[PIXEL_GRID].null_count < len(sample)
    if near_copies and has_grids:
        first = Space(dict([next(iter(settings.space.widths.items()))]), unit_length=True)
        distinct = PictureSet(executor, first, copies.are_distinct, with_signatures=False)
        scoring = replace(scoring, recuts=Recuts.among(distinct, sample))
    if other:
        leaks = Leaks.against(executor, other.executor, other.space, sample, settings.copy_rule != "exact")
        scoring = replace(scoring, leaks=leaks)
    lacks_grids = not has_grids or (scoring.leaks and not scoring.leaks.has_grids)
    if lacks_grids and (near_copies or (other and settings.copy_rule != "exact")) and not settings.group_by:
        note(
            "embed_again",
            "Some of these embeddings have no pixel_grid, so mirrored and cropped copies are not found. Without a "
            "pixel_signature, nor are resized ones. Give the images, or embed them again.",
        )
    if settings.labels:
        check = LabelCheck.fit(
            executor, settings.labels.filed_by(settings.classes), settings.space, sample, copies
        )
        scoring = replace(scoring, labels=check)
    return scoring


_SHARED = ("score", "content_score", "appearance_score", VIEW, DEFECT)


def _of_clusters(table: pa.Table) -> pa.Table:
    return table.select([ROW, CLUSTER, REPEATS, *_SHARED]).filter(pc.field(REPEATS) > 0)


def _as_the_best(clusters: pa.Table) -> pa.Table:
    """Give each row of whole clusters the scores of its best file. Otherwise a small copy would look odd."""
    best = clusters.select(_SHARED).take(pc.index_in(clusters[CLUSTER], clusters[ROW].combine_chunks()))
    return best.add_column(0, ROW, clusters[ROW])


@dataclass(frozen=True)
class _Judging:
    """Tells the oddest rows."""

    originals_scores: Pages
    cutoff: float
    drops_oddest: bool

    def with_final_scores(self, table: pa.Table) -> pa.Table:
        shared = self.originals_scores.in_place_of(table.select([ROW, *_SHARED]))
        return with_columns(table, {name: shared[name] for name in _SHARED})

    def is_odd(self, table: pa.Table) -> np.ndarray:
        return table["score"].fill_null(-np.inf).to_numpy() > self.cutoff

    def is_dropped(self, table: pa.Table) -> np.ndarray:
        """Return a mask of the rows that go whether they are copies or not."""
        is_odd = self.is_odd(self.with_final_scores(table))
        return table[LEAK_OF].is_valid().to_numpy() | (is_odd & self.drops_oddest)


def _with_leaks(table: pa.Table, crosses: np.ndarray) -> tuple[pa.Table, np.ndarray]:
    """Return the rows with their final LEAK_OF, and a mask of the leaks. A look-alike is named there too."""
    nothing = pa.nulls(len(table), pa.string())
    leaks = pc.coalesce(table[LEAK_OF], table[PROVED_LEAK], pc.if_else(crosses, table[COPY_OF], nothing))
    look_alikes = nothing
    if HELD_OUT in table.column_names:
        look_alikes = pc.struct_field(pc.list_element(table[HELD_OUT], 0), ID)
    return with_columns(table, {LEAK_OF: pc.coalesce(leaks, look_alikes)}), leaks.is_valid().to_numpy()


def _finish(
    table: pa.Table,
    write: Callable[[pa.Table], None],
    judging: _Judging,
    fates: Fates,
    edges: np.ndarray,
    settings: InspectSettings,
) -> Both[Both[RowCounts, Shortlist], Both[LabelFindings, Counter[str]]]:
    """Write scored rows with their verdicts, count them, pick some for the report, and count the leaks by splits."""
    table = fates.added_to(judging.with_final_scores(table))
    copies = copy_flags(table)
    table, is_leak = _with_leaks(table, copies["leak"])
    is_odd = judging.is_odd(table)
    is_dropped_as_odd = is_odd & judging.drops_oddest
    dropping = {"rule": ruled_out(table), "failed": ~usable(table), "leak": is_leak, "copy": copies["copy"]}
    fate = keep_and_reason(**dropping, odd=is_dropped_as_odd, how_odd=table[VIEW])
    keep = fate["keep"].to_numpy(zero_copy_only=False)
    showing = {"conflict": copies["conflict"], "label": table[SUGGESTED_LABEL].is_valid().to_numpy()}
    showing |= {"may_leak": table[LEAK_OF].is_valid().to_numpy() & ~is_leak, "crop": copies["crop"]}
    has_defect = table[DEFECT].is_valid().to_numpy()
    # In the report, a row is of the first kind that applies. Those that drop it come before those that only show it.
    causes = [
        *dropping.items(),
        ("oddest", is_dropped_as_odd),
        *showing.items(),
        ("oddest", is_odd | has_defect),
    ]
    kinds = np.select([mask for _, mask in causes], [kind for kind, _ in causes], "kept")
    how_odd = pc.if_else(has_defect & keep, "appearance", table[VIEW])
    reasons = pc.if_else(kinds == "oddest", how_odd, pa.array(kinds, pa.string(), mask=kinds == "kept"))

    results = {name: table[name] for name in SCORES.names if name != VIEW} | fate
    results |= {DEFECT: table[DEFECT], "copy_of": table[COPY_OF]}
    results |= {name: table[name] for name in (LEAK_OF, *LABEL_RESULTS)}
    passthrough = settings.passthrough
    carried = {name: table[name] for name in (ERROR, *passthrough, ROW)} | {ERROR: final_errors(table)}
    output = pa.table({ID: table[ID], **results, **property_columns(table, taken=passthrough), **carried})
    write(output)

    flags = {kind: kinds == kind for kind in _TAGS}
    tags = {tag: flags[kind] for kind, tag in _TAGS.items()} | {"labels": showing["label"]}
    tags |= {"copies": flags["copy"] | copies["crop"], "leaks": flags["leak"] | showing["may_leak"]}
    flags |= {
        view: pc.equal(fate["reason"], view).fill_null(False).to_numpy(zero_copy_only=False)
        for view in ("content", "appearance")
    }
    flags |= {name: copies[name] for name in ("unconfirmed", "crop", "repeated_slices")}
    flags |= {
        "may_leak": showing["may_leak"] & keep,
        "suggested": showing["label"],
        "kept": keep,
        "defects": has_defect & keep,
    }
    shown = results | {
        "reason": reasons,
        FILED_AS: table[FILED_AS],
        KIND: pa.array(kinds, pa.string()),
        SUSPECT_GROUP: pa.nulls(len(table), pa.int64()),
    }
    listed = Shortlist.of(table, shown, tags, {name: name for name in passthrough})
    crossings = Counter(table[CROSSING].drop_null().to_pylist())
    return Both(Both(RowCounts.of(output, flags, edges), listed), Both(LabelFindings.of(table), crossings))


def _shared_patients(table: pa.Table) -> Counter[str]:
    splits = table.drop_null().group_by(UNIT, use_threads=False).aggregate([(SPLIT, "distinct")])
    of_each = map(sorted, splits[f"{SPLIT}_distinct"].to_pylist())
    return Counter(" and ".join(pair) for names in of_each for pair in itertools.combinations(names, 2))
