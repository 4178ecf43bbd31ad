"""Check a batch's labels against the trusted ones, and find the classes whose share has shifted."""

import functools
import operator
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from forte_ray.auditing.changes.candidates import Candidate, Change
from forte_ray.auditing.unit_samples import Samples, TrustedUnits
from forte_ray.cleaning.label_check import GIVEN_LABEL, LabelCheck, LabelColumn
from forte_ray.cleaning.label_model import ClassSums, LabelModel
from forte_ray.columns import ROW, in_blocks
from forte_ray.detection.space import Space, features
from forte_ray.executor import Blocks
from forte_ray.index.shard import Shard
from forte_ray.index.sharded import ShardedIndex

_BLOCK_ROWS = 4096
_LEAST_SHIFT = 0.02  # of a class's share. A large batch proves smaller ones, which nobody would act on.
_MOST_NAMED = 5  # classes in each direction


def trusted_label_check(
    column: LabelColumn, space: Space, trusted: TrustedUnits, index: ShardedIndex
) -> LabelCheck:
    """Return the check of a batch's column by the model's own rows."""
    sums = functools.reduce(operator.add, index.call(_class_sums))
    rows = np.sort(trusted.others)
    model = LabelModel.fit(sums, _labels_of(index, rows), features(index.vectors(rows)))
    return LabelCheck(column._replace(known=frozenset(sums.by_label)), space, model, rows[:0])


def _class_sums(shard: Shard) -> ClassSums:
    labels = shard.texts("labels", slice(None))
    sums = ClassSums()
    for places in in_blocks(np.flatnonzero(labels.is_valid()), _BLOCK_ROWS):
        sums += ClassSums.of(
            labels.take(places).to_pylist(), features(shard.vectors(shard.members.rows[places])[1])
        )
    return sums


def _labels_in(shard: Shard, rows: np.ndarray) -> dict[int, str | None]:
    wanted = np.isin(shard.members.rows, rows)
    return dict(
        zip(shard.members.rows[wanted].tolist(), shard.texts("labels", wanted).to_pylist(), strict=True)
    )


def _labels_of(index: ShardedIndex, rows: np.ndarray) -> list[str | None]:
    labels = functools.reduce(operator.or_, index.call(_labels_in, rows))
    return [labels[row] for row in rows.tolist()]


def class_shifts(scored: Blocks, samples: Samples, index: ShardedIndex) -> Iterator[Candidate]:
    """Yield candidates that name ever more of the classes, by Fisher's exact test for each with Bonferroni's rule."""
    from scipy.stats import hypergeom  # half a second

    rows = samples.batch.rows
    drawn = scored.map_reduce(
        lambda table: [table.select([ROW, GIVEN_LABEL]).filter(np.isin(table[ROW], rows))]
    )
    given = dict(zip(*pa.concat_tables(drawn).to_pydict().values(), strict=True))
    labels = np.array([given[row] for row in rows.tolist()], object)
    trusted_labels = np.array(_labels_of(index, samples.held_out.rows), object)
    new, old = (Counter(filter(None, side)) for side in (labels, trusted_labels))
    if not (new and old):
        return
    names = np.array(sorted(new + old), object)
    counts, trusted_counts = (np.array([side[name] for name in names]) for side in (new, old))
    urn = hypergeom(new.total() + old.total(), counts + trusted_counts, new.total())
    p_values = 2 * len(names) * np.minimum(urn.cdf(counts), urn.sf(counts - 1))
    shifts = counts / new.total() - trusted_counts / old.total()
    shifted = np.flatnonzero((p_values < 1) & (np.abs(shifts) >= _LEAST_SHIFT))
    # The first that passes is listed, so the one with the most classes comes first.
    for p_value in np.unique(p_values[shifted])[::-1]:
        named = shifted[p_values[shifted] <= p_value]
        named = named[np.argsort(-np.abs(shifts[named]), kind="stable")]
        more, less = (names[named[sign * shifts[named] > 0]][:_MOST_NAMED].tolist() for sign in (1, -1))
        largest = named[0]
        change = Change(
            kind="mix",
            name="classes",
            text=(
                f"The share of {len(named):,} class(es) has shifted. The largest shift is from "
                f"{trusted_counts[largest] / old.total():.0%} to {counts[largest] / new.total():.0%}."
            ),
            before=samples.held_out.examples(np.flatnonzero(np.isin(trusted_labels, less))),
            after=samples.batch.examples(np.flatnonzero(np.isin(labels, more))),
            folders={"more": more, "less": less},
        )
        yield Candidate(change, p_value, np.abs(shifts[named]).sum() / 2)
