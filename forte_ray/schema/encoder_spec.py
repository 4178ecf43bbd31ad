"""The record of how an embedding is made, as models and embedding files keep it."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, Self

from forte_ray.columns import DAMAGE_KIND, appearance_column, damaged_column, embedding_column, patches_column
from forte_ray.images.formats import (
    DECODER_VERSION,
    FIRST_TO_HASH_FILES,
    LAST_NEW_IMAGE_PIXELS,
    LAST_NEW_SCAN_PIXELS,
)
from forte_ray.images.geometry import Geometry
from forte_ray.images.resizing import RESIZER
from forte_ray.precision import Precision
from forte_ray.schema.patch_bank import MEASURES, PatchBank

_PATCH_LAYERS = 3  # that a patch has a token from

_MEASURED_IN_INT8 = ("facebook/dinov2-small", "facebook/dinov2-base", "google/siglip-base-patch16-224")


@dataclass(frozen=True)
class Preprocessing:
    """How an image becomes a network's input.

    ``geometry`` runs where images are decoded, and ``pixel * scale + offset`` runs in the encoder.
    """

    geometry: Geometry
    scale: tuple[float, ...]  # for each channel
    offset: tuple[float, ...]


class AppearanceParts(NamedTuple):
    """How many values of an appearance are of each kind, in their order. encoders/early_layers.py computes them."""

    token: int = 0
    mean: int = 0
    spread: int = 0
    peaks: int = 0


@dataclass(frozen=True)
class EncoderSpec:
    """All that decides an encoder's embeddings. Models and embedding files store it."""

    name: str
    checkpoint: str  # an id on the model hub, or an absolute folder
    revision: str  # the hub's commit, or a checksum of the folder's files
    width: int
    pooling: str  # image_features, class_token, pooler or mean
    preprocessing: Preprocessing | None  # None: the checkpoint's own processor takes the whole image
    appearance: AppearanceParts | None = None  # early-layer values, which follow the embedding's
    precision: Precision | None = None  # None: not chosen yet, or not recorded
    bit_depth: int | None = None  # that images of more than 8 bits are scaled from. None: each from its own.
    decoder: int = DECODER_VERSION  # the rules by which files became pixels and exact hashes
    damaged_share: float = 0  # of the images, of which it also embeds a damaged copy
    resizer: str | None = RESIZER  # None: not recorded. No audit can tell them apart: see docs/speed.md.
    patch_edge: int | None = None  # in pixels, if the layers of its appearance have a token for each patch
    bank: PatchBank | None = None  # of the model that it compares patches for
    gives_patches: bool = False  # themselves, for a bank to be learned from

    @property
    def patch_grid(self) -> tuple[int, int] | None:
        """The rows and columns of its patches, if a model can judge those. They must cover the whole picture."""
        geometry = self.geometry
        if not (self.patch_edge and self.appearance and geometry and geometry == geometry.whole()):
            return None
        return geometry.crop[0] // self.patch_edge, geometry.crop[1] // self.patch_edge

    def content_only(self) -> Self:
        """Return the spec that gives the same embeddings, and nothing besides."""
        return replace(self, appearance=None, damaged_share=0, bank=None)

    def giving_patches(self) -> Self:
        """Return the spec that gives the patches of each image, and those of a copy with a mark."""
        return replace(self, bank=None, gives_patches=True, damaged_share=1)

    @property
    def columns(self) -> dict[str, int]:
        """The columns that the encoder gives each image, in order, each with its number of values."""
        columns = {embedding_column(self.name): self.width}
        if self.appearance:
            columns[appearance_column(self.name)] = sum(self.appearance)
            count = math.prod(self.patch_grid or ())
            if self.gives_patches:
                columns[patches_column(self.name)] = count * _PATCH_LAYERS * self.appearance.spread
            elif self.bank:
                columns[patches_column(self.name)] = len(MEASURES) + count
        return columns

    @property
    def damage_columns(self) -> list[str]:
        """The further columns that it gives, if it embeds damaged copies."""
        return [DAMAGE_KIND, damaged_column(self.name)] if self.damaged_share else []

    @property
    def geometry(self) -> Geometry | None:
        return self.preprocessing.geometry if self.preprocessing else None

    @property
    def measured_in_int8(self) -> bool:
        """Whether docs/speed.md shows that int8 keeps its accuracy, and hardly moves the distance of content."""
        return self.checkpoint in _MEASURED_IN_INT8

    def reshaped(self, change: Callable[[Geometry], Geometry]) -> Self:
        """Return the spec with another geometry, if it has one."""
        steps = self.preprocessing
        return replace(self, preprocessing=steps and replace(steps, geometry=change(steps.geometry)))

    def difference(self, other: Self, of_slices: bool = True) -> str | None:
        """Return what keeps two specs from making the same embeddings, or None. Where the files lie doesn't matter."""
        if self.revision != other.revision:
            return f"checkpoint ({self.checkpoint}@{self.revision}, not {other.checkpoint}@{other.revision})"
        if (self.preprocessing, self.pooling) != (other.preprocessing, other.pooling):
            return "preprocessing or pooling"
        if self.bit_depth != other.bit_depth:
            return f"--bit-depth ({self.bit_depth or 'none'}, not {other.bit_depth or 'none'})"
        last_change = LAST_NEW_SCAN_PIXELS if of_slices else LAST_NEW_IMAGE_PIXELS
        if min(self.decoder, last_change) != min(other.decoder, last_change):
            return f"version of the decoder ({self.decoder}, not {other.decoder})"
        only_one_is_int8 = (self.precision == Precision.INT8) != (other.precision == Precision.INT8)
        if only_one_is_int8 and not (self.measured_in_int8 or other.measured_in_int8):
            return (
                f"precision ({self.precision or 'floating point'}, not {other.precision or 'floating point'})"
            )
        return None

    def hashes_like(self, other: Self) -> bool:
        """Return whether the two give one file the same exact hash."""
        return (self.decoder >= FIRST_TO_HASH_FILES) == (other.decoder >= FIRST_TO_HASH_FILES)

    def identity(self) -> str:
        return f"{self.name}@{self.revision}"

    def to_json(self) -> dict[str, Any]:
        return asdict(replace(self, bank=None)) | {"bank": self.bank and self.bank.fingerprint}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        steps = record["preprocessing"]
        if steps:
            geometry = {k: tuple(v) if isinstance(v, list) else v for k, v in steps["geometry"].items()}
            steps = Preprocessing(Geometry(**geometry), tuple(steps["scale"]), tuple(steps["offset"]))  # type: ignore[arg-type]
        parts, precision, bank = map(record.get, ("appearance", "precision", "bank"))
        typed = {
            "preprocessing": steps,
            "appearance": parts and AppearanceParts(*parts),
            "precision": precision and Precision(precision),
            "bank": bank and PatchBank(bank),
        }
        return cls(**record | typed)
