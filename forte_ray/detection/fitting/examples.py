"""The examples that heads learn from: damaged copies of trusted images, and images that the user has rejected.

A model stores them, so that it can be fitted again with nothing embedded.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import DAMAGE_KIND, damaged_column, to_matrix
from forte_ray.detection.appearance import Appearance
from forte_ray.detection.centres import clusters_of
from forte_ray.detection.heads import HeadInputs, Heads, TrainingSet
from forte_ray.detection.space import Space
from forte_ray.detection.views import DEFECTS, REJECTED, REJECTED_CONTENT, appearance_matrix
from forte_ray.images.damage import DAMAGE
from forte_ray.index.hits import MAX_VALUE
from forte_ray.index.shard import Vectors

MOST_EXAMPLES = 2000  # of each sort, and of trusted rows beside them. The cost is cubic in their number.

_FEWEST_COPIES = 2  # for a kind of damage to get a head
_FEWEST_ALIKE, _MOST_REJECTED_HEADS = 3, 24


@dataclass(frozen=True)
class Examples:
    damaged: np.ndarray = field(
        default_factory=lambda: np.empty((0, 0), np.float32)
    )  # embedding, then appearance
    kinds: np.ndarray = field(default_factory=lambda: np.empty(0, str))  # of their damage
    originals: np.ndarray = field(
        default_factory=lambda: np.empty(0, np.int64)
    )  # the COPY keys of their images
    rejected: np.ndarray = field(
        default_factory=lambda: np.empty((0, 0), np.float32)
    )  # embeddings, then appearance

    def with_damaged(self, rows: pa.Table, keys: np.ndarray, encoder: str, width: int) -> Self:
        """Add the damaged copies that these rows have. ``keys`` are the rows' COPY keys."""
        name = damaged_column(encoder)
        if name not in rows.column_names:
            return self
        has_copy = pc.list_value_length(rows[name]).fill_null(0).to_numpy() == width
        vectors = to_matrix(rows[name].filter(has_copy), width)
        kinds = np.array(rows[DAMAGE_KIND].filter(has_copy).fill_null("").to_pylist(), str)
        sound = np.abs(vectors).max(axis=1) <= MAX_VALUE
        return replace(
            self,
            damaged=np.vstack([self.damaged.reshape(-1, width), vectors[sound]]),
            kinds=np.append(self.kinds, kinds[sound]),
            originals=np.append(self.originals, keys[has_copy][sound]),
        )

    def of_images(self, keys: np.ndarray) -> Self:
        """Keep the damaged copies of only the images with these COPY keys."""
        places = np.flatnonzero(np.isin(self.originals, keys))[:MOST_EXAMPLES]
        return replace(
            self, damaged=self.damaged[places], kinds=self.kinds[places], originals=self.originals[places]
        )

    def with_rejected(self, rows: pa.Table, space: Space, appearance: Appearance | None) -> Self:
        """Add rejected rows. If there are too many, the latest stay."""
        vectors = np.hstack([*space.vectors(rows)[1].values(), appearance_matrix(rows, appearance)])
        rejected = np.vstack([self.rejected.reshape(-1, vectors.shape[1]), vectors])
        return replace(self, rejected=rejected[-MOST_EXAMPLES:])


class TrustedSample(NamedTuple):
    """The trusted rows that heads learn to tell the examples from. No calibration row is among them."""

    keys: np.ndarray  # (n,) their COPY keys
    vectors: Vectors
    appearances: np.ndarray  # (n, width), with no columns if the model has no appearance


FittedHeads = dict[str, tuple[Heads, np.ndarray]]  # each set with the sample's held-out outputs


def fit_heads(sample: TrustedSample, examples: Examples, appearance: Appearance | None) -> FittedHeads:
    """Fit each set of heads that there are examples for."""
    fitted = {}
    counts = Counter(examples.kinds.tolist())
    if appearance and (kinds := [kind for kind in DAMAGE if counts[kind] >= _FEWEST_COPIES]):
        fitted[DEFECTS] = _fit_defects(sample, examples, appearance.encoder, kinds)
    if len(examples.rejected):
        fitted[REJECTED_CONTENT] = _fit_rejected(sample, examples, HeadInputs(list(sample.vectors), False))
        if appearance:
            fitted[REJECTED] = _fit_rejected(sample, examples, HeadInputs(list(sample.vectors), True))
    return fitted


def _fit_defects(
    sample: TrustedSample, examples: Examples, encoder: str, kinds: list[str]
) -> tuple[Heads, np.ndarray]:
    inputs = HeadInputs([encoder], appearance=True)
    width = sample.vectors[encoder].shape[1]
    places = dict(zip(sample.keys.tolist(), range(len(sample.keys)), strict=True))
    training = TrainingSet(
        ordinary=inputs.of(sample.vectors, sample.appearances),
        examples=inputs.of({encoder: examples.damaged[:, :width]}, examples.damaged[:, width:]),
        originals=np.array([places.get(key, key) for key in examples.originals.tolist()]),
        targets={kind: examples.kinds == kind for kind in kinds},
        embedding_width=width,
    )
    # The kinds that need more copies are also those that need more room among the ordinary rows' scores.
    return Heads.fit(inputs, training, np.square([DAMAGE[kind].weight for kind in kinds]))


def _fit_rejected(sample: TrustedSample, examples: Examples, inputs: HeadInputs) -> tuple[Heads, np.ndarray]:
    """Fit a head for all rejected images, and one for each cluster of them, since they may be of several kinds."""
    stops = np.cumsum([vectors.shape[1] for vectors in sample.vectors.values()])
    *embeddings, appearances = np.split(examples.rejected, stops, axis=1)
    rejected = inputs.of(dict(zip(sample.vectors, embeddings, strict=True)), appearances)
    ordinary = inputs.of(sample.vectors, sample.appearances)
    clusters = clusters_of(rejected / (ordinary.std(axis=0) + 1e-12), _FEWEST_ALIKE, _MOST_REJECTED_HEADS)
    places = np.arange(len(rejected))
    targets = {str(number): np.isin(places, cluster) for number, cluster in enumerate(clusters)}
    training = TrainingSet(ordinary, rejected, places, targets, embedding_width=stops[-1])
    return Heads.fit(inputs, training, np.array([len(cluster) for cluster in clusters], float))
