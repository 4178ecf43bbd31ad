"""The random sample of a set that ``inspect`` compares each of its rows with."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from forte_ray.columns import ID, VIEW
from forte_ray.detection.appearance import TRAINING_ROWS, Appearance, AppearanceSpec, appearances
from forte_ray.detection.rarity import RaritySample
from forte_ray.detection.space import Space

FEWEST = 10  # distinct images, for any to be called odd
SCORES = pa.schema(
    {
        "score": pa.float64(),
        "content_score": pa.float64(),
        "appearance_score": pa.float64(),
        "nearest_id": pa.string(),
        "nearest_distance": pa.float64(),
        VIEW: pa.string(),
    }
)

# The appearance is fitted twice, on these shares of the sample, so that common damage can't hide itself.
_TRIMMED_SHARES = (0.75, 0.85)


@dataclass(frozen=True)
class ComparisonSample:
    space: Space
    content: RaritySample  # whose units are clusters of copies, or groups
    appearance: Appearance | None = None
    fitted_units: np.ndarray | None = None  # those that the appearance was fitted on

    @classmethod
    def of(
        cls, table: pa.Table, units: np.ndarray, space: Space, appearance_spec: AppearanceSpec | None
    ) -> Self:
        """Build the sample from a table of its embeddings, and their units."""
        sample = cls(
            space, RaritySample.of(space.vectors(table)[1], units, np.array(table[ID].to_pylist(), object))
        )
        if not appearance_spec or len(table) < FEWEST:
            return sample
        training = np.argsort(units, kind="stable")[:TRAINING_ROWS]
        appearance, is_fitted = _fit_on_ordinary_part(table.take(training), appearance_spec)
        content_scores = sample.content.neighbours(
            space.vectors(table.take(training))[1], units[training]
        ).rarity
        return replace(
            sample,
            appearance=appearance.with_content(content_scores),
            fitted_units=units[training][is_fitted],
        )

    def scores(self, table: pa.Table, units: np.ndarray) -> pa.Table:
        """Return the columns of ``SCORES``, for rows that have not failed."""
        content, nearest_distances, nearest_ids = self.content.neighbours(self.space.vectors(table)[1], units)
        scores = content
        appearance_scores = np.full(len(table), np.nan)
        by_appearance = np.zeros(len(table), bool)
        if self.appearance and self.fitted_units is not None:
            appearance_scores = self.appearance.scores(table, np.isin(units, self.fitted_units))
            scores, by_appearance = self.appearance.join(content, appearance_scores, offset=2.8, blend=0.2)
        nearest = pa.array(nearest_ids, pa.string())
        columns = [
            scores,
            content,
            pa.array(appearance_scores, from_pandas=True),
            nearest,
            pa.array(nearest_distances, mask=nearest.is_null().to_numpy(zero_copy_only=False)),
            pa.array(np.where(by_appearance, "appearance", "content"), pa.string()),
        ]
        return pa.table(columns, SCORES)


def _fit_on_ordinary_part(table: pa.Table, appearance_spec: AppearanceSpec) -> tuple[Appearance, np.ndarray]:
    """Return an appearance that is fitted without the oddest rows, and a mask of those that it was fitted on."""
    encoder, parts = appearance_spec
    rows = appearances(table, encoder, parts)[1]
    first_part = rows[:, : next(filter(None, parts))]
    standardised = (first_part - first_part.mean(axis=0)) / np.maximum(first_part.std(axis=0), 1e-12)
    anomaly_scores = np.square(standardised).sum(axis=1)
    for share in _TRIMMED_SHARES:
        is_fitted = anomaly_scores <= np.quantile(anomaly_scores, share)
        appearance = Appearance.fit(encoder, parts, rows[is_fitted]).among(rows, is_fitted)
        anomaly_scores = appearance.scores(table, is_fitted)
    return appearance, is_fitted
