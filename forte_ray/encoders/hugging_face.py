"""A Transformers checkpoint as an ``Encoder``."""

import json
import math
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image

from forte_ray.encoders.base import Encoder
from forte_ray.encoders.checkpoints import describe_checkpoint
from forte_ray.encoders.early_layers import appearance
from forte_ray.encoders.files import fetch, weight_bytes
from forte_ray.encoders.network import forward, load_network, load_processor
from forte_ray.encoders.shortcuts import trim, tune_for_cpu
from forte_ray.hardware import device_for, fastest_precision
from forte_ray.inputs.encoder_spec import EncoderSpec


class HuggingFaceEncoder(Encoder):
    @classmethod
    def describe(cls, name: str, checkpoint: str) -> EncoderSpec:
        return describe_checkpoint(name, checkpoint)

    @classmethod
    def cost(cls, spec: EncoderSpec) -> float:
        """A vision transformer's are counted from its shape. Any other is taken to use each weight 200 times."""
        folder, _ = fetch(spec.checkpoint, spec.revision)
        config = json.loads((folder / "config.json").read_bytes())
        if "vision_config" in config or "hidden_size" in config:
            config = {"hidden_size": 768, "num_hidden_layers": 12, "patch_size": 16} | config.get(
                "vision_config", config
            )  # a config leaves out what is as in ViT-B
            width, patch = config["hidden_size"], config["patch_size"]
            if spec.geometry and isinstance(patch, int):
                tokens = math.prod(spec.geometry.crop) / patch**2
                return config["num_hidden_layers"] * tokens * (24 * width**2 + 4 * tokens * width)
        return weight_bytes(folder) / 4 * 200 * 2

    def __init__(self, spec: EncoderSpec, gpu: bool, precision: str) -> None:
        folder, _ = fetch(spec.checkpoint, spec.revision)
        self.spec, self.device = spec, device_for(gpu)
        self.dtype = fastest_precision(self.device) if precision == "auto" else getattr(torch, precision)
        self._network = load_network(folder)[0].to(self.device, self.dtype)
        trim(self._network, spec.pooling)
        if self.device.type == "cpu" and self.dtype == fastest_precision(self.device) == torch.bfloat16:
            tune_for_cpu(self._network)
        self._copies = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        if steps := spec.preprocessing:
            constants = torch.tensor([steps.scale, steps.offset], device=self.device)
            self._scale, self._offset = constants[:, :, None, None]
        else:
            self._processor = load_processor(folder)

    def threads(self, count: int | None = None) -> int:
        if self.device.type != "cpu":
            return 1
        torch.get_num_threads()  # a thread takes the process's setting when it first asks
        if count:
            torch.set_num_threads(count)
        return torch.get_num_threads()

    @torch.inference_mode()
    def __call__(self, images: Sequence[np.ndarray], batch_size: int) -> np.ndarray:
        """Nothing waits for a GPU until the end, so one batch is stacked and copied while the last is computed."""
        outputs = torch.empty((len(images), sum(self.spec.columns.values())), device=self.device)
        width, parts = self.spec.width, self.spec.appearance
        step = batch_size if self.spec.preprocessing else 1
        for start in range(0, len(images), step):
            inputs = self._inputs(images[start : start + step])
            own = outputs[start : start + step]
            own[:, :width], layers = forward(self._network, inputs, self.spec.pooling, bool(parts))
            if parts:
                own[:, width:] = torch.cat(appearance(layers, parts.token > 0), dim=1)
            del layers  # or two batches' would be held at once
        return outputs.cpu().numpy()

    def _inputs(self, images: Sequence[np.ndarray]) -> dict[str, torch.Tensor]:
        if self.spec.preprocessing:
            pixels = self._on_device(images).permute(0, 3, 1, 2)
            inputs = {"pixel_values": (pixels * self._scale + self._offset).contiguous()}
        else:
            inputs = self._processor(images=Image.fromarray(images[0]), return_tensors="pt")
        return {
            name: value.to(self.device, self.dtype if value.is_floating_point() else None)
            for name, value in inputs.items()
        }

    def _on_device(self, images: Sequence[np.ndarray]) -> torch.Tensor:
        shape = len(images), *images[0].shape
        pixels = torch.empty(shape, dtype=torch.uint8, pin_memory=self._copies is not None)
        np.stack(images, out=pixels.numpy())
        if self._copies is None:
            return pixels
        with torch.cuda.stream(self._copies):
            pixels = pixels.to(self.device, non_blocking=True)
        torch.cuda.current_stream().wait_stream(self._copies)
        pixels.record_stream(torch.cuda.current_stream())
        return pixels
