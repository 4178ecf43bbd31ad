"""Products of 8-bit whole numbers on a CPU, with the same sums on every kind."""

import functools

import torch
from torch import Tensor

_TOP = 127


def to_steps(rows: Tensor) -> tuple[Tensor, Tensor]:
    """int8 counts of each row's step, and the steps.

    Without VNNI, oneDNN adds two neighbouring products in 16 bits. No two neighbours here add up to more than
    128, so that can't overflow, whatever bytes they are multiplied by.
    """
    pairs = rows[:, : rows.shape[1] // 2 * 2]
    largest_pair = (pairs[:, ::2] + pairs[:, 1::2]).abs_().amax(dim=1) if pairs.numel() else rows[:, 0] * 0
    steps = torch.maximum(rows.abs().amax(dim=1), largest_pair).div_(_TOP).clamp_(min=1e-30)
    return (rows / steps[:, None]).round_().to(torch.int8), steps  # rounding adds at most 1 to a pair


class Int8Matrix:
    """Gives ``levels @ (counts * steps).T`` in float32, for rows of uint8 levels."""

    def __init__(self, counts: Tensor, steps: Tensor) -> None:
        self._steps, self._zeros = steps, torch.zeros(len(steps), dtype=torch.int64)
        self._packed = torch.ops.onednn.qlinear_prepack(counts, [256, counts.shape[1]])

    def __call__(self, levels: Tensor) -> Tensor:
        return torch.ops.onednn.qlinear_pointwise(
            levels,
            1.0,
            0,
            self._packed,
            self._steps,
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
    """Whether torch has such products for this CPU, and gets the largest right."""
    if not torch.cpu.get_capabilities().get("avx2"):
        return False
    random = torch.Generator().manual_seed(0)
    counts, steps = to_steps(torch.rand(64, 256, generator=random) * torch.tensor([[1], [-1]]).repeat(32, 1))
    levels = torch.randint(224, 256, (48, 256), dtype=torch.uint8, generator=random)
    try:
        found = Int8Matrix(counts, steps)(levels)
    except (AttributeError, RuntimeError):
        return False
    return torch.allclose(found, levels.float() @ counts.float().T * steps, rtol=1e-6, atol=0)
