"""The rows that a report shows: those that are not kept, and a sample for the map."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from forte_ray.auditing.ranking import features
from forte_ray.auditing.shortlist import KIND, Shortlist
from forte_ray.columns import ERROR, ID, ROW
from forte_ray.detection.space import Space
from forte_ray.executor import Executor
from forte_ray.index.sharded import ShardedIndex

_MAP_TRUSTED, _MAP_DROPPED = 150, 120


class Named(NamedTuple):
    """An image: its position in its source if that is known, and its id."""

    row: int | None
    id: str


class ScatterPoint(NamedTuple):
    x: float
    y: float
    kind: str  # trusted, or a row's KIND
    image: Named


@dataclass(frozen=True)
class ReportRows:
    rows: list[dict[str, Any]]  # of a ``Shortlist``, the most telling first
    labels: list[str]
    spots: list[ScatterPoint]

    @classmethod
    def gather(
        cls,
        shortlist: Shortlist,
        labels: list[str],
        groups: Sequence[dict[str, Any]],
        executor: Executor,
        space: Space,
        index: ShardedIndex | None = None,
    ) -> Self:
        """Take a shortlist's rows, and place a sample of them, and of the trusted rows, on the map."""
        rows = shortlist.dropped.to_pylist()
        typical = [
            {ROW: row["row"], ID: row[ID], KIND: "suspect"} for group in groups for row in group["typical"]
        ]
        scored = [row for row in rows if row[ERROR] is None and row[KIND] != "copy"][:_MAP_DROPPED]
        chosen = {row[ROW]: row for row in (*typical, *scored, *shortlist.drawn.table.to_pylist())}
        if len(chosen) < 2:
            return cls(rows, labels, [])
        images = [(row[KIND], Named(number, row[ID])) for number, row in sorted(chosen.items())]
        vectors = features(space.vectors(executor.take(np.array(sorted(chosen)), "Reporting"))[1])
        if index:
            trusted = np.sort(np.random.default_rng(0).permutation(index.members().rows)[:_MAP_TRUSTED])
            images += [("trusted", Named(*named)) for named in sorted(index.names(trusted).items())]
            vectors = np.vstack([vectors, features(index.vectors(trusted))])
        places = _flatten(vectors).astype(float).round(2).tolist()
        return cls(
            rows, labels, [ScatterPoint(x, y, *image) for (x, y), image in zip(places, images, strict=True)]
        )


def _flatten(vectors: np.ndarray) -> np.ndarray:
    """Lay the vectors out by t-SNE, since novel images seldom stand out along the first principal components."""
    from sklearn.manifold import TSNE

    perplexity = min(30, (len(vectors) - 1) / 3)
    vectors = vectors / (np.abs(vectors).max() or 1)
    return TSNE(perplexity=perplexity, init="random", max_iter=500, random_state=0).fit_transform(vectors)
