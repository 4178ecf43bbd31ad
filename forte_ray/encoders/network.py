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
from forte_ray.encoders.spec import EncoderSpec
from forte_ray.hardware import fastest_precision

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
        self.spec = spec
        self.device = torch.device("cuda" if gpu and torch.cuda.is_available() else "cpu")
        self.dtype = fastest_precision(self.device) if precision == "auto" else getattr(torch, precision)
        self._network = load_network(folder)[0].to(self.device, self.dtype)
        if steps := spec.preprocessing:
            constants = torch.tensor([steps.scale, steps.offset], device=self.device)
            self._scale, self._offset = constants[:, :, None, None]
        else:
            self._processor = load_processor(folder)

    @torch.inference_mode()
    def __call__(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """(n, width) float32, for (height, width, 3) uint8 images that the spec's geometry has shaped."""
        if self.spec.preprocessing:
            pixels = torch.from_numpy(np.stack(images)).to(self.device).permute(0, 3, 1, 2)
            batches = [{"pixel_values": (pixels * self._scale + self._offset).contiguous()}]
        else:
            batches = [
                self._processor(images=Image.fromarray(image), return_tensors="pt") for image in images
            ]
        outputs = [forward(self._network, self._placed(inputs), self.spec.pooling) for inputs in batches]
        return torch.cat(outputs).float().cpu().numpy()

    def _placed(self, inputs: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {
            name: value.to(self.device, self.dtype if value.is_floating_point() else None)
            for name, value in inputs.items()
        }
