"""The paper's form of the statistics, in which a row's radius comes from the batch that it is scored with.

Anchors, calibration rows and the batch form one pool for the radii, and the detector is fitted again on the
anchors in that pool. Calibration rows and ordinary batch rows are then treated alike, so p-values stay valid.
As in the paper, only content is judged.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from forte_ray.columns import ROW, in_blocks, usable
from forte_ray.dedup.clusters import propose
from forte_ray.dedup.confirmation import confirmed_places
from forte_ray.detection.calibration import Calibration
from forte_ray.detection.detectors import DETECTORS, Arrays, Detector
from forte_ray.detection.fitting.index_building import build_shard
from forte_ray.detection.row_keys import row_keys
from forte_ray.detection.scorer import Scorer
from forte_ray.errors import InputError
from forte_ray.executor import Executor
from forte_ray.index.hits import Hits
from forte_ray.index.shard import Side, TrustedRows, Vectors
from forte_ray.index.sharded import ShardedIndex, ShardSet, default_shards

_BLOCK_ROWS = 4096
_CALIBRATION = "calibration scores"


@dataclass(frozen=True)
class PooledSample:
    """The batch's distinct images in shards of their own, beside the model's."""

    model: ShardedIndex
    batch: ShardedIndex | None  # None if every row failed
    copies: np.ndarray  # ascending rows that another stands for
    originals: np.ndarray  # the row that stands for each of those

    def _radii(
        self, queries: Vectors, k: int, in_model: np.ndarray | None, in_batch: np.ndarray | None
    ) -> Vectors:
        answers = [
            self.model.search(side, queries, k, own_rows=in_model)
            for side in (Side.ANCHORS, Side.CALIBRATION)
        ]
        answers += [self.batch.search(Side.ANCHORS, queries, k, own_rows=in_batch)] if self.batch else []
        return {encoder: Hits.merge([hits[encoder] for hits in answers]).values[:, -1] for encoder in queries}

    def refit(self, scorer: Scorer) -> Arrays:
        """Fit the detector again in this pool, and return the arrays that ``refitted`` needs."""
        members = self.model.members()
        seed = scorer.provenance.seed
        name = scorer.detector.name

        def features(rows: np.ndarray, anchors: bool) -> np.ndarray:
            blocks = []
            for block in in_blocks(rows, _BLOCK_ROWS):
                queries = self.model.vectors(block)
                radii = self._radii(queries, scorer.k, block, None)
                blocks.append(scorer.features.of(self.model, queries, block, anchors, radii)[1])
            return np.vstack(blocks)

        anchors = np.random.default_rng(seed).permutation(members.rows[members.sides == Side.ANCHORS])
        detector = Detector.fit(name, features(np.sort(anchors[: DETECTORS[name].max_rows]), True), seed)
        held_out = features(members.rows[members.sides == Side.CALIBRATION], False)
        return detector.arrays | {_CALIBRATION: detector.score(held_out)}

    def score(self, table: pa.Table, scorer: Scorer, alpha: float, passthrough: Sequence[str]) -> pa.Table:
        """Score rows with a refitted ``scorer``. A copy leaves out its original, as the original does itself."""
        marked, vectors = scorer.space.vectors(table)
        rows = marked[ROW].to_numpy()[usable(marked)]
        repeats = np.isin(rows, self.copies)
        rows[repeats] = self.originals[np.searchsorted(self.copies, rows[repeats])]
        return scorer.score(
            table, self.model, alpha, passthrough, radii=self._radii(vectors, scorer.k, None, rows)
        )


def require_exact(scorer: Scorer) -> None:
    """Refuse an approximate index. It was built for the calibration rows, and would treat them unlike the batch's."""
    if scorer.provenance.index != "exact":
        raise InputError("The two-sample form needs an exact index. Fit again without --index approximate.")


def pool_with(executor: Executor, scorer: Scorer, shards: ShardSet) -> PooledSample:
    """Index the executor's distinct images beside the model's shards. The two indexes share the GPUs."""
    model = executor.hold(shards, gpu_share=0.5)
    keys = executor.gather(functools.partial(row_keys, space=scorer.space, group_by=None), "Checking")
    keys = keys.filter(usable(keys))
    rows = keys[ROW].to_numpy()
    originals = rows[confirmed_places(executor, propose(keys, scorer.near_copies))]
    is_copy = originals != rows
    distinct = rows[~is_copy]
    if not len(distinct):
        return PooledSample(model, None, rows[is_copy], originals[is_copy])

    size = scorer.space.bytes_of(len(distinct))
    makers = []
    for number, part in enumerate(np.array_split(distinct, default_shards(size))):
        members = TrustedRows(part, np.full(len(part), Side.ANCHORS), part)
        makers.append(functools.partial(build_shard, number, members, executor.reader(part), scorer.space))
    batch = executor.hold(ShardSet(makers, size), gpu_share=0.5)
    return PooledSample(model, batch, rows[is_copy], originals[is_copy])


def refitted(scorer: Scorer, arrays: Arrays) -> Scorer:
    detector = Detector(scorer.detector.name, {name: a for name, a in arrays.items() if name != _CALIBRATION})
    calibration = Calibration(arrays[_CALIBRATION], scorer.calibration.groups)
    return replace(scorer, detector=detector, content_calibration=calibration, heads={}).content_only()
