"""Where and how the encoders and searches of a model in this process run."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Self

from forte_ray.encoders.embedding import Embedder
from forte_ray.encoders.precisions import fast_precisions, resolve_precision
from forte_ray.errors import InputError, MachineFault
from forte_ray.hardware import gpu_memory, has_gpu
from forte_ray.options.python import DeviceOptions
from forte_ray.schema.encoder_spec import EncoderSpec


@dataclass(frozen=True)
class Compute:
    gpu: bool
    card: int | None
    precision: str
    batch_size: int | None

    @classmethod
    def checked(cls, options: DeviceOptions) -> Self:
        """Resolve the options for this machine. Raises ``InputError`` if the device can't be used."""
        device = options.device
        if not (match := re.fullmatch(r"auto|cpu|(cuda)(?::(\d+))?", str(device))):
            raise InputError(f"device must be auto, cpu, cuda or cuda:N, not {device!r}.")
        gpu = bool(match[1]) or (device == "auto" and has_gpu())
        compute = cls(gpu, int(match[2]) if match[2] else None, options.precision, options.batch_size)
        try:
            if gpu:
                gpu_memory()
                with compute.selected():
                    gpu_memory()
        except (MachineFault, RuntimeError) as error:
            raise InputError(f"Can't use the device {device}. {str(error).partition('. ')[0]}.") from None
        return compute

    def selected(self) -> AbstractContextManager[Any]:
        """Return a context in which torch uses the chosen GPU."""
        if self.card is None:
            return nullcontext()
        import torch

        return torch.cuda.device(self.card)

    def embedder(
        self, specs: Sequence[EncoderSpec], follows_model: bool, of_slices: bool = False
    ) -> Embedder:
        """Load the encoders. The embedder's specs have the precision that they run in."""
        specs = resolve_precision(
            specs,
            self.precision,
            lambda: fast_precisions(self.gpu),
            follows_model=follows_model,
            of_slices=of_slices,
        )
        return Embedder(specs, gpu=self.gpu, precision=self.precision, batch_size=self.batch_size)
