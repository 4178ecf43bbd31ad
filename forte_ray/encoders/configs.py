"""What a checkpoint's configuration says, which needs neither torch nor the weights."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from forte_ray.encoders.base import Encoder
from forte_ray.encoders.files import fetch, weight_bytes
from forte_ray.schema.encoder_spec import EncoderSpec

# The plain vision transformers, each with the pooling that a `FusedViT` gives it.
_PLAIN_VITS = {
    "dinov2": "class_token",
    "vit": "class_token",
    "vit_msn": "class_token",
    "clip": "image_features",
    "siglip": "image_features",
    "siglip_vision_model": "pooler",
}


class HuggingFaceTraits(Encoder):
    """What a plan needs to know of a Transformers checkpoint. The driver asks this, and so never imports torch."""

    @classmethod
    def cost(cls, spec: EncoderSpec) -> float:
        return operations(spec, fetch(spec.checkpoint, spec.revision)[0])

    @classmethod
    def precisions(cls, spec: EncoderSpec) -> Sequence[str]:
        folder, _ = fetch(spec.checkpoint, spec.revision)
        floats = ["float32", "bfloat16", "float16"]
        return [*floats, "int8"] if is_plain_vit(spec, folder) else floats


def config_of(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "config.json").read_bytes())


def is_plain_vit(spec: EncoderSpec, folder: Path) -> bool:
    """Return whether the checkpoint can run as a ``FusedViT``."""
    config = config_of(folder)
    plain = _PLAIN_VITS.get(config.get("model_type", "")) == spec.pooling and not config.get("use_swiglu_ffn")
    return plain and spec.geometry is not None


def operations(spec: EncoderSpec, folder: Path) -> float:
    """Return about how many operations one image takes.

    A vision transformer's are counted from its shape. Any other network is taken to use each weight 200 times.
    """
    config = config_of(folder)
    if "vision_config" in config or "hidden_size" in config:
        left_out = {"hidden_size": 768, "num_hidden_layers": 12, "patch_size": 16}  # what is as in ViT-B
        config = left_out | config.get("vision_config", config)
        width, patch = config["hidden_size"], config["patch_size"]
        if spec.geometry and isinstance(patch, int):
            tokens = math.prod(spec.geometry.crop) / patch**2
            return config["num_hidden_layers"] * tokens * (24 * width**2 + 4 * tokens * width)
    return weight_bytes(folder) / 4 * 200 * 2
