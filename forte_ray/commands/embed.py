"""``forte-ray embed``."""

import functools
from collections.abc import Sequence
from dataclasses import asdict
from typing import Unpack

import pyarrow as pa

from forte_ray.cluster.faults import retry_storage
from forte_ray.cluster.options import Options, RunOptions, kept_columns
from forte_ray.columns import (
    ERROR,
    GEOMETRY,
    ID,
    NEAR_HASH,
    PIXEL_HASH,
    ROW,
    appearance_column,
    embedding_column,
)
from forte_ray.commands.summaries import EmbedSummary, require_some_success
from forte_ray.encoders.catalogue import parse_encoders
from forte_ray.encoders.kinds import describe
from forte_ray.errors import InputError
from forte_ray.forms import typed
from forte_ray.inputs.opening import Sources, open_source
from forte_ray.inputs.readers.footers import encoder_record
from forte_ray.inputs.rows import Rows
from forte_ray.inputs.scanning import scan
from forte_ray.pipeline.runs import Run
from forte_ray.pipeline.stages import Stage
from forte_ray.storage.addresses import locate
from forte_ray.storage.paths import PathLike
from forte_ray.storage.run_folder import RunFolder, refuse_if_claimed


@typed
@retry_storage
def embed(
    source: Sources,
    out: PathLike,
    *,
    encoders: str | Sequence[str] = "default",
    image_column: str | None = None,
    image_root: PathLike | None = None,
    slices: int | None = None,
    patient_pattern: str | None = None,
    keep_columns: str | Sequence[str] = (),
    **run_options: Unpack[RunOptions],
) -> EmbedSummary:
    """Write the embeddings of the images in ``source`` to the Parquet folder ``out``.

    Parameters
    ----------
    source : str, path or list of them
        Files, folders or patterns, local or on S3.
    out : str or path
        A new or empty folder, or one that holds this same run.
    encoders : str or list of str, default="default"
        Names, presets or checkpoints.
    image_column : str, optional
        The column, or the suffix in a tar, that holds the images or their paths.
    image_root : str or path, optional
        Where a list's relative paths start. By default, at the list.
    slices : int, optional
        At most so many evenly spaced slices of each scan are read. By default, all.
    patient_pattern : str, optional
        A regular expression whose first group, in a scan's path, is the patient.
    keep_columns : str or list of str, optional
        The source's columns to carry to the output.
    **run_options
        ``address``, ``batch_size``, ``precision``, ``encoder_plan``, ``gpus_per_actor``, ``progress`` and
        ``verbose``. docs/commands.md describes them.

    Returns
    -------
    EmbedSummary
        How many rows were read, embedded and failed.

    Raises
    ------
    InputError
        If the input or an option can't be used, or another command is writing to the output.
    OSError
        If storage or the cluster keeps failing. The same call goes on from the finished work.
    """
    options, chosen = Options(**run_options), parse_encoders(encoders)
    made = [column(name) for name in chosen for column in (embedding_column, appearance_column)]
    kept = kept_columns(keep_columns, [PIXEL_HASH, NEAR_HASH, *made])
    refuse_if_claimed(locate(out))
    images = open_source(
        source,
        prefer_images=True,
        image_column=image_column,
        image_root=image_root,
        kept=kept,
        slices=slices,
        patient_pattern=patient_pattern,
    )
    if not images.holds_images:
        raise InputError(f"{images} holds embeddings, not images. Give it to `fit` or `score` as it is.")
    specs = describe(chosen)
    identity = {
        "command": "embed",
        "source": images.identity(),
        "encoders": [spec.identity() for spec in specs],
        "precision": options.precision,
        "kept columns": kept,
    }
    folder = RunFolder(locate(out), identity)
    run = Run(folder, images, specs, options)

    def work() -> None:
        stats = _embedding(run).write(folder.location)
        require_some_success(folder, stats, folder.location)
        run.finish(asdict(stats) | {"skipped": run.rows.skipped})

    run.carry_out(work)
    counts = folder.counts()
    del counts["flagged"]
    embedded = counts["read"] - counts["failed"]
    return EmbedSummary(out=str(folder.location), encoders=list(chosen), embedded=embedded, **counts)


def embeddings_of(run: Run) -> Rows:
    """The source's rows as embeddings. Those of images are made first, and lie in the work folder."""
    if not run.specs:
        return run.rows
    return scan(open_source(_embedding(run).store().address, kept=run.rows.kept))


def _embedding(run: Run) -> Stage:
    rows, vectors = run.rows, [name for spec in run.specs for name in spec.columns]
    vectors += [GEOMETRY] * rows.of_slices
    in_order = functools.partial(
        _select, columns=[*dict.fromkeys([ID, *vectors, PIXEL_HASH, NEAR_HASH, ERROR, *rows.kept, ROW])]
    )
    plan = run.plan()
    record = encoder_record(run.specs, run.source.origin, rows.of_slices, run.source.slices)
    return Stage(run, "Embedding", rows, in_order, plan=plan, metadata=record, numbered=False, alone=True)


def _select(table: pa.Table, columns: list[str]) -> pa.Table:
    return table.select(columns)
