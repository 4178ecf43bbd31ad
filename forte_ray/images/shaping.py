"""The CPU's path: turn a batch of saved images into the small arrays that encoders take, and measure them.

The decoding process imports this, so it is light.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash
from PIL import Image

from forte_ray.errors import Unreadable
from forte_ray.images.damage import damaged_copy
from forte_ray.images.decoding import decode_picture
from forte_ray.images.facts import Facts
from forte_ray.images.filters import FILTERS
from forte_ray.images.formats import DECODER_VERSION, FIRST_TO_HASH_FILES, TOO_LITTLE_MEMORY
from forte_ray.images.geometry import MAX_ASPECT, Geometry
from forte_ray.images.levels import Levels
from forte_ray.images.marks import marked_copy
from forte_ray.images.measuring import Measures, Wanted, measure
from forte_ray.images.plain_jpegs import PlainJpeg, plain_jpeg
from forte_ray.images.small_copies import EDGE, small_copy

_HASHED_AT_ONCE = 1 << 22  # pixels
_LONGEST_ON_GPU = 4096  # pixels on a side
_USUAL_EDGE = 256  # encoders that want no more all see the same picture, so its hash is the same


class DamageRequest(NamedTuple):
    """Asks for a damaged copy of some of the pictures. Their exact hashes decide which."""

    share: float
    geometry: Geometry | None
    in_one_place: bool = False  # the damage is a mark

    def chance_for(self, exact_hash: str) -> np.random.Generator | None:
        """Return the random numbers for a picture's damage, or None if it gets no damaged copy."""
        random = np.random.default_rng(int(exact_hash, 16))
        return random if random.random() < self.share else None


class Request(NamedTuple):
    """What to make of each picture."""

    geometries: Sequence[Geometry | None]  # None stands for the whole picture
    wanted: Wanted = Wanted()
    bit_depth: int | None = None
    decoder: int = DECODER_VERSION
    damage: DamageRequest | None = None

    @property
    def edge(self) -> int | None:
        """The length that a JPEG's sides may be reduced to as it is decoded.

        That is twice what is needed, so that the encoder's own filter does the last of the shrinking.
        """
        edges = [geometry.edge for geometry in self.geometries if geometry]
        return 2 * max([_USUAL_EDGE, *edges]) if all(self.geometries) else None

    @property
    def needs_exact_hash(self) -> bool:
        return self.wanted.exact_hash or bool(self.damage)

    @property
    def hashes_files(self) -> bool:
        return self.decoder >= FIRST_TO_HASH_FILES

    @property
    def suits_gpu(self) -> bool:
        """Whether a GPU can make all this. It has only some filters, and no hash of pixels that is the CPU's."""
        has_filters = all(geometry and geometry.resample in FILTERS for geometry in self.geometries)
        return has_filters and (self.hashes_files or not self.needs_exact_hash)

    def left_to_gpu(self, data: object, samplings: Collection[str]) -> PlainJpeg | None:
        """Return a file if a GPU that decodes these ``samplings`` would make the same of it as the CPU."""
        jpeg = plain_jpeg(data)
        if not (jpeg and self.edge and jpeg.sampling in samplings):
            return None
        shorter, longer = sorted((jpeg.width, jpeg.height))
        is_reduced = shorter >= 2 * self.edge  # as the CPU decodes it, which gives other pixels
        is_too_long = longer > min(MAX_ASPECT * shorter, _LONGEST_ON_GPU)
        gets_damaged = self.damage and self.damage.chance_for(jpeg.exact_hash())
        return None if is_reduced or is_too_long or gets_damaged else jpeg


class Pixels(NamedTuple):
    """Some (height, width, 3) uint8 pictures in one buffer."""

    shapes: np.ndarray  # (n, 2) heights and widths
    data: np.ndarray  # the pictures, one after another

    @classmethod
    def of(cls, pictures: Sequence[np.ndarray]) -> "Pixels":
        shapes = np.array([picture.shape[:2] for picture in pictures], np.int32).reshape(-1, 2)
        return cls(shapes, np.concatenate([np.empty(0, np.uint8), *pictures], axis=None))

    @classmethod
    def joined(cls, parts: Sequence["Pixels"]) -> "Pixels":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Shaped(NamedTuple):
    """A batch's results. All but ``errors`` leave out the images that have failed."""

    errors: list[str | None]
    pixels: list[Pixels]  # for each geometry
    measures: Measures
    damage_kinds: list[str | None]
    damaged: Pixels  # of those that have a kind of damage

    @classmethod
    def joined(cls, parts: Sequence["Shaped"]) -> "Shaped":
        return cls(
            [error for part in parts for error in part.errors],
            list(map(Pixels.joined, zip(*(part.pixels for part in parts), strict=True))),
            {name: [value for part in parts for value in part.measures[name]] for name in parts[0].measures},
            [kind for part in parts for kind in part.damage_kinds],
            Pixels.joined([part.damaged for part in parts]),
        )


class _Taken(NamedTuple):
    """All that is kept of a picture once it has been decoded."""

    pixels: list[np.ndarray]
    exact_hash: str | None
    damaged: tuple[str, np.ndarray] | None
    facts: Facts
    copy: np.ndarray | None
    opacity: np.ndarray | None


def shape_batch(images: Sequence[Any], request: Request) -> Shaped:
    """Decode each image once. It is a file's bytes, a Pillow image or an array, or else the ``Unreadable`` it gave."""
    errors: list[str | None] = []
    taken = []
    for data in images:
        try:
            taken.append(_take(data, request))
            errors.append(None)
        except Unreadable as error:
            errors.append(str(error))
        except MemoryError:
            errors.append(TOO_LITTLE_MEMORY)
    return Shaped(
        errors,
        [Pixels.of([one.pixels[place] for one in taken]) for place in range(len(request.geometries))],
        _measures(taken, request.wanted),
        [one.damaged[0] if one.damaged else None for one in taken],
        Pixels.of([one.damaged[1] for one in taken if one.damaged]),
    )


def _take(data: Any, request: Request) -> _Taken:
    if isinstance(data, Unreadable):
        raise data
    picture = decode_picture(data, request.edge, Levels(request.bit_depth, request.decoder))
    image, wanted = picture.image, request.wanted
    exact_hash = damaged = None
    if request.needs_exact_hash:
        plain = plain_jpeg(data) if request.hashes_files else None
        exact_hash = plain.exact_hash() if plain else _hash_of_pixels(image)
        if request.damage and (random := request.damage.chance_for(exact_hash)):
            kind, spoiled = (marked_copy if request.damage.in_one_place else damaged_copy)(image, random)
            damaged = kind, _pixels(spoiled, request.damage.geometry)
    copy = small_copy(image) if wanted.small_copies else None
    opacity = small_copy(picture.alpha)[0] if wanted.signature and picture.alpha else None
    pixels = [_pixels(image, geometry) for geometry in request.geometries]
    return _Taken(pixels, exact_hash, damaged, Facts.of(picture), copy, opacity)


def _measures(taken: Sequence[_Taken], wanted: Wanted) -> Measures:
    if not taken:
        return {name: [] for name, is_wanted in wanted._asdict().items() if is_wanted}
    measures: Measures = {"exact_hash": [one.exact_hash for one in taken]} if wanted.exact_hash else {}
    if not wanted.small_copies:
        return measures
    opacities = None
    if any(one.opacity is not None for one in taken):
        opaque = np.full((EDGE, EDGE), 255, np.uint8)
        opacities = np.array([opaque if one.opacity is None else one.opacity for one in taken])
    copies = np.array([one.copy for one in taken], order="C")
    return measures | measure(copies, opacities, [one.facts for one in taken], wanted)


def _pixels(image: Image.Image, geometry: Geometry | None) -> np.ndarray:
    return geometry.apply(image) if geometry else np.asarray(image)


def _hash_of_pixels(image: Image.Image) -> str:
    hasher = xxhash.xxh3_128(b"%dx%d" % image.size)
    step = _HASHED_AT_ONCE // image.width + 1
    for top in range(0, image.height, step):
        hasher.update(image.crop((0, top, image.width, min(top + step, image.height))).tobytes())
    return hasher.hexdigest()
