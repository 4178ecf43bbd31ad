"""What a detector is given of each row."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from forte_ray.index.shard import Vectors
from forte_ray.index.sharded import ShardedIndex
from forte_ray.typicality.ellipsoid import Ellipsoid
from forte_ray.typicality.statistics import COUNTS, Statistics, measure

MARGINS = ("mahalanobis", "neighbours", "yardstick")


@dataclass(frozen=True)
class Features:
    k: int
    reference_size: int
    ellipsoids: Mapping[str, Ellipsoid]  # without them, the features are the paper's counts

    @property
    def per_encoder(self) -> int:
        return len(MARGINS if self.ellipsoids else COUNTS)

    def of(
        self,
        index: ShardedIndex,
        queries: Vectors,
        own_rows: np.ndarray | None = None,
        anchors: np.ndarray | bool = False,
        radii: Vectors | None = None,
    ) -> tuple[Statistics, np.ndarray]:
        """``own_rows`` and the mask ``anchors`` are for trusted rows. ``radii`` are for the two-sample form."""
        statistics = measure(index, queries, self.k, self.reference_size, own_rows, radii)
        if not self.ellipsoids:
            return statistics, statistics.counts
        margins = []
        for encoder, vectors in queries.items():
            far, central = self.ellipsoids[encoder].distances(vectors, np.asarray(anchors))
            margins += [far, statistics.distances[encoder], radii[encoder] if radii else central]
        return statistics, np.column_stack(margins)
