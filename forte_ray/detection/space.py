"""The space that a model measures distances in, and getting rows into it."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import embedding_column, to_matrix, usable, with_errors
from forte_ray.index.hits import MAX_VALUE
from forte_ray.index.shard import Vectors

_MAX_FEATURES = 4096  # the cost is cubic in them


@dataclass(frozen=True)
class Space:
    widths: dict[str, int]  # for each encoder
    unit_length: bool

    @property
    def columns(self) -> list[str]:
        return list(map(embedding_column, self.widths))

    def bytes_of(self, rows: int) -> int:
        """Return the bytes of this many rows' vectors."""
        return 4 * rows * sum(self.widths.values())

    def vectors(self, table: pa.Table) -> tuple[pa.Table, dict[str, np.ndarray]]:
        """Return the table with its bad embeddings marked as failed, and float32 vectors for the usable rows."""
        matrices = {}
        errors = np.full(len(table), None, object)
        for encoder, width in self.widths.items():
            name = embedding_column(encoder)
            lengths = pc.list_value_length(table[name]).fill_null(-1).to_numpy()
            has_width = lengths == width
            matrix = matrices[encoder] = np.zeros((len(table), width), np.float32)
            matrix[has_width] = to_matrix(table[name].filter(has_width), width)
            peaks = np.abs(matrix).max(axis=1)
            errors[peaks > MAX_VALUE] = f"{name} holds a value beyond ±{MAX_VALUE:g}"
            errors[~np.isfinite(peaks)] = f"{name} holds NaN or infinity"
            if self.unit_length:
                errors[peaks == 0] = f"{name} is all zeros, so it has no direction"
            errors[~has_width] = [
                f"{name} is missing" if length < 0 else f"{name} has {length} values, not {width}"
                for length in lengths[~has_width]
            ]
        table = with_errors(table, errors)
        good = usable(table)
        return table, {encoder: self._scaled(matrix[good]) for encoder, matrix in matrices.items()}

    def _scaled(self, matrix: np.ndarray) -> np.ndarray:
        if not self.unit_length:
            return matrix
        return (matrix / np.linalg.norm(matrix.astype(np.float64), axis=1, keepdims=True)).astype(np.float32)


def unit_length(rows: np.ndarray) -> np.ndarray:
    """Return the rows at unit length, in float64. A row of zeros stays as it is."""
    return rows / np.maximum(np.linalg.norm(rows.astype(np.float64), axis=-1, keepdims=True), 1e-30)


def features(vectors: Vectors) -> np.ndarray:
    """Return the (n, d) vectors of all encoders side by side."""
    joined = np.hstack(list(vectors.values()))
    return joined[:, :: math.ceil(joined.shape[1] / _MAX_FEATURES)]
