"""One seed of an evaluation: scores for ordinary and novel rows, from each method and subset of encoders."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from forte_ray.columns import appearance_column, list_array
from forte_ray.errors import InputError
from forte_ray.evaluation.baselines import BASELINES, baseline_scores
from forte_ray.evaluation.labelled import LABELLED, labelled_scores
from forte_ray.evaluation.samples import Sample, rows_of, stacked, unit_length
from forte_ray.index.shard import Split, Vectors
from forte_ray.inputs.memory import embedding_rows
from forte_ray.typicality.detectors import DETECTORS, Detector
from forte_ray.typicality.fitting import FitConfig, fit_rows
from forte_ray.typicality.in_memory import RowsInMemory
from forte_ray.typicality.statistics import prdc

ON_COUNTS = [name for name, kind in DETECTORS.items() if not kind.on_margins]
BOTH_VIEWS = "margin_with_appearance"
CONTROL = "control: ordinary rows in a small batch"
_MOST_ENCODERS = 4  # to try every subset of

Subset = tuple[str, ...]


class Scores(NamedTuple):
    method: str
    encoders: Subset
    novel_set: str
    ordinary: np.ndarray
    novel: np.ndarray


class Trial(NamedTuple):
    scores: list[Scores]
    counts: dict[str, np.ndarray]  # (n, 4 × encoders) for the ordinary rows, then for each novel set


def subsets_of(encoders: Sequence[str]) -> list[Subset]:
    """The whole set first."""
    sizes = range(len(encoders), 0, -1) if len(encoders) <= _MOST_ENCODERS else (len(encoders), 1)
    return [subset for size in sizes for subset in itertools.combinations(encoders, size)]


@dataclass(frozen=True)
class Experiment:
    ordinary: Sample
    novel: Sequence[Sample]
    reference: Sample | None  # without one, the ordinary set is split
    subsets: Sequence[Subset]
    k: int = 5
    novel_share: float | None = None
    baselines: Sequence[str] = tuple(BASELINES)

    def _split(self, seed: int) -> tuple[Sample, list[np.ndarray], np.ndarray]:
        """The trusted set, its two parts, and the held-out ordinary rows."""
        if self.reference:
            return self.reference, self.reference.deal(2, seed), np.arange(len(self.ordinary))
        *parts, held_out = self.ordinary.deal(3, seed)
        return self.ordinary, parts, held_out

    def _detected(
        self, names: Sequence[str], training: np.ndarray, rows: np.ndarray, seed: int
    ) -> Iterator[tuple[str, Subset, np.ndarray]]:
        """Features are the same for every subset, so each detector only picks its columns."""
        encoders = list(self.ordinary.vectors)
        owners = np.repeat(encoders, training.shape[1] // len(encoders))
        for name, subset in itertools.product(names, self.subsets):
            own = np.isin(owners, subset)
            sample = training[
                np.sort(np.random.default_rng(seed).permutation(len(training))[: DETECTORS[name].max_rows])
            ]
            yield name, subset, Detector.fit(name, sample[:, own], seed).score(rows[:, own])

    def _baselines(
        self, source: Sample, trusted: np.ndarray, rows: Vectors, seed: int
    ) -> Iterator[tuple[str, Subset, np.ndarray]]:
        own = {
            subset: (
                {name: source.vectors[name][trusted] for name in subset},
                {name: rows[name] for name in subset},
            )
            for subset in self.subsets
        }
        for name, subset in itertools.product(self.baselines, self.subsets):
            yield name, subset, baseline_scores(name, *own[subset], self.k, seed)
        if source.labels is not None:
            labels = source.labels[trusted]
            found = {
                one: dict(labelled_scores(x, labels, queries, self.k)) for one, (x, queries) in own.items()
            }
            yield from ((name, one, found[one][name]) for name, one in itertools.product(LABELLED, found))

    def _appearances(self, source: Sample, trusted: np.ndarray, tested: np.ndarray) -> list[np.ndarray]:
        """Those of the trusted rows and of all test rows, if every set has the same kind."""
        sets = source, self.ordinary, *self.novel
        found = [one.appearances for one in sets if one.appearances is not None and one.early == source.early]
        return (
            [found[0][trusted], np.vstack([found[1][tested], *found[2:]])] if len(found) == len(sets) else []
        )

    def _parted(self, found: Sequence[tuple[str, Subset, np.ndarray]], ordinary: int) -> list[Scores]:
        edges = np.cumsum([ordinary, *map(len, self.novel)])
        return [
            Scores(name, subset, novel.name, scores[:ordinary], scores[start:stop])
            for name, subset, scores in found
            for novel, (start, stop) in zip(self.novel, itertools.pairwise(edges), strict=True)
        ]

    def per_image(self, seed: int) -> Trial:
        """As ``fit`` and ``score`` would. The baselines get the rows that a model doesn't keep for calibration."""
        source, parts, tested = self._split(seed)
        held_out = rows_of(self.ordinary.vectors, tested)
        chosen = np.sort(np.concatenate(parts))
        trusted, size = rows_of(source.vectors, chosen), len(next(iter(held_out.values())))
        rows, found = (
            stacked(held_out, *(novel.vectors for novel in self.novel)),
            list[tuple[str, Subset, np.ndarray]](),
        )
        table, widths = embedding_rows(trusted)
        table = table.append_column("group", [source.groups[chosen]])
        offered, looks = {}, self._appearances(source, chosen, tested)
        if source.early and looks:
            offered, column = dict([source.early]), appearance_column(source.early[0])
            table = table.append_column(column, list_array(looks[0]))
        for names in (["margin"], ON_COUNTS):
            config = FitConfig(names[0], self.k, 1, "group", seed, "exact", appearance=names == ["margin"])
            scorer, index, _ = fit_rows(RowsInMemory(table), widths, {}, config, offered=offered)
            members = index.members()
            anchors = members.rows[members.sides == Split.ANCHORS]
            queries = {e: unit_length(m) if scorer.space.unit_length else m for e, m in rows.items()}
            statistics, features = scorer.features.of(index, queries)
            training = scorer.features.of(index, index.vectors(anchors), anchors, anchors=True)[1]
            if view := scorer.appearance:
                surprises = view.surprises(pa.table({column: list_array(looks[1])}))
                found.append(
                    (BOTH_VIEWS, tuple(widths), view.join(scorer.detector.score(features), surprises)[0])
                )
            found += self._detected(names, training, features, seed)
        found += self._baselines(source, chosen[members.rows[members.sides != Split.CALIBRATION]], rows, seed)
        counts = np.split(statistics.counts, np.cumsum([size, *map(len, self.novel)])[:-1])
        names = [self.ordinary.name, *(novel.name for novel in self.novel)]
        return Trial(self._parted(found, size), dict(zip(names, counts, strict=True)))

    def paper(self, seed: int) -> Trial:
        """Held-out and novel rows get their radii from each other, so a score depends on its batch."""
        source, parts, tested = self._split(seed)
        held_out = rows_of(self.ordinary.vectors, tested)
        reference, fitting = (rows_of(source.vectors, part) for part in parts)
        random, size = np.random.default_rng(seed), len(next(iter(held_out.values())))
        if min(*map(len, parts), size) <= self.k:
            raise InputError(
                f"{source.name} is too small for k={self.k}: each part needs more than k images."
            )

        def counted(batch: Vectors) -> np.ndarray:
            return np.hstack([prdc(reference[encoder], batch[encoder], self.k) for encoder in batch])

        training, alone = counted(fitting), counted(held_out)
        scores, counts = list[Scores](), dict[str, np.ndarray]()

        def judge(name: str, ordinary: np.ndarray, novel: np.ndarray) -> None:
            for method, subset, found in self._detected(
                ON_COUNTS, training, np.vstack([ordinary, novel]), seed
            ):
                scores.append(Scores(method, subset, name, found[: len(ordinary)], found[len(ordinary) :]))

        for novel in self.novel:
            usual, odd = self._batch_sizes(size, len(novel), len(parts[1]))
            drawn = (
                rows_of(held_out, random.permutation(size)[:usual]),
                rows_of(novel.vectors, random.permutation(len(novel))[:odd]),
            )
            ordinary, counts[novel.name] = np.split(counted(stacked(*drawn)), [usual])
            judge(novel.name, ordinary, counts[novel.name])
        if size // 10 > self.k:
            judge(CONTROL, alone, counted(rows_of(held_out, random.permutation(size)[: size // 10])))
        rows = stacked(held_out, *(novel.vectors for novel in self.novel))
        scores += self._parted(list(self._baselines(source, np.concatenate(parts), rows, seed)), size)
        return Trial(scores, {self.ordinary.name: ordinary, **counts})

    def _batch_sizes(self, ordinary: int, novel: int, fitted: int) -> tuple[int, int]:
        """All rows; or with a share, a batch as near as can be to the size that the detectors were fitted at."""
        if (share := self.novel_share) is None:
            return ordinary, novel
        total = min(fitted, ordinary / (1 - share), novel / share)
        return max(1, round(total * (1 - share))), max(1, round(total * share))
