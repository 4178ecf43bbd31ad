"""Products of 8-bit integers, with the same sums on every kind of CPU."""

import functools

import torch
from torch import Tensor

_TOP = 127


def quantize(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Quantize each row, and return the int8 values and the rows' scales.

    Without VNNI, oneDNN adds two neighbouring products in 16 bits. No two neighbours here add up to more than
    128, so that can't overflow, whatever bytes they are multiplied by.
    """
    pairs = rows[:, : rows.shape[1] // 2 * 2]
    largest_pair = (pairs[:, ::2] + pairs[:, 1::2]).abs_().amax(dim=1) if pairs.numel() else rows[:, 0] * 0
    scale = torch.maximum(rows.abs().amax(dim=1), largest_pair).div_(_TOP).clamp_(min=1e-30)
    return (rows / scale[:, None]).round_().to(torch.int8), scale  # rounding adds at most 1 to a pair


class Int8Matrix:
    """Gives ``levels @ (qweight * scale).T`` in float32, for rows of uint8 levels."""

    def __init__(self, qweight: Tensor, scale: Tensor) -> None:
        self._scale = scale
        self._zeros = torch.zeros(len(scale), dtype=torch.int64)
        self._packed = torch.ops.onednn.qlinear_prepack(qweight, [256, qweight.shape[1]])

    def __call__(self, levels: Tensor) -> Tensor:
        return torch.ops.onednn.qlinear_pointwise(
            levels,
            1.0,
            0,
            self._packed,
            self._scale,
            self._zeros,
            None,
            1.0,
            0,
            torch.float32,
            "none",
            [],
            "",
        )


@functools.cache
def native_int8() -> bool:
    """Return whether torch has such products for this CPU, and gets the largest of them right."""
    if not torch.cpu.get_capabilities().get("avx2"):
        return False
    random = torch.Generator().manual_seed(0)
    qweight, scale = quantize(torch.rand(64, 256, generator=random) * torch.tensor([[1], [-1]]).repeat(32, 1))
    levels = torch.randint(224, 256, (48, 256), dtype=torch.uint8, generator=random)
    try:
        sums = Int8Matrix(qweight, scale)(levels)
    except (AttributeError, RuntimeError):
        return False
    return torch.allclose(sums, levels.float() @ qweight.float().T * scale, rtol=1e-6, atol=0)
