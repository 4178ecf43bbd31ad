"""The record of how an embedding is made, as models and embedding files keep it."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from PIL import Image

_MAX_WASTE = 32  # resized pixels for each one kept


@dataclass(frozen=True)
class Geometry:
    """Resize, then cut out the centre. Sizes are (height, width)."""

    shortest_edge: int | None  # keeps the shape
    size: tuple[int, int] | None  # stretches
    crop: tuple[int, int]
    resample: int  # one of Pillow's filters

    def apply(self, image: Image.Image) -> np.ndarray:
        """(height, width, 3) uint8."""
        if self.size:
            height, width = self.size
        else:
            assert self.shortest_edge
            height, width = (int(self.shortest_edge * edge / min(image.size)) for edge in image.size[::-1])
        rows, columns = self.crop
        top, left = (height - rows) // 2, (width - columns) // 2
        resample = Image.Resampling(self.resample)
        if height * width <= _MAX_WASTE * rows * columns:
            return np.asarray(
                image.resize((width, height), resample).crop((left, top, left + columns, top + rows))
            )
        # A very thin image would take gigabytes. Resizing only the part that is kept rounds a little differently.
        box = (
            left * image.width / width,
            top * image.height / height,
            (left + columns) * image.width / width,
            (top + rows) * image.height / height,
        )
        return np.asarray(image.resize((columns, rows), resample, box))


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
