"""Which of a page's images are alike: the nearest ones to each, and a map with similar images close together."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from forte_ray.cleaning.shortlist import KIND, Shortlist
from forte_ray.columns import ERROR, ID, ROW
from forte_ray.detection.space import Space, features, unit_length
from forte_ray.executor import Executor
from forte_ray.index.sharded import ShardedIndex
from forte_ray.report.thumbnail_source import Named
from forte_ray.report.units import MOST_NOTABLE_PICTURED, MOST_PICTURED, OTHER, OWN, Image, listed_rows

_NEIGHBOURS = 47  # with the image itself, as many as a list shows at once
_TRUSTED_ON_THE_MAP, _NOTABLE_ON_THE_MAP = 150, 120


class Spot(NamedTuple):
    x: float
    y: float
    image: Image


class Likeness(NamedTuple):
    spots: Sequence[Spot] = ()
    neighbours: Mapping[int, Sequence[int]] = {}  # by row, the nearest first


def likeness_of(
    shortlist: Shortlist, executor: Executor, space: Space, index: ShardedIndex | None = None
) -> Likeness:
    """Compare the images that get pictures. The map also has some of those in ``index``. Slices are left out."""
    listed = [row for row in listed_rows(shortlist) if row[ERROR] is None]
    notable = [row for row in listed if row[KIND] != "kept"][:MOST_NOTABLE_PICTURED]
    kept = [row for row in listed if row[KIND] == "kept"]
    drawn = set(shortlist.drawn.table[ROW].to_pylist())
    mapped = [row for row in notable if row[KIND] != "copy"][:_NOTABLE_ON_THE_MAP]
    ids = {row[ROW]: row[ID] for row in (*mapped, *(row for row in kept if row[ROW] in drawn))}
    if len(ids) < 2:
        return Likeness()
    rows = np.union1d(list(ids), [row[ROW] for row in (*notable, *kept)][:MOST_PICTURED])
    vectors = features(space.vectors(executor.take(rows, "Reporting", space.columns))[1])
    images = [Image(OWN, Named(*named)) for named in sorted(ids.items())]
    on_the_map = vectors[np.isin(rows, list(ids))]
    if index:
        trusted = np.sort(np.random.default_rng(0).permutation(index.members().rows)[:_TRUSTED_ON_THE_MAP])
        images += [Image(OTHER, Named(*named)) for named in sorted(index.names(trusted).items())]
        on_the_map = np.vstack([on_the_map, features(index.vectors(trusted))])
    places = _flatten(on_the_map).astype(float).round(2).tolist()
    spots = [Spot(x, y, image) for (x, y), image in zip(places, images, strict=True)]
    return Likeness(spots, neighbours_among(rows, vectors))


def neighbours_among(rows: np.ndarray, vectors: np.ndarray) -> dict[int, list[int]]:
    """Return each row's nearest others, by the cosine."""
    directions = unit_length(vectors.astype(np.float64))
    distances = (1 - directions @ directions.T).round(9) - 3 * np.eye(len(rows))
    nearest = np.argsort(distances, axis=1, kind="stable")[:, 1 : _NEIGHBOURS + 1]
    return dict(zip(rows.tolist(), rows[nearest].tolist(), strict=True))


def _flatten(vectors: np.ndarray) -> np.ndarray:
    """Lay the vectors out by t-SNE, since novel images seldom stand out along the first principal components."""
    from sklearn.manifold import TSNE

    perplexity = min(30, (len(vectors) - 1) / 3)
    vectors = vectors / (np.abs(vectors).max() or 1)
    return TSNE(perplexity=perplexity, init="random", max_iter=500, random_state=0).fit_transform(vectors)
