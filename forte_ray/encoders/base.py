"""What every kind of encoder offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np

from forte_ray.schema.encoder_spec import EncoderSpec


class Encoder(ABC):
    """A function from pixels to embeddings. ``kinds`` says how a checkpoint's name leads to a subclass."""

    remarks: Sequence[str] = ()  # what the user should hear of its loading
    takes_tensors = False  # if set, its images may also come as one (n, height, width, 3) tensor on its GPU

    @classmethod
    @abstractmethod
    def describe(cls, name: str, checkpoint: str) -> EncoderSpec:
        """Return the record of how this checkpoint embeds. Raises ``InputError`` if it can't be used."""

    @classmethod
    def cost(cls, spec: EncoderSpec) -> float:
        """Return about how many operations one image takes. The pools of actors and of decoders are sized by this."""
        return 40e9  # as for a ViT-B

    @classmethod
    def precisions(cls, spec: EncoderSpec) -> Sequence[str]:
        """Return the precisions that it has, float32 among them. If there are none, it gets the option as it was
        given.
        """
        return ()

    @abstractmethod
    def __init__(self, spec: EncoderSpec, gpu: bool, precision: str) -> None:
        """Load the weights. With ``gpu``, raise ``MachineFault`` if none can be used."""

    @abstractmethod
    def __call__(self, images: Sequence[np.ndarray], batch_size: int) -> np.ndarray:
        """Return (n, width) float32 embeddings of (height, width, 3) uint8 images that the spec's geometry has
        shaped.

        If the spec has an appearance, its values follow in further columns.
        """

    def for_spec(self, spec: EncoderSpec) -> Self:
        """Return an encoder with the same loaded weights, for a spec that differs only in what it does with patches."""
        return self

    def prepare(self, batch_size: int) -> None:  # noqa: B027
        """Get ready for batches of the size that most will have. This is called once, after loading."""

    def prepare_for_long_job(self, batch_size: int) -> None:  # noqa: B027
        """Do what pays only over many images, such as compiling. This is called at most once, and only on a GPU."""

    def threads(self, count: int | None = None) -> int:
        """Return how many cores a call from this thread uses, after setting that to ``count`` if it is given."""
        return 1
