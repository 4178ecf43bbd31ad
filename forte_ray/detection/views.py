"""Join all that a model sees of a row into one score: its content, appearance, heads' outputs and patches."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from forte_ray.detection.appearance import Appearance, appearances
from forte_ray.detection.heads import Heads, SureDefects
from forte_ray.detection.patches import PatchView, measures_in
from forte_ray.detection.tails import neg_log_survival, tail_of
from forte_ray.index.shard import Vectors

# The sets of heads that a model may have. Rows without an appearance are judged by the last alone.
DEFECTS, REJECTED, REJECTED_CONTENT = "defects", "rejected", "rejected-content"
APPEARANCE, PATCHES = "appearance", "patches"

# The (n,) scores of the appearance, the (n, heads) outputs of each set of heads, and the measures of the patches.
Measures = dict[str, np.ndarray]

# Each is added to a set's score, and so decides its share of the false alarms.
_OFFSETS = {DEFECTS: 0.7, REJECTED: 1.0, REJECTED_CONTENT: -0.7}
# A defect is named from these shares of the output that its head gives its own examples. New content stirs the heads
# too, so it takes more there.
_PLAIN_DEFECT, _PLAIN_DESPITE_CONTENT = 0.3, 1.0


class Combined(NamedTuple):
    """Each has a value for each row. Higher scores are odder."""

    content: np.ndarray  # the score by the embeddings alone
    whole: np.ndarray  # by all views but that of patches
    joint: np.ndarray  # by all views. A row that lacks one gets the lowest that it could have had.
    views: np.ndarray  # the one that finds it oddest: content, appearance, detail or rejected
    defects: np.ndarray  # the name of a defect that it seems to have, or None
    sure_defects: np.ndarray  # with the next, as in ``SureDefects``
    strengths: np.ndarray


@dataclass(frozen=True)
class Views:
    """What a model has learned besides the distance of content."""

    appearance: Appearance | None
    heads: Mapping[str, Heads]
    patches: PatchView | None = None

    def content_only(self) -> Self:
        return type(self)(
            None, {name: heads for name, heads in self.heads.items() if not heads.inputs.appearance}
        )

    def with_content(self, scores: np.ndarray) -> Self:
        """Return the views ready to ``combine``, given the detector's scores of its training rows."""
        heads = dict(self.heads)
        if by_content := heads.get(REJECTED_CONTENT):
            heads[REJECTED_CONTENT] = replace(
                by_content, arrays={**by_content.arrays, "content-tail": tail_of(scores)}
            )
        return replace(self, appearance=self.appearance and self.appearance.with_content(scores), heads=heads)

    def measure(self, table: pa.Table, vectors: Vectors, fitted: np.ndarray | None = None) -> Measures:
        """Measure rows that have not failed. ``fitted`` masks those that the appearance was fitted on."""
        measures = {
            APPEARANCE: self.appearance.scores(table, fitted) if self.appearance else np.zeros(len(table))
        }
        if self.patches:
            measures[PATCHES] = measures_in(table, self.patches.encoder)
        if not self.heads:
            return measures
        matrix = appearance_matrix(table, self.appearance)
        return measures | {name: heads.outputs(vectors, matrix) for name, heads in self.heads.items()}

    def combine(self, distances: np.ndarray, measures: Measures) -> Combined:
        """Combine the measures with the detector's scores."""
        by_heads = {name: heads.scores(measures[name]) + _OFFSETS[name] for name, heads in self.heads.items()}
        content = distances
        views = np.full(len(distances), "content", object)
        if REJECTED_CONTENT in by_heads:
            far = neg_log_survival(distances, self.heads[REJECTED_CONTENT].arrays["content-tail"])
            content = _rounded(np.logaddexp(far, by_heads[REJECTED_CONTENT]))
            views[by_heads[REJECTED_CONTENT] > far] = "rejected"
        if not self.appearance:
            defects, sure = self._defects(measures, views)
            return Combined(content, content, content, views, defects, *sure)

        has_appearance = ~np.isnan(measures[APPEARANCE])
        joint, looks_odder = self.appearance.join(
            distances, np.where(has_appearance, measures[APPEARANCE], -np.inf)
        )
        views[has_appearance] = np.where(looks_odder, "appearance", "content")[has_appearance]
        for name, view in ((DEFECTS, "appearance"), (REJECTED, "rejected")):
            if name in by_heads:
                views[by_heads[name] > joint] = view
                joint = np.logaddexp(joint, by_heads[name])
        whole = _rounded(joint)
        defects, sure = self._defects(measures, views)
        if self.patches:
            details = self.patches.details(measures[PATCHES])
            has_mark = details.marks.strengths > sure.strengths
            # A large crack moves a part's content too, and a defect of the whole picture moves its patches.
            explains = (details.scores > joint) | (details.stand_out & (views == "content"))
            is_detail = explains & details.are_small & (has_mark | (sure.strengths == 0))
            views[is_detail] = "detail"
            defects[is_detail] = details.marks.names[is_detail]
            sure = SureDefects(*(np.where(has_mark, *pair) for pair in zip(details.marks, sure, strict=True)))
            joint = np.logaddexp(joint, details.scores)
        return Combined(content, whole, _rounded(joint), views, defects, *sure)

    def _defects(self, measures: Measures, views: np.ndarray) -> tuple[np.ndarray, SureDefects]:
        """Return the defect that each row seems to have, and the one that it surely has."""
        if not (heads := self.heads.get(DEFECTS)):
            return np.full(len(views), None), SureDefects(np.full(len(views), None), np.zeros(len(views)))
        outputs = np.nan_to_num(measures[DEFECTS])
        names, strengths = heads.likeliest(outputs)
        names[strengths <= np.where(views == "content", _PLAIN_DESPITE_CONTENT, _PLAIN_DEFECT)] = None
        return names, heads.sure(outputs)


def appearance_matrix(table: pa.Table, appearance: Appearance | None) -> np.ndarray:
    """Return the rows' appearances, with NaN for those that lack one. With no ``appearance``, it has no columns."""
    if not appearance:
        return np.empty((len(table), 0), np.float32)
    present, rows = appearances(table, appearance.encoder, appearance.parts)
    matrix = np.full((len(table), sum(appearance.parts)), np.nan, np.float32)
    matrix[present] = rows
    return matrix


def _rounded(scores: np.ndarray) -> np.ndarray:
    """Round to float32, which keeps ties tied between processors whose last bits differ."""
    return scores.astype(np.float32).astype(np.float64)
