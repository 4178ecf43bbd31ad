"""A plain vision transformer, taken apart so that its blocks can run on other backends."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from forte_ray.encoders.early_layers import depths


class Affine(NamedTuple):
    weight: Tensor  # (outputs, inputs) of a product, or (inputs,) of a norm
    bias: Tensor

    @classmethod
    def of(cls, *modules: Any, scale: Tensor | None = None) -> Self:
        """Join the modules' maps side by side, and multiply each output by its ``scale``."""
        weight = torch.cat([module.weight for module in modules])
        bias = torch.cat([m.weight.new_zeros(len(m.weight)) if m.bias is None else m.bias for m in modules])
        return cls(weight, bias) if scale is None else cls(weight * scale[:, None], bias * scale)


@dataclass(frozen=True)
class Weights:
    """One block's weights. A call computes the block in the plainest way, which faster ones are checked against."""

    first_norm: Affine
    qkv: Affine
    out: Affine
    second_norm: Affine
    up: Affine
    down: Affine
    activation: Callable[[Tensor], Tensor]
    heads: int
    epsilon: float

    @classmethod
    def of(cls, block: Any, heads: int) -> Self:
        parts = {name.rpartition(".")[2]: module for name, module in block.named_modules()}
        first, second = (part for part in parts.values() if isinstance(part, torch.nn.LayerNorm))
        scales = [getattr(parts.get(f"layer_scale{n}"), "lambda1", None) for n in (1, 2)]
        return cls(
            Affine.of(first),
            Affine.of(parts["q_proj"], parts["k_proj"], parts["v_proj"]),
            Affine.of(parts.get("o_proj") or parts["out_proj"], scale=scales[0]),
            Affine.of(second),
            Affine.of(parts["fc1"]),
            Affine.of(parts["fc2"], scale=scales[1]),
            parts["activation_fn"],
            heads,
            first.eps,
        )

    def __call__(self, tokens: Tensor, only_first: bool = False) -> Tensor:
        def normed(tokens: Tensor, norm: Affine) -> Tensor:
            return functional.layer_norm(tokens, norm.weight.shape, *norm, self.epsilon)

        qkv = functional.linear(normed(tokens, self.first_norm), *self.qkv)
        query, key, value = by_heads(qkv, self.heads, only_first=False)
        attended = (query @ key.mT / query.shape[-1] ** 0.5).softmax(dim=-1) @ value
        tokens = tokens + functional.linear(attended.transpose(1, 2).flatten(2), *self.out)
        hidden = self.activation(functional.linear(normed(tokens, self.second_norm), *self.up))
        return tokens + functional.linear(hidden, *self.down)

    def to(self, dtype: torch.dtype) -> Self:
        maps = {name: part for name, part in vars(self).items() if isinstance(part, Affine)}
        return replace(self, **{name: Affine(*(t.to(dtype) for t in part)) for name, part in maps.items()})  # type: ignore[arg-type]


# From (images, tokens, width) to the same. If told to, it gives only the first token.
Block = Callable[[Tensor, bool], Tensor]


def by_heads(qkv: Tensor, heads: int, only_first: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Return the queries, keys and values, each (images, heads, tokens, width)."""
    query, key, value = qkv.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    return query[:, :, :1] if only_first else query, key, value


Layer = Callable[[Tensor], Tensor]


class VitParts(NamedTuple):
    """A vision transformer's float32 weights and layers, for images of one size."""

    patch_weight: Tensor  # (width, 3, rows, columns)
    start: Tensor  # (1, tokens, width): all of the first tokens but the patches' product
    blocks: Sequence[Weights]
    norm: Layer
    before: Layer | None = None  # the blocks
    head: Layer | None = None  # that pools all tokens, where there is no class token
    projection: Layer | None = None

    @classmethod
    def of(cls, network: Any, size: tuple[int, int]) -> Self:
        """Take apart a Transformers network, which is left as it is."""
        vision = getattr(network, "vision_model", network)
        (patches,) = (part for part in vision.embeddings.modules() if isinstance(part, torch.nn.Conv2d))
        takes = inspect.signature(vision.embeddings.forward).parameters
        resizing = {name: True for name in ("interpolate_pos_encoding",) if name in takes}
        (blocks,) = (part for part in vision.modules() if isinstance(part, torch.nn.ModuleList))
        return cls(
            patches.weight,
            # The first step is affine, so what it gives for zeros is all but the patches' product.
            vision.embeddings(patches.weight.new_zeros(1, 3, *size), **resizing),
            [Weights.of(block, vision.config.num_attention_heads) for block in blocks],
            norm=getattr(vision, "post_layernorm", None) or vision.layernorm,
            before=getattr(vision, "pre_layrnorm", None),
            head=getattr(vision, "head", None),
            projection=getattr(network, "visual_projection", None),
        )


class FusedViT:
    """A vision transformer that does the work for an embedding and an appearance, and no other."""

    def __init__(
        self, parts: VitParts, dtype: torch.dtype, make_block: Callable[[Weights], Block], first: torch.dtype
    ) -> None:
        """``first`` is the type of the first product."""
        self._patch = parts.patch_weight.shape[2:]
        self._patch_weight = parts.patch_weight.flatten(1).to(first)
        self._start = parts.start.to(dtype)
        self.blocks = list(map(make_block, parts.blocks))
        self._before, self._norm = parts.before, parts.norm
        self._head, self._projection = parts.head, parts.projection

    def __call__(self, pixels: Tensor, blocks: Sequence[Block] = ()) -> tuple[Tensor, list[Tensor]]:
        """Return float32 embeddings, and the layers that an appearance reads. ``blocks`` stand in for its own."""
        tokens = self._tokens(pixels)
        blocks = blocks or self.blocks
        wanted = depths(len(blocks))
        layers = [tokens] * wanted.count(0)
        for depth, block in enumerate(blocks, 1):
            tokens = block(tokens, self._head is None and depth == len(blocks) > max(wanted))
            layers += [tokens] * wanted.count(depth)
        pooled = self._head(self._norm(tokens.float())) if self._head else self._norm(tokens[:, 0].float())
        return self._projection(pooled) if self._projection else pooled, layers

    def _tokens(self, pixels: Tensor) -> Tensor:
        rows, columns = self._patch
        grid = pixels.unfold(2, rows, rows).unfold(3, columns, columns).permute(0, 2, 3, 1, 4, 5)
        patches = grid.flatten(3).flatten(1, 2).to(self._patch_weight.dtype)
        tokens = self._start.repeat(len(pixels), 1, 1)
        tokens[:, -patches.shape[1] :] += functional.linear(patches, self._patch_weight).to(tokens.dtype)
        return self._before(tokens.float()).to(tokens.dtype) if self._before else tokens
