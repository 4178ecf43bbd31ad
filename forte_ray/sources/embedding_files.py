"""Check that Parquet files hold the same embeddings."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from forte_ray.columns import appearance_column, embedding_column
from forte_ray.errors import InputError, listed
from forte_ray.schema.embedding_record import EmbeddingRecord
from forte_ray.schema.encoder_spec import AppearanceParts
from forte_ray.sources.formats.footers import Footer


def common_widths(footers: Sequence[Footer], encoders: Sequence[str]) -> dict[str, int]:
    """Return the length of each encoder's embeddings, which every file must have."""
    for encoder in encoders:
        for footer in footers:
            if encoder not in footer.encoders:
                raise InputError(
                    f"{footer.file.location} has no column {embedding_column(encoder)}. "
                    f"Its embeddings are: {listed(map(embedding_column, footer.encoders))}. Give the images, or "
                    f"embed them with these encoders: {listed(encoders)}."
                )
    return {encoder: _common_width(footers, encoder) for encoder in encoders}


def appearances_in(
    footers: Sequence[Footer], encoders: Sequence[str], record: EmbeddingRecord
) -> dict[str, AppearanceParts]:
    """Return the parts of each appearance that some file has. One that is not on record is taken as a single part."""
    appearances = {}
    for encoder in encoders:
        name = appearance_column(encoder)
        holders = [footer for footer in footers if footer.has_vectors(name)]
        recorded = (spec.appearance for footer in holders if (spec := footer.record.specs.get(encoder)))
        unrecorded = (AppearanceParts(mean=width) for footer in holders if (width := footer.width(name)))
        parts = next(filter(None, recorded), None) or next(unrecorded, None)
        if parts and not record.mixes_precisions(encoder):
            appearances[encoder] = parts
    return appearances


def _common_width(footers: Sequence[Footer], encoder: str) -> int:
    with ThreadPoolExecutor(8) as pool:
        widths = pool.map(lambda footer: footer.width(embedding_column(encoder)), footers)
        files = {width: footer.file.location for width, footer in zip(widths, footers, strict=True) if width}
    if len(files) != 1:
        lengths = listed(f"{width} values in {file}" for width, file in files.items())
        raise InputError(f"{embedding_column(encoder)} must hold embeddings of one length. Found: {lengths}.")
    return next(iter(files))
