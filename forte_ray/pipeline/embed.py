"""``forte-ray embed``."""

import functools
from collections.abc import Sequence
from typing import Any, Unpack

import pyarrow as pa

from forte_ray.columns import ERROR, ID, PIXEL_HASH, ROW, embedding_column
from forte_ray.encoders.catalogue import parse_encoders
from forte_ray.encoders.spec import EncoderSpec
from forte_ray.errors import InputError
from forte_ray.inputs.footers import encoder_record
from forte_ray.inputs.opening import open_source
from forte_ray.inputs.source import Source
from forte_ray.pipeline.options import Options, RunOptions, kept_columns
from forte_ray.pipeline.plan import Hardware, make_plan
from forte_ray.pipeline.runs import already_done, running
from forte_ray.pipeline.stages import embedded, write
from forte_ray.pipeline.summaries import EmbedSummary, require_some_success
from forte_ray.storage.paths import Location, PathLike, locate
from forte_ray.storage.run_folder import RunFolder


def embed(
    source: PathLike,
    out: PathLike,
    *,
    encoders: str | Sequence[str] = "default",
    image_column: str | None = None,
    keep_columns: str | Sequence[str] = (),
    **run_options: Unpack[RunOptions],
) -> EmbedSummary:
    """Write the embeddings of the images in ``source`` to the Parquet folder ``out``."""
    options, chosen = Options(**run_options), parse_encoders(encoders)
    kept = kept_columns(keep_columns, [PIXEL_HASH, *map(embedding_column, chosen)])
    images = open_source(locate(source), prefer_images=True, image_column=image_column, kept=kept)
    if not images.holds_images:
        raise InputError(
            f"{images.location} holds embeddings, not images. Give it to `fit` or `score` as it is."
        )
    specs = describe_encoders(chosen)
    run = {
        "command": "embed",
        "source": images.identity(),
        "encoders": [spec.identity() for spec in specs],
        "precision": options.precision,
        "kept columns": kept,
    }
    folder = RunFolder(locate(out), run)
    if not already_done(folder):
        with running(folder, images, specs, options) as hardware:
            folder.finish(write_embeddings(images, specs, folder.location, hardware, options))

    counts = folder.counts()
    read, failed, first = counts["read"], counts["failed"], counts["first_failure"]
    require_some_success(read, failed, first, str(folder.location))
    return EmbedSummary(
        out=str(folder.location),
        encoders=list(chosen),
        read=read,
        embedded=read - failed,
        failed=failed,
        first_failure=first,
    )


def describe_encoders(chosen: dict[str, str]) -> list[EncoderSpec]:
    from forte_ray.encoders.checkpoints import describe  # seconds of imports that embeddings never need

    return describe(chosen)


def write_embeddings(
    images: Source, specs: Sequence[EncoderSpec], folder: Location, hardware: Hardware, options: Options
) -> dict[str, Any]:
    columns = [ID, *(embedding_column(spec.name) for spec in specs), PIXEL_HASH, ERROR, *images.kept, ROW]
    in_order = functools.partial(_select, columns=list(dict.fromkeys(columns)))
    plan = make_plan(hardware, [spec.name for spec in specs], 0, options)
    dataset = embedded(images, specs, plan, options)
    record = encoder_record(specs, images.origin)
    return write(dataset, in_order, folder, record, images.rows, "Embedding", options)


def _select(table: pa.Table, columns: list[str]) -> pa.Table:
    return table.select(columns)
