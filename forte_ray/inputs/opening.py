"""Decide what a source holds, and refuse it if it lacks what the command needs."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from forte_ray.columns import embedding_column
from forte_ray.encoders.spec import EncoderSpec
from forte_ray.errors import InputError, listed, note
from forte_ray.inputs.files import FOLDER, IMAGE_SUFFIXES, ImageFiles
from forte_ray.inputs.footers import Footer
from forte_ray.inputs.listing import list_files
from forte_ray.inputs.parquet import ParquetFiles
from forte_ray.inputs.source import Source
from forte_ray.storage.paths import File, Location, accessing

_PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")


class MissingEmbeddings(InputError):
    """A source of embeddings lacks one of the encoders asked for."""


class MissingColumn(InputError):
    def __init__(self, message: str, column: str) -> None:
        super().__init__(message)
        self.column = column


def open_source(
    location: Location,
    *,
    encoders: Sequence[str] | None = None,
    prefer_images: bool = False,
    image_column: str | None = None,
    kept: Sequence[str] = (),
) -> Source:
    """List a source and read its footers, but not its rows.

    Parquet with both images and embeddings is read as embeddings, unless it lacks one of
    ``encoders``, or images are asked for. Of embeddings, only ``encoders`` are read; None means all.
    """
    with accessing(location):
        files = list_files(location)
        tables = _ending(files, _PARQUET_SUFFIXES)
        # A file that the user names is tried whatever it is called.
        named = [file.location for file in files] == [location]
        images = files if named and not tables else _ending(files, IMAGE_SUFFIXES)
        with ThreadPoolExecutor(8) as pool:
            footers = [footer for footer in pool.map(Footer.read, tables) if sum(footer.row_groups)]

        if images:
            if data := [footer for footer in footers if footer.image_columns or footer.encoders]:
                raise InputError(
                    f"{location} holds both image files and Parquet data, such as {data[0].file.location}. "
                    "Choose one with a pattern, such as '*.parquet' or '**/*.jpg'."
                )
            source = _image_files(location, images, image_column, kept)
        elif footers:
            source = _parquet_files(location, footers, encoders, prefer_images, image_column, kept)
        else:
            found = "Its Parquet files have no rows" if tables else "It has no image or Parquet files"
            raise InputError(f"The source {location} is empty. {found}. Give one that has some.")

    used = {file.location for file in images or tables}
    if others := [file.location for file in files if file.location not in used]:
        note(f"Left out {len(others):,} file(s) that are not named as images or data, such as {others[0]}.")
    return source


def _ending(files: Sequence[File], suffixes: tuple[str, ...]) -> list[File]:
    return [file for file in files if file.location.name.lower().endswith(suffixes)]


def _image_files(
    location: Location, files: list[File], image_column: str | None, kept: Sequence[str]
) -> Source:
    if missing := [name for name in kept if name != FOLDER] + ([image_column] if image_column else []):
        raise MissingColumn(
            f"{location} has no column {missing[0]}: it holds image files, whose only column is {FOLDER}.",
            missing[0],
        )
    return ImageFiles(location=location, files=files, rows=len(files), kept=kept)


def _parquet_files(
    location: Location,
    footers: list[Footer],
    encoders: Sequence[str] | None,
    prefer_images: bool,
    image_column: str | None,
    kept: Sequence[str],
) -> Source:
    first = footers[0]
    wanted = first.encoders if encoders is None else encoders
    has_wanted = bool(wanted) and set(wanted) <= set(first.encoders)
    widths, specs = {}, {}
    if image_column or not first.encoders or (first.image_columns and (prefer_images or not has_wanted)):
        image_column = image_column or _only_image_column(first)
        for footer in footers:
            _require(footer, image_column, footer.image_columns, "image column")
    else:
        for encoder in wanted:
            for footer in footers:
                if encoder not in footer.encoders:
                    raise MissingEmbeddings(
                        f"{footer.file.location} has no column {embedding_column(encoder)}. "
                        f"Its embeddings are: {listed(map(embedding_column, footer.encoders))}."
                    )
            widths[encoder] = _common_width(footers, encoder)
            if spec := _common_spec(footers, encoder):
                specs[encoder] = spec
    for name in kept:
        for footer in footers:
            _require(footer, name, footer.schema.names, "column")
        if len(kinds := {_value_type(footer.schema.field(name).type) for footer in footers}) > 1:
            types = listed(sorted(map(str, kinds)))
            raise InputError(f"The column {name} has several types in {location} ({types}). Give it one.")
    return ParquetFiles(
        location=location,
        files=[footer.file for footer in footers],
        rows=sum(sum(footer.row_groups) for footer in footers),
        kept=kept,
        image_column=image_column,
        widths=widths,
        specs=specs,
        made_from=first.made_from,
        footers=footers,
    )


def _value_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _only_image_column(footer: Footer) -> str:
    columns, file = footer.image_columns, footer.file.location
    if not columns:
        raise InputError(
            f"{file} has no column of images or embeddings. It needs a binary column, a struct with `bytes`, "
            f"or lists of numbers called embedding_NAME, and it has: {listed(footer.schema.names)}."
        )
    if len(columns) > 1:
        raise InputError(
            f"{file} has several binary columns ({listed(columns)}). Choose with --image-column."
        )
    return columns[0]


def _require(footer: Footer, name: str, available: Sequence[str], kind: str) -> None:
    if name not in available:
        raise MissingColumn(
            f"{footer.file.location} has no {kind} {name}. Its {kind}s are: {listed(available)}.", name
        )


def _common_width(footers: list[Footer], encoder: str) -> int:
    with ThreadPoolExecutor(8) as pool:
        widths = pool.map(lambda footer: footer.width(encoder), footers)
        files = {width: footer.file.location for width, footer in zip(widths, footers, strict=True) if width}
    if len(files) != 1:
        found = listed(f"{width} values in {file}" for width, file in files.items())
        raise InputError(f"{embedding_column(encoder)} must hold embeddings of one length. Found: {found}.")
    return next(iter(files))


def _common_spec(footers: list[Footer], encoder: str) -> EncoderSpec | None:
    """The record of how the embeddings were made, if every file has it."""
    specs = [(footer.specs.get(encoder), footer.file.location) for footer in footers]
    known = [(spec, file) for spec, file in specs if spec]
    for spec, file in known[1:]:
        if difference := spec.difference(known[0][0]):
            raise InputError(
                f"{embedding_column(encoder)} in {file} was made with another {difference} than in "
                f"{known[0][1]}. Embed them all the same way."
            )
    return known[0][0] if len(known) == len(specs) else None
