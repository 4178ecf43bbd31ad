"""Changes that make a loaded network faster, in the architectures that are known to allow them."""

import functools
from typing import Any

import torch
import transformers
from transformers.activations import GELUActivation, GELUTanh

_PLAIN_TRANSFORMERS = ("dinov2", "siglip", "siglip_vision_model", "clip", "vit", "vit_msn")
_GELUS = {GELUActivation: "none", GELUTanh: "tanh"}
_FEW_TOKENS = 320  # the scores of many more fall out of the cache


def trim(network: Any, pooling: str) -> None:
    """Leave out work that can't change the embedding."""
    kind = network.config.model_type
    if kind == "dinov2":
        interpolate = network.embeddings.interpolate_pos_encoding

        @functools.lru_cache(1)
        def positions(shape: torch.Size, height: int, width: int) -> torch.Tensor:
            return interpolate(torch.empty(1, *shape, device="meta"), height, width)

        network.embeddings.interpolate_pos_encoding = lambda tokens, *size: positions(tokens.shape[1:], *size)
    if kind == "clip" or (kind in ("dinov2", "vit", "vit_msn") and pooling == "class_token"):
        # Only the class token is read after the last block. The others get its update, which does no harm.
        for block in _mlps(network)[-1:]:
            block.register_forward_pre_hook(lambda _, inputs: (inputs[0][:, :1],))


def tune_for_cpu(network: Any) -> None:
    """Pack the weights once, and compute each GELU along with the product before it."""
    if network.config.model_type not in _PLAIN_TRANSFORMERS:
        return
    for module in list(network.modules()):
        for name, child in module.named_children():
            if type(child) is torch.nn.Linear:
                setattr(module, name, _PackedLinear(child))
    for block in _mlps(network):
        if gelu := _GELUS.get(type(getattr(block, "activation_fn", None))):
            block.fc1.then, block.activation_fn = ("gelu", [], gelu), torch.nn.Identity()
    if not torch.cpu.get_capabilities().get("amx_bf16"):  # torch's own attention has a kernel for AMX
        transformers.AttentionInterface.register("forte_ray", attention)
        getattr(network, "vision_model", network).set_attn_implementation("forte_ray")


def attention(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    """As two plain products. The tensors are (images, heads, tokens, width)."""
    if mask is not None or query.shape[2] > _FEW_TOKENS:
        return transformers.AttentionInterface()["sdpa"](module, query, key, value, mask, **options)
    # Softmax ignores the keys' mean. Left in, it makes the scores large, and doubles DINOv2's rounding error.
    scores = (query * options["scaling"]) @ (key - key.mean(dim=2, keepdim=True)).transpose(2, 3)
    return (scores.softmax(dim=-1) @ value).transpose(1, 2).contiguous(), None


def _mlps(network: Any) -> list[Any]:
    return [module for name, module in network.named_modules() if name.endswith(".mlp")]


class _PackedLinear(torch.nn.Module):
    """The oneDNN calls that ``torch.compile`` would make, with no compiler to install or wait for."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 1024)
        self.bias = linear.bias
        self.then: tuple[str, list[float], str] = "none", [], ""

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self.bias, *self.then)
