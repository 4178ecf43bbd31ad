"""The few rows that a report shows: the most atypical with their neighbours, and a sample for the map."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from forte_ray.columns import ID, ROW, VIEW, usable
from forte_ray.drift.auditing import Findings
from forte_ray.drift.ranking import features
from forte_ray.drift.tables import Batch
from forte_ray.index.sharded import ShardedIndex
from forte_ray.typicality.scorer import Scorer

_NEIGHBOURS = 3
_MAP_ROWS = 400  # of the reference, and of the batch


class Named(NamedTuple):
    """An image: its position in its source, and its id."""

    row: int
    id: str


@dataclass(frozen=True)
class Suspect:
    image: Named
    p_value: float
    is_discovery: bool
    view: str | None  # the one that finds it odder, if there are two
    neighbours: list[Named]


@dataclass(frozen=True)
class Exhibits:
    suspects: dict[str, list[Suspect]]  # for each kind of evidence, most suspect first
    reference_points: np.ndarray  # (m, 2)
    batch_points: np.ndarray  # (n, 2)
    batch_discoveries: np.ndarray  # (n,) mask

    @classmethod
    def gather(cls, batch: Batch, findings: Findings, scorer: Scorer, index: ShardedIndex) -> Self:
        random, size = np.random.default_rng(0), findings.totals.counts["read"]
        top = {kind: [row for key, row in rows if key < np.inf] for kind, rows in findings.tally.top.items()}
        wanted = {*random.choice(size, min(size, _MAP_ROWS), replace=False), *itertools.chain(*top.values())}
        table, vectors = scorer.space.vectors(batch.take(np.array(sorted(wanted)), "Reporting"))
        scored, encoder = findings.score(table).filter(usable(table)), next(iter(vectors))
        rows, named = scored[ROW].to_numpy(), findings.discoveries.among(scored)

        def suspect(row: int, kind: str) -> Suspect:
            i = int(np.searchsorted(rows, row))
            nearest = index.neighbours(encoder, vectors[encoder][i], _NEIGHBOURS)
            return Suspect(
                Named(row, scored[ID][i].as_py()),
                float(findings.discoveries.p_values(scored, kind)[i]),
                bool(named[kind][i]),
                scored[VIEW][i].as_py() if kind == "distance" and len(findings.views) > 1 else None,
                [Named(*found[1:]) for found in nearest],
            )

        trusted = features(index.vectors(np.sort(random.permutation(index.members().rows)[:_MAP_ROWS])))
        points = _flatten(np.vstack([trusted, features(vectors)]))
        suspects = {kind: [suspect(row, kind) for row in chosen] for kind, chosen in top.items()}
        return cls(
            suspects, points[: len(trusted)], points[len(trusted) :], np.any(list(named.values()), axis=0)
        )


def _flatten(vectors: np.ndarray) -> np.ndarray:
    """t-SNE, since novel images seldom stand out along the first principal components."""
    from sklearn.manifold import TSNE

    perplexity = min(30, (len(vectors) - 1) / 3)
    vectors = vectors / (np.abs(vectors).max() or 1)
    return TSNE(perplexity=perplexity, init="random", max_iter=500, random_state=0).fit_transform(vectors)
