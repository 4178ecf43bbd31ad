"""The step of ``fit`` that learns from a sample of the trusted rows: the appearance, and then the heads."""

import functools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from forte_ray.columns import DAMAGE_KIND, ROW, appearance_column, damaged_column, to_matrix
from forte_ray.detection.appearance import Appearance
from forte_ray.detection.fitting.examples import MOST_EXAMPLES, Examples, TrustedSample, fit_heads
from forte_ray.detection.fitting.trusted_rows import SplitRows
from forte_ray.detection.space import Space
from forte_ray.detection.views import APPEARANCE, Measures, Views
from forte_ray.executor import Executor
from forte_ray.index.shard import Side
from forte_ray.index.sharded import ShardedIndex


@dataclass(frozen=True)
class LearnedViews:
    views: Views
    examples: Examples
    head_rows: np.ndarray  # the trusted rows that the heads were fitted on
    held_out: Measures  # those rows' outputs, as if each had been left out

    def held_out_measures(self, measured: pa.Table) -> Measures:
        """Return the measures in a table of trusted rows, with held-out outputs for the rows that were fitted on."""
        _, here, there = np.intersect1d(measured[ROW].to_numpy(), self.head_rows, return_indices=True)
        measures = {APPEARANCE: measured[APPEARANCE].to_numpy()}
        for name, outputs in self.held_out.items():
            measures[name] = to_matrix(measured[name], outputs.shape[1]).copy()
            measures[name][here] = outputs[there]
        return measures


def learn_views(
    executor: Executor, index: ShardedIndex, rows: SplitRows, space: Space, examples: Examples, defects: bool
) -> LearnedViews:
    """Fit the views. ``examples`` are those of the model that is being extended, and the new rows add theirs."""
    appearance = None
    appearances = np.empty((len(rows.head_rows), 0))
    if rows.appearance_spec:
        encoder, parts = rows.appearance_spec
        columns = [ROW, appearance_column(encoder), DAMAGE_KIND, damaged_column(encoder)]
        sample = executor.gather(functools.partial(_only, columns), "Appearance", rows.appearance_rows)
        matrix = to_matrix(sample[appearance_column(encoder)], sum(parts))
        appearance = Appearance.fit(encoder, parts, matrix)
        if len(rows.accepted_appearances):
            appearance = appearance.accepting(
                matrix[np.isin(rows.appearance_rows, rows.accepted_appearances)]
            )
        appearances = matrix[np.isin(rows.appearance_rows, rows.head_rows)]
        if defects:
            keys = rows.copy_keys(rows.appearance_rows)
            examples = examples.with_damaged(sample, keys, encoder, space.widths[encoder] + sum(parts))
        examples = examples.of_images(
            rows.copy_keys(rows.members.rows[rows.members.sides != Side.CALIBRATION])
        )

    if len(rows.rejected):
        drawn = np.sort(np.random.default_rng(0).permutation(rows.rejected)[:MOST_EXAMPLES])
        examples = examples.with_rejected(executor.take(drawn, "Rejected"), space, appearance)

    trusted = TrustedSample(rows.copy_keys(rows.head_rows), index.vectors(rows.head_rows), appearances)
    fitted = fit_heads(trusted, examples, appearance)
    return LearnedViews(
        Views(appearance, {name: heads for name, (heads, _) in fitted.items()}),
        examples,
        rows.head_rows,
        {name: outputs for name, (_, outputs) in fitted.items()},
    )


def _only(columns: list[str], table: pa.Table) -> pa.Table:
    return table.select([name for name in columns if name in table.column_names])
