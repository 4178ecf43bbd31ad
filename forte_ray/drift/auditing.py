"""The steps of an audit, from a batch of embeddings to the evidence. They run wherever the batch is held."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import ERROR, KNOWN, ROW, VIEW, beside, spread, usable
from forte_ray.drift.bounds import Exceedances
from forte_ray.drift.breakdown import VALUE, break_down
from forte_ray.drift.discoveries import COUNTED_AS, Discoveries
from forte_ray.drift.families import COPY_OF, Copies, families
from forte_ray.drift.ranking import RULES, Ranking, Rule, features
from forte_ray.drift.tables import Batch, Step
from forte_ray.drift.tally import LEARNED, Calibrations, Tally, Totals, scores_of
from forte_ray.drift.units import DISTINCT, SAMPLE_ROWS, UNIT, Census, TrustedUnits, with_keys
from forte_ray.errors import InputError, note, require_choice, require_share
from forte_ray.index.shard import Shard
from forte_ray.index.sharded import ShardedIndex
from forte_ray.typicality.copies import COPY
from forte_ray.typicality.scorer import Scorer

# What an audit adds to the columns of `score`, besides `copy_of`.
COLUMNS = ("is_discovery", LEARNED, "is_learned_outlier", "is_learned_discovery")

MAX_FAILED = 0.5

_FEWEST_TO_LEARN = 50  # units on each side. With fewer, its half of the risk is better spent on distance.
_BLOCK_ROWS = 4096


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
    score: Step  # gives rows of the batch both kinds of score
    views: list[str]  # that the scores by distance are of
    possible_views: int  # how many such lists this model may give
    near_copies: bool  # whether all rows' were looked for
    reference_scores: np.ndarray  # of all calibration rows, ascending

    @property
    def exceedances(self) -> dict[str, Exceedances]:
        return {kind: Exceedances.of(histogram) for kind, histogram in self.tally.units.items()}


def examine(
    batch: Batch,
    scorer: Scorer,
    index: ShardedIndex,
    settings: Settings,
    write: Callable[[pa.Table], None],
    kept: Sequence[str] = (),
) -> Findings:
    """Every row goes to ``write`` once, with its results, in whichever process holds it."""
    keyed = functools.partial(with_keys, scorer=scorer, group_by=settings.group_by)
    described = families(batch.store(keyed, "Checking"), scorer.near_copies)
    census, copies = described.total(Census.of), Copies.shelve(described, batch.shelf("Copies"))
    del described
    possible_views, scorer = len(scorer.views), _suited(scorer, census)

    trusted = TrustedUnits.draw(index, scorer.calibration)
    calibrations, ranking, rules = {"distance": trusted.scores}, None, {}
    if min(census.units, len(trusted.rows)) >= _FEWEST_TO_LEARN:
        ranking = Ranking(
            **batch.once(lambda: vars(_learn(batch, census, trusted, scorer, index)), "Ranking")
        )
        parts = index.call(_learned_scores, ranking, trusted.rows, trusted.keys)
        calibrations["learned"] = np.sort(np.concatenate(parts))
        rules = Rule.both(calibrations["learned"], settings.alpha, settings.risk)

    score = functools.partial(
        _score, scorer=scorer, index=index, ranking=ranking, copies=copies, settings=settings, kept=kept
    )
    scored = batch.store(score, "Scoring")
    narrow = [ROW, ERROR, COPY, UNIT, DISTINCT, "score", "is_outlier", LEARNED, VALUE]
    units = scored.regroup(lambda table: table.select(narrow), UNIT)
    tally = units.total(functools.partial(Tally.of, calibrations=calibrations))
    discoveries = Discoveries.at(calibrations, tally.images, settings.fdr)
    breakdown = break_down(units, settings.by, discoveries, settings.risk) if settings.by else None
    edges = _edges(scorer.calibration.scores, tally)

    def finish(table: pa.Table) -> Totals:
        flags = _flags(table, discoveries, rules)
        write(_output(table, flags, settings.rule, kept))
        return Totals.of(table, flags, edges)

    found = census, calibrations, tally, discoveries, rules, edges, scored.total(finish), breakdown
    near = scorer.near_copies and not census.unhashed
    return Findings(*found, score, scorer.views, possible_views, near, scorer.calibration.scores)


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


def _score(
    table: pa.Table,
    scorer: Scorer,
    index: ShardedIndex,
    ranking: Ranking | None,
    copies: Copies,
    settings: Settings,
    kept: Sequence[str],
) -> pa.Table:
    keys = with_keys(table, scorer, settings.group_by)
    family = copies.columns(keys)
    scored, good = scorer.score(table, index, settings.alpha, kept, for_audit=True), usable(keys)
    learned = pa.nulls(len(table), pa.float64())
    if ranking:
        scores = ranking.score(features(scorer.space.vectors(table)[1]), family[UNIT].to_numpy()[good])
        # A calibration image that comes again is in the pool twice, and each would vouch for the other.
        learned = spread(pa.array(scores, mask=scored[KNOWN].drop_null().to_numpy()), good)
    labels = table[settings.by].to_pylist() if settings.by else [None] * len(table)
    values = pa.array([None if label is None else str(label) for label in labels], pa.string())
    for name, column in {COPY: keys[COPY], **family, VALUE: values, LEARNED: learned}.items():
        scored = scored.append_column(name, column)
    return scored.drop_columns(KNOWN)


def _flags(table: pa.Table, discoveries: Discoveries, rules: dict[str, Rule]) -> dict[str, np.ndarray]:
    lots = table[COPY].to_numpy() % 2**32 / 2**32  # the high bits pick the counted rows
    flags = {name: rule.rejects(scores_of(table, "learned"), lots) for name, rule in rules.items()}
    flags |= {COUNTED_AS[kind]: mask for kind, mask in discoveries.among(table).items()}
    return flags | {"flagged": table["is_outlier"].fill_null(False).to_numpy()}


def _output(table: pa.Table, flags: dict[str, np.ndarray], rule: str, kept: Sequence[str]) -> pa.Table:
    def column(name: str) -> pa.Array:
        return (
            pa.array(flags[name], mask=~usable(table)) if name in flags else pa.nulls(len(table), pa.bool_())
        )

    added = column("discoveries"), table[LEARNED], column(rule), column("learned_discoveries")
    learned = flags.get("learned_discoveries", np.zeros(len(table), bool))
    far = flags["flagged"] | flags["discoveries"] | ~usable(table)
    reasons = pc.if_else(
        far, table[VIEW], pa.array(np.full(len(table), "learned"), pa.string(), mask=~learned)
    )
    output = table.drop_columns([COPY, UNIT, DISTINCT, COPY_OF, VIEW, VALUE, LEARNED])
    for name, values in {beside(kept, "keep"): [~(far | learned)], beside(kept, "reason"): reasons}.items():
        output = output.set_column(output.schema.get_field_index(name), name, values)
    for name, values in zip([*COLUMNS, beside(kept, "copy_of")], [*added, table[COPY_OF]], strict=True):
        output = output.add_column(output.schema.get_field_index(ERROR), name, values)
    return output


def _edges(calibration: np.ndarray, tally: Tally) -> np.ndarray:
    """Bins that show the reference's shape, and as far into the batch's tail as leaves room for that."""
    low, high = np.quantile(calibration, [0.002, 0.998])
    top = max((-negated for negated, _ in tally.top["distance"]), default=high)
    bins = np.clip(1.5 * np.sqrt(min(len(calibration), tally.images["distance"].sum())), 10, 40)
    return np.linspace(low, np.clip(top, high, 2 * high - low) + (low == high), int(bins) + 1)
