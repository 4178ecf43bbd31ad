"""Where and how the encoders and searches of a model in this process run."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Self

from forte_ray.encoders.catalogue import PRECISIONS
from forte_ray.encoders.embedding import Embedder
from forte_ray.encoders.precisions import check_following, check_speed, settled
from forte_ray.errors import InputError, MachineFault, require_choice, require_count
from forte_ray.hardware import fast_precisions, gpu_memory, has_gpu
from forte_ray.inputs.encoder_spec import EncoderSpec


@dataclass(frozen=True)
class Compute:
    gpu: bool
    card: int | None
    precision: str
    batch_size: int | None

    @classmethod
    def checked(cls, device: object, precision: str, batch_size: int | None) -> Self:
        require_choice("precision", precision, PRECISIONS)
        require_count("batch size", batch_size)
        if not (match := re.fullmatch(r"auto|cpu|(cuda)(?::(\d+))?", str(device))):
            raise InputError(f"device must be auto, cpu, cuda or cuda:N, not {device!r}.")
        gpu = bool(match[1]) or (device == "auto" and has_gpu())
        compute = cls(gpu, int(match[2]) if match[2] else None, precision, batch_size)
        try:
            if gpu:
                gpu_memory()
                with compute.selected():
                    gpu_memory()
        except (MachineFault, RuntimeError) as error:
            raise InputError(f"Can't use the device {device}. {str(error).partition('. ')[0]}.") from None
        return compute

    def selected(self) -> AbstractContextManager[Any]:
        if self.card is None:
            return nullcontext()
        import torch

        return torch.cuda.device(self.card)

    def settled(self, specs: Sequence[EncoderSpec]) -> list[EncoderSpec]:
        return settled(specs, self.precision, lambda: fast_precisions(self.gpu))

    def embedder(self, specs: Sequence[EncoderSpec]) -> Embedder:
        """For a model's encoders, or for what ``settled`` gives."""
        check_following(specs, self.precision)
        check_speed(specs, lambda: fast_precisions(self.gpu))
        return Embedder(specs, gpu=self.gpu, precision=self.precision, batch_size=self.batch_size)
