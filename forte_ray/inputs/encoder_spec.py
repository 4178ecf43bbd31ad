"""The record of how an embedding is made, as models and embedding files keep it."""

from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, Self

from forte_ray.columns import appearance_column, embedding_column
from forte_ray.images.geometry import Geometry

MIXED = "mixed"  # the precision of embeddings whose files differ in it
_MEASURED_IN_INT8 = ("facebook/dinov2-small", "facebook/dinov2-base", "google/siglip-base-patch16-224")


@dataclass(frozen=True)
class Preprocessing:
    """``geometry`` runs where images are decoded, and ``pixel * scale + offset`` in the encoder."""

    geometry: Geometry
    scale: tuple[float, ...]  # for each channel
    offset: tuple[float, ...]


class AppearanceParts(NamedTuple):
    """How many values of an appearance are of each kind, in their order. docs/method.md describes them."""

    token: int = 0
    mean: int = 0
    spread: int = 0
    peaks: int = 0


@dataclass(frozen=True)
class EncoderSpec:
    name: str
    checkpoint: str  # an id on the model hub, or an absolute folder
    revision: str  # the hub's commit, or a checksum of the folder's files
    width: int
    pooling: str  # image_features, class_token, pooler or mean
    preprocessing: Preprocessing | None  # None: the checkpoint's own processor takes the whole image
    appearance: AppearanceParts | None = None  # early-layer values, which follow the embedding's
    precision: str | None = None  # None: not chosen yet, or not recorded

    @property
    def columns(self) -> dict[str, int]:
        """What it gives each image, in order, with the number of values."""
        early = {appearance_column(self.name): sum(self.appearance)} if self.appearance else {}
        return {embedding_column(self.name): self.width, **early}

    @property
    def geometry(self) -> Geometry | None:
        return self.preprocessing.geometry if self.preprocessing else None

    @property
    def measured_in_int8(self) -> bool:
        """Whether docs/speed.md shows that int8 keeps its accuracy, and hardly moves the distance of content."""
        return self.checkpoint in _MEASURED_IN_INT8

    def at_size(self, edge: int) -> Self:
        steps = self.preprocessing
        return replace(self, preprocessing=steps and replace(steps, geometry=steps.geometry.scaled_to(edge)))

    def difference(self, other: Self) -> str | None:
        """What keeps the two from making the same embeddings. Where the files lie doesn't."""
        if self.revision != other.revision:
            return f"checkpoint ({self.checkpoint}@{self.revision}, not {other.checkpoint}@{other.revision})"
        if (self.preprocessing, self.pooling) != (other.preprocessing, other.pooling):
            return "preprocessing or pooling"
        if [self.precision, other.precision].count("int8") == 1 and not (
            self.measured_in_int8 or other.measured_in_int8
        ):
            return (
                f"precision ({self.precision or 'floating point'}, not {other.precision or 'floating point'})"
            )
        return None

    def rounds_as(self, other: Self) -> bool:
        """Whether nothing is known that tells their rounding apart. One with no record is some floating point."""
        both = {self.precision, other.precision}
        return MIXED not in both and (len(both) == 1 or (None in both and "int8" not in both))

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
        parts = record.get("appearance")
        return cls(**{**record, "preprocessing": steps, "appearance": parts and AppearanceParts(*parts)})
