"""Load a Transformers checkpoint, and call it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

# Weights that no embedding here depends on, so a checkpoint may lack them.
_UNUSED = ("mask_token", "num_batches_tracked")


@contextmanager
def quietly() -> Iterator[None]:
    """Silence Transformers, which reports every unused head at length. ``load_network`` checks the weights itself."""
    from transformers.utils import logging  # seconds of imports, which most encoders' actors do without

    level = logging.get_verbosity()
    previous_hook = logging.set_tqdm_hook(_no_bar)
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        logging.set_tqdm_hook(previous_hook)


def _no_bar(factory: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return factory(*args, **{**kwargs, "disable": True})


def load_processor(folder: Path) -> Any:
    import transformers

    # Installing torchvision would otherwise switch the backend, and change embeddings.
    with quietly():
        return transformers.AutoImageProcessor.from_pretrained(folder, backend="pil", trust_remote_code=False)


def load_whole(folder: Path, dtype: torch.dtype) -> tuple[Any, dict[str, Any]]:
    """Return a checkpoint's whole model, and the report of its loading. No code is fetched for it, or run from it."""
    import transformers

    with quietly():
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if hasattr(config, "mask_ratio"):
            config.mask_ratio = 0.0  # masked autoencoders hide random patches even when not training
        _forget_attention(config)
        loader = transformers.VisionEncoderDecoderModel if _makes_captions(config) else transformers.AutoModel
        return loader.from_pretrained(
            folder,
            config=config,
            dtype=dtype,
            output_loading_info=True,
            trust_remote_code=False,
            use_kernels=False,
        )


def _forget_attention(config: Any) -> None:
    """A configuration may name a kernel on the model hub as its attention, which Transformers would fetch and run."""
    config._attn_implementation_internal = None
    for name in config.sub_configs:
        if (inner := getattr(config, name, None)) is not None:
            _forget_attention(inner)


def _makes_captions(config: Any) -> bool:
    return config.model_type == "vision-encoder-decoder"


def load_network(folder: Path) -> tuple[Any, list[str]]:
    """Return the float32 network that sees images, and the names of the weights that the checkpoint lacks."""
    network, report = load_whole(folder, torch.float32)
    if hasattr(network, "get_image_features") and hasattr(network, "text_model"):
        del network.text_model
    missing = [key for key in report["missing_keys"] if not key.endswith(_UNUSED)]
    return (network.encoder if _makes_captions(network.config) else network).eval(), sorted(missing)


def resizing(network: Any) -> dict[str, bool]:
    """Return what SigLIP must be told to take images of another size. DINOv2 takes them unasked."""
    return {"interpolate_pos_encoding": True} if network.config.model_type == "siglip" else {}


def forward(
    network: Any, inputs: Mapping[str, torch.Tensor], pooling: str, layers: bool = False
) -> tuple[torch.Tensor, Sequence[torch.Tensor]]:
    """Return (n, width) embeddings, and, if ``layers`` is set, the output of each of the network's layers."""
    call = network.get_image_features if pooling == "image_features" else network
    output = call(**inputs, **{"output_hidden_states": True} if layers else {})
    return _pooled(output, pooling), output.get("hidden_states") or ()


def _pooled(output: Any, pooling: str) -> torch.Tensor:
    if pooling in ("image_features", "pooler"):
        return output.pooler_output.flatten(1)
    states = output.last_hidden_state
    if pooling == "class_token":
        return states[:, 0]
    return states.mean(dim=(2, 3) if states.ndim == 4 else 1)
