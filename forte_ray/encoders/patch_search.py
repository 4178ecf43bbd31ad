"""Compare images' patches with a model's bank, on the device that has just made them."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from forte_ray.encoders.early_layers import tokens_of
from forte_ray.schema.patch_bank import TOP, PatchBank, patch_maps

_IN_LOW_PRECISION = ("axes", "trusted")


def patches_of(layers: Sequence[Tensor], count: int) -> Tensor:
    """Return (n, count, width) float32 patches. Each has its token from three layers, at unit length."""
    early, _, late, last = layers
    tokens = torch.stack([tokens_of(layer)[:, -count:] for layer in (early, late, last)], dim=2)
    return functional.normalize(tokens.float(), dim=-1).flatten(2)


class PatchSearch:
    def __init__(self, bank: PatchBank, device: torch.device, dtype: torch.dtype) -> None:
        self._arrays = {
            name: torch.tensor(
                array, device=device, dtype=dtype if name in _IN_LOW_PRECISION else torch.float32
            )
            for name, array in bank.arrays.items()
        }

    def __call__(self, patches: Tensor) -> Tensor:
        """Return each image's MEASURES, and then its heat map."""
        maps = patch_maps(patches, self._arrays)
        heat = ((maps - self._arrays["zeros"][:, None]) / self._arrays["units"][:, None]).amax(dim=1)
        extent = (heat > 0).float().mean(dim=1, keepdim=True)
        return torch.cat([maps.topk(min(TOP, maps.shape[2])).values.mean(dim=2), extent, heat], dim=1)
