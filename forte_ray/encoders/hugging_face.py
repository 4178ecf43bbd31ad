"""A Transformers checkpoint as a function from pixels to embeddings."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from forte_ray.encoders.files import fetch
from forte_ray.encoders.shortcuts import trim, tune_for_cpu
from forte_ray.hardware import device_for, fastest_precision
from forte_ray.inputs.encoder_spec import EncoderSpec

# Weights that no embedding here depends on, so a checkpoint may lack them.
_UNUSED = ("mask_token", "num_batches_tracked")


@contextmanager
def _quietly() -> Iterator[None]:
    """Transformers reports every unused head at length. ``load_network`` checks the weights itself."""
    logging = transformers.utils.logging
    level, previous_hook = logging.get_verbosity(), logging.set_tqdm_hook(_no_bar)
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        logging.set_tqdm_hook(previous_hook)


def _no_bar(factory: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return factory(*args, **{**kwargs, "disable": True})


def load_processor(folder: Path) -> Any:
    # Installing torchvision would otherwise switch the backend, and change embeddings.
    with _quietly():
        return transformers.AutoImageProcessor.from_pretrained(folder, backend="pil", trust_remote_code=False)


def load_network(folder: Path) -> tuple[Any, list[str]]:
    """The float32 network that sees images, and the names of weights that the checkpoint lacks."""
    with _quietly():
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if hasattr(config, "mask_ratio"):
            config.mask_ratio = 0.0  # masked autoencoders hide random patches even when not training
        captions = config.model_type == "vision-encoder-decoder"
        loader = transformers.VisionEncoderDecoderModel if captions else transformers.AutoModel
        network, report = loader.from_pretrained(
            folder, config=config, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
        )
    if hasattr(network, "get_image_features") and hasattr(network, "text_model"):
        del network.text_model
    missing = [key for key in report["missing_keys"] if not key.endswith(_UNUSED)]
    return (network.encoder if captions else network).eval(), sorted(missing)


def forward(network: Any, inputs: Mapping[str, torch.Tensor], pooling: str) -> torch.Tensor:
    """(n, width) embeddings."""
    if pooling == "image_features":
        return network.get_image_features(**inputs).pooler_output
    output = network(**inputs)
    if pooling == "pooler":
        return output.pooler_output.flatten(1)
    states = output.last_hidden_state
    if pooling == "class_token":
        return states[:, 0]
    return states.mean(dim=(2, 3) if states.ndim == 4 else 1)


class Encoder:
    def __init__(self, spec: EncoderSpec, gpu: bool, precision: str) -> None:
        folder, _ = fetch(spec.checkpoint, spec.revision)
        self.spec, self.device = spec, device_for(gpu)
        self.dtype = fastest_precision(self.device) if precision == "auto" else getattr(torch, precision)
        self._network = load_network(folder)[0].to(self.device, self.dtype)
        trim(self._network, spec.pooling)
        if self.device.type == "cpu" and self.dtype == fastest_precision(self.device) == torch.bfloat16:
            tune_for_cpu(self._network)
        self._copies = torch.cuda.Stream() if self.device.type == "cuda" else None
        if steps := spec.preprocessing:
            constants = torch.tensor([steps.scale, steps.offset], device=self.device)
            self._scale, self._offset = constants[:, :, None, None]
        else:
            self._processor = load_processor(folder)

    @torch.inference_mode()
    def __call__(self, images: Sequence[np.ndarray], batch_size: int) -> np.ndarray:
        """(n, width) float32, for (height, width, 3) uint8 images that the spec's geometry has shaped.

        Nothing waits for a GPU until the end, so one batch is stacked and copied while the last is computed.
        """
        outputs = torch.empty((len(images), self.spec.width), device=self.device)
        step = batch_size if self.spec.preprocessing else 1
        for start in range(0, len(images), step):
            inputs = self._inputs(images[start : start + step])
            outputs[start : start + step] = forward(self._network, inputs, self.spec.pooling)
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
