"""How rare an image's kind is within a set. Odd images come in small clusters, so many neighbours are asked."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from forte_ray.detection.space import unit_length
from forte_ray.index.shard import Vectors
from forte_ray.index.vector_index import VectorIndex

_NEIGHBOUR_SHARE = 0.025  # of the sample
_FEWEST_NEIGHBOURS, _MOST_NEIGHBOURS = 2, 50
ENOUGH_ROWS = round(_MOST_NEIGHBOURS / _NEIGHBOUR_SHARE)  # in a larger sample, k is a smaller share
_KIND_ROWS = 6  # a row and its nearest, whose mean stands for its kind
_KIND_SHARE = 0.035  # of the sample. A kind with fewer rows is rare.


class Neighbours(NamedTuple):
    """Each has a value for each query. Distances are cosine distances."""

    rarity: np.ndarray  # the distance to the k-th nearest
    nearest_distances: np.ndarray
    nearest_ids: np.ndarray


def _joined(vectors: Vectors) -> np.ndarray:
    return unit_length(np.hstack(list(vectors.values()))).astype(np.float32)


@dataclass(frozen=True)
class RaritySample:
    vectors: np.ndarray  # (m, d), of unit length
    units: np.ndarray  # (m,) a row is not compared with those of its own unit
    ids: np.ndarray  # (m,)

    @classmethod
    def of(cls, vectors: Vectors, units: np.ndarray, ids: np.ndarray) -> Self:
        return cls(_joined(vectors), units, ids)

    def neighbours(self, queries: Vectors, units: np.ndarray) -> Neighbours:
        k = int(np.clip(_NEIGHBOUR_SHARE * len(self.units), _FEWEST_NEIGHBOURS, _MOST_NEIGHBOURS))
        # The points are numbered by their units, so a query leaves out its own unit.
        index = VectorIndex(self.vectors, self.units, self.ids)
        hits = index.search(_joined(queries), min(k, len(self.units)), own_rows=units)
        distances = np.minimum(np.square(hits.values) / 2, 2)
        return Neighbours(distances[:, -1], distances[:, 0], hits.ids)

    def kind_rarities(self) -> np.ndarray:
        """Return how far the kind of each of the sample's rows is from the other kinds. The cost is quadratic.

        The rows of one kind can lie as far apart as two kinds do. So each is first averaged with its nearest.
        """
        vectors = self.vectors.astype(np.float64)
        count = min(_KIND_ROWS, len(vectors))
        nearest = np.sort(np.argpartition(-vectors @ vectors.T, count - 1, axis=1)[:, :count], axis=1)
        kinds = unit_length(vectors[nearest].sum(axis=1))
        rank = math.ceil(_KIND_SHARE * (len(vectors) - 1))
        return np.partition(1 - kinds @ kinds.T, rank, axis=1)[:, rank].round(6)
