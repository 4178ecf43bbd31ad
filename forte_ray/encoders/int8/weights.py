"""A block's weights in int8, and that block in torch's plain operations, for devices with no kernels of ours."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from forte_ray.encoders.fused_vit import Affine, Weights, by_heads
from forte_ray.encoders.int8.products import quantize


def mixed(rows: Tensor) -> Tensor:
    """Return a rotation, times 8, that spreads each value over 64 places. A few large ones then don't coarsen the
    rest.
    """
    for _ in range(3):
        a, b, c, d = rows.chunk(4, dim=1)
        a, b, c, d = a + b, a - b, c + d, c - d
        rows = torch.stack([a + c, a - c, b + d, b - d], dim=2).flatten(1)
    return rows


class QuantizedLinear(NamedTuple):
    """A linear layer in int8, with the norm before it folded in.

    Its inputs times ``gains`` are mixed, rounded, and multiplied by ``qweight * scale``. Stored models depend on
    just this rounding, so any other must be a precision with a new name.
    """

    gains: Tensor
    qweight: Tensor
    scale: Tensor
    totals: Tensor  # of each output's weights
    bias: Tensor

    @classmethod
    def of(cls, affine: Affine, norm: Affine | None = None) -> Self:
        weight, bias = affine
        # Half of an input's importance moves from its weights to its values, so that both are rounded about as finely.
        gains = weight.square().mean(dim=0).clamp(min=1e-12) ** 0.25
        # Scattered signs keep the inputs' mean from gathering in a few places.
        gains *= 1 - 2 * (torch.arange(len(gains), device=gains.device) ** 2 % 65521 * 40503 >> 15 & 1)
        parts = [quantize(mixed(rows / (64 * gains))) for rows in weight.split(128)]  # that stay in the cache
        qweight, scale = (torch.cat(pieces) for pieces in zip(*parts, strict=True))
        if norm:
            gains, bias = gains * norm.weight, bias + weight @ norm.bias
        return cls(gains, qweight, scale, qweight.sum(dim=1, dtype=torch.int32) * scale, bias)

    @classmethod
    def four(cls, weights: Weights) -> list[Self]:
        """Quantize the four linear layers of a block."""
        return [
            cls.of(weights.qkv, weights.first_norm),
            cls.of(weights.out),
            cls.of(weights.up, weights.second_norm),
            cls.of(weights.down),
        ]


class PortableInt8Block:
    """Rounds as ``Int8Block`` does, with floats that hold the integers exactly. It is no faster than floats."""

    def __init__(self, weights: Weights) -> None:
        holder = torch.float16 if weights.qkv.weight.is_cuda else torch.float32
        self._maps = [
            layer._replace(qweight=layer.qweight.to(holder)) for layer in QuantizedLinear.four(weights)
        ]
        self._activation, self._heads, self._epsilon = weights.activation, weights.heads, weights.epsilon

    def __call__(self, tokens: Tensor, only_first: bool) -> Tensor:
        (qkv, out, up, down) = self._maps
        width = tokens.shape[2:]
        qkvs = _product(functional.layer_norm(tokens, width, eps=self._epsilon), qkv)
        attended = functional.scaled_dot_product_attention(*by_heads(qkvs, self._heads, only_first))
        tokens = tokens[:, : attended.shape[2]] + _product(attended.transpose(1, 2).flatten(2), out)
        hidden = self._activation(_product(functional.layer_norm(tokens, width, eps=self._epsilon), up))
        return tokens + _product(hidden, down)


def _product(tokens: Tensor, by: QuantizedLinear) -> Tensor:
    rows = mixed(tokens.flatten(0, 1) * by.gains)
    least, most = rows.amin(dim=1, keepdim=True).clamp(max=0), rows.amax(dim=1, keepdim=True).clamp(min=0)
    step = (most - least).clamp(min=1e-20) / 255
    levels = ((rows - least) / step).round().to(by.qweight.dtype)
    sums = (
        torch.mm(levels, by.qweight.T, out_dtype=torch.float32) if levels.is_cuda else levels @ by.qweight.T
    )
    return (sums * by.scale * step + least * by.totals + by.bias).unflatten(0, tokens.shape[:2])
