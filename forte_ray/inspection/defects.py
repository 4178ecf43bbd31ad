"""Name the defects that a set's own images have. Heads know those from damaged copies, however common they are."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from forte_ray.detection.appearance import Appearance, appearances
from forte_ray.detection.fitting.examples import Examples, TrustedSample, fit_heads
from forte_ray.detection.heads import Heads
from forte_ray.detection.space import Space
from forte_ray.detection.views import DEFECTS, appearance_matrix


@dataclass(frozen=True)
class DefectCheck:
    space: Space
    appearance: Appearance
    heads: Heads
    keys: np.ndarray  # the ascending COPY keys of the images that the heads were fitted on
    held_out: np.ndarray  # their outputs, as if each had been left out

    @classmethod
    def fit(cls, table: pa.Table, keys: np.ndarray, space: Space, appearance: Appearance) -> Self | None:
        """Fit on some distinct rows and the damaged copies that they have. Return None if those are too few."""
        order = np.argsort(keys)
        table, keys, encoder = table.take(order), keys[order], appearance.encoder
        examples = Examples().with_damaged(
            table, keys, encoder, space.widths[encoder] + sum(appearance.parts)
        )
        sample = TrustedSample(
            keys, space.vectors(table)[1], appearances(table, encoder, appearance.parts)[1]
        )
        if not (fitted := fit_heads(sample, examples, appearance).get(DEFECTS)):
            return None
        heads, held_out = fitted
        return cls(space, appearance, heads, keys, held_out)

    def names(self, table: pa.Table, keys: np.ndarray) -> pa.Array:
        """Return the defect that each row surely has, or null. No row has failed."""
        outputs = self.heads.outputs(self.space.vectors(table)[1], appearance_matrix(table, self.appearance))
        was_fitted = np.isin(keys, self.keys)
        outputs[was_fitted] = self.held_out[np.searchsorted(self.keys, keys[was_fitted])]
        return pa.array(self.heads.sure(outputs).names, pa.string())
