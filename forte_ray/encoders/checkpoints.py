"""Work out, by trying it, how a checkpoint turns an image into an embedding."""

from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from forte_ray.encoders.early_layers import parts_of
from forte_ray.encoders.files import fetch, parse_checkpoint
from forte_ray.encoders.network import forward, load_network, load_processor
from forte_ray.errors import InputError, first_line
from forte_ray.extras import install_line
from forte_ray.images.geometry import Geometry
from forte_ray.schema.encoder_spec import EncoderSpec, Preprocessing

_OPTIONAL = ("timm", "torchvision")
_PROBE_SHAPES = [(301, 457), (97, 64)]


def describe_checkpoint(name: str, checkpoint: str) -> EncoderSpec:
    """Fetch a checkpoint, embed one image with it, and return its spec. Raises ``InputError`` if that fails."""
    checkpoint, revision = parse_checkpoint(checkpoint)
    folder, revision = fetch(checkpoint, revision)
    try:
        return _try_out(folder, name, checkpoint, revision)
    except Exception as error:  # each architecture fails in its own way
        if lacking := [name for name in _OPTIONAL if name in str(error).lower() and not find_spec(name)]:
            raise InputError(
                f"The checkpoint {checkpoint} needs {' and '.join(lacking)}. Run this on every machine: "
                f"{install_line('vision')}"
            ) from error
        cause = first_line(error).partition(". ")[0]
        raise InputError(
            f"Can't use the checkpoint {checkpoint}: {cause}. "
            "Give a Transformers vision checkpoint with its image processor."
        ) from error


@torch.inference_mode()
def _try_out(folder: Path, name: str, checkpoint: str, revision: str) -> EncoderSpec:
    processor = load_processor(folder)
    network, missing = load_network(folder)
    inputs = processor(images=Image.new("RGB", (64, 64)), return_tensors="pt")
    pooling = _choose_pooling(network, inputs, has_pooler=not any("pooler" in key for key in missing))
    if random := [key for key in missing if "pooler" not in key]:
        raise ValueError(f"it has no weights for {random[0]}")
    embeddings, layers = forward(network, inputs, pooling, layers=True)
    has_token = any(name.endswith(("cls_token", "class_embedding")) for name, _ in network.named_parameters())
    steps, parts = _explicit_preprocessing(processor), parts_of(layers, has_token)
    patch_edge = _patch_edge(network, layers) if parts else None
    return EncoderSpec(
        name, checkpoint, revision, embeddings.shape[1], pooling, steps, parts, patch_edge=patch_edge
    )


def _patch_edge(network: Any, layers: Sequence[torch.Tensor]) -> int | None:
    """Return the edge of a transformer's patches, unless its layers merge them or are no rows of tokens."""
    edge = getattr(getattr(network.config, "vision_config", network.config), "patch_size", None)
    keeps_tokens = all(layer.ndim == 3 and layer.shape == layers[0].shape for layer in layers)
    return edge if isinstance(edge, int) and keeps_tokens else None


def _choose_pooling(network: Any, inputs: Mapping[str, torch.Tensor], has_pooler: bool) -> str:
    if hasattr(network, "get_image_features"):
        return "image_features"
    output = network(**inputs)
    # A class token comes before a pooler, which most ViT checkpoints leave untrained.
    has_token = any(name.endswith("cls_token") for name, _ in network.named_parameters())
    if has_token and output.last_hidden_state.ndim == 3:
        return "class_token"
    return "pooler" if has_pooler and output.get("pooler_output") is not None else "mean"


def _explicit_preprocessing(processor: Any) -> Preprocessing | None:
    """Return the processor as a resize, a crop and a scaling, or None if those don't give its results.

    Then decoders need no Transformers, and what crosses to the encoder is small and uint8.
    """

    def processed(image: Image.Image) -> np.ndarray:
        return processor(images=image, return_tensors="np")["pixel_values"][0].astype(np.float64)

    black = processor(images=Image.new("RGB", (64, 64)), return_tensors="np")
    if list(black) != ["pixel_values"] or black["pixel_values"].shape[1:-2] != (3,):
        return None
    offset = black["pixel_values"][0, :, 0, 0].astype(np.float64)
    scale = (processed(Image.new("RGB", (64, 64), "white"))[:, 0, 0] - offset) / 255
    # Rounded, so that the record doesn't hang on the last bit of one machine's arithmetic.
    constants = [tuple(float(f"{value:.6g}") for value in values) for values in (scale, offset)]

    random = np.random.default_rng(0)
    probes = [Image.fromarray(random.integers(0, 256, (*shape, 3), np.uint8)) for shape in _PROBE_SHAPES]
    expected = [(np.moveaxis(processed(probe), 0, -1) - offset) / scale for probe in probes]
    if len({levels.shape for levels in expected}) > 1:
        return None
    for geometry in _geometries(processor, expected[0].shape[:2]):
        gaps = (
            np.abs(geometry.by_pillow(probe) - levels).max()
            for probe, levels in zip(probes, expected, strict=True)
        )
        if max(gaps) < 0.5:  # of 255 levels
            return Preprocessing(geometry, *constants)
    return None


def _geometries(processor: Any, crop: tuple[int, int]) -> Iterator[Geometry]:
    """Yield each geometry that the processor's settings could mean."""
    size = dict(processor.size or {})
    resample = int(processor.resample or 0)
    if size.get("height", 0) >= crop[0] and size.get("width", 0) >= crop[1]:
        yield Geometry(None, (size["height"], size["width"]), crop, resample)
    if (edge := size.get("shortest_edge", 0)) >= max(crop):
        yield Geometry(edge, None, crop, resample)
        yield Geometry(int(edge / (getattr(processor, "crop_pct", None) or 1)), None, crop, resample)
    yield Geometry(None, crop, crop, resample)
