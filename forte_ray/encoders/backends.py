"""The fastest backend for a network that gives the plain one's results. Each is checked when it is loaded."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from forte_ray.encoders.early_layers import appearance_layers
from forte_ray.encoders.float_blocks import FloatBlock, PackedBlock, WidenedBlock
from forte_ray.encoders.fused_vit import Block, FusedViT, VitParts, Weights
from forte_ray.encoders.int8.products import native_int8
from forte_ray.encoders.int8.weights import as_rounded
from forte_ray.encoders.network import forward
from forte_ray.errors import first_line
from forte_ray.hardware import fastest_dtype

# From scaled pixels to embeddings, and the layers that an appearance reads.
Backend = Callable[[Tensor], tuple[Tensor, Sequence[Tensor]]]

# How far rounding may move a result, as a share of its length. A fault moves it by about 1.
ROUNDING = {"float32": 1e-3, "float16": 0.05, "bfloat16": 0.15, "int8": 0.5}


def trial_pixels(size: tuple[int, int], device: torch.device) -> Tensor:
    """Return smooth blotches, which a network treats more like a photograph than it treats noise."""
    coarse = torch.randn(1, 3, 6, 6, generator=torch.Generator().manual_seed(0))
    return torch.nn.functional.interpolate(coarse, size, mode="bicubic").to(device)


def require_close(
    backend: Backend, pixels: Tensor, expected: tuple[Tensor, Sequence[Tensor]], precision: str
) -> None:
    """Raise ``ValueError`` if a backend's results differ from the plain network's by more than rounding."""
    embeddings, layers = backend(pixels)
    for actual, wanted in zip([embeddings, *layers], [expected[0], *expected[1]], strict=True):
        # The median, since a last bit can decide which few tokens a network makes huge.
        error = ((actual[: len(wanted)].float() - wanted).norm(dim=-1) / wanted.norm(dim=-1)).median().item()
        if not error <= ROUNDING[precision]:
            raise ValueError(f"its results are {error:.1%} from the plain network's")


def plain(network: Any, pooling: str, layers: bool = True, **options: Any) -> Backend:
    """Return the backend that calls the Transformers network as it is."""

    def run(pixels: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        embeddings, all_layers = forward(
            network, {"pixel_values": pixels.to(network.dtype), **options}, pooling, layers
        )
        return embeddings, appearance_layers(all_layers)

    return run


def fused_vit_of(parts: VitParts, precision: str) -> FusedViT:
    """Return the network as a ``FusedViT``, with the blocks that are fastest in this precision on its device."""
    device = parts.start.device
    if precision != "int8":
        return _float_vit(parts, getattr(torch, precision), lambda weights: weights)
    if device.type == "cpu" and native_int8():
        from forte_ray.encoders.int8.blocks import Int8Block  # its compiler is of no use to the others

        # Rounding magnifies a last bit, so the first product must not change with the batch or the threads.
        return FusedViT(parts, torch.float32, Int8Block, first=torch.float64)
    return _float_vit(parts, dtype_for_int8(device), as_rounded)


def dtype_for_int8(device: torch.device) -> torch.dtype:
    """Return the type that int8's weights run in. bfloat16 would round them again, and nearly as coarsely."""
    return torch.float32 if device.type == "cpu" else torch.float16


def _float_vit(parts: VitParts, dtype: torch.dtype, prepared: Callable[[Weights], Weights]) -> FusedViT:
    device = parts.start.device
    fastest = fastest_dtype(device)
    block_class = FloatBlock
    if device.type == "cpu" and dtype == fastest == torch.bfloat16:
        block_class = PackedBlock
    elif dtype != torch.float32 and dtype != fastest and (device.type == "cpu" or fastest != torch.bfloat16):
        block_class = WidenedBlock
    first = torch.float32 if block_class is WidenedBlock else dtype
    return FusedViT(parts, dtype, lambda weights: block_class(prepared(weights), dtype), first)


def compiled(vit: FusedViT) -> Backend:
    """Return the backend with compiled blocks.

    All blocks share one graph, so it is compiled once for a shape. A block for one token has too little work to
    gain.
    """
    compiled_block = torch.compile(type(vit.blocks[0]).__call__, dynamic=False, fullgraph=True)

    def faster(block: Any) -> Block:
        return lambda tokens, only_first: (
            block(tokens, True) if only_first else compiled_block(block, tokens, False)
        )

    return functools.partial(vit, blocks=[faster(block) for block in vit.blocks])


@contextmanager
def falling_back(what: str, instead: str, tell: Callable[[str], None]) -> Iterator[None]:
    """Catch a backend's failure at load, and ``tell`` the user what runs instead."""
    try:
        yield
    except (torch.OutOfMemoryError, MemoryError):
        raise
    except Exception as error:  # private calls and compilers fail in their own ways
        tell(f"{what} failed its check at load: {first_line(error)}. {instead} runs instead, more slowly.")
