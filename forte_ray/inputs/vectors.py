"""Check that Parquet files hold the same embeddings."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from forte_ray.columns import appearance_column, embedding_column
from forte_ray.errors import InputError, listed, note
from forte_ray.inputs.encoder_spec import MIXED, AppearanceParts, EncoderSpec
from forte_ray.inputs.origin import Origin
from forte_ray.inputs.readers.footers import Footer


class MissingEmbeddings(InputError):
    """A source of embeddings lacks one of the encoders asked for."""


def common_embeddings(
    footers: Sequence[Footer], encoders: Sequence[str]
) -> tuple[dict[str, int], dict[str, EncoderSpec]]:
    """Each encoder's width, and how its embeddings were made where that is on record."""
    widths, specs = {}, {}
    for encoder in encoders:
        for footer in footers:
            if encoder not in footer.encoders:
                raise MissingEmbeddings(
                    f"{footer.file.location} has no column {embedding_column(encoder)}. "
                    f"Its embeddings are: {listed(map(embedding_column, footer.encoders))}."
                )
        widths[encoder] = _common_width(footers, encoder)
        if spec := _common_spec(footers, encoder):
            specs[encoder] = spec
    return widths, specs


def common_appearances(footers: Sequence[Footer], encoders: Sequence[str]) -> dict[str, AppearanceParts]:
    """For the encoders whose appearance every file has. One that is not on record is taken as a single part."""
    found = {}
    for encoder in encoders:
        name = appearance_column(encoder)
        if all(footer.has_vectors(name) for footer in footers):
            recorded = (spec.appearance for footer in footers if (spec := footer.specs.get(encoder)))
            unrecorded = (AppearanceParts(mean=width) for footer in footers if (width := footer.width(name)))
            if parts := next(filter(None, recorded), None) or next(unrecorded, None):
                found[encoder] = parts
    return found


def common_origin(footers: Sequence[Footer]) -> Origin | None:
    """Where their images are, as one source. Those that would be read in another way than the first are left out."""
    origins = list(filter(None, (footer.made_from for footer in footers)))
    if not origins:
        return None
    alike = (origin for origin in origins if origin | {"source": []} == origins[0] | {"source": []})
    return origins[0] | {
        "source": list(dict.fromkeys(place for origin in alike for place in origin["source"]))
    }


def common_slices(footers: Sequence[Footer], wanted: int | None) -> int | None:
    """The most slices of each volume that were embedded. A scan's verdict depends on it."""
    found = {footer.most_slices: footer.file.location for footer in footers if footer.of_slices}
    for most, file in found.items():
        if most != (expected := wanted or next(iter(found))):
            raise InputError(
                f"{file} has embeddings of {most or 'all'} slices of each scan, not {expected or 'all'}. "
                "Embed them with the same --slices."
            )
    return next(iter(found), None)


def _common_width(footers: Sequence[Footer], encoder: str) -> int:
    with ThreadPoolExecutor(8) as pool:
        widths = pool.map(lambda footer: footer.width(embedding_column(encoder)), footers)
        files = {width: footer.file.location for width, footer in zip(widths, footers, strict=True) if width}
    if len(files) != 1:
        found = listed(f"{width} values in {file}" for width, file in files.items())
        raise InputError(f"{embedding_column(encoder)} must hold embeddings of one length. Found: {found}.")
    return next(iter(files))


def _common_spec(footers: Sequence[Footer], encoder: str) -> EncoderSpec | None:
    """The record of how the embeddings were made, if every file has it."""
    specs = [(footer.specs.get(encoder), footer.file.location) for footer in footers]
    known = [(spec, file) for spec, file in specs if spec]
    for spec, file in known[1:]:
        if difference := spec.difference(known[0][0]):
            raise InputError(
                f"{embedding_column(encoder)} in {file} was made with another {difference} than in "
                f"{known[0][1]}. Embed them all the same way."
            )
    if known and (bare := [file for spec, file in specs if not spec]):
        note(
            f"{bare[0]} has no record of how its {embedding_column(encoder)} was made, though other files have. "
            "A model that is fitted on them all can't score images."
        )
        return None
    recorded = next((spec for spec, _ in known if spec.precision), known[0][0] if known else None)
    if recorded and not all(recorded.rounds_as(spec) for spec, _ in known):
        return replace(recorded, precision=MIXED)
    return recorded
