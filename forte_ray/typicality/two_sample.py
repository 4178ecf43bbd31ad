"""The paper's form of the statistics, in which a row's radius comes from the batch that it is scored with.

Anchors, calibration rows and the batch form one pool for the radii, and the detector is fitted again on the
anchors in that pool. Calibration rows and ordinary batch rows are then treated alike, so p-values stay valid.
As in the paper, only content is judged.
"""

import functools
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from forte_ray.columns import ROW, usable
from forte_ray.errors import InputError
from forte_ray.index.hits import Hits
from forte_ray.index.shard import Members, Split, Vectors
from forte_ray.index.sharded import ShardedIndex
from forte_ray.typicality.calibration import Calibration
from forte_ray.typicality.copies import heads_in
from forte_ray.typicality.detectors import DETECTORS, Arrays, Detector
from forte_ray.typicality.fitting import TrustedRows, build_shard
from forte_ray.typicality.scorer import Scorer
from forte_ray.typicality.splits import row_keys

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
        found = [
            self.model.search(side, queries, k, own_rows=in_model)
            for side in (Split.ANCHORS, Split.CALIBRATION)
        ]
        found += [self.batch.search(Split.ANCHORS, queries, k, own_rows=in_batch)] if self.batch else []
        return {encoder: Hits.merge([hits[encoder] for hits in found]).values[:, -1] for encoder in queries}

    def refit(self, scorer: Scorer) -> Arrays:
        """What ``refitted`` needs."""
        members, seed, name = self.model.members(), scorer.provenance["seed"], scorer.detector.name

        def features(rows: np.ndarray, anchors: bool) -> np.ndarray:
            blocks = []
            for block in np.split(rows, range(_BLOCK_ROWS, len(rows), _BLOCK_ROWS)):
                queries = self.model.vectors(block)
                radii = self._radii(queries, scorer.k, block, None)
                blocks.append(scorer.features.of(self.model, queries, block, anchors, radii)[1])
            return np.vstack(blocks)

        anchors = np.random.default_rng(seed).permutation(members.rows[members.sides == Split.ANCHORS])
        detector = Detector.fit(name, features(np.sort(anchors[: DETECTORS[name].max_rows]), True), seed)
        held_out = features(members.rows[members.sides == Split.CALIBRATION], False)
        return detector.arrays | {_CALIBRATION: detector.score(held_out)}

    def score(self, table: pa.Table, scorer: Scorer, alpha: float, kept: list[str]) -> pa.Table:
        """``scorer`` is a refitted one. A copy leaves out its original, as that does itself."""
        marked, vectors = scorer.space.vectors(table)
        rows = marked[ROW].to_numpy()[usable(marked)]
        repeats = np.isin(rows, self.copies)
        rows[repeats] = self.originals[np.searchsorted(self.copies, rows[repeats])]
        return scorer.score(table, self.model, alpha, kept, radii=self._radii(vectors, scorer.k, None, rows))


def require_exact(scorer: Scorer) -> None:
    """Cells were made for the calibration rows, and so would treat them unlike the batch's."""
    if scorer.provenance["index"] != "exact":
        raise InputError("The two-sample form needs an exact index. Fit again without --index approximate.")


def pool_with(batch: TrustedRows, scorer: Scorer, index: ShardedIndex, shards: int) -> PooledSample:
    keys = batch.gather(functools.partial(row_keys, space=scorer.space, group_by=None), None, "Checking")
    good = keys.filter(usable(keys))
    rows = good[ROW].to_numpy()
    originals = rows[heads_in(good, scorer.near_copies)]
    distinct, repeats = rows[originals == rows], originals != rows
    parts = np.array_split(distinct, min(shards, len(distinct))) if len(distinct) else []
    makers = [
        functools.partial(
            build_shard,
            i,
            Members(own, np.full(len(own), Split.ANCHORS), own),
            batch.reader(own),
            scorer.space,
        )
        for i, own in enumerate(parts)
    ]
    held = batch.hold([*makers], scorer.space.bytes_of(len(distinct))) if makers else None
    return PooledSample(index, held, rows[repeats], originals[repeats])


def refitted(scorer: Scorer, arrays: Arrays) -> Scorer:
    detector = Detector(scorer.detector.name, {name: a for name, a in arrays.items() if name != _CALIBRATION})
    calibration = Calibration(arrays[_CALIBRATION], scorer.calibration.groups)
    return replace(scorer, detector=detector, content_calibration=calibration).content_only()
