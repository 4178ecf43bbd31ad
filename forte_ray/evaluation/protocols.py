"""One seed of an evaluation: scores for ordinary and novel rows, from each method and subset of encoders."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from forte_ray.columns import appearance_column, list_array
from forte_ray.detection.detectors import DETECTORS, Detector
from forte_ray.detection.fitting.steps import TrustedSet, fit_rows
from forte_ray.detection.prdc import prdc
from forte_ray.detection.space import unit_length
from forte_ray.errors import InputError
from forte_ray.evaluation.baselines import BASELINES, baseline_scores
from forte_ray.evaluation.labelled import LABELLED, labelled_scores
from forte_ray.evaluation.samples import SetSample, rows_of, stacked
from forte_ray.executor import LocalExecutor
from forte_ray.index.shard import Side, Vectors
from forte_ray.options.shared import FitSettings
from forte_ray.sources.in_memory.rows import embedding_rows

ON_COUNTS = [name for name, kind in DETECTORS.items() if not kind.on_margins]
BOTH_VIEWS = "margin_with_appearance"
CONTROL = "control: ordinary rows in a small batch"
_MOST_ENCODERS = 4  # to try every subset of

Subset = tuple[str, ...]


class MethodScores(NamedTuple):
    method: str
    encoders: Subset
    novel_set: str
    ordinary: np.ndarray
    novel: np.ndarray


class Trial(NamedTuple):
    scores: list[MethodScores]
    counts: dict[str, np.ndarray]  # (n, 4 × encoders) for the ordinary rows, then for each novel set


def subsets_of(encoders: Sequence[str]) -> list[Subset]:
    """Return the subsets of the encoders to try, the whole set first."""
    sizes = range(len(encoders), 0, -1) if len(encoders) <= _MOST_ENCODERS else (len(encoders), 1)
    return [subset for size in sizes for subset in itertools.combinations(encoders, size)]


@dataclass(frozen=True)
class Experiment:
    ordinary: SetSample
    novel: Sequence[SetSample]
    reference: SetSample | None  # without one, the ordinary set is split
    subsets: Sequence[Subset]
    k: int = 5
    novel_share: float | None = None
    baselines: Sequence[str] = tuple(BASELINES)

    def _split(self, seed: int) -> tuple[SetSample, list[np.ndarray], np.ndarray]:
        """Return the trusted set, its two parts, and the held-out ordinary rows."""
        if self.reference:
            return self.reference, self.reference.deal(2, seed), np.arange(len(self.ordinary))
        *parts, held_out = self.ordinary.deal(3, seed)
        return self.ordinary, parts, held_out

    def _detected(
        self, names: Sequence[str], training: np.ndarray, rows: np.ndarray, seed: int
    ) -> Iterator[tuple[str, Subset, np.ndarray]]:
        """Yield each detector's scores for each subset. The features are the same for all, so each only picks its
        columns.
        """
        encoders = list(self.ordinary.vectors)
        owners = np.repeat(encoders, training.shape[1] // len(encoders))
        for name, subset in itertools.product(names, self.subsets):
            columns = np.isin(owners, subset)
            sample = training[
                np.sort(np.random.default_rng(seed).permutation(len(training))[: DETECTORS[name].max_rows])
            ]
            yield name, subset, Detector.fit(name, sample[:, columns], seed).score(rows[:, columns])

    def _baselines(
        self, source: SetSample, trusted: np.ndarray, rows: Vectors, seed: int
    ) -> Iterator[tuple[str, Subset, np.ndarray]]:
        by_subset = {
            subset: (
                {name: source.vectors[name][trusted] for name in subset},
                {name: rows[name] for name in subset},
            )
            for subset in self.subsets
        }
        for name, subset in itertools.product(self.baselines, self.subsets):
            yield name, subset, baseline_scores(name, *by_subset[subset], self.k, seed)
        if source.labels is not None:
            labels = source.labels[trusted]
            labelled = {
                subset: dict(labelled_scores(x, labels, queries, self.k))
                for subset, (x, queries) in by_subset.items()
            }
            yield from (
                (name, subset, labelled[subset][name])
                for name, subset in itertools.product(LABELLED, labelled)
            )

    def _appearances(self, source: SetSample, trusted: np.ndarray, tested: np.ndarray) -> list[np.ndarray]:
        """Return the appearances of the trusted rows and of all test rows, if every set has the same kind."""
        sets = source, self.ordinary, *self.novel
        matrices = [
            sample.appearances
            for sample in sets
            if sample.appearances is not None and sample.appearance_spec == source.appearance_spec
        ]
        return (
            [matrices[0][trusted], np.vstack([matrices[1][tested], *matrices[2:]])]
            if len(matrices) == len(sets)
            else []
        )

    def _parted(self, results: Sequence[tuple[str, Subset, np.ndarray]], ordinary: int) -> list[MethodScores]:
        edges = np.cumsum([ordinary, *map(len, self.novel)])
        return [
            MethodScores(name, subset, novel.name, scores[:ordinary], scores[start:stop])
            for name, subset, scores in results
            for novel, (start, stop) in zip(self.novel, itertools.pairwise(edges), strict=True)
        ]

    def per_image(self, seed: int) -> Trial:
        """Score as ``fit`` and ``score`` would. Baselines get the rows that a model doesn't keep for calibration."""
        source, parts, tested = self._split(seed)
        chosen = np.sort(np.concatenate(parts))
        rows = stacked(rows_of(self.ordinary.vectors, tested), *(novel.vectors for novel in self.novel))

        table, widths = embedding_rows(rows_of(source.vectors, chosen))
        table = table.append_column("group", [source.groups[chosen]])
        trusted = TrustedSet(widths)
        appearances = self._appearances(source, chosen, tested)
        if source.appearance_spec and appearances:
            column = appearance_column(source.appearance_spec.encoder)
            table = table.append_column(column, list_array(appearances[0]))
            trusted = TrustedSet(widths, appearances=dict([source.appearance_spec]))

        results: list[tuple[str, Subset, np.ndarray]] = []
        for names in (["margin"], ON_COUNTS):
            scorer, index, *_ = fit_rows(LocalExecutor(table), trusted, self._settings(names[0], seed))
            members = index.members()
            anchors = members.rows[members.sides == Side.ANCHORS]
            queries = (
                {name: unit_length(matrix).astype(np.float32) for name, matrix in rows.items()}
                if scorer.space.unit_length
                else rows
            )
            statistics, features = scorer.features.of(index, queries)
            if scorer.appearance:
                by_appearance = scorer.appearance.scores(pa.table({column: list_array(appearances[1])}))
                joint, _ = scorer.appearance.join(scorer.detector.score(features), by_appearance)
                results.append((BOTH_VIEWS, tuple(widths), joint))
            _, training = scorer.features.of(index, index.vectors(anchors), anchors, fitted=True)
            results += self._detected(names, training, features, seed)
        results += self._baselines(
            source, chosen[members.rows[members.sides != Side.CALIBRATION]], rows, seed
        )

        counts = np.split(statistics.counts, np.cumsum([len(tested), *map(len, self.novel)])[:-1])
        names = [self.ordinary.name, *(novel.name for novel in self.novel)]
        return Trial(self._parted(results, len(tested)), dict(zip(names, counts, strict=True)))

    def _settings(self, detector: Any, seed: int) -> FitSettings:
        return FitSettings(
            detector=detector,
            k=self.k,
            shards=1,
            group_by="group",
            seed=seed,
            appearance=detector == "margin",
        )

    def paper(self, seed: int) -> Trial:
        """Score as the paper does. Held-out and novel rows get their radii from each other, so a score depends on
        its batch.
        """
        source, parts, tested = self._split(seed)
        held_out = rows_of(self.ordinary.vectors, tested)
        reference, fitting = (rows_of(source.vectors, part) for part in parts)
        random = np.random.default_rng(seed)
        size = len(next(iter(held_out.values())))
        if min(*map(len, parts), size) <= self.k:
            raise InputError(
                f"{source.name} is too small for k={self.k}: each part needs more than k images."
            )

        def counted(batch: Vectors) -> np.ndarray:
            return np.hstack([prdc(reference[encoder], batch[encoder], self.k) for encoder in batch])

        training, alone = counted(fitting), counted(held_out)
        scores = list[MethodScores]()
        counts = dict[str, np.ndarray]()

        def judge(name: str, ordinary: np.ndarray, novel: np.ndarray) -> None:
            for method, subset, joined in self._detected(
                ON_COUNTS, training, np.vstack([ordinary, novel]), seed
            ):
                scores.append(
                    MethodScores(method, subset, name, joined[: len(ordinary)], joined[len(ordinary) :])
                )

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
        """Return the ordinary and the novel rows of a batch: all, or with a share, about as many as the detectors
        saw.
        """
        if (share := self.novel_share) is None:
            return ordinary, novel
        total = min(fitted, ordinary / (1 - share), novel / share)
        return max(1, round(total * (1 - share))), max(1, round(total * share))
