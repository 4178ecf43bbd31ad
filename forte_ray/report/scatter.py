"""The map: a sample of a run's images, and of the trusted ones, with similar images close together."""

from typing import NamedTuple

import numpy as np

from forte_ray.cleaning.shortlist import KIND, TAGS, Shortlist
from forte_ray.columns import ERROR, ID, ROW
from forte_ray.detection.space import Space, features
from forte_ray.executor import Executor
from forte_ray.index.sharded import ShardedIndex
from forte_ray.report.thumbnail_source import Named
from forte_ray.report.units import OTHER, OWN, Image

_TRUSTED, _NOTABLE = 150, 120


class ScatterPoint(NamedTuple):
    x: float
    y: float
    image: Image


def scatter(
    shortlist: Shortlist, executor: Executor, space: Space, index: ShardedIndex | None = None
) -> list[ScatterPoint]:
    """Place some of a shortlist's images, and some of those in ``index``. Scans' slices get no place."""
    notable = [row for row in shortlist.notable.to_pylist() if row[ERROR] is None and row[KIND] != "copy"]
    drawn = [row for row in shortlist.drawn.table.to_pylist() if row[KIND] == "kept"]
    ids = {row[ROW]: row[ID] for row in (*notable[:_NOTABLE], *drawn) if row[TAGS]}
    if len(ids) < 2:
        return []
    images = [Image(OWN, Named(*named)) for named in sorted(ids.items())]
    vectors = features(space.vectors(executor.take(np.array(sorted(ids)), "Reporting", space.columns))[1])
    if index:
        trusted = np.sort(np.random.default_rng(0).permutation(index.members().rows)[:_TRUSTED])
        images += [Image(OTHER, Named(*named)) for named in sorted(index.names(trusted).items())]
        vectors = np.vstack([vectors, features(index.vectors(trusted))])
    places = _flatten(vectors).astype(float).round(2).tolist()
    return [ScatterPoint(x, y, image) for (x, y), image in zip(places, images, strict=True)]


def _flatten(vectors: np.ndarray) -> np.ndarray:
    """Lay the vectors out by t-SNE, since novel images seldom stand out along the first principal components."""
    from sklearn.manifold import TSNE

    perplexity = min(30, (len(vectors) - 1) / 3)
    vectors = vectors / (np.abs(vectors).max() or 1)
    return TSNE(perplexity=perplexity, init="random", max_iter=500, random_state=0).fit_transform(vectors)
