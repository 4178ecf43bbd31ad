"""Rows from Python objects: arrays of embeddings, or a list of images."""

import glob
import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from PIL import Image

from forte_ray.columns import ERROR, ID, IMAGE, PROPERTIES, ROW, embedding_column
from forte_ray.errors import InputError
from forte_ray.images.formats import DECODER_VERSION, LIST_SUFFIXES, PARQUET_SUFFIXES
from forte_ray.options.base import PathLike
from forte_ray.sources.access import look_up
from forte_ray.sources.bit_depth import SAMPLED, common_bit_depth, evenly_spaced, sampled_images
from forte_ray.sources.formats.base import IMAGES_AT_ONCE, RowReader, tables_of
from forte_ray.sources.formats.csv_files import names_an_image
from forte_ray.sources.formats.image_files import InputFile
from forte_ray.sources.formats.registry import reader_for
from forte_ray.sources.in_memory.lazy_images import LazyImage
from forte_ray.sources.mri.patients import check_pattern
from forte_ray.sources.mri.pseudonyms import patient_secret
from forte_ray.sources.mri.volumes import TYPES, Volumes
from forte_ray.sources.named_rows import NamedRows
from forte_ray.sources.plan_reads import readers_of
from forte_ray.sources.source import Source
from forte_ray.storage.addresses import locate
from forte_ray.storage.paths import Location

ImageLike = Image.Image | np.ndarray | bytes | PathLike

_KINDS = Image.Image, np.ndarray, bytes, str, os.PathLike, LazyImage, type(None)
_TAKEN = "a table, an array for each encoder, or a list of images or paths"


def embedding_rows(arrays: Mapping[str, ArrayLike]) -> tuple[pa.Table, dict[str, int]]:
    """Return a table of embeddings from an array for each encoder, and each encoder's width."""
    columns, widths = {}, {}
    for encoder, values in arrays.items():
        try:
            with np.errstate(over="ignore"):  # what overflows becomes that row's error
                matrix = np.asarray(values, np.float32)
        except (TypeError, ValueError) as error:
            raise InputError(f"The embeddings for {encoder} must be a 2-D array of numbers.") from error
        if matrix.ndim != 2 or not matrix.shape[1]:
            raise InputError(
                f"The embeddings for {encoder} must have shape (rows, width), not {matrix.shape}."
            )
        widths[encoder] = matrix.shape[1]
        columns[embedding_column(encoder)] = pa.FixedSizeListArray.from_arrays(
            matrix.ravel(), matrix.shape[1]
        )
    lengths = sorted({len(column) for column in columns.values()})
    if len(lengths) != 1:
        raise InputError(f"Give an array for each encoder, all with the same number of rows, not {lengths}.")
    rows = pa.array(np.arange(lengths[0]))
    table = pa.table(
        {ROW: rows, ID: rows.cast(pa.string()), ERROR: pa.nulls(len(rows), pa.string()), **columns}
    )
    return table, widths


def is_source(data: object) -> bool:
    """Return whether ``data`` is one address, or several that each stand for more than one file."""

    def is_container(location: Location) -> bool:
        if names_an_image(name := location.name.lower()):
            return glob.has_magic(location.address) and not location.file() and any(location.matches())
        return bool(
            reader_for(name) or name.endswith(PARQUET_SUFFIXES + LIST_SUFFIXES) or any(location.listing())
        )

    if isinstance(data, str | os.PathLike):
        return True
    are_paths = isinstance(data, list | tuple) and all(isinstance(one, str | os.PathLike) for one in data)
    return are_paths and bool(data) and all(map(is_container, map(locate, cast(Sequence[PathLike], data))))


def image_rows(
    images: Sequence[ImageLike] | Source,
    slices: int | None = None,
    patient_pattern: str | None = None,
    decoder: int = DECODER_VERSION,
) -> "ImageRows":
    """Return the rows of a source, or of some images and paths. A path to a scan gives a row for each slice."""
    check_pattern(patient_pattern)
    source = images if isinstance(images, Source) else _source_of(images)
    readers, *_ = readers_of(replace(source, slices=slices, patient_pattern=patient_pattern, decoder=decoder))
    paths = source.locations or [item.file.location for item in source.items if isinstance(item, InputFile)]
    return ImageRows(readers, paths, any(isinstance(reader, Volumes) for reader in readers))


def _source_of(images: Any) -> Source:
    if (isinstance(images, np.ndarray) or hasattr(images, "permute")) and images.ndim < 3:
        raise InputError('Name the encoder that made these embeddings, as in {"my_encoder": array}.')
    if isinstance(images, bytes | Image.Image):
        raise InputError("Give a list of images or paths, even for one image.")
    if not isinstance(images, Iterable):
        raise InputError(f"data must be {_TAKEN}, not {type(images).__name__}.")
    if hasattr(images, "permute") and getattr(images, "shape", ())[:-2] in ((1,), (3,)):
        raise InputError("Give a batch or a list of tensors, even for one image.")
    images = [_pixels_of(image) if hasattr(image, "permute") else image for image in images]
    if images and not any(isinstance(image, _KINDS) for image in images):
        raise InputError(f"data must be {_TAKEN}, not a list of {type(images[0]).__name__}.")
    files = iter(look_up([locate(image) for image in images if isinstance(image, str | os.PathLike)]))
    items = [
        InputFile(next(files)) if isinstance(image, str | os.PathLike) else _InMemoryImage(str(place), image)
        for place, image in enumerate(images)
    ]
    return Source(locations=[], files=[], items=items, secret=patient_secret())


def _pixels_of(tensor: Any) -> np.ndarray:
    """Return a picture as torchvision has it, with its channels first, as uint8 pixels."""
    if tensor.is_floating_point():
        if not 0 <= tensor.min() <= tensor.max() <= 1:
            raise InputError("A tensor of floats must run from 0 to 1. Give it before it is normalised.")
        tensor = (255 * tensor.detach().float()).round().byte()
    has_channels_first = tensor.ndim == 3 and len(tensor) in (1, 3, 4)
    return (tensor.permute(1, 2, 0).squeeze(2) if has_channels_first else tensor).cpu().numpy()


@dataclass(frozen=True)
class ImageRows:
    readers: Sequence[RowReader]
    paths: Sequence[Location]
    of_slices: bool

    def named(self, ids: Collection[str]) -> Self:
        """Return the rows that have these ids."""
        files = [
            NamedRows(reader, lambda: ids)
            for reader in self.readers
            if not isinstance(reader, _InMemoryImage)
        ]
        in_memory = [
            reader for reader in self.readers if isinstance(reader, _InMemoryImage) and reader.name in ids
        ]
        return replace(self, readers=[*files, *in_memory])

    @property
    def count(self) -> int:
        """The number of rows, less the slices of scans."""
        return sum(reader.count or 0 for reader in self.readers)

    def bit_depth(self) -> int | None:
        """Return the depth that ``fit`` settles on for these images."""
        in_memory = [reader for reader in self.readers if isinstance(reader, _InMemoryImage)]
        files = [reader for reader in self.readers if not isinstance(reader, _InMemoryImage)]
        contents = (in_memory[place].content() for place in evenly_spaced(len(in_memory), SAMPLED))
        return common_bit_depth(itertools.chain(contents, sampled_images(files)))

    def __iter__(self) -> Iterator[tuple[pa.Table, list[Any]]]:
        """Yield small tables, at least one, each with its images for ``decode``."""
        schema = pa.schema({ID: pa.string(), ERROR: pa.string(), **(TYPES if self.of_slices else {})})
        if self.of_slices:
            schema = schema.append(pa.field(PROPERTIES, pa.string()))
        return _batches(self.readers, schema)


@dataclass(frozen=True)
class _InMemoryImage(RowReader):
    """An image that is in memory already, so it travels beside its row."""

    name: str
    image: Any

    @property
    def count(self) -> int:
        return 1

    def content(self) -> Any:
        return self.image.image() if isinstance(self.image, LazyImage) else self.image

    def units(self) -> list[tuple[int, int]]:
        return [(int(self.name), 1)]

    def read(self, schema: pa.Schema) -> Iterator[pa.Table]:
        return tables_of([{ID: self.name}], schema)


def _batches(readers: Sequence[RowReader], schema: pa.Schema) -> Iterator[tuple[pa.Table, list[Any]]]:
    with_images = schema.append(pa.field(IMAGE, pa.large_binary()))
    rows = (
        row | {IMAGE: reader.content()} if isinstance(reader, _InMemoryImage) else row
        for reader in readers
        for table in reader.read(with_images)
        for row in table.to_pylist()
    )
    for start in itertools.count(0, IMAGES_AT_ONCE):
        if not (batch := list(itertools.islice(rows, IMAGES_AT_ONCE))) and start:
            return
        table = pa.Table.from_pylist(batch, schema).append_column(ROW, [start + np.arange(len(batch))])
        yield table, [row[IMAGE] for row in batch]
