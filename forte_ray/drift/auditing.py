"""The steps of an audit, from a batch of embeddings to the evidence. They run wherever the batch is held."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from forte_ray.columns import ERROR, KNOWN, ROW, SUSPECT_GROUP, VIEW, beside, spread, usable
from forte_ray.drift.bounds import Exceedances
from forte_ray.drift.breakdown import VALUE, break_down
from forte_ray.drift.discoveries import COUNTED_AS, Discoveries
from forte_ray.drift.families import COPY_OF, Copies, families
from forte_ray.drift.guesses import with_guesses
from forte_ray.drift.lookalikes import SKETCH, Groups, Sketcher
from forte_ray.drift.ranking import RULES, Ranking, Rule, features
from forte_ray.drift.shortlist import KIND, LABELS, Shortlist, label_names
from forte_ray.drift.tables import Batch, Both
from forte_ray.drift.tally import LEARNED, Calibrations, Tally, Totals, scores_of
from forte_ray.drift.units import DISTINCT, SAMPLE_ROWS, UNIT, Census, TrustedUnits, with_keys
from forte_ray.errors import InputError, note, require_choice, require_share
from forte_ray.index.shard import Shard
from forte_ray.index.sharded import ShardedIndex
from forte_ray.typicality.copies import COPY
from forte_ray.typicality.scorer import Scorer

# What an audit adds to the columns of `score`, besides `copy_of` and `suspect_group`.
COLUMNS = ("is_discovery", LEARNED, "is_learned_outlier", "is_learned_discovery")

MAX_FAILED = 0.5

_FEWEST_TO_LEARN = 50  # units on each side. With fewer, its half of the risk is better spent on distance.
_BLOCK_ROWS = 4096
_CENTRED_ON = 1000  # trusted rows


@dataclass(frozen=True)
class Settings:
    confidence: float = 0.95
    tolerance: float = 0
    fdr: float = 0.1
    alpha: float = 0.05
    rule: str = "strict"
    group_by: str | None = None
    by: str | None = None
    max_failed: float = MAX_FAILED

    def __post_init__(self) -> None:
        for name in ("confidence", "fdr", "alpha"):
            require_share(name, getattr(self, name))
        if not 0 <= self.tolerance < 1:
            raise InputError(f"tolerance must be at least 0 and below 1, not {self.tolerance}.")
        if not 0 <= self.max_failed < 1:
            raise InputError(f"max failed must be at least 0 and below 1, not {self.max_failed}.")
        require_choice("rule", self.rule, RULES)

    @property
    def risk(self) -> float:
        return 1 - self.confidence


@dataclass(frozen=True)
class Findings:
    census: Census
    calibrations: Calibrations
    tally: Tally
    discoveries: Discoveries
    rules: dict[str, Rule]  # none, if nothing was learned
    edges: np.ndarray  # of the histogram in ``totals``
    totals: Totals
    breakdown: dict[str, Any] | None
    groups: list[dict[str, Any]]  # of suspects, as in `audit.json`
    shortlist: Shortlist
    labels: list[str]  # the names of its rows' labels
    views: list[str]  # that the scores by distance are of
    possible_views: int  # how many such lists this model may give
    near_copies: bool  # whether all rows' were looked for
    reference_scores: np.ndarray  # of all calibration rows, ascending
    drawn_from: int | None = None  # the source's rows or scans, if the batch is a sample of them
    by_rows: bool = False  # the bound is on a share of all rows, and not of the distinct images

    @property
    def exceedances(self) -> dict[str, Exceedances]:
        """A sample can't tell a source's distinct images. So its copies count too, and each as an ordinary row."""
        found = {kind: Exceedances.of(histogram) for kind, histogram in self.tally.units.items()}
        scored = self.totals.counts["read"] - self.totals.counts["failed"]
        return {kind: replace(own, batch=scored) for kind, own in found.items()} if self.by_rows else found


def examine(
    batch: Batch,
    scorer: Scorer,
    index: ShardedIndex,
    settings: Settings,
    write: Callable[[pa.Table], None],
    kept: Sequence[str] = (),
    learn: bool = True,
) -> Findings:
    """Every row goes to ``write`` once, with its results, in whichever process holds it.

    Without ``learn``, only the distance of content counts, which another precision hardly moves.
    """
    keyed = functools.partial(with_keys, space=scorer.space, group_by=settings.group_by, early=scorer.early)
    related = families(batch.store(keyed, "Checking"), scorer.near_copies)
    census, copies = related.total(Census.of), Copies.shelve(related, batch.shelf("Copies"))
    del related
    possible_views, scorer = len(scorer.views), _suited(scorer, census) if learn else scorer.content_only()

    trusted = TrustedUnits.draw(index, scorer.calibration)
    calibrations, ranking, rules = {"distance": trusted.scores}, None, {}
    # A classifier would tell images like the picked ones from the calibration rows, which hold none.
    if min(census.units, len(trusted.rows)) >= _FEWEST_TO_LEARN and learn and not scorer.picked:
        ranking = Ranking(
            **batch.once(lambda: vars(_learn(batch, census, trusted, scorer, index)), "Ranking")
        )
        parts = index.call(_learned_scores, ranking, trusted.rows, trusted.keys)
        calibrations["learned"] = np.sort(np.concatenate(parts))
        rules = Rule.both(calibrations["learned"], settings.alpha, settings.risk)

    sketcher = Sketcher.around(index.vectors(np.sort(trusted.others[:_CENTRED_ON])))
    scoring = _Scoring(scorer, index, ranking, copies, settings, kept, calibrations, sketcher)
    scored = batch.store(scoring, "Scoring")
    narrow = [ROW, ERROR, COPY, UNIT, DISTINCT, "score", "is_outlier", LEARNED, VALUE]
    units = scored.regroup(lambda table: table.select(narrow), UNIT)
    tally = units.total(functools.partial(Tally.of, calibrations=calibrations))
    discoveries = Discoveries.at(calibrations, tally.images, settings.fdr)
    breakdown = break_down(units, settings.by, discoveries, settings.risk) if settings.by else None
    edges = _edges(scorer.calibration.scores, tally)

    columns = {name: name for name in kept} | ({settings.by: VALUE} if settings.by else {})
    groups = Groups.none()
    if min(discoveries.thresholds.values()) < np.inf:
        groups = Groups.find(scored, discoveries.suspects, discoveries.reasons, columns)
    telling = [row for _, row in tally.top.get("learned", [])]

    def finish(table: pa.Table) -> Both[Totals, Shortlist]:
        flags = _flags(table, discoveries, rules)
        results = _results(table, flags, discoveries, groups, kept)
        write(_output(table, flags, results, settings.rule, kept))
        listed = Shortlist.of(table, results, columns, also=np.isin(table[ROW].to_numpy(), telling))
        return Both(Totals.of(table, flags, edges), listed)

    (totals, shortlist), labels = scored.total(finish), label_names(list(columns))
    described = groups.described(labels, shortlist.drawn.table[LABELS].to_pylist())
    return Findings(
        *(census, calibrations, tally, discoveries, rules, edges, totals, breakdown),
        groups=with_guesses(described, groups.members(), batch, scorer, sketcher),
        shortlist=shortlist,
        labels=labels,
        views=scorer.views,
        possible_views=possible_views,
        near_copies=scorer.near_copies and not census.unhashed,
        reference_scores=scorer.calibration.scores,
    )


def _suited(scorer: Scorer, census: Census) -> Scorer:
    """All rows must be ranked in one way, so a single one without an appearance leaves only content."""
    if census.unhashed and scorer.near_copies:
        note(
            f"{census.unhashed:,} row(s) have no near_hash, so only their exact copies count once. Resized "
            "copies among them can raise a false alarm. Give the images, or embed them again."
        )
    if not census.unseen:
        return scorer
    note(
        f"{census.unseen:,} row(s) have no appearance, so the batch is judged by content alone. The result "
        "holds, and damage such as blur will mostly go unseen. Give the images, or embed them again."
    )
    return scorer.content_only()


def _learn(
    batch: Batch, census: Census, trusted: TrustedUnits, scorer: Scorer, index: ShardedIndex
) -> Ranking:
    """The pool is the units with the lowest keys, so calibration and batch have the same chance to be in it."""
    highest = np.sort(np.append(census.lowest[:, 0], trusted.keys))[:SAMPLE_ROWS][-1]
    pairs, held_out = census.lowest[census.lowest[:, 0] <= highest], trusted.keys <= highest
    keys, rows = pairs[np.argsort(pairs[:, 1])].T
    pool = [features(index.vectors(trusted.rows[held_out]))]
    if len(rows):
        pool.append(features(scorer.space.vectors(batch.take(rows, "Learning"))[1]))
    others = features(index.vectors(np.sort(trusted.others)))
    return Ranking.fit(others, np.vstack(pool), np.append(trusted.keys[held_out], keys))


def _learned_scores(shard: Shard, ranking: Ranking, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
    own, scores = np.flatnonzero(np.isin(rows, shard.members.rows)), []
    for block in np.split(own, range(_BLOCK_ROWS, len(own), _BLOCK_ROWS)):
        scores.append(ranking.score(features(shard.vectors(rows[block])[1]), keys[block]))
    return np.concatenate(scores)


@dataclass(frozen=True)
class _Scoring:
    scorer: Scorer
    index: ShardedIndex
    ranking: Ranking | None
    copies: Copies
    settings: Settings
    kept: Sequence[str]
    calibrations: Calibrations
    sketcher: Sketcher

    def __call__(self, table: pa.Table) -> pa.Table:
        scorer, settings = self.scorer, self.settings
        keys = with_keys(table, scorer.space, settings.group_by, None)
        family, good = self.copies.columns(keys), usable(keys)
        scored = scorer.score(table, self.index, settings.alpha, self.kept, for_audit=True)
        learned = pa.nulls(len(table), pa.float64())
        if self.ranking:
            scores = self.ranking.score(
                features(scorer.space.vectors(table)[1]), family[UNIT].to_numpy()[good]
            )
            # A calibration image that comes again is in the pool twice, and each would vouch for the other.
            learned = spread(pa.array(scores, mask=scored[KNOWN].drop_null().to_numpy()), good)
        labels = table[settings.by].to_pylist() if settings.by else [None] * len(table)
        values = pa.array([None if label is None else str(label) for label in labels], pa.string())
        for name, column in {COPY: keys[COPY], **family, VALUE: values, LEARNED: learned}.items():
            scored = scored.append_column(name, column)
        # Benjamini–Hochberg names no row whose p-value is over its level.
        p_values = (Discoveries(self.calibrations, {}).p_values(scored, kind) for kind in self.calibrations)
        in_reach = good & (np.min(list(p_values), axis=0) <= 1.001 * settings.fdr)
        return scored.append_column(SKETCH, self.sketcher(table, scorer, scored[VIEW], in_reach))


def _flags(table: pa.Table, discoveries: Discoveries, rules: dict[str, Rule]) -> dict[str, np.ndarray]:
    lots = table[COPY].to_numpy() % 2**32 / 2**32  # the high bits pick the counted rows
    flags = {name: rule.rejects(scores_of(table, "learned"), lots) for name, rule in rules.items()}
    flags |= {COUNTED_AS[kind]: mask for kind, mask in discoveries.among(table).items()}
    flags |= {
        name: table[own].fill_null(False).to_numpy()
        for name, own in {"flagged": "is_outlier", "trusted": KNOWN}.items()
    }
    suspects = discoveries.suspects(table)
    return flags | {"suspects": suspects, "only_flagged": flags["flagged"] & ~suspects}


def _results(
    table: pa.Table,
    flags: dict[str, np.ndarray],
    discoveries: Discoveries,
    groups: Groups,
    kept: Sequence[str],
) -> dict[str, pa.Array]:
    """By their plain names."""
    kinds = np.select(
        [~usable(table), flags["suspects"], flags["flagged"]], ["failed", "suspect", "flagged"], "kept"
    )
    return {
        KIND: pa.array(kinds, pa.string()),
        **{name: table[name] for name in ("score", "p_value", "nearest_id")},
        "nearest_distance": table[beside(kept, "nearest_distance")],
        "keep": pa.array(kinds == "kept"),
        "reason": discoveries.reasons(table),
        "copy_of": table[COPY_OF],
        SUSPECT_GROUP: groups.of(table, flags["suspects"]),
    }


def _output(
    table: pa.Table,
    flags: dict[str, np.ndarray],
    results: dict[str, pa.Array],
    rule: str,
    kept: Sequence[str],
) -> pa.Table:
    def column(name: str) -> pa.Array:
        return (
            pa.array(flags[name], mask=~usable(table)) if name in flags else pa.nulls(len(table), pa.bool_())
        )

    own = column("discoveries"), table[LEARNED], column(rule), column("learned_discoveries")
    added = dict(zip(COLUMNS, own, strict=True)) | {
        beside(kept, name): results[name] for name in ("copy_of", SUSPECT_GROUP)
    }
    output = table.drop_columns([COPY, UNIT, DISTINCT, COPY_OF, VIEW, VALUE, LEARNED, KNOWN, SKETCH])
    for name in ("keep", "reason"):
        output = output.set_column(
            output.schema.get_field_index(beside(kept, name)), beside(kept, name), results[name]
        )
    for name, values in added.items():
        output = output.add_column(output.schema.get_field_index(ERROR), name, values)
    return output


def _edges(calibration: np.ndarray, tally: Tally) -> np.ndarray:
    """Bins that show the reference's shape, and as far into the batch's tail as leaves room for that."""
    low, high = np.quantile(calibration, [0.002, 0.998])
    top = max((-negated for negated, _ in tally.top["distance"]), default=high)
    bins = np.clip(1.5 * np.sqrt(min(len(calibration), tally.images["distance"].sum())), 10, 40)
    return np.linspace(low, np.clip(top, high, 2 * high - low) + (low == high), int(bins) + 1)
