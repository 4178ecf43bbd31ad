"""What the batch lacks: the bound on the novel share, with the roles of the two sets swapped.

One half of the batch is searched. The other half shows how far an image that belongs in the batch lies from that one,
and trusted images that lie further have no counterpart there.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from forte_ray.auditing.evidence.bounds import Exceedances, ranks
from forte_ray.auditing.unit_samples import Example, Samples
from forte_ray.index.hits import MIN_DISTANCE
from forte_ray.index.vector_index import VectorIndex

_NEIGHBOURS = 3
_MOST_ROWS = 4000  # on each side of a search


@dataclass(frozen=True)
class Missing:
    exceedances: Exceedances  # of the trusted units, against the batch's
    familiar_share: float  # of the trusted units, which alone were tested
    examples: list[Example]  # of trusted images, the furthest from the batch first

    @classmethod
    def of(cls, samples: Samples) -> Self | None:
        """Return None if the batch has too few familiar rows."""
        batch, held_out = (sample.select(np.arange(len(sample)) < _MOST_ROWS) for sample in samples.familiar)
        searched = samples.batch.select(samples.batch.keys % 2 == 0).features[:_MOST_ROWS]
        compared = batch.select(batch.keys % 2 == 1)
        if min(len(searched), len(compared), len(held_out), len(samples.fitted)) < _NEIGHBOURS:
            return None

        # An image at the rim of the trusted set is far from any sample, so its distance from that set is the scale.
        queries = np.vstack([compared.features, held_out.features])
        gaps = _distances(queries, searched) / _distances(queries, samples.fitted[:_MOST_ROWS])
        of_batch, of_trusted = np.split(gaps, [len(compared)])
        histogram = np.bincount(ranks(np.sort(of_batch), of_trusted), minlength=len(of_batch) + 1)
        return cls(
            Exceedances.of(histogram),
            len(samples.familiar[1]) / len(samples.held_out),
            held_out.examples(np.argsort(-of_trusted, kind="stable")),
        )

    def bound(self, risk: float) -> float:
        return self.familiar_share * self.exceedances.bound(risk)


def _distances(queries: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return each query's mean distance from its nearest points."""
    numbers = np.arange(len(points))
    hits = VectorIndex(points, numbers, numbers).search(queries, _NEIGHBOURS)
    return np.maximum(hits.values.mean(axis=1), MIN_DISTANCE)
