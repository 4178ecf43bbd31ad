"""An image's appearance: statistics of the layers that have not yet learned to overlook blur, noise and colour."""

from collections.abc import Sequence

import torch

from forte_ray.schema.encoder_spec import AppearanceParts

_CHANNELS = 384  # of a wider network, the first so many
_LEAST_SPREAD = 1e-3


def depths(blocks: int) -> list[int]:
    """Return after how many blocks each layer is read. An appearance takes the first three."""
    return [*(round(blocks * share) for share in (1 / 3, 1 / 2, 2 / 3)), blocks * 5 // 6]


def appearance_layers(layers: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Return the layers that an appearance and patches read, from the input and each block's output."""
    return [layers[depth] for depth in depths(len(layers) - 1)] if layers else []


def appearance(layers: Sequence[torch.Tensor], has_token: bool) -> list[torch.Tensor]:
    """Return an (n, width) float32 tensor for each of ``AppearanceParts``, from those layers."""
    early, middle, late = map(tokens_of, layers[:3])
    first = int(has_token)
    means = [layer[:, first:].mean(dim=1, dtype=torch.float32) for layer in (early, middle)]
    variances = (middle[:, first:] - means[1][:, None]).square().mean(dim=1)
    return [
        torch.cat([layer[:, :first].flatten(1) for layer in (early, middle)], dim=1).float(),
        torch.cat(means, dim=1),
        (variances.sqrt() + _LEAST_SPREAD).log(),
        torch.cat([late[:, first:].amax(dim=1), late[:, first:].amin(dim=1)], dim=1).float(),
    ]


def parts_of(layers: Sequence[torch.Tensor] | None, has_token: bool) -> AppearanceParts | None:
    """Return the widths of an appearance. None if the network shows too few layers, or neither tokens nor a grid."""
    if not layers or len(layers) < 3 or any(getattr(layer, "ndim", 0) not in (3, 4) for layer in layers):
        return None
    has_token = has_token and all(layer.ndim == 3 for layer in layers)
    return AppearanceParts(*(part.shape[1] for part in appearance(appearance_layers(layers), has_token)))


def tokens_of(layer: torch.Tensor) -> torch.Tensor:
    """Return a layer as (n, positions, channels), also from a convolution's (n, channels, height, width)."""
    return (layer.flatten(2).transpose(1, 2) if layer.ndim == 4 else layer)[:, :, :_CHANNELS]
