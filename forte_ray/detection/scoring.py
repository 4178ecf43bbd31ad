"""The steps of ``score``, on any executor."""

import functools
from collections.abc import Sequence

import pyarrow as pa

from forte_ray.columns import VOLUME, note_partly_read
from forte_ray.detection.mri.scan_summaries import VOLUME_KEY
from forte_ray.detection.scorer import Scorer
from forte_ray.detection.two_sample import pool_with, refitted
from forte_ray.executor import Executor
from forte_ray.index.sharded import ShardSet
from forte_ray.storage.parts import WriteStats


def score_rows(
    executor: Executor,
    scorer: Scorer,
    shards: ShardSet,
    alpha: float,
    passthrough: Sequence[str],
    two_sample: bool,
) -> WriteStats:
    """Write a row of scores for each row, with its ``passthrough`` columns. ``scorer`` is bound to the rows."""
    if two_sample:
        pool = pool_with(executor, scorer, shards)
        arrays = executor.once(lambda: pool.refit(scorer), "Refitting")
        step = functools.partial(
            pool.score, scorer=refitted(scorer, arrays), alpha=alpha, passthrough=passthrough
        )
        stats = executor.write(step, "Scoring")
    else:
        stats = executor.search_and_write(scorer.as_step(alpha, passthrough), shards, "Scoring")
    note_partly_read(stats.partly_read)
    return stats


def judge_scans(
    executor: Executor, scorer: Scorer, alpha: float, by: str | None = None, group_by: str | None = None
) -> pa.Table:
    """Return a verdict for each scan, with its values of the columns ``by`` and ``group_by``.

    Slices are summed where they are read, and a scan is judged where its sums meet.
    """
    of_slices = executor.blocks().mapped(functools.partial(scorer.summariser.sums, by=by, group_by=group_by))
    sums = of_slices.shuffle(VOLUME_KEY, "Scans")
    return pa.concat_tables(sums.map_reduce(lambda table: [scorer.judge(table, alpha)])).sort_by(VOLUME)
