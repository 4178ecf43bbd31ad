"""A Transformers checkpoint as an ``Encoder``."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch.nn.attention import SDPBackend, sdpa_kernel

from forte_ray.encoders.backends import (
    Backend,
    compiled,
    falling_back,
    fused_vit_of,
    plain,
    require_close,
    trial_pixels,
)
from forte_ray.encoders.checkpoints import describe_checkpoint
from forte_ray.encoders.configs import HuggingFaceTraits, is_plain_vit
from forte_ray.encoders.early_layers import appearance, appearance_layers
from forte_ray.encoders.files import fetch
from forte_ray.encoders.fused_vit import FusedViT, VitParts
from forte_ray.encoders.network import forward, load_network, load_processor, resizing
from forte_ray.encoders.patch_search import PatchSearch, patches_of
from forte_ray.encoders.vit_files import parts_in_files
from forte_ray.errors import InputError, first_line
from forte_ray.hardware import device_for, fastest_dtype, fastest_float
from forte_ray.schema.encoder_spec import EncoderSpec

_WORTH_COMPILING = 32  # images in a batch


class HuggingFaceEncoder(HuggingFaceTraits):
    takes_tensors = True
    attentions = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]  # noqa: RUF012

    @classmethod
    def describe(cls, name: str, checkpoint: str) -> EncoderSpec:
        return describe_checkpoint(name, checkpoint)

    def __init__(self, spec: EncoderSpec, gpu: bool, precision: str) -> None:
        folder, _ = fetch(spec.checkpoint, spec.revision)
        self.device = device_for(gpu)
        self.precision = fastest_float(self.device) if precision == "auto" else precision
        self._take(spec)
        self._copies = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        self._compiled: dict[int, Backend] = {}  # by the size of batch
        self._folder = folder
        self._expected: tuple[torch.Tensor, Sequence[torch.Tensor]]  # of the trial pixels, in float32
        if steps := spec.preprocessing:
            constants = torch.tensor([steps.scale, steps.offset], device=self.device)
            self._scale, self._offset = constants[:, :, None, None]
            self.backend = self._fastest(steps.geometry.crop)
        else:
            self._network = self._loaded().to(getattr(torch, self.precision))
            self._processor = load_processor(folder)

    def _loaded(self) -> Any:
        return load_network(self._folder)[0].to(self.device).requires_grad_(False)

    @torch.no_grad()
    def _fastest(self, size: tuple[int, int]) -> Backend:
        """Return the fastest backend that passes its check."""
        spec = self.spec
        can_fuse = is_plain_vit(spec, self._folder)

        def checked_vit() -> FusedViT:
            pixels = trial_pixels(size, self.device)
            with self._kernels(exact=True):
                if parts := parts_in_files(self._folder, size, self.device):
                    self._expected = FusedViT(parts, torch.float32, lambda block: block, torch.float32)(
                        pixels
                    )
                else:
                    network = self._loaded()
                    self._expected = plain(network, spec.pooling, **resizing(network))(pixels)
                    parts = VitParts.of(network, size)
                vit = fused_vit_of(parts, self.precision)
                require_close(vit, pixels, self._expected, self.precision)
            return vit

        if self.precision == "int8":  # a model that was calibrated in int8 can't fall back to floats
            try:
                return checked_vit()
            except Exception as error:
                raise InputError(
                    f"{spec.name} can't run in int8 here: {first_line(error)}. Give --precision float32."
                ) from error
        if can_fuse:
            with falling_back(f"The fast backend of {spec.name}", "The plain network", self._tell):
                return checked_vit()
        network = self._loaded().to(getattr(torch, self.precision))
        return plain(network, spec.pooling, bool(spec.appearance), **resizing(network))

    def _tell(self, remark: str) -> None:
        self.remarks = [*self.remarks, remark]

    def prepare_for_long_job(self, batch_size: int) -> None:
        if self.device.type == "cuda" and self.precision != "float32" and batch_size >= _WORTH_COMPILING:
            self.compile(batch_size)

    @torch.inference_mode()
    def compile(self, batch_size: int) -> bool:
        """Compile the network for batches of just this size, and return whether that worked."""
        if isinstance(vit := getattr(self, "backend", None), FusedViT) and self.spec.geometry:
            with (
                falling_back(f"The compiled backend of {self.spec.name}", "The uncompiled one", self._tell),
                self._kernels(),
            ):
                backend = compiled(vit)
                pixels = trial_pixels(self.spec.geometry.crop, self.device)
                require_close(backend, pixels.repeat(batch_size, 1, 1, 1), self._expected, self.precision)
                self._compiled[batch_size] = backend
        return batch_size in self._compiled

    @contextmanager
    def _kernels(self, exact: bool = False) -> Iterator[None]:
        """On a GPU, keep float32 from becoming TF32, and cuDNN from planning attention for each size of batch."""
        with ExitStack() as stack:
            if self.device.type == "cuda":
                stack.enter_context(sdpa_kernel(self.attentions, set_priority=True))
                if exact or self.precision == "float32":
                    for library in (torch.backends.cuda.matmul, torch.backends.cudnn.conv):  # type: ignore[attr-defined]
                        stack.callback(setattr, library, "fp32_precision", library.fp32_precision)
                        library.fp32_precision = "ieee"
            yield

    def threads(self, count: int | None = None) -> int:
        if self.device.type != "cpu":
            return 1
        torch.get_num_threads()  # a thread takes the process's setting when it first asks
        if count:
            torch.set_num_threads(count)
        return torch.get_num_threads()

    def __call__(self, images: Sequence[np.ndarray], batch_size: int) -> np.ndarray:
        return self.on_device(images, batch_size).cpu().numpy()

    @torch.inference_mode()
    def on_device(self, images: Sequence[np.ndarray], batch_size: int) -> torch.Tensor:
        """Embed the images. Nothing here waits for a GPU, so a batch is copied while the last is computed."""
        outputs = torch.empty((len(images), sum(self.spec.columns.values())), device=self.device)
        step = batch_size if self.spec.preprocessing else 1
        with self._kernels():
            for start in range(0, len(images), step):
                outputs[start : start + step] = torch.cat(self._columns(images[start : start + step]), dim=1)
        return outputs

    def _columns(self, images: Sequence[np.ndarray]) -> list[torch.Tensor]:
        """Return the values of the spec's columns, for one batch."""
        spec = self.spec
        embeddings, layers = self._pass(images)
        columns = [embeddings.float()]
        if spec.appearance:
            columns += appearance(layers, spec.appearance.token > 0)
        if spec.patch_grid and (spec.bank or spec.gives_patches):
            patches = patches_of(layers, math.prod(spec.patch_grid))
            columns.append(self._search(patches) if self._search else patches.flatten(1))
        return columns

    def for_spec(self, spec: EncoderSpec) -> Self:
        changed = copy.copy(self)
        changed._take(spec)
        return changed

    def _take(self, spec: EncoderSpec) -> None:
        self.spec = spec
        dtype = torch.float32 if self.precision == "float32" else fastest_dtype(self.device)
        self._search = spec.bank and PatchSearch(spec.bank, self.device, dtype)

    def _pass(self, images: Sequence[np.ndarray]) -> tuple[torch.Tensor, Sequence[torch.Tensor]]:
        if self.spec.preprocessing:
            planes = self._on_device(images).permute(0, 3, 1, 2)
            pixels = planes.contiguous().float().mul_(self._scale).add_(self._offset)
            return self._compiled.get(len(images), self.backend)(pixels)
        inputs = {
            name: value.to(self.device, self._network.dtype if value.is_floating_point() else None)
            for name, value in self._processor(images=Image.fromarray(images[0]), return_tensors="pt").items()
        }
        embeddings, layers = forward(self._network, inputs, self.spec.pooling, bool(self.spec.appearance))
        return embeddings, appearance_layers(layers)

    def _on_device(self, images: Sequence[np.ndarray]) -> torch.Tensor:
        if isinstance(images, torch.Tensor):
            return images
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
