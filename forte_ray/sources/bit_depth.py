"""Settle one bit depth for a source, so that a stored value has the same brightness in each of its files."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from forte_ray.columns import ERROR, ID, IMAGE
from forte_ray.errors import Unreadable
from forte_ray.images.decoding import is_shallow, least_bit_depth
from forte_ray.images.isolation import isolated
from forte_ray.sources.formats.base import Failure, RowReader
from forte_ray.sources.formats.image_files import ImageFiles
from forte_ray.sources.mri.volumes import Volumes

SAMPLED = 256  # images

_SCHEMA = pa.schema({ID: pa.string(), ERROR: pa.string(), IMAGE: pa.large_binary()})
_SHALLOW_SUFFIXES = (".jpg", ".jpeg", ".webp", ".gif", ".bmp")
_CONTAINERS = 4  # that are looked into
_FIRST_LOOK = 8  # images of a container. If they all have 8 bits, no more of it is fetched.
_DEEP_SHARE = 0.1  # below it, deep images are strays, as in a crawl, and say nothing about each other


def common_bit_depth(images: Iterable[Any]) -> int | None:
    """Return the least depth that holds all the deep images among these, or None if few or none are deep."""
    depths = [_depth_of(image) for image in images]
    deep = [depth for depth in depths if depth]
    return max(deep) if deep and len(deep) >= _DEEP_SHARE * len(depths) else None


def _depth_of(image: Any) -> int | None:
    with suppress(Unreadable):
        if not isinstance(image, bytes):
            return least_bit_depth(image)
        return None if is_shallow(image) else isolated(least_bit_depth, image)
    return None


def evenly_spaced(count: int, most: int) -> np.ndarray:
    """Return at most so many places among ``count``, from the first to the last."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


def sampled_images(readers: Sequence[RowReader]) -> Iterator[bytes | None]:
    """Yield about ``SAMPLED`` images from all over a source. One whose name shows that it has 8 bits is None."""
    folders = [reader for reader in readers if isinstance(reader, ImageFiles)]
    starts = np.cumsum([0, *(reader.count for reader in folders)])
    places = evenly_spaced(starts[-1], SAMPLED)
    for reader, (start, stop) in zip(folders, itertools.pairwise(starts), strict=True):
        sample = reader.only(places[(start <= places) & (places < stop)] - start)
        unsure = [
            place for place, entry in enumerate(sample.entries()) if not entry.named_as(*_SHALLOW_SUFFIXES)
        ]
        yield from [None] * (sample.count - len(unsure))
        yield from _images_in(sample.only(np.array(unsure, int)))

    containers = [reader for reader in readers if not isinstance(reader, ImageFiles | Volumes | Failure)]
    for place in evenly_spaced(len(containers), _CONTAINERS):
        images = _images_in(containers[place])
        first = list(itertools.islice(images, _FIRST_LOOK))
        yield from first
        if not any(map(_depth_of, first)):
            return
        yield from itertools.islice(images, SAMPLED // min(len(containers), _CONTAINERS))


def _images_in(reader: RowReader) -> Iterator[bytes]:
    return (cell.as_py() for table in reader.read(_SCHEMA) for cell in table[IMAGE].drop_null())
