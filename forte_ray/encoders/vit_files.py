"""Take DINOv2 or ViT apart straight from its file of weights. Importing Transformers would take most of the start-up.

The parts are the same, bit for bit, as those that ``VitParts.of`` takes from the loaded network.
"""

import math
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from forte_ray.encoders.configs import config_of
from forte_ray.encoders.fused_vit import Affine, VitParts, Weights


class _Names(NamedTuple):
    """What a kind of checkpoint calls the layers that the kinds name differently."""

    first_norm: str
    second_norm: str
    up: str
    down: str


_VIT = _Names("layernorm_before", "layernorm_after", "intermediate.dense", "output.dense")
_NAMES = {"dinov2": _Names("norm1", "norm2", "mlp.fc1", "mlp.fc2"), "vit": _VIT, "vit_msn": _VIT}
_UNUSED = ("embeddings.mask_token", "pooler.")


def parts_in_files(folder: Path, size: tuple[int, int], device: torch.device) -> VitParts | None:
    """Return the parts for images of this size, or None unless the files are laid out just as is known here."""
    config, file = config_of(folder), folder / "model.safetensors"
    if config.get("model_type") not in _NAMES or config.get("hidden_act") != "gelu" or not file.is_file():
        return None
    unread = {name: tensor.to(device, torch.float32) for name, tensor in load_file(file).items()}
    try:
        parts = _parts(unread, config, size)
    except KeyError:
        return None
    return parts if all(name.startswith(_UNUSED) for name in unread) else None


def _parts(unread: dict[str, Tensor], config: dict[str, Any], size: tuple[int, int]) -> VitParts:
    """Take each weight out of ``unread``. Raises ``KeyError`` if one is missing."""
    names, epsilon = _NAMES[config["model_type"]], config["layer_norm_eps"]

    def layer(name: str) -> Affine:
        return Affine(unread.pop(f"{name}.weight"), unread.pop(f"{name}.bias"))

    def block(prefix: str) -> Weights:
        scales = [unread.pop(f"{prefix}.layer_scale{number}.lambda1", None) for number in (1, 2)]
        return Weights(
            layer(f"{prefix}.{names.first_norm}"),
            Affine.of(*(layer(f"{prefix}.attention.attention.{name}") for name in ("query", "key", "value"))),
            Affine.of(layer(f"{prefix}.attention.output.dense"), scale=scales[0]),
            layer(f"{prefix}.{names.second_norm}"),
            layer(f"{prefix}.{names.up}"),
            Affine.of(layer(f"{prefix}.{names.down}"), scale=scales[1]),
            torch.nn.GELU(),
            config["num_attention_heads"],
            epsilon,
        )

    patches, norm = layer("embeddings.patch_embeddings.projection"), layer("layernorm")
    grid = size[0] // patches.weight.shape[2], size[1] // patches.weight.shape[3]
    tokens = torch.cat(
        [unread.pop("embeddings.cls_token"), patches.bias.expand(1, math.prod(grid), -1)], dim=1
    )
    return VitParts(
        patches.weight,
        tokens + _positions(unread.pop("embeddings.position_embeddings"), grid),
        [block(f"encoder.layer.{number}") for number in range(config["num_hidden_layers"])],
        norm=lambda tokens: functional.layer_norm(tokens, norm.weight.shape, *norm, epsilon),
    )


def _positions(stored: Tensor, grid: tuple[int, int]) -> Tensor:
    """Return the (1, tokens, width) position embeddings, with those of the patches resized to a grid."""
    side = math.isqrt(stored.shape[1] - 1)
    if grid == (side, side):
        return stored
    square = stored[:, 1:].unflatten(1, (side, side)).permute(0, 3, 1, 2)
    resized = functional.interpolate(square, grid, mode="bicubic").permute(0, 2, 3, 1)
    return torch.cat([stored[:, :1], resized.flatten(1, 2)], dim=1)
