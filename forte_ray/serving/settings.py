"""What a server is told. docs/serving.md describes each field."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, ValidationError

from forte_ray.encoders.embedding import default_batch_size
from forte_ray.errors import InputError
from forte_ray.serving.guards import MAX_BODY_MB


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    model: str
    alpha: float = Field(0.05, gt=0, lt=1)
    allow_no_token: bool = False
    log: str | None = None
    log_seconds: PositiveFloat = Field(30, allow_inf_nan=False)

    max_body_mb: PositiveInt = MAX_BODY_MB
    max_files: PositiveInt = 256
    max_pixels: PositiveInt = 64_000_000
    max_requests: PositiveInt | None = None

    replicas: PositiveInt = 1
    encoder_replicas: PositiveInt | None = None
    encoder_pools: PositiveInt = 1
    shards: PositiveInt | None = None
    threads: PositiveInt = 2
    gpus_per_actor: float = Field(0, ge=0, le=1)
    gpus_per_shard: float = Field(0, ge=0, le=1)
    batch_size: PositiveInt | None = None
    precision: Literal["auto", "float32", "bfloat16", "float16", "int8"] = "auto"

    @classmethod
    def checked(cls, arguments: Mapping[str, Any]) -> Self:
        try:
            return cls(**arguments)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"Can't use the setting {first['loc'][0]}: {first['msg'].lower()}.") from None

    @property
    def forward_rows(self) -> int:
        """The most images that an encoder replica takes at once: on a CPU, a forward pass for each thread."""
        gpu = self.gpus_per_actor > 0
        return (self.batch_size or default_batch_size(gpu)) * (1 if gpu else self.threads)

    @property
    def bulk_batches(self) -> int:
        """That a gateway's bulky requests may have at the encoders. A GPU needs the next one waiting."""
        each = max(1, (self.encoder_replicas or self.replicas) // self.replicas)
        return each * self.encoder_pools * (2 if self.gpus_per_actor else 1)

    @property
    def admitted(self) -> int:
        """Requests at once in each gateway: by default, enough to fill every encoder's batch and its next."""
        encoders = self.encoder_replicas or self.replicas
        return self.max_requests or max(8, 2 * self.forward_rows * encoders // self.replicas)
