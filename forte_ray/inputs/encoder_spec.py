"""The record of how an embedding is made, as models and embedding files keep it."""

from dataclasses import asdict, dataclass
from typing import Any, Self

from forte_ray.images.geometry import Geometry


@dataclass(frozen=True)
class Preprocessing:
    """``geometry`` runs where images are decoded, and ``pixel * scale + offset`` in the encoder."""

    geometry: Geometry
    scale: tuple[float, ...]  # for each channel
    offset: tuple[float, ...]


@dataclass(frozen=True)
class EncoderSpec:
    name: str
    checkpoint: str  # an id on the model hub, or an absolute folder
    revision: str  # the hub's commit, or a checksum of the folder's files
    width: int
    pooling: str  # image_features, class_token, pooler or mean
    preprocessing: Preprocessing | None  # None: the checkpoint's own processor takes the whole image

    @property
    def geometry(self) -> Geometry | None:
        return self.preprocessing.geometry if self.preprocessing else None

    def difference(self, other: Self) -> str | None:
        """What keeps the two from making the same embeddings. Where the files lie doesn't."""
        if self.revision != other.revision:
            return f"checkpoint ({self.checkpoint}@{self.revision}, not {other.checkpoint}@{other.revision})"
        if (self.preprocessing, self.pooling) != (other.preprocessing, other.pooling):
            return "preprocessing or pooling"
        return None

    def identity(self) -> str:
        return f"{self.name}@{self.revision}"

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        steps = record["preprocessing"]
        if steps:
            geometry = {k: tuple(v) if isinstance(v, list) else v for k, v in steps["geometry"].items()}
            steps = Preprocessing(Geometry(**geometry), tuple(steps["scale"]), tuple(steps["offset"]))  # type: ignore[arg-type]
        return cls(**{**record, "preprocessing": steps})
