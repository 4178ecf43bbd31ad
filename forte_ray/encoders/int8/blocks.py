"""A transformer block with int8 products, on a CPU. Nothing is calibrated, so no image is out of range."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from forte_ray.encoders.fused_vit import Weights, by_heads
from forte_ray.encoders.int8 import kernels
from forte_ray.encoders.int8.products import Int8Matrix
from forte_ray.encoders.int8.weights import QuantizedLinear


def gate_of(activation: Callable[[Tensor], Tensor]) -> np.ndarray | None:
    """Return the coefficients with which ``round_activated`` computes an activation. Every GELU has some."""
    x = torch.linspace(0.01, 6, 600, dtype=torch.float64)
    gate = (activation(x) / x).clamp(1e-12, 1 - 1e-12)
    powers = torch.stack([x, x**3, x**5], dim=1)
    slope = x * gate * (1 - gate)
    coefficients = np.linalg.lstsq((powers * slope[:, None]).numpy(), (gate.logit() * slope).numpy())[0]
    both = torch.cat([x, -x])
    logits = torch.cat([powers, -powers]) @ torch.from_numpy(coefficients)
    return coefficients if (both * logits.sigmoid() - activation(both)).abs().max() < 1e-3 else None


class _Product:
    def __init__(self, by: QuantizedLinear) -> None:
        self.gains = by.gains.numpy()
        self._matrix = Int8Matrix(by.qweight, by.scale)
        self._columns = torch.stack([by.totals, by.bias]).numpy()

    def __call__(self, rounding: Any, *arguments: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the sums, ranges and columns, for the inputs that the kernel ``rounding`` makes of its arguments."""
        count = len(arguments[0])
        levels, ranges = np.empty((count, len(self.gains)), np.uint8), np.empty((count, 2), np.float32)
        rounding(*arguments, self.gains, levels, ranges)
        return self._matrix(torch.from_numpy(levels)).numpy(), ranges, self._columns


class Int8Block:
    def __init__(self, weights: Weights) -> None:
        self._qkv, self._out, self._up, self._down = map(_Product, QuantizedLinear.four(weights))
        self._gate = gate_of(weights.activation)
        self._heads = weights.heads
        self._epsilon = weights.epsilon
        if self._gate is None:
            raise ValueError(f"{weights.activation} has no int8 form")

    def __call__(self, tokens: Tensor, only_first: bool) -> Tensor:
        images, _, width = tokens.shape
        qkv = self._qkv(kernels.round_normalised, _rows(tokens), self._epsilon)
        kernels.restore(*qkv)
        heads = by_heads(torch.from_numpy(qkv[0]).view(images, -1, 3 * width), self._heads, only_first)
        attended = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        middle = self._out(kernels.round_scaled, _rows(attended))
        kernels.restore_onto(*middle, _rows(tokens[:, : attended.shape[1]]))
        hidden = self._up(kernels.round_normalised, middle[0], self._epsilon)
        last = self._down(kernels.round_activated, *hidden, self._gate)
        kernels.restore_onto(*last, middle[0])
        return torch.from_numpy(last[0]).view(images, -1, width)


def _rows(tokens: Tensor) -> np.ndarray:
    return tokens.flatten(0, 1).contiguous().numpy()
