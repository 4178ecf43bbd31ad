"""A tower's block with int8 products, on a CPU. Nothing is calibrated, so no image is out of range."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from forte_ray.encoders import int8_kernels as kernels
from forte_ray.encoders.int8_weights import Rounded
from forte_ray.encoders.tower import Weights, by_heads
from forte_ray.int8_products import Int8Matrix


def gate_of(activation: Callable[[Tensor], Tensor]) -> np.ndarray | None:
    """The numbers with which ``round_activated`` computes it, if there are any. Every kind of GELU has them."""
    x = torch.linspace(0.01, 6, 600, dtype=torch.float64)
    gate, powers = (activation(x) / x).clamp(1e-12, 1 - 1e-12), torch.stack([x, x**3, x**5], dim=1)
    slope = x * gate * (1 - gate)
    found = np.linalg.lstsq((powers * slope[:, None]).numpy(), (gate.logit() * slope).numpy())[0]
    both, logits = torch.cat([x, -x]), torch.cat([powers, -powers]) @ torch.from_numpy(found)
    return found if (both * logits.sigmoid() - activation(both)).abs().max() < 1e-3 else None


class _Product:
    def __init__(self, by: Rounded) -> None:
        self.gains, self._matrix = by.gains.numpy(), Int8Matrix(by.counts, by.steps)
        self._columns = torch.stack([by.totals, by.bias]).numpy()

    def __call__(self, rounding: Any, *arguments: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The sums, ranges and columns, for inputs that the kernel ``rounding`` makes of its arguments."""
        count = len(arguments[0])
        levels, ranges = np.empty((count, len(self.gains)), np.uint8), np.empty((count, 2), np.float32)
        rounding(*arguments, self.gains, levels, ranges)
        return self._matrix(torch.from_numpy(levels)).numpy(), ranges, self._columns


class Int8Block:
    def __init__(self, weights: Weights) -> None:
        self._qkv, self._out, self._up, self._down = map(_Product, Rounded.four(weights))
        self._gate, self._heads, self._epsilon = gate_of(weights.activation), weights.heads, weights.epsilon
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
