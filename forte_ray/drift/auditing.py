"""The steps of an audit, from a batch of embeddings to the evidence. They run wherever the batch is held."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from forte_ray.columns import ERROR, KNOWN, ROW, spread, usable
from forte_ray.drift.bounds import Exceedances, ranks
from forte_ray.drift.breakdown import VALUE, break_down
from forte_ray.drift.ranking import RULES, Ranking, Rule, features
from forte_ray.drift.tables import Batch
from forte_ray.drift.tally import LEARNED, Calibrations, Tally, Totals, last_discovered_rank, scores_of
from forte_ray.drift.units import COPY, SAMPLE_ROWS, UNIT, Census, TrustedUnits, by_unit, with_keys
from forte_ray.errors import InputError, require_choice, require_share
from forte_ray.index.shard import Shard
from forte_ray.index.sharded import ShardedIndex
from forte_ray.typicality.scorer import Scorer

COLUMNS = ("is_discovery", LEARNED, "is_learned_outlier")  # what an audit adds to those of `score`

_FEWEST_TO_LEARN = 50  # units on each side. With fewer, its half of the risk is better spent on distance.
_BINS = 40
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

    def __post_init__(self) -> None:
        for name in ("confidence", "fdr", "alpha"):
            require_share(name, getattr(self, name))
        if not 0 <= self.tolerance < 1:
            raise InputError(f"tolerance must be at least 0 and below 1, not {self.tolerance}.")
        require_choice("rule", self.rule, RULES)

    @property
    def risk(self) -> float:
        return 1 - self.confidence


@dataclass(frozen=True)
class Findings:
    census: Census
    calibrations: Calibrations
    tally: Tally
    last_rank: int  # rows up to this rank among the calibration units are discoveries
    rules: dict[str, Rule]  # none, if nothing was learned
    edges: np.ndarray  # of the histogram in ``totals``
    totals: Totals
    breakdown: dict[str, Any] | None

    @property
    def exceedances(self) -> dict[str, Exceedances]:
        return {kind: Exceedances.of(histogram) for kind, histogram in self.tally.units.items()}

    def discovers(self, scores: np.ndarray) -> np.ndarray:
        return ranks(self.calibrations["distance"], scores) <= self.last_rank


def examine(
    batch: Batch,
    scorer: Scorer,
    index: ShardedIndex,
    settings: Settings,
    write: Callable[[pa.Table], None],
    kept: Sequence[str] = (),
) -> Findings:
    """Every row goes to ``write`` once, with its results, in whichever process holds it."""
    keyed = functools.partial(with_keys, space=scorer.space, group_by=settings.group_by)
    narrow = [ROW, ERROR, COPY, UNIT]
    census = by_unit(batch.store(keyed, "Checking"), narrow).total(Census.of)

    trusted = TrustedUnits.draw(index, scorer.calibration)
    calibrations, ranking, rules = {"distance": trusted.scores}, None, {}
    if min(census.units, len(trusted.rows)) >= _FEWEST_TO_LEARN:
        ranking = _learn(batch, census, trusted, scorer, index)
        parts = index.call(_learned_scores, ranking, trusted.rows, trusted.keys)
        calibrations["learned"] = np.sort(np.concatenate(parts))
        rules = Rule.both(calibrations["learned"], settings.alpha, settings.risk)

    score = functools.partial(
        _score, scorer=scorer, index=index, ranking=ranking, settings=settings, kept=kept
    )
    scored = batch.store(score, "Scoring")
    units = by_unit(scored, [*narrow, "score", "is_outlier", LEARNED, VALUE])
    tally = units.total(functools.partial(Tally.of, calibrations=calibrations))
    last_rank = last_discovered_rank(tally.images, settings.fdr)
    breakdown = (
        break_down(units, settings.by, calibrations, last_rank, settings.risk) if settings.by else None
    )

    edges = _edges(scorer.calibration.scores, [-negated for negated, _ in tally.top["distance"]])

    def finish(table: pa.Table) -> Totals:
        good = usable(table)
        lots = table[COPY].to_numpy() % 2**32 / 2**32  # the high bits pick the counted rows
        flags = {name: rule.rejects(scores_of(table, "learned"), lots) & good for name, rule in rules.items()}
        flags["flagged"] = table["is_outlier"].fill_null(False).to_numpy()
        flags["discoveries"] = good & (
            ranks(calibrations["distance"], scores_of(table, "distance")) <= last_rank
        )
        learned = pa.array(flags[settings.rule], mask=~good) if rules else pa.nulls(len(table), pa.bool_())
        added = pa.array(flags["discoveries"], mask=~good), table[LEARNED], learned
        output = table.drop_columns([COPY, UNIT, VALUE, LEARNED])
        for name, column in zip(COLUMNS, added, strict=True):
            output = output.add_column(output.schema.get_field_index(ERROR), name, column)
        write(output)
        return Totals.of(table, flags, edges)

    return Findings(census, calibrations, tally, last_rank, rules, edges, scored.total(finish), breakdown)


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
    settings: Settings,
    kept: Sequence[str],
) -> pa.Table:
    keys = with_keys(table, scorer.space, settings.group_by)
    scored, good = scorer.score(table, index, settings.alpha, kept, mark_known=True), usable(keys)
    learned = pa.nulls(len(table), pa.float64())
    if ranking:
        scores = ranking.score(features(scorer.space.vectors(table)[1]), keys[UNIT].to_numpy()[good])
        # A calibration image that comes again is in the pool twice, and each would vouch for the other.
        learned = spread(pa.array(scores, mask=scored[KNOWN].drop_null().to_numpy()), good)
    labels = table[settings.by].to_pylist() if settings.by else [None] * len(table)
    values = pa.array([None if label is None else str(label) for label in labels], pa.string())
    for name, column in {COPY: keys[COPY], UNIT: keys[UNIT], VALUE: values, LEARNED: learned}.items():
        scored = scored.append_column(name, column)
    return scored.drop_columns(KNOWN)


def _edges(calibration: np.ndarray, top: list[float]) -> np.ndarray:
    """Bins that show the reference's shape, and as far into the batch's tail as leaves room for that."""
    low, high = np.quantile(calibration, [0.002, 0.998])
    return np.linspace(low, np.clip(max(top, default=high), high, 2 * high - low) + (low == high), _BINS + 1)
