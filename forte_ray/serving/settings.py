"""What a server is told. docs/serving.md describes each field."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

from annotated_types import Interval

from forte_ray.encoders.embedding import default_batch_size
from forte_ray.errors import InputError
from forte_ray.options.base import Count, Expected, Help, PathLike, options_of
from forte_ray.options.shared import EncoderOptions, ServerOptions

_GpuShare = Annotated[float, Interval(ge=0, le=1), Expected("from 0 to 1")]


@dataclass(frozen=True, kw_only=True)
class ServerSettings(ServerOptions, EncoderOptions):
    model: Annotated[PathLike, Help("A model's folder, or a link or text file that leads to one.")]
    replicas: Annotated[Count, Help("How many of each deployment.")] = 1
    encoder_replicas: Annotated[Count | None, Help("How many of each pool of encoders, if that differs.")] = (
        None
    )
    encoder_pools: Annotated[Count, Help("How many deployments the encoders are shared among.")] = 1
    shards: Annotated[
        Count | None, Help("How many deployments hold the index. Without it, the model's shards.")
    ] = None
    threads: Annotated[Count, Help("The threads of each encoder replica.")] = 2
    gpus_per_actor: Annotated[_GpuShare, Help("The share of a GPU for each encoder replica.")] = 0
    gpus_per_shard: Annotated[_GpuShare, Help("The share of a GPU for each replica of a shard.")] = 0
    together: Annotated[
        bool, Help("Each gateway holds the encoders and the whole index itself, which is the quickest.")
    ] = False

    @classmethod
    def checked(cls, arguments: Mapping[str, Any]) -> Self:
        """Make them from the arguments in a Serve config. Raises ``InputError`` for one that is unknown or wrong."""
        if unknown := arguments.keys() - {option.name for option in options_of(cls)}:
            raise InputError(f"Can't use the setting {min(unknown)}: there is none of that name.")
        if "model" not in arguments:
            raise InputError("The setting model is required.")
        settings = cls(**arguments)
        apart = {"encoder_replicas", "encoder_pools", "shards", "gpus_per_shard"} & arguments.keys()
        if settings.together and apart:
            raise InputError(
                f"Can't use the setting {min(apart)} with together, where there are only gateways."
            )
        return settings

    @property
    def forward_rows(self) -> int:
        """The most images that an encoder replica takes at once: on a CPU, a forward pass for each thread."""
        gpu = self.gpus_per_actor > 0
        return (self.batch_size or default_batch_size(gpu)) * (1 if gpu else self.threads)

    @property
    def bulk_batches(self) -> int:
        """The batches that a gateway's bulky requests may have at the encoders. A GPU needs the next one waiting."""
        each = max(1, (self.encoder_replicas or self.replicas) // self.replicas)
        return each * self.encoder_pools * (2 if self.gpus_per_actor else 1)

    @property
    def admitted(self) -> int:
        """Requests at once in each gateway: by default, enough to fill every encoder's batch and its next."""
        encoders = self.encoder_replicas or self.replicas
        return self.max_requests or max(8, 2 * self.forward_rows * encoders // self.replicas)
