"""A transformer block of a ``FusedViT``, in floating point."""

import torch
from torch import Tensor
from torch.nn import functional

from forte_ray.encoders.fused_vit import Affine, Weights, by_heads

_GELUS = {"GELU": "none", "GELUActivation": "none", "GELUTanh": "tanh"}  # by the name of a class
_FEW_TOKENS = 320  # the scores of many more fall out of the cache


class FloatBlock:
    def __init__(self, weights: Weights, dtype: torch.dtype) -> None:
        self.weights = weights.to(dtype)

    def __call__(self, tokens: Tensor, only_first: bool) -> Tensor:
        weights = self.weights
        qkv = self.product(self.normalise(tokens, weights.first_norm), weights.qkv)
        attended = self.attend(*by_heads(qkv, weights.heads, only_first)).transpose(1, 2).flatten(2)
        tokens = tokens[:, : attended.shape[1]] + self.product(attended, weights.out)
        hidden = self.widen(self.normalise(tokens, weights.second_norm))
        return tokens + self.product(hidden, weights.down)

    def normalise(self, tokens: Tensor, by: Affine) -> Tensor:
        return functional.layer_norm(tokens, tokens.shape[2:], by.weight, by.bias, self.weights.epsilon)

    def product(self, inputs: Tensor, by: Affine) -> Tensor:
        return functional.linear(inputs, by.weight, by.bias)

    def widen(self, inputs: Tensor) -> Tensor:
        return self.weights.activation(self.product(inputs, self.weights.up))

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(query, key, value)


class WidenedBlock(FloatBlock):
    """Has half precision's rounding at float32's speed, for hardware that lacks the instructions."""

    def __init__(self, weights: Weights, dtype: torch.dtype) -> None:
        self.weights = weights.to(dtype).to(torch.float32)

    def normalise(self, tokens: Tensor, by: Affine) -> Tensor:
        return super().normalise(tokens.float(), by).to(tokens.dtype)

    def product(self, inputs: Tensor, by: Affine) -> Tensor:
        return super().product(inputs.float(), by).to(inputs.dtype)

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return super().attend(query.float(), key.float(), value.float()).to(query.dtype)


class PackedBlock(FloatBlock):
    """Makes the oneDNN calls that ``torch.compile`` would make on a CPU, with no compiler to install or wait for."""

    def __init__(self, weights: Weights, dtype: torch.dtype) -> None:
        super().__init__(weights, dtype)
        for name in ("qkv", "out", "up", "down"):
            weight, bias = getattr(self.weights, name)
            vars(self.weights)[name] = Affine(torch.ops.mkldnn._reorder_linear_weight(weight, 1024), bias)
        self._has_kernel = torch.cpu.get_capabilities().get("amx_bf16")  # torch's own attention, for AMX

    def product(self, inputs: Tensor, by: Affine) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, *by, "none", [], "")

    def widen(self, inputs: Tensor) -> Tensor:
        if gelu := _GELUS.get(type(self.weights.activation).__name__):
            return torch.ops.mkldnn._linear_pointwise(inputs, *self.weights.up, "gelu", [], gelu)
        return super().widen(inputs)

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if self._has_kernel or key.shape[2] > _FEW_TOKENS:
            return super().attend(query, key, value)
        # Softmax ignores the keys' mean. Left in, it makes the scores large, and doubles DINOv2's rounding error.
        scores = (query * query.shape[3] ** -0.5) @ (key - key.mean(dim=2, keepdim=True)).transpose(2, 3)
        return scores.softmax(dim=-1) @ value
