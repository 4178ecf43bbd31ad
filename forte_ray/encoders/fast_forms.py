"""The fastest form of a network that gives the plain one's results. Each is tried when it is loaded."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from forte_ray.encoders.early_layers import chosen
from forte_ray.encoders.float_blocks import FloatBlock, PackedBlock, WidenedBlock
from forte_ray.encoders.int8_weights import PortableInt8Block
from forte_ray.encoders.network import forward
from forte_ray.encoders.tower import Block, Tower, Weights
from forte_ray.errors import first_line
from forte_ray.hardware import fastest_precision
from forte_ray.int8_products import native_int8

# From scaled pixels to embeddings, and the layers that an appearance reads.
Form = Callable[[Tensor], tuple[Tensor, Sequence[Tensor]]]

# How far rounding may move a result, as a share of its length. A fault moves it by about 1.
ROUNDING = {"float32": 1e-3, "float16": 0.05, "bfloat16": 0.15, "int8": 0.5}


def trial_pixels(size: tuple[int, int], device: torch.device) -> Tensor:
    """Smooth blotches, which a network takes more as it does a photograph than it takes noise."""
    coarse = torch.randn(1, 3, 6, 6, generator=torch.Generator().manual_seed(0))
    return torch.nn.functional.interpolate(coarse, size, mode="bicubic").to(device)


def require_close(
    form: Form, pixels: Tensor, expected: tuple[Tensor, Sequence[Tensor]], precision: str
) -> None:
    embeddings, layers = form(pixels)
    for found, wanted in zip([embeddings, *layers], [expected[0], *expected[1]], strict=True):
        # The median, since a last bit can decide which few tokens a network makes huge.
        error = ((found[: len(wanted)].float() - wanted).norm(dim=-1) / wanted.norm(dim=-1)).median().item()
        if not error <= ROUNDING[precision]:
            raise ValueError(f"its results are {error:.1%} from the plain network's")


def plain(network: Any, pooling: str, layers: bool = True, **options: Any) -> Form:
    def run(pixels: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        embeddings, found = forward(
            network, {"pixel_values": pixels.to(network.dtype), **options}, pooling, layers
        )
        return embeddings, chosen(found)

    return run


def tower_of(network: Any, size: tuple[int, int], precision: str) -> Tower:
    device = network.device
    if precision == "int8":
        # Rounding magnifies a last bit, so the first product must not change with the batch or the threads.
        return Tower(network, size, torch.float32, _int8_block(device), first=torch.float64)
    dtype, fastest, kind = getattr(torch, precision), fastest_precision(device), FloatBlock
    if device.type == "cpu" and dtype == fastest == torch.bfloat16:
        kind = PackedBlock
    elif dtype != torch.float32 and dtype != fastest and (device.type == "cpu" or fastest != torch.bfloat16):
        kind = WidenedBlock
    first = torch.float32 if kind is WidenedBlock else dtype
    return Tower(network, size, dtype, functools.partial(kind, dtype=dtype), first)


def _int8_block(device: torch.device) -> Callable[[Weights], Block]:
    if device.type != "cpu" or not native_int8():
        return PortableInt8Block
    from forte_ray.encoders.int8_blocks import Int8Block  # its compiler is of no use to the others

    return Int8Block


def compiled(tower: Tower) -> Form:
    """All blocks share one graph, so it is compiled once for a shape. A block for one token has too little work."""
    whole = torch.compile(type(tower.blocks[0]).__call__, dynamic=False, fullgraph=True)

    def faster(block: Any) -> Block:
        return lambda tokens, only_first: block(tokens, True) if only_first else whole(block, tokens, False)

    return functools.partial(tower, blocks=[faster(block) for block in tower.blocks])


@contextmanager
def falling_back(what: str, instead: str, tell: Callable[[str], None]) -> Iterator[None]:
    try:
        yield
    except (torch.OutOfMemoryError, MemoryError):
        raise
    except Exception as error:  # private calls and compilers fail in their own ways
        tell(f"{what} failed its check at load: {first_line(error)}. {instead} runs instead, more slowly.")
