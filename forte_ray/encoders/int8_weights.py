"""A block's weights in int8, and that block in torch's plain operations, for devices with no kernels of ours."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from forte_ray.encoders.tower import Affine, Weights, by_heads
from forte_ray.int8_products import to_steps


def mixed(rows: Tensor) -> Tensor:
    """A rotation, times 8, that spreads each value over 64 places. A few large ones then don't coarsen the rest."""
    for _ in range(3):
        a, b, c, d = rows.chunk(4, dim=1)
        a, b, c, d = a + b, a - b, c + d, c - d
        rows = torch.stack([a + c, a - c, b + d, b - d], dim=2).flatten(1)
    return rows


class Rounded(NamedTuple):
    """Inputs times ``gains`` are mixed, rounded, and multiplied by ``counts * steps``. It takes in a norm's map.

    Stored models depend on just this rounding. Any other must be a precision with a new name.
    """

    gains: Tensor
    counts: Tensor
    steps: Tensor
    totals: Tensor  # of each output's weights
    bias: Tensor

    @classmethod
    def of(cls, affine: Affine, norm: Affine | None = None) -> Self:
        weight, bias = affine
        # Half of an input's importance moves from its weights to its values, so that both are rounded about as finely.
        gains = weight.square().mean(dim=0).clamp(min=1e-12) ** 0.25
        # Scattered signs keep the inputs' mean from gathering in a few places.
        gains *= 1 - 2 * (torch.arange(len(gains), device=gains.device) ** 2 % 65521 * 40503 >> 15 & 1)
        parts = [to_steps(mixed(rows / (64 * gains))) for rows in weight.split(128)]  # that stay in the cache
        counts, steps = (torch.cat(own) for own in zip(*parts, strict=True))
        if norm:
            gains, bias = gains * norm.weight, bias + weight @ norm.bias
        return cls(gains, counts, steps, counts.sum(dim=1, dtype=torch.int32) * steps, bias)

    @classmethod
    def four(cls, own: Weights) -> list[Self]:
        return [
            cls.of(own.qkv, own.first_norm),
            cls.of(own.out),
            cls.of(own.up, own.second_norm),
            cls.of(own.down),
        ]


class PortableInt8Block:
    """Floats hold the whole numbers exactly, so it rounds as ``Int8Block`` does. It is no faster than floats."""

    def __init__(self, weights: Weights) -> None:
        holder = torch.float16 if weights.qkv.weight.is_cuda else torch.float32
        self._maps = [one._replace(counts=one.counts.to(holder)) for one in Rounded.four(weights)]
        self._activation, self._heads, self._epsilon = weights.activation, weights.heads, weights.epsilon

    def __call__(self, tokens: Tensor, only_first: bool) -> Tensor:
        (qkv, out, up, down), width = self._maps, tokens.shape[2:]
        qkvs = _product(functional.layer_norm(tokens, width, eps=self._epsilon), qkv)
        attended = functional.scaled_dot_product_attention(*by_heads(qkvs, self._heads, only_first))
        tokens = tokens[:, : attended.shape[2]] + _product(attended.transpose(1, 2).flatten(2), out)
        hidden = self._activation(_product(functional.layer_norm(tokens, width, eps=self._epsilon), up))
        return tokens + _product(hidden, down)


def _product(tokens: Tensor, by: Rounded) -> Tensor:
    rows = mixed(tokens.flatten(0, 1) * by.gains)
    least, most = rows.amin(dim=1, keepdim=True).clamp(max=0), rows.amax(dim=1, keepdim=True).clamp(min=0)
    step = (most - least).clamp(min=1e-20) / 255
    levels = ((rows - least) / step).round().to(by.counts.dtype)
    sums = torch.mm(levels, by.counts.T, out_dtype=torch.float32) if levels.is_cuda else levels @ by.counts.T
    return (sums * by.steps * step + least * by.totals + by.bias).unflatten(0, tokens.shape[:2])
