"""A change in how common each kind of trusted image is. It is not novelty, though a classifier would take it for that.

The kinds are clusters of the rows that the model was fitted on. If their counts have changed, the calibration set is
thinned to the batch's mix, and the ranking sees only how a row differs from its cluster's mean.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import faiss
import numpy as np
from scipy import special

from forte_ray.annotations.layout import Layout, folder_of
from forte_ray.auditing.changes.candidates import Candidate, Change
from forte_ray.auditing.unit_samples import Samples, TrustedUnits, UnitSample
from forte_ray.columns import in_blocks
from forte_ray.detection.space import features
from forte_ray.executor import Executor
from forte_ray.index.shard import Shard
from forte_ray.index.sharded import ShardedIndex

_MOST_KINDS = 60
_FITTED_ROWS_PER_KIND, _TESTED_ROWS_PER_KIND = 12, 4
_CLUSTERED_ROWS = 4000
_MATCHING_LEVEL = 0.01  # the p-value up to which the mix counts as changed
# Kinds that have grown more than this share of the batch are matched only in part, so that a novel cluster which
# hides in one kind can't use up the calibration set.
_MATCHED_SHARE = 0.75
_MOSTLY = 0.7  # of a kind's rows lie in the folder that it is named for
_MOST_FOLDERS = 5
_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class Kinds:
    centres: np.ndarray  # (kinds, d)

    @classmethod
    def fit(cls, rows: np.ndarray, count: int) -> Self:
        from sklearn.cluster import kmeans_plusplus

        clustering = faiss.Kmeans(rows.shape[1], count, niter=10, min_points_per_centroid=1)
        clustering.train(rows, init_centroids=kmeans_plusplus(rows, count, random_state=0)[0])
        return cls(clustering.centroids)

    def of(self, rows: np.ndarray) -> np.ndarray:
        """Return the number of each row's nearest centre."""
        centres = self.centres.astype(np.float64)
        return (np.square(centres).sum(axis=1) - 2 * rows @ centres.T).argmin(axis=1)

    def counts(self, sample: UnitSample) -> np.ndarray:
        return np.bincount(self.of(sample.features), minlength=len(self.centres))

    def residuals(self, rows: np.ndarray) -> np.ndarray:
        return rows - self.centres[self.of(rows)]


@dataclass(frozen=True)
class Mix:
    """The kinds of the familiar rows, in the batch and in the calibration set."""

    kinds: Kinds
    samples: Samples
    batch: np.ndarray  # (kinds,) counts
    held_out: np.ndarray

    @classmethod
    def of(cls, executor: Executor, samples: Samples) -> Self | None:
        """Return None if there are too few rows for two kinds."""
        fitted = samples.fitted[:_CLUSTERED_ROWS]
        tested = min(map(len, samples.familiar))
        count = min(_MOST_KINDS, len(fitted) // _FITTED_ROWS_PER_KIND, tested // _TESTED_ROWS_PER_KIND)
        if count < 2:
            return None
        kinds = Kinds(**executor.once(lambda: vars(Kinds.fit(fitted, count)), "Kinds"))
        return cls(kinds, samples, *map(kinds.counts, samples.familiar))

    @property
    def _growth(self) -> np.ndarray:
        """How far each kind's count in the batch is above what chance would give it, in standard deviations.

        The half in the variance keeps a kind with a row or two from counting for more than a normal tail allows.
        """
        totals = self.batch + self.held_out
        share = self.batch.sum() / totals.sum()
        return (self.batch - share * totals) / np.sqrt(share * (1 - share) * totals + 0.5)

    @property
    def p_value(self) -> float:
        """That of Pearson's chi-squared test."""
        return float(special.chdtrc(len(self.batch) - 1, np.square(self._growth).sum()))

    def matched(self, trusted: TrustedUnits, index: ShardedIndex) -> TrustedUnits | None:
        """Return the calibration units thinned at random to the batch's mix, or None if that has not changed."""
        if self.p_value > _MATCHING_LEVEL:
            return None
        ratios = self.batch / np.maximum(self.held_out, 0.5)
        highest = np.quantile(np.repeat(ratios, self.batch), _MATCHED_SHARE)
        # Odd rows count here, or the odd end of a kind that is still common would be thinned out.
        batch, held_out = map(self.kinds.counts, (self.samples.batch, self.samples.held_out))
        chances = batch / (highest * np.maximum(held_out, 0.5))
        rows, kinds = np.hstack(index.call(_kinds_of, self.kinds, trusted.rows))
        lots = trusted.keys % 2**32 / 2**32  # the high bits pick the samples
        stays = lots < chances[kinds[np.argsort(rows)]]
        return trusted.select(stays) if stays.any() else None

    def candidate(self, things: str) -> Candidate:
        batch, held_out = self.samples.familiar
        growth = self._growth
        risen = growth > min(0.5, growth.max() / 2)
        share, trusted_share = (counts[risen].sum() / counts.sum() for counts in (self.batch, self.held_out))
        batch_kinds, trusted_kinds = (self.kinds.of(sample.features) for sample in (batch, held_out))
        change = Change(
            kind="mix",
            name="mix",
            text=(
                f"The mix has changed: kinds that are {trusted_share:.0%} of the trusted {things} are {share:.0%} of "
                "the batch's familiar ones."
            ),
            before=held_out.examples(_one_of_each(trusted_kinds, -growth)),
            after=batch.examples(_one_of_each(batch_kinds, growth)),
            folders=_folders(held_out.ids, trusted_kinds, growth),
        )
        familiar_share = len(batch) / len(self.samples.batch)
        return Candidate(change, self.p_value, (share - trusted_share) * familiar_share)


def _kinds_of(shard: Shard, kinds: Kinds, rows: np.ndarray) -> np.ndarray:
    """Return those of the rows that this shard holds, and below them their kinds."""
    here = np.intersect1d(rows, shard.members.rows)
    numbers = [kinds.of(features(shard.vectors(block)[1])) for block in in_blocks(here, _BLOCK_ROWS)]
    return np.stack([here, np.concatenate(numbers)])


def _one_of_each(kinds: np.ndarray, growth: np.ndarray) -> np.ndarray:
    """Return the place of one row for each kind that has grown, the one that has grown most first."""
    present, places = np.unique(kinds, return_index=True)
    order = np.argsort(-growth[present], kind="stable")
    return places[order[growth[present[order]] > 0]]


def _folders(ids: np.ndarray, kinds: np.ndarray, growth: np.ndarray) -> dict[str, list[str]]:
    """Return the trusted folders whose kinds have become more and less common. Most sets are filed by class."""
    layout = Layout.of_paths(filter(None, ids))
    classes = np.array([layout[folder_of(name or "")].label for name in ids], object)
    by_folder: dict[str, list[float]] = {}
    for kind in np.unique(kinds):
        ((folder, count),) = Counter(classes[kinds == kind]).most_common(1)
        if folder and count >= _MOSTLY * np.sum(kinds == kind):
            by_folder.setdefault(folder, []).append(growth[kind])
    if len(by_folder) < 2:
        return {}
    changes = {folder: sum(values) / np.sqrt(len(values)) for folder, values in by_folder.items()}
    ranked = sorted(changes, key=changes.__getitem__)
    return {
        "more": [folder for folder in reversed(ranked) if changes[folder] > 1][:_MOST_FOLDERS],
        "less": [folder for folder in ranked if changes[folder] < -1][:_MOST_FOLDERS],
    }
